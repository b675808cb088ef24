"""Simulates every strategy on each subject, under the clinic's and the published accounting."""

import math
from collections.abc import Sequence

import numpy as np

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.decision.rules import DecisionCosts, Rule
from nextmarker.stats.decision.workup import simulate_workup
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.evaluation.design import (
    SEQUENTIAL_RULES,
    TWO_STAGE_RULES,
    EvaluationDesign,
    Mask,
)
from nextmarker_training.prognosis.evaluation.horizon_cohort import (
    get_covariates,
    get_exit_times,
)
from nextmarker_training.prognosis.evaluation.served import ServedAdvisor, SubjectWorkup
from nextmarker_training.prognosis.evaluation.workups import Accounting, StrategySimulation, list_accountings


class _SubjectSimulator:
    """Simulates strategies on one subject's record, caching the log-odds of each set of results."""

    def __init__(
        self, model: PrognosisModel, cohort: Cohort, subject_index: int, is_baseline: Mask, exit_time: float
    ) -> None:
        self.rows = cohort.get_row_slice(subject_index)
        self.covariates = get_covariates(cohort, subject_index)
        self.has_published_accounting = Accounting.PUBLISHED in list_accountings(cohort)
        self.tests = cohort.tests.take(self.rows)
        self.values = model.transform_values(self.tests, cohort.values[self.rows])
        self.model = model
        self.is_baseline = is_baseline[self.rows]
        self.last_visit_time = min(model.schedule.decide_by, model.follow_up)
        self.advisor = ServedAdvisor(model, self.covariates, self.tests, self.values, exit_time)
        self._log_odds: dict[bytes, float] = {}
        self._predictions: dict[tuple[int, ...], Prediction] = {}

    def build_patient(self, taken: Mask | list[int] | slice) -> PatientData:
        patient = PatientData(self.covariates, self.tests.take(taken), self.values[taken])
        if not self.has_published_accounting:  # The published panels ignore confirmations.
            patient.confirmed_at = patient.now = float(patient.tests.times.max(initial=0))
        return patient

    def compute_log_odds(self, taken: Mask) -> float:
        key = taken.tobytes()
        if key not in self._log_odds:
            self._log_odds[key] = self.model.predict_risk(self.build_patient(taken))
        return self._log_odds[key]

    def predict_remaining_tests(self, taken: list[int], remaining: MarkerTimes, _now: float) -> Prediction:
        """For `simulate_workup`, in which `taken` determines the other arguments."""
        key = tuple(taken)
        if key not in self._predictions:
            self._predictions[key] = self.model.predict_candidates(self.build_patient(taken), remaining)
        return self._predictions[key]

    def mask_baseline_result(self, marker: int | None) -> Mask:
        return self.is_baseline & (self.tests.markers == marker)

    def run_two_stage(
        self,
        rule: Rule,
        first: Mask,
        second: Mask,
        prediction: Prediction,
        decision_costs: DecisionCosts,
    ) -> Mask:
        if not second.any():
            return first
        # Both are baseline tests, so a second that the record dates a few days before the first still counts.
        now = float(self.tests.times[first | second].min()) if first.any() else 0.0
        advice = prediction.apply_rule(rule, decision_costs, now)
        return first | second if advice.decision == "NZ" else first

    def score_results(self, taken: Mask, stop_time: float = math.inf) -> SubjectWorkup:
        """Decides at the last of the results in `taken`, unless `stop_time` comes first."""
        end_time = float(self.tests.times[taken].max(initial=0))
        taken = taken & (self.tests.times < stop_time)
        return SubjectWorkup(
            taken, self.compute_log_odds(taken), min(end_time, stop_time), end_time >= stop_time
        )

    def score_panel(self, panel: Mask) -> list[SubjectWorkup]:
        """One work-up for each of the cohort's accountings."""
        clinic = self.score_results(panel, self.advisor.exit_time)
        return [clinic, self.score_results(panel)] if self.has_published_accounting else [clinic]

    def score_repeated_panel(self, panel: Mask, visit_window: float) -> SubjectWorkup:
        """In a clinic it decides at the schedule's last visit, however early the record ends."""
        times, exit_time = self.tests.times, self.advisor.exit_time
        taken = panel & (times <= self.last_visit_time + visit_window) & (times < exit_time)
        last_result_time = float(times[taken].max(initial=0))
        if exit_time <= self.last_visit_time:
            log_odds = self.advisor.compute_log_odds(taken, last_result_time)
            return SubjectWorkup(taken, log_odds, exit_time, is_interrupted=True)
        end_time = max(self.last_visit_time, last_result_time)
        return SubjectWorkup(taken, self.advisor.compute_log_odds(taken, end_time), end_time)

    def simulate_rule(
        self, rule: Rule, first_test: int | None, decision_costs: DecisionCosts
    ) -> list[SubjectWorkup]:
        """One work-up for each of the cohort's accountings."""
        first_index = next(iter(self.mask_baseline_result(first_test).nonzero()[0].tolist()), None)
        clinic = self.advisor.simulate_workup(rule, decision_costs, first_index, stop_at_onset=True)
        if not self.has_published_accounting:
            return [clinic]
        if rule == "lookahead":
            if self.advisor.exit_time == math.inf:
                return [clinic, clinic]
            return [
                clinic,
                self.advisor.simulate_workup(rule, decision_costs, first_index, stop_at_onset=False),
            ]
        # As published: any measurement on record, and no confirmation.
        workup = simulate_workup(rule, self.predict_remaining_tests, self.tests, decision_costs, first_index)
        taken = np.zeros(len(self.values), bool)
        taken[workup.taken] = True
        self._log_odds.setdefault(taken.tobytes(), workup.log_odds)
        return [clinic, self.score_results(taken)]


def simulate_strategies(
    models: Sequence[PrognosisModel], cohort: Cohort, design: EvaluationDesign
) -> list[StrategySimulation]:
    """One simulation per model. `cohort.markers` must equal each model's `markers`."""
    simulations = [StrategySimulation.create_empty(design, cohort) for _ in models]
    is_baseline, panels = design.mask_baseline(cohort), design.build_fixed_panels(cohort)
    exit_times = get_exit_times(cohort).tolist()
    for subject_index, outcome in enumerate(cohort.outcomes):
        for model, simulation in zip(models, simulations, strict=True):
            subject = _SubjectSimulator(model, cohort, subject_index, is_baseline, exit_times[subject_index])
            if subject.has_published_accounting:
                residuals = model.standardize_results(subject.build_patient(slice(None)))
                simulation.residuals[subject.rows] = residuals[outcome]
            _simulate_subject(
                simulation,
                subject_index,
                subject,
                {name: panel[subject.rows] for name, panel in panels.items()},
            )
    return simulations


def _simulate_subject(
    simulation: StrategySimulation, subject_index: int, subject: _SubjectSimulator, panels: dict[str, Mask]
) -> None:
    design = simulation.design
    workups = {
        name: subject.score_panel(panel) for name, panel in panels.items() if not design.fixed[name].repeated
    }
    for name in panels.keys() - workups.keys():
        workups[name] = [subject.score_repeated_panel(panels[name], design.plan.baseline_window)]
        if subject.has_published_accounting:
            workups[name].append(subject.score_results(panels[name]))
    if design.pair:
        first, second = map(subject.mask_baseline_result, design.pair)
        prediction = subject.model.predict_candidates(
            subject.build_patient(first), subject.tests.take(second)
        )
        if first.any() and second.any():
            simulation.second_stage[subject_index] = prediction.distribution.discriminability[0]
    for setting_index, decision_costs in enumerate(design.settings.values()):
        if design.pair:
            for name, rule in TWO_STAGE_RULES.items():
                taken = subject.run_two_stage(rule, first, second, prediction, decision_costs)
                workups[name] = subject.score_panel(taken)
        for rule in SEQUENTIAL_RULES:
            workups[rule] = subject.simulate_rule(rule, design.first_test, decision_costs)
        for strategy_index, name in enumerate(design.strategies):
            for accounting, workup in enumerate(workups[name]):
                index = accounting, setting_index, strategy_index, subject_index
                simulation.taken[accounting, setting_index, strategy_index, subject.rows] = workup.taken
                simulation.log_odds[index], simulation.end_times[index], simulation.is_interrupted[index] = (
                    workup[1:]
                )
