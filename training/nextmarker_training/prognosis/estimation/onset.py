"""The converters' survival function of onset."""

import numpy as np
from scipy.special import ndtr

from nextmarker.clinical.prognosis.discriminant import PiecewiseLinearCurve
from nextmarker.stats.arrays import Floats

MIN_ONSETS = 5
KNOTS = 41


def fit_onset_curve(onsets: Floats) -> PiecewiseLinearCurve | None:
    """log P(onset > t | converter), from the onsets that are known, smoothed by a normal kernel."""
    known_onsets = onsets[np.isfinite(onsets)]
    if len(known_onsets) < MIN_ONSETS or known_onsets.max() <= 0:
        return None
    # Normal-reference bandwidth for a distribution function, with a floor for tied onsets.
    bandwidth = max(known_onsets.std(), known_onsets.mean() / 10) * (4 / len(known_onsets)) ** (1 / 3)
    times = np.linspace(0, known_onsets.max() + 3 * bandwidth, KNOTS)[:, None]
    # The kernel's part before baseline is reflected, so that the curve starts at zero.
    survivor_counts = (
        ndtr((known_onsets - times) / bandwidth) + ndtr((-known_onsets - times) / bandwidth)
    ).sum(axis=1)
    # A pseudo-count of one keeps the logarithm finite: the cohort cannot exclude a later onset.
    return PiecewiseLinearCurve(
        x=times.ravel().tolist(),
        y=np.minimum.accumulate(np.log((survivor_counts + 1) / (survivor_counts[0] + 1))).tolist(),
    )
