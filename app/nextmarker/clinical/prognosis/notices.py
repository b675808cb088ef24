"""Limits of a model that its card, its answers and the pages state."""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from nextmarker.clinical.prognosis.result import Notice
from nextmarker.stats.arrays import Floats

# Above this p-value of no difference, `auto` discounts the markers' evidence by more than a tenth.
MAX_SEPARATION_P_VALUE = 0.0007

NO_SEPARATION: Notice = {
    "kind": "no-separation",
    "message": "This model's markers did not clearly tell converters from stable patients in its cohort, "
    "so results may say little about this patient.",
}
ONSET_NOTICES: Mapping[str, Notice] = {
    "uniform": {
        "kind": "onset-assumed",
        "message": "This model has no onset times, so its plans assume that onsets are spread evenly up to "
        "its horizon.",
    },
    "unknown": {
        "kind": "onset-unknown",
        "message": "This model has neither onset times nor a horizon, so it cannot anticipate onset while "
        "waiting for a test.",
    },
}


def compute_equality_p_value(estimates: Floats, covariance: Floats) -> float:
    """Wald test that the two halves of `estimates` are equal. It is 0 where `covariance` was not stored."""
    count = len(estimates) // 2
    contrast = np.hstack([-np.eye(count), np.eye(count)])
    variances = np.vecdot(contrast @ covariance, contrast)
    # Terms that the classes share have no variance. The rest are scaled, so that units do not set the rank.
    is_free = variances > 1e-12 * covariance.diagonal()[:count]
    if not is_free.any():
        return 0.0
    contrast = contrast[is_free] / np.sqrt(variances[is_free, None])
    differences = contrast @ estimates
    solution, _, rank, _ = np.linalg.lstsq(contrast @ covariance @ contrast.T, differences, rcond=1e-10)
    return float(chdtrc(rank, max(differences @ solution, 0.0)))
