"""The six sufficient statistics of each subject's results of each marker."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nextmarker.stats.arrays import Floats, Integers, MarkerTimes

# Results less than an hour apart are replicates, and do not identify a slope.
REPLICATE_TOLERANCE_YEARS = 1e-4


class SufficientStatistics(NamedTuple):
    """Each is (subjects, markers), and zero where the subject has too few results."""

    count: Floats  # type: ignore[assignment]  # Shadows the unused tuple.count.
    mean_time: Floats
    time_spread: Floats
    """√Σ(t − t̄)²."""
    mean: Floats
    trend: Floats
    """The least-squares slope, times `time_spread`."""
    scatter: Floats
    """The sum of squares about the subject's own line."""

    def take(self, subjects: Any) -> SufficientStatistics:
        return SufficientStatistics(*(statistic[subjects] for statistic in self))

    @property
    def residual_df(self) -> Floats:
        """The degrees of freedom of `scatter`."""
        return self.count - (self.count > 0) - (self.time_spread > 0)

    def merge_repeated_results(self, markers: ArrayLike) -> SufficientStatistics:
        """Counts each subject's results of the masked `markers` as one result."""
        count = np.where(markers, np.sign(self.count), self.count)
        spread, trend, scatter = (
            np.where(markers, 0.0, statistic) for statistic in (self.time_spread, self.trend, self.scatter)
        )
        return SufficientStatistics(count, self.mean_time, spread, self.mean, trend, scatter)

    def compute_contrasts(self) -> tuple[Floats, Floats]:
        """Two contrasts per marker that are sufficient for the subject's level and slope.

        They are an orthonormal rotation of the results, so their noise is that of one result. Returns their
        design on the levels and slopes, (subjects, 2r, 2r), and their values, (subjects, 2r).
        """
        subjects, markers = self.count.shape
        root, level = np.sqrt(self.count), 2 * np.arange(markers)
        design = np.zeros((subjects, 2 * markers, 2 * markers))
        design[:, level, level] = root
        design[:, level, level + 1] = root * self.mean_time
        design[:, level + 1, level + 1] = self.time_spread
        return design, np.stack([root * self.mean, self.trend], axis=2).reshape(subjects, -1)


def compute_sufficient_statistics(
    subject_indices: Integers, tests: MarkerTimes, values: Floats, shape: tuple[int, int]
) -> SufficientStatistics:
    """`shape` is the number of subjects, and of markers."""
    cells = subject_indices * shape[1] + tests.markers

    def sum_by_cell(terms: Floats) -> Floats:
        return np.bincount(cells, terms, shape[0] * shape[1]).astype(float)

    count = sum_by_cell(np.ones(len(cells)))
    mean_time, mean = (
        sum_by_cell(tests.times) / np.maximum(count, 1),
        sum_by_cell(values) / np.maximum(count, 1),
    )
    # Deviations rather than raw powers, to avoid cancellation where the noise is small.
    time_deviation, deviation = tests.times - mean_time[cells], values - mean[cells]
    spread = np.sqrt(sum_by_cell(time_deviation**2))
    spread[spread < REPLICATE_TOLERANCE_YEARS] = 0
    direction = time_deviation / np.where(spread > 0, spread, np.inf)[cells]
    trend = sum_by_cell(direction * deviation)
    scatter = sum_by_cell((deviation - direction * trend[cells]) ** 2)
    return SufficientStatistics(
        *(statistic.reshape(shape) for statistic in (count, mean_time, spread, mean, trend, scatter))
    )
