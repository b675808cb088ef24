"""Each marker's serial correlation, by maximum likelihood on a grid, one marker at a time.

The state's shift is nearly a level and a slope, so the random effects absorb it here.
"""

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.joint.serial import Results, accumulate_gram, whiten_columns

# (λ, ρ in units of T95). The first is no serial correlation.
GRID = np.array([(0, 1), *((ratio, span) for span in (0.1, 0.3, 1) for ratio in (0.6, 1.7, 5, 15))])
# About the 5% critical value for two more parameters.
DEVIANCE_THRESHOLD = 6.0
# Enough to tell the grid's points apart, and bounds the memory.
MAX_SERIES_COUNT = 1000
MIN_LONG_SERIES_COUNT = 10
ITERATION_COUNT = 25


def _compute_deviances(gram: Floats, row_count: int) -> Floats:
    """Per grid point, −2·log-likelihood of a random level and slope, less log|R| and a constant.

    `gram` is (3, 3, grid, series), of the whitened columns 1, t and y. EM on the mean and on Ψ/σ².
    The 2 × 2 algebra is written out, which is many times faster than batched LAPACK calls.
    """
    (a00, a01, b0), (_, a11, b1), (_, _, squares) = gram
    mean0, mean1, d00, d01, d11 = np.tile(np.array([0.0, 0, 2, 0, 2])[:, None, None], (1, gram.shape[2], 1))

    def average(terms: Floats) -> Floats:
        return terms.mean(axis=1, keepdims=True)

    for _ in range(ITERATION_COUNT):
        prior_determinant = d00 * d11 - d01 * d01
        p00, p01, p11 = (
            a00 + d11 / prior_determinant,
            a01 - d01 / prior_determinant,
            a11 + d00 / prior_determinant,
        )
        determinant = p00 * p11 - p01 * p01
        r0, r1 = b0 - a00 * mean0 - a01 * mean1, b1 - a01 * mean0 - a11 * mean1
        u0, u1 = (p11 * r0 - p01 * r1) / determinant, (p00 * r1 - p01 * r0) / determinant
        residual = squares - mean0 * (b0 + r0) - mean1 * (b1 + r1) - u0 * r0 - u1 * r1
        variance = residual.sum(axis=1, keepdims=True).clip(0) / row_count + 1e-6
        mean0, mean1 = mean0 + average(u0), mean1 + average(u1)
        d00 = average(u0 * u0) / variance + average(p11 / determinant)
        d01 = average(u0 * u1) / variance - average(p01 / determinant)
        d11 = average(u1 * u1) / variance + average(p00 / determinant)
    return row_count * np.log(variance[:, 0]) + np.log(determinant * prior_determinant).sum(axis=1)


def estimate_serial_correlation(
    results: Results, marker_count: int, follow_up: float
) -> tuple[Floats, Floats]:
    """λ and ρ of each marker, from sorted and standardized results."""
    selected = np.zeros(marker_count, np.intp)
    for marker in range(marker_count):
        rows = results.select_rows(results.markers == marker)
        _, series, counts = np.unique(rows.subject_indices, return_inverse=True, return_counts=True)
        if np.count_nonzero(counts >= 3) < MIN_LONG_SERIES_COUNT:
            continue
        stride = -(-len(counts) // MAX_SERIES_COUNT)
        rows, series = rows.select_rows(series % stride == 0), series[series % stride == 0] // stride
        times, ones = rows.times / follow_up, np.ones(len(series))
        columns = np.array([ones, times, rows.values]).T
        grams, log_determinants = [], []
        for ratio, span in GRID:
            whitened, variances = whiten_columns(series, times, columns, ratio * ones, span * ones)
            grams.append(accumulate_gram(series, whitened, series[-1] + 1))
            log_determinants.append(np.log(variances).sum())
        deviances = _compute_deviances(np.array(grams).transpose(2, 3, 0, 1).copy(), len(series))
        deviances += log_determinants + DEVIANCE_THRESHOLD * (GRID[:, 0] > 0)
        selected[marker] = deviances.argmin()
    return GRID[selected, 0], GRID[selected, 1] * follow_up
