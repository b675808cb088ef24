"""Estimation of a PCC map: Gaussian kernel regression of "the top class was right" on (top, gap)."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.pcc import MIN_TOP_SCORE, ClassRanking, PccSurface
from nextmarker_training.model_selection.logistic_regression import fit_logistic_regression

GRID_SIZE = 33
BANDWIDTH_COUNT = 10
MAX_PCC = 0.999
# The prior weight of the logistic trend at each grid point, in rows. It dominates only far from the data.
TREND_WEIGHT = 5.0


def compute_balanced_weights(classes: Integers) -> Floats:
    """Row weights with mean 1 and the same total for each class."""
    _, inverse, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    return len(classes) / len(sizes) / sizes[inverse]


def _fit_trend(ranked: ClassRanking, is_correct: NDArray[np.bool_], weights: Floats, chance: float) -> Floats:
    """Slopes in top and gap of a logistic curve that rises from chance, where all classes tie."""
    distances = np.column_stack([ranked.top - MIN_TOP_SCORE, ranked.gap])
    spread = np.sqrt(np.mean(distances**2, axis=0)) + 1e-9
    return (
        fit_logistic_regression(
            distances / spread, is_correct, logit(chance), weights, np.zeros(2), 0.1, [0, 0]
        )
        / spread
    )


def fit_surface(
    ranked: ClassRanking,
    is_correct: NDArray[np.bool_],
    weights: Floats,
    chance: float,
    splits: list[Integers],
) -> tuple[PccSurface, float]:
    """The map, and the kernel width with the best likelihood over the held-out folds of every split."""
    highest_top, widest_gap = max(ranked.top.max(), MIN_TOP_SCORE + 0.01), max(ranked.gap.max(), 0.01)
    tops, gaps = np.linspace(MIN_TOP_SCORE, highest_top, GRID_SIZE), np.linspace(0, widest_gap, GRID_SIZE)
    slopes = _fit_trend(ranked, is_correct, weights, chance)
    trend = expit(logit(chance) + slopes[0] * (tops[:, None] - MIN_TOP_SCORE) + slopes[1] * gaps)

    def build_surface(sums: Floats) -> PccSurface:
        pcc = (sums[0] + TREND_WEIGHT * trend) / (sums[1] + TREND_WEIGHT)
        return PccSurface(highest_top, widest_gap, pcc.clip(1 - MAX_PCC, MAX_PCC))

    def evaluate_bandwidth(bandwidth: float) -> tuple[float, float, PccSurface]:
        # An isotropic Gaussian kernel is separable, so the sums over rows are a matrix product.
        top_kernel, gap_kernel = (
            np.exp(-(((values[:, None] - axis) / bandwidth) ** 2) / 2)
            for values, axis in ((ranked.top, tops), (ranked.gap, gaps))
        )
        weighted = np.array([weights * is_correct, weights])[:, :, None] * top_kernel
        total = weighted.mT @ gap_kernel
        log_likelihood = 0.0
        for is_held_out in (folds == fold for folds in splits for fold in np.unique(folds)):
            pcc = build_surface(
                total - weighted[:, is_held_out].mT @ gap_kernel[is_held_out]
            ).interpolate_pcc(ranked.top[is_held_out], ranked.gap[is_held_out])
            log_likelihood += weights[is_held_out] @ np.log(np.where(is_correct[is_held_out], pcc, 1 - pcc))
        return log_likelihood, bandwidth, build_surface(total)

    extent = max(highest_top - MIN_TOP_SCORE, widest_gap)
    _, bandwidth, best_surface = max(
        map(evaluate_bandwidth, np.geomspace(extent / GRID_SIZE, extent, BANDWIDTH_COUNT)),
        key=lambda candidate: candidate[0],
    )
    return best_surface, float(bandwidth)
