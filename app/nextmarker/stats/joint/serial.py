"""Whitening of measurement noise plus an Ornstein-Uhlenbeck process, in time linear in the results.

One subject's results of one marker form a series with covariance σ²·R, R = I + λ·exp(−|t − t′| / ρ).
With D the operator y[j] − exp(−Δt/ρ)·y[j − 1], D·R·D′ is tridiagonal, also where times are tied. So one
LAPACK call factors every series of a cohort.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nextmarker.stats.arrays import Floats, Integers


class Results(NamedTuple):
    """Test results in long format. Times are years since baseline."""

    subject_indices: Integers
    markers: Integers
    times: Floats
    values: Floats

    def select_rows(self, rows: np.ndarray | slice) -> Results:
        return Results(self.subject_indices[rows], self.markers[rows], self.times[rows], self.values[rows])

    def sort_rows(self) -> Results:
        """By subject, marker and time: the order that `whiten_columns` requires."""
        series = self.subject_indices * (self.markers.max(initial=0) + 1) + self.markers
        # Complex numbers sort lexicographically, and one stable sort is several times faster than lexsort.
        return self.select_rows(np.argsort(series + 1j * self.times, kind="stable"))


def whiten_columns(
    series: Integers, times: Floats, columns: Floats, variance_ratios: Floats, ranges: Floats
) -> tuple[Floats, Floats]:
    """W with W′W = X′R⁻¹X within each series, for X = `columns`; and the rows' innovation variances.

    Rows are sorted by `series`, then by time. λ = `variance_ratios` and ρ = `ranges` are per row.
    Row j of W depends only on the rows up to j. The innovation variances multiply to |R|.
    """
    if not np.count_nonzero(variance_ratios):
        return columns, np.ones(len(series))
    if len(series) == 1:
        return columns / np.sqrt(1 + variance_ratios), 1 + variance_ratios
    gaps = np.where(series[1:] == series[:-1], times[1:] - times[:-1], np.inf)
    correlations = np.exp(-gaps / ranges[1:])
    diagonal = 1 + variance_ratios
    diagonal[1:] += correlations * correlations * (1 - variance_ratios[1:])
    variances, subdiagonal, _ = lapack.dpttrf(diagonal, -correlations)
    differences = np.array(columns, order="F")
    differences[1:] -= correlations[:, None] * differences[:-1]
    band = np.zeros((2, len(series)), order="F")  # LAPACK does not read a unit diagonal.
    band[1, :-1] = subdiagonal
    innovations, _ = lapack.dtbtrs(band, differences, uplo="L", diag="U", overwrite_b=True)
    innovations /= np.sqrt(variances)[:, None]
    return innovations, variances


def accumulate_gram(series: Integers, columns: Floats, series_count: int) -> Floats:
    """(series, m, m): W′W over the rows of each series, for W = `columns`."""
    column_count = columns.shape[1]
    gram = np.empty((series_count, column_count, column_count))
    for row in range(column_count):
        for column in range(row + 1):
            products = columns[:, row] * columns[:, column]
            gram[:, row, column] = gram[:, column, row] = np.bincount(series, products, series_count)
    return gram
