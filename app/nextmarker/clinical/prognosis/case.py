"""A request, validated against a model and a site's policy, in the form that the rules take."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nextmarker.clinical.prognosis import request_reading, schedule
from nextmarker.clinical.prognosis.costs import CostsUsed, build_decision_costs, override_costs
from nextmarker.clinical.prognosis.model import HALF_DAY_YEARS, PatientData, PrognosisModel
from nextmarker.clinical.prognosis.plan_cache import find_lattice
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.result import LeftOut
from nextmarker.errors import InputError
from nextmarker.stats.arrays import EMPTY_MARKER_TIMES, MarkerTimes
from nextmarker.stats.decision.costs import DecisionCosts
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.decision.rules import PlanLimits, Rule, RuleResult


@dataclass(slots=True)
class AssessmentCase:
    model: PrognosisModel
    rule: Rule
    patient: PatientData
    horizons: list[float]
    """Years from `now`."""
    confirmations: list[float]
    """The times of the confirmations of no dementia that the model uses, in ascending order."""
    last_contact: float
    """The time of the last result or confirmation."""
    max_wait: float
    measurement_indices: list[int]
    """For each of the patient's `tests`, its index in the request's `measurements`."""
    requested_candidates: MarkerTimes | None
    """None where the schedule supplies them."""
    unavailable: frozenset[str]
    costs: CostsUsed
    decision_costs: DecisionCosts
    left_out: list[LeftOut]

    @property
    def is_settled(self) -> bool:
        return self.model.is_settled(self.patient)

    def get_candidates(self) -> MarkerTimes:
        if self.is_settled:
            return EMPTY_MARKER_TIMES
        if self.requested_candidates is not None:
            return self.requested_candidates
        tests = self.patient.tests
        offered = schedule.list_scheduled_tests(
            self.model, tests, self.patient.now, self.unavailable, self.patient.origin
        )
        return schedule.select_first_panel(offered, tests) if self.rule == "prospective" else offered

    def compute_recommendation(self) -> tuple[Prediction, RuleResult]:
        prediction = self.model.predict_candidates(self.patient, self.get_candidates())
        return prediction, self.apply_rule(prediction)

    def apply_rule(self, prediction: Prediction) -> RuleResult:
        """`prediction` is the patient's, for a subset of `get_candidates()`."""
        model, now, candidates = self.model, self.patient.now, prediction.distribution.candidates
        if self.is_settled:
            return replace(prediction.apply_rule("forced", self.decision_costs, now), basis="confirmed")
        if self.requested_candidates is None:
            min_intervals, max_wait = model.min_intervals, self.max_wait + HALF_DAY_YEARS
        else:
            min_intervals = np.array(
                [math.inf if name in model.unrepeated else 0.0 for name in model.marker_indices]
            )
            max_wait = math.inf
        limits = PlanLimits(
            min_intervals,
            max_wait,
            partial(find_lattice, model, self.patient, candidates, self.decision_costs),
        )
        return prediction.apply_rule(self.rule, self.decision_costs, now, limits)

    def add_result(self, candidates: MarkerTimes, index: int, value: float) -> AssessmentCase:
        """The case after the candidate at `index` has the result `value`, on the modelled scale."""
        marker, time = int(candidates.markers[index]), float(candidates.times[index])
        is_remaining = (candidates.times >= time) & (np.arange(len(candidates.times)) != index)
        if self.model.markers[marker].name in self.model.unrepeated:
            is_remaining &= candidates.markers != marker
        markers, times = self.patient.tests
        tests = MarkerTimes(np.append(markers, marker), np.append(times, time))
        return replace(
            self,
            patient=replace(
                self.patient, now=time, tests=tests, values=np.append(self.patient.values, value)
            ),
            requested_candidates=None if self.requested_candidates is None else candidates.take(is_remaining),
        )


def check_policy(model: PrognosisModel, policy: SitePolicy) -> None:
    """Rejects a site policy that names a marker which the model lacks."""
    for name in policy.markers or ():
        model.get_marker_index(name, "markers")
    for name in policy.costs.markers if policy.costs else ():
        model.get_marker_index(name, "costs.markers")


def build_case(model: PrognosisModel, request: AssessmentRequest, policy: SitePolicy) -> AssessmentCase:
    left_out: list[LeftOut] = []
    covariates = request_reading.read_covariates(model, request, left_out)
    measurement_indices, tests, values = request_reading.read_results(model, request.measurements, left_out)
    now, last_contact = request_reading.read_reference_times(model, request)
    patient = PatientData(
        covariates,
        tests,
        values,
        now=now,
        prior=request.prior,
        site_prior=policy.prior,
        origin=request.origin,
    )
    horizons = request_reading.read_horizons(model, request, now)
    confirmations = request_reading.read_confirmations(model, patient, request, left_out)
    patient.confirmed_at = max(confirmations, default=0.0)

    for index, name in enumerate(request.excluded):
        model.get_marker_index(name, f"excluded.{index}")
    unavailable = frozenset(request.excluded)
    if policy.markers is not None:
        unavailable |= model.marker_indices.keys() - policy.markers
    candidates = None
    if request.candidates is not None:
        candidates = request_reading.read_candidates(model, request.candidates, patient, left_out)

    for name in request.costs.markers if request.costs else ():
        model.get_marker_index(name, "costs.markers")
    costs = override_costs(
        override_costs(model.default_costs, policy.costs, "site"), request.costs, "request"
    )
    rule = request.rule or policy.rule or "lookahead"
    if rule == "neutral-zone" and costs["neutral"] is None:
        raise InputError(
            "The rule `neutral-zone` requires `costs.neutral`, the cost of not deciding.", "costs.neutral"
        )
    return AssessmentCase(
        model=model,
        rule=rule,
        patient=patient,
        horizons=horizons,
        confirmations=confirmations,
        last_contact=last_contact,
        max_wait=policy.schedule.max_wait or model.schedule.max_wait,
        measurement_indices=measurement_indices,
        requested_candidates=candidates,
        unavailable=unavailable,
        costs=costs,
        decision_costs=build_decision_costs(costs),
        left_out=left_out,
    )
