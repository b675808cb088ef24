"""Simulates one subject's work-up with the service's recommendation code and the model's schedule."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from nextmarker.clinical.prognosis.case import build_case
from nextmarker.clinical.prognosis.model import Covariates, PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.schedule import list_scheduled_tests
from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.decision.rules import DecisionCosts, Rule
from nextmarker_training.prognosis.evaluation.design import Mask


class SubjectWorkup(NamedTuple):
    taken: Mask
    """By measurement of the subject."""
    log_odds: float
    end_time: float
    """The time of the decision, or of the onset or death that preceded it."""
    is_interrupted: bool = False
    """Whether onset or death preceded the decision."""


class ServedAdvisor:
    """Advice comes from the schedule, never from the record, whose last visit would reveal the onset.

    The subject's nearest result within half a schedule step substitutes for an advised test. A marker with no
    such result is unavailable at that visit. Each visit before onset is a confirmation of no dementia.
    """

    def __init__(
        self,
        model: PrognosisModel,
        covariates: Covariates,
        tests: MarkerTimes,
        values: Floats,
        exit_time: float,
    ) -> None:
        """`values` are on the modelled scale. `exit_time` is that of onset or death, or infinite."""
        self.tests, self.values = tests, values
        self.exit_time = exit_time
        self.window = model.schedule.step / 2
        # Covariates are set after validation: `validate` also scores ages that a request may not have.
        request = AssessmentRequest(
            model="evaluated",
            age=float(model.age_range[0]) if model.age_range else None,
            measurements=[],
            excluded=[],
            earlier_confirmations=[],
        )
        self._case = build_case(model, request, SitePolicy())
        self._case.patient.covariates = covariates
        first_time = float(tests.times.min()) if len(values) else 0.0
        self._start_time = first_time if first_time > self.window else 0.0
        # Every rule and cost setting that reaches a history shares its prediction.
        self._prediction_cache: dict[object, Prediction] = {}
        self._advice_cache: dict[object, tuple[float, tuple[int, float] | None]] = {}

    def compute_log_odds(self, taken: Mask, undiagnosed_at: float) -> float:
        self._set_history(taken.nonzero()[0].tolist(), undiagnosed_at, undiagnosed_at)
        return self._case.model.predict_risk(self._case.patient)

    def simulate_workup(
        self, rule: Rule, decision_costs: DecisionCosts, first_index: int | None, *, stop_at_onset: bool
    ) -> SubjectWorkup:
        """Without `stop_at_onset`, testing goes on after onset, with no further confirmation."""
        stop_time = self.exit_time if stop_at_onset else math.inf
        is_unused = self.tests.times < stop_time
        indices: list[int] = []
        # The advised times: the schedule counts from these, so that jitter in the record forfeits no visit.
        visit_times: list[float] = []
        now, undiagnosed_at = self._start_time, 0.0
        index = first_index if first_index is not None and is_unused[first_index] else None
        self._case.rule, self._case.decision_costs = rule, decision_costs
        log_odds = self._case.model.predict_prior(self._case.patient) if now >= stop_time else math.nan
        while now < stop_time:
            if now < self.exit_time:
                undiagnosed_at = now
            if index is not None:
                indices.append(index)
                visit_times.append(now)
                is_unused[index] = False
            self._set_history(indices, now, undiagnosed_at)
            log_odds, next_test = self._get_advice(indices, visit_times, is_unused)
            if next_test is None:
                break
            marker, now = next_test
            index = self._find_result(marker, now, is_unused)
        taken = np.zeros(len(self.values), bool)
        taken[indices] = True
        if now >= stop_time:
            return SubjectWorkup(taken, log_odds, stop_time, is_interrupted=True)
        has_waited = now > self._start_time
        end_time = float(self.tests.times[taken].max(initial=now if has_waited else 0))
        return SubjectWorkup(taken, log_odds, end_time)

    def _set_history(self, indices: list[int], now: float, undiagnosed_at: float) -> None:
        """Updates the case in place: copying it at every step took a tenth of the run time."""
        case = self._case
        case.patient.tests, case.patient.values = self.tests.take(indices), self.values[indices]
        case.patient.now, case.last_contact = now, undiagnosed_at
        case.patient.confirmed_at = undiagnosed_at if case.model.onset_source == "cohort" else 0.0

    def _get_advice(
        self, indices: list[int], visit_times: list[float], is_unused: Mask
    ) -> tuple[float, tuple[int, float] | None]:
        """The log-odds, and the advised test's marker and time."""
        case = self._case
        is_available = is_unused & (abs(self.tests.times - case.patient.now) <= self.window)
        available_markers = frozenset(self.tests.markers[is_available].tolist())
        history = (case.patient.now, case.last_contact, available_markers, *indices, *visit_times)
        if history not in self._prediction_cache:
            self._prediction_cache[history] = self._predict_offered_tests(visit_times, available_markers)
        key = case.rule, case.decision_costs, history
        if key not in self._advice_cache:
            prediction = self._prediction_cache[history]
            index, (markers, times) = case.apply_rule(prediction).next, prediction.distribution.candidates
            next_test = None if index is None else (int(markers[index]), float(times[index]))
            self._advice_cache[key] = prediction.log_odds, next_test
        return self._advice_cache[key]

    def _predict_offered_tests(
        self, visit_times: list[float], available_markers: frozenset[int]
    ) -> Prediction:
        """Only `available_markers` are offered at the current visit."""
        model, patient = self._case.model, self._case.patient
        taken = MarkerTimes(patient.tests.markers, np.array(visit_times))
        offered = list_scheduled_tests(model, taken, patient.now, ())
        has_result = np.array([marker in available_markers for marker in range(len(model.markers))])
        offered = offered.take((offered.times > patient.now) | has_result[offered.markers])
        prediction = model.predict_candidates(patient, offered)
        prediction.build_states = cache(prediction.build_states)
        return prediction

    def _find_result(self, marker: int, time: float, is_unused: Mask) -> int | None:
        distances = abs(self.tests.times - time)
        (indices,) = (is_unused & (self.tests.markers == marker) & (distances <= self.window)).nonzero()
        return int(indices[distances[indices].argmin()]) if len(indices) else None
