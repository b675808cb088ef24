"""Censoring-weighted accuracy, calibration and net benefit at each landmark, with bootstrap intervals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nextmarker.stats.survival.censoring import compute_censoring_weights
from nextmarker.stats.survival.time_dependent import (
    TimeDependentMetrics,
    compute_pooled_ipa,
    compute_time_dependent_metrics,
)
from nextmarker_training.cohort.cohort import BaseCohort
from nextmarker_training.prognosis.evaluation.bootstrap import Estimate, compute_percentile_interval
from nextmarker_training.prognosis.evaluation.calibration import (
    assign_quantile_bins,
    build_decision_curves,
    estimate_proportion,
)
from nextmarker_training.prognosis.evaluation.horizon_cohort import compute_supported_weights
from nextmarker_training.prognosis.evaluation.landmark_risks import FITTED, LANDMARKING, NULL, HeldOutRisks
from nextmarker_training.prognosis.evaluation.parallel import run_in_parallel
from nextmarker_training.prognosis.evaluation.subgroups import iter_subgroups

LANDMARK_RESAMPLE_COUNT = 500
DIFFERENCE = f"{FITTED} less {LANDMARKING}"
REPORTED_METRICS = ("auc", "brier", "ipa", "mean_risk", "observed_risk", "calibration_slope")
ACCURACY_METRICS = ("auc", "brier", "ipa")

type MetricKey = tuple[str, float | None, str]
"""A model, a landmark (None for all landmarks pooled) and a metric."""


class LandmarkMetrics:
    """The metrics of one set of subjects. Every resample re-estimates the censoring distribution."""

    def __init__(self, risks: HeldOutRisks, seed: int) -> None:
        self.risks = risks
        rng, subject_count = np.random.default_rng(seed), len(risks.outcomes.times)
        samples = [_compute_metrics(risks)] + [
            _compute_metrics(risks.select_subjects(rng.integers(subject_count, size=subject_count)))
            for _ in range(LANDMARK_RESAMPLE_COUNT)
        ]
        self.estimates = {
            key: compute_percentile_interval(np.array([sample[key] for sample in samples]))
            for key in samples[0]
        }

    def get_estimate(self, metric: str, landmark: float | None = None, model: str = FITTED) -> Estimate:
        return self.estimates.get((model, landmark, metric), Estimate(np.nan, np.nan, np.nan))

    def count_subjects(self, landmark: float | None = None) -> tuple[int, int]:
        """The subjects at risk, and those with the event in the window; pooled, in any window."""
        outcomes, design = self.risks.outcomes, self.risks.design
        landmarks = design.landmarks if landmark is None else (landmark,)
        is_case = [outcomes.find_cases(time + design.window) & (outcomes.times > time) for time in landmarks]
        return int((outcomes.times > landmarks[0]).sum()), int(np.any(is_case, axis=0).sum())

    def iter_rows(self) -> Iterator[dict[str, Any]]:
        for model, landmark in dict.fromkeys(key[:2] for key in self.estimates):
            at_risk_count, event_count = self.count_subjects(landmark)
            row = {"model": model, "landmark": "pooled" if landmark is None else f"{landmark:g}"}
            values = {"years": self.risks.design.window, "subjects": at_risk_count, "events": event_count}
            for metric in REPORTED_METRICS:
                values |= self.get_estimate(metric, landmark, model).to_columns(metric)
            yield row | values


class LandmarkResults:
    """`overall` covers the whole cohort, and `subgroups` is keyed by variable and level."""

    def __init__(self, risks: HeldOutRisks, cohort: BaseCohort, seed: int, workers: int | None) -> None:
        masks = {(group, level): mask for group, level, mask in iter_subgroups(cohort)}
        jobs = [(risks, seed), *((risks.select_subjects(mask), seed) for mask in masks.values())]
        self.overall, *subgroups = run_in_parallel("Resampling", LandmarkMetrics, jobs, workers)
        self.risks, self.subgroups = risks, dict(zip(masks, subgroups, strict=True))

    def build_metrics_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"group": group, "level": level} | row
            for (group, level), metrics in ({("", ""): self.overall} | self.subgroups).items()
            for row in metrics.iter_rows()
        )

    def build_calibration_table(self) -> pd.DataFrame:
        """Mean predicted and Aalen-Johansen risk in quantile bins of each model's predictions."""
        rows = []
        for index, landmark in enumerate(self.risks.design.landmarks):
            outcomes, risks_by_model, end_time = self.risks.select_risk_set(index)
            for model, risks in risks_by_model.items():
                bins = assign_quantile_bins(risks, subjects_per_bin=50)
                for members in (bins == bin_index for bin_index in np.unique(bins)):
                    bin_outcomes = outcomes.select_subjects(members)
                    weights = compute_supported_weights(bin_outcomes, end_time)
                    observed = estimate_proportion(bin_outcomes.find_cases(end_time), weights)
                    row = {"model": model, "landmark": landmark, "subjects": int(members.sum())}
                    rows.append(
                        row | {"mean_risk": risks[members].mean()} | observed.to_columns("observed_risk")
                    )
        return pd.DataFrame(rows)

    def build_decision_curve_table(self) -> pd.DataFrame:
        tables = []
        for index, landmark in enumerate(self.risks.design.landmarks):
            outcomes, risks, end_time = self.risks.select_risk_set(index)
            weights = compute_censoring_weights(outcomes, end_time)
            curves = build_decision_curves(outcomes.find_cases(end_time), risks, weights)
            tables.append(curves.assign(landmark=landmark)[["landmark", *curves.columns]])
        return pd.concat(tables, ignore_index=True)


def _compute_metrics(risks: HeldOutRisks) -> dict[MetricKey, float]:
    values: dict[MetricKey, float] = {}
    by_model: dict[str, list[TimeDependentMetrics]] = {model: [] for model in risks.event}
    for index, landmark in enumerate(risks.design.landmarks):
        outcomes, risks_by_model, end_time = risks.select_risk_set(index)
        for model, model_risks in risks_by_model.items():
            metrics = compute_time_dependent_metrics(outcomes, model_risks, end_time)
            by_model[model].append(metrics)
            values |= {(model, landmark, name): getattr(metrics, name) for name in REPORTED_METRICS}
        values[NULL, landmark, "brier"] = metrics.null_brier
    values |= {(model, None, "ipa"): compute_pooled_ipa(metrics) for model, metrics in by_model.items()}
    return values | {
        (DIFFERENCE, landmark, name): values[FITTED, landmark, name] - value
        for (model, landmark, name), value in values.items()
        if model == LANDMARKING and name in ACCURACY_METRICS
    }
