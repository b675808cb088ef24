"""The decision threshold on the statistic S, and the cost of deciding after one more test."""

import numpy as np
from scipy.special import ndtr

from nextmarker.stats.arrays import Floats

MAX_NEWTON_STEPS = 20
# On the margin before the last step, which leaves about its square.
NEWTON_TOLERANCE = 1e-2
LOG_ZERO = -1e9
# A floor on exponents, which avoids slow subnormal numbers.
MIN_EXPONENT = -100.0
# Below this difference between the classes' mean scores, results hardly move the log-odds.
MIN_SLOPE = 1e-3


def compute_class_moments(log_costs: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Along the last axis: the log of the sum of exp(`log_costs`), and the weighted mean of `scores`."""
    peaks = np.maximum.reduce(log_costs, -1)
    weights = np.exp(np.maximum(log_costs - peaks[..., None], MIN_EXPONENT))
    totals = np.add.reduce(weights, -1)
    return peaks + np.log(totals), weights @ scores / totals


def compute_log_costs(costs: Floats) -> Floats:
    """With a finite value for zero, so that a class without weight needs no special case."""
    return np.log(costs, out=np.full(costs.shape, LOG_ZERO), where=costs > 0)


def find_threshold(log_costs: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """The S at which both decisions cost the same, and each decision's mean score near it.

    `log_costs` is (2, ..., score): of calling stable and of calling converter, at S = 0. With two scores the
    margin is linear in S, and the first Newton step is exact.
    """
    threshold, exponents = np.zeros(log_costs.shape[1:-1]), log_costs
    for _ in range(MAX_NEWTON_STEPS):
        log_totals, mean_scores = compute_class_moments(exponents, scores)
        margin = log_totals[0] - log_totals[1]
        # A margin this large means that one decision has no cost at any S.
        is_finite = abs(margin) < -LOG_ZERO / 10
        finite_margin = margin * is_finite
        threshold = threshold - finite_margin / np.maximum(mean_scores[0] - mean_scores[1], MIN_SLOPE)
        if len(scores) == 2 or np.vdot(finite_margin, finite_margin) < NEWTON_TOLERANCE**2:
            break
        exponents = log_costs + threshold[..., None] * scores
    return np.where(is_finite, threshold, -margin), mean_scores


class FinalTests:
    """Each test as the last one: the decision follows its result."""

    def __init__(self, scores: Floats, log_weights: Floats, error_costs: Floats, distances: Floats) -> None:
        """`error_costs` is (2, test, score), and only one of the two decisions is an error for a score.

        A test adds N(φ·d², d²) to S, with d in `distances`.
        """
        distances = np.maximum(distances, 1e-100)[:, None]
        drifts = distances * distances * scores
        log_costs = compute_log_costs(error_costs) + (log_weights - drifts * (scores / 2))
        threshold, _ = find_threshold(log_costs, scores)
        self._costs = error_costs[0] + error_costs[1]
        # From position x, the probability of the error is Φ(offset − slope·x).
        self._slopes = np.sign(error_costs[0] - error_costs[1]) / distances
        self._offsets = (threshold[:, None] - drifts) * self._slopes

    def compute_error_costs(self, position: float, weights: Floats) -> Floats:
        """For each test, from S = `position`, where the scores have the normalised `weights`."""
        return (self._costs * ndtr(self._offsets - self._slopes * position)).dot(weights)
