"""Whether a site's results are shifted from the distribution that a model predicts for them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from nextmarker.stats.arrays import Floats

# Bounds the influence of a mistyped value.
MAX_SCORE = 4.0


class Estimate(NamedTuple):
    value: float
    lower: float
    upper: float

    def exceeds_tolerance(self, tolerance: float) -> bool:
        """Whether the whole interval is outside [−`tolerance`, `tolerance`]."""
        return self.lower > tolerance or self.upper < -tolerance


def compute_normal_score(class_scores: Floats, class_weights: Floats) -> float:
    """Φ⁻¹(Σ wₖ·Φ(zₖ)), which is standard normal if the result follows the mixture of the classes."""
    quantile = min(float(class_weights @ ndtr(class_scores)), 1.0)
    return float(np.clip(ndtri(quantile), -MAX_SCORE, MAX_SCORE))


def estimate_shift(scores: Floats, cohort_size: int, alpha: float) -> Estimate:
    """The mean of independent `scores`, with a t interval at level 1 − `alpha`.

    The variance includes 1/`cohort_size`, the sampling error of the training cohort's own mean.
    """
    mean, count = float(scores.mean()), len(scores)
    margin = float(stdtrit(count - 1, 1 - alpha / 2)) * math.sqrt(
        scores.var(ddof=1) / count + 1 / cohort_size
    )
    return Estimate(mean, mean - margin, mean + margin)
