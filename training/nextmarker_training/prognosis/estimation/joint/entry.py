"""Each marker's departure from its line at baseline.

Practice effects, the start of a treatment and referral on a poor result all cause one. Left in the residuals,
it is evidence of the same sign for every new patient, and biases the mean risk at baseline.
"""

import numpy as np

from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker.stats.joint.serial import Results
from nextmarker_training.prognosis.estimation.sums import compute_sufficient_statistics

# On a standardized marker.
PRIOR_SD = 0.5
# An offset within this many standard errors of zero is left out.
MIN_Z_SCORE = 3.0
# Fewer subjects do not give a usable cluster-robust standard error.
MIN_SUBJECT_COUNT = 20


def estimate_entry_offsets(results: Results, weights: Floats, shape: tuple[int, int]) -> Floats:
    """Regresses the values on `weights` within subjects, about each one's own line.

    So neither the states nor who drops out confound it. A common quadratic term keeps an accelerating decline
    from passing for an offset. `shape` is the number of subjects, and of markers.
    """
    tests = MarkerTimes(results.markers, results.times)

    def compute_scatter(values: Floats) -> Floats:
        return compute_sufficient_statistics(results.subject_indices, tests, values, shape).scatter

    # (3, 3, subjects, markers): inner products of the residuals about each line, by polarization.
    columns, gram = [weights, results.values, results.times**2], np.empty((3, 3, *shape))
    for row, column in enumerate(columns):
        gram[row, row] = compute_scatter(column)
        for other in range(row):
            sum_scatter = compute_scatter(column + columns[other])
            gram[row, other] = gram[other, row] = (sum_scatter - gram[row, row] - gram[other, other]) / 2
    totals = gram.sum(axis=2)
    contrasts = np.eye(2, 3)[..., None].repeat(shape[1], axis=2)
    contrasts[:, 2] = -totals[:2, 2] / totals[2, 2].clip(1e-9)
    squares, products = np.einsum("ih,ijsh,kjh->ksh", contrasts[0], gram, contrasts)
    information = squares.sum(axis=0).clip(1e-9)
    offsets = products.sum(axis=0) / information
    variances = ((products - offsets * squares) ** 2).sum(axis=0) / information**2
    is_kept = (offsets**2 > MIN_Z_SCORE**2 * variances) & (
        np.count_nonzero(squares > 1e-3, axis=0) >= MIN_SUBJECT_COUNT
    )
    return np.where(is_kept, offsets * PRIOR_SD**2 / (PRIOR_SD**2 + variances), 0.0)
