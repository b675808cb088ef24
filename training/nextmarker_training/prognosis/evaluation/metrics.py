"""Accuracy, cost and test usage of a strategy."""

from typing import Any

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.rules import DecisionCosts
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.estimation.auto import compute_log_loss
from nextmarker_training.prognosis.evaluation.design import DEFAULT_COSTS, Mask
from nextmarker_training.prognosis.evaluation.horizon_cohort import (
    compute_subject_weights,
)
from nextmarker_training.prognosis.evaluation.workups import Accounting, StrategySimulation, Workups


class SubjectScores:
    """Each subject's contribution to every metric, so that a resample is a vector of weights."""

    def __init__(self, cohort: Cohort, workups: Workups, decision_costs: DecisionCosts) -> None:
        subject_indices, tests = cohort.subject_indices[workups.taken], cohort.tests.take(workups.taken)
        subject_count, is_converter = len(cohort.subjects), cohort.outcomes == 1
        is_correct = workups.converter == is_converter
        delays = workups.end_times
        measurement_costs = (
            np.bincount(subject_indices, decision_costs.prices[tests.markers], subject_count)
            + decision_costs.delay_per_year * delays
        )
        measurement_counts = np.bincount(subject_indices, minlength=subject_count)
        by_subject: dict[str, Any] = {
            "total_cost": measurement_costs
            + ~is_correct
            * np.where(is_converter, decision_costs.false_negative, decision_costs.false_positive),
            "measurement_cost": measurement_costs,
            "accuracy": is_correct,
            "sensitivity": is_correct & is_converter,
            "specificity": is_correct & ~is_converter,
            "log_loss": compute_log_loss(workups.log_odds, cohort.outcomes),
            "brier": (workups.probabilities - is_converter) ** 2,
            "measurements": measurement_counts,
            "share_with_two_measurements": measurement_counts >= 2,
            "follow_up": delays,
        }
        # Everything that no resample changes is computed here: the bootstrap has many batches.
        self._names = list(by_subject)
        self._table = np.array([*by_subject.values(), ~is_converter, is_converter], float)
        log_odds, stable = workups.log_odds, np.flatnonzero(~is_converter)
        self._converters = np.flatnonzero(is_converter)
        self._sorted_stable = stable[np.argsort(log_odds[stable], kind="stable")]
        self._converter_ranks = [
            np.searchsorted(log_odds[self._sorted_stable], log_odds[is_converter], side)
            for side in ("left", "right")
        ]

    def compute_weighted_metrics(self, weights: Floats) -> dict[str, Floats]:
        """Each metric under each row of `weights`, (resamples, subjects). NaN where it is undefined."""
        *sums, stable_total, converter_total = self._table @ weights.T
        class_totals = {"sensitivity": converter_total, "specificity": stable_total}
        with np.errstate(invalid="ignore"):
            return {
                name: values / class_totals.get(name, stable_total + converter_total)
                for name, values in zip(self._names, sums, strict=True)
            } | {"auc": self._compute_auc(weights.T)}

    def _compute_auc(self, weights: Floats) -> Floats:
        """The weighted Mann-Whitney statistic for each column of `weights`. Ties count 0.5."""
        cumulative = np.zeros((len(self._sorted_stable) + 1, weights.shape[1]))
        np.cumsum(weights.take(self._sorted_stable, 0), axis=0, out=cumulative[1:])
        below, up_to = (cumulative.take(ranks, 0) for ranks in self._converter_ranks)
        converter_weights = weights.take(self._converters, 0)
        concordant = np.einsum("sr,sr->r", converter_weights, below + up_to) / 2
        return concordant / (converter_weights.sum(axis=0) * cumulative[-1])


def compute_marker_usage(cohort: Cohort, taken: Mask) -> dict[str, float]:
    """Times are means among the subjects who had the marker measured."""
    metrics: dict[str, float] = {}
    weights = compute_subject_weights(cohort)
    for marker_index, marker in enumerate(cohort.markers):
        rows = taken & (cohort.tests.markers == marker_index)
        times = cohort.tests.times[rows]
        subjects, first_rows, counts = np.unique(
            cohort.subject_indices[rows], return_index=True, return_counts=True
        )
        metrics |= {
            f"measurements:{marker.name}": float((weights[subjects] * counts).sum() / weights.sum()),
            f"share_measured:{marker.name}": float(weights[subjects].sum() / weights.sum()),
            f"first_time:{marker.name}": _compute_mean(times[first_rows], weights[subjects]),
            f"last_time:{marker.name}": _compute_mean(times[first_rows + counts - 1], weights[subjects]),
        }
    return metrics


def compute_all_metrics(
    cohort: Cohort,
    simulation: StrategySimulation,
    strategy: str,
    accounting: Accounting,
    cost_setting: str = DEFAULT_COSTS,
) -> dict[str, float]:
    workups, weights = (
        simulation.get_workups(strategy, cost_setting, accounting),
        compute_subject_weights(cohort),
    )
    scores = SubjectScores(cohort, workups, simulation.design.settings[cost_setting])
    metrics = {name: values.item() for name, values in scores.compute_weighted_metrics(weights[None]).items()}
    if accounting is Accounting.CLINIC:
        onset_weights = weights * np.isfinite(cohort.onsets)
        metrics["identified_before_onset"] = _compute_mean(workups.converter, onset_weights)
        metrics["undecided_at_onset"] = _compute_mean(workups.is_interrupted, onset_weights)
    return metrics | compute_marker_usage(cohort, workups.taken)


def _compute_mean(values: Floats | Mask, weights: Floats) -> float:
    return float(np.average(values, weights=weights)) if weights.any() else np.nan
