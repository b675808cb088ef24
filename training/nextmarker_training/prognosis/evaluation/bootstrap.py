"""Percentile bootstrap over subjects, without refitting."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.evaluation.horizon_cohort import (
    compute_subject_weights,
)
from nextmarker_training.prognosis.evaluation.metrics import SubjectScores

RESAMPLE_COUNT = 2000
WEIGHTS_PER_BATCH = 200_000


class Estimate(NamedTuple):
    """A point estimate with its 95% confidence interval."""

    value: float
    lower: float
    upper: float

    def to_columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_lower": self.lower, f"{name}_upper": self.upper}


class Bootstrap[K: Hashable]:
    """All keys are scored on the same resamples, so their differences are paired."""

    def __init__(self, scores: Mapping[K, SubjectScores], cohort: Cohort, seed: int) -> None:
        rng, subject_count = np.random.default_rng(seed), len(cohort.subjects)
        batch_size = max(1, WEIGHTS_PER_BATCH // subject_count)
        batches = {
            key: [subject_scores.compute_weighted_metrics(compute_subject_weights(cohort)[None])]
            for key, subject_scores in scores.items()
        }
        for start in range(0, RESAMPLE_COUNT, batch_size):
            draws = rng.integers(subject_count, size=(min(batch_size, RESAMPLE_COUNT - start), subject_count))
            weights = np.array([compute_subject_weights(cohort, sample) for sample in draws], order="F")
            for key, subject_scores in scores.items():
                batches[key].append(subject_scores.compute_weighted_metrics(weights))
        self._metrics = {
            key: {
                metric: np.concatenate([batch[metric] for batch in key_batches]) for metric in key_batches[0]
            }
            for key, key_batches in batches.items()
        }

    def estimate_metric(self, key: K, metric: str) -> Estimate:
        return compute_percentile_interval(self._metrics[key][metric])

    def estimate_difference(self, key: K, reference: K, metric: str) -> Estimate:
        return compute_percentile_interval(self._metrics[key][metric] - self._metrics[reference][metric])


def compute_percentile_interval(values: Floats) -> Estimate:
    """`values[0]` is the original sample's; the others are the resamples'."""
    defined = np.sort(values[1:][np.isfinite(values[1:])])
    if not len(defined) or not np.isfinite(values[0]):
        return Estimate(float(values[0]), np.nan, np.nan)
    # The same as `np.quantile`, whose overhead is most of the time for thousands of intervals.
    lower, upper = np.interp(np.array([0.025, 0.975]) * (len(defined) - 1), np.arange(len(defined)), defined)
    return Estimate(float(values[0]), float(lower), float(upper))
