"""Bayesian optimisation: a Gaussian process models the loss, and expected improvement picks each trial."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import norm, qmc
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from nextmarker.stats.arrays import Floats

CANDIDATE_COUNT = 2000


def iter_trials(
    loss: Callable[[Floats], float], initial_point: Floats, budget: int, seed: int
) -> Iterator[tuple[Floats, float]]:
    """Yields `budget` points of the unit cube with their losses, starting at `initial_point`.

    The first third of the trials is a Latin hypercube sample.
    """
    rng = np.random.default_rng(seed)
    points = [initial_point, *qmc.LatinHypercube(len(initial_point), seed=rng).random(max(budget // 3, 2))]
    losses: list[float] = []
    for trial in range(budget):
        if trial == len(points):
            points.append(_maximize_expected_improvement(np.array(points), np.array(losses), rng))
        losses.append(loss(points[trial]))
        yield points[trial], losses[trial]


def _maximize_expected_improvement(points: Floats, losses: Floats, rng: np.random.Generator) -> Floats:
    dimensions = points.shape[1]
    kernel = ConstantKernel(1, (0.1, 10)) * Matern(np.full(dimensions, 0.7), (0.2, 5), nu=2.5)
    process = GaussianProcessRegressor(kernel + WhiteKernel(0.05, (1e-4, 1)), normalize_y=True)
    with warnings.catch_warnings():
        # A length scale at its upper bound only means that the loss is insensitive to that dimension.
        warnings.simplefilter("ignore", ConvergenceWarning)
        process.fit(points, losses)
    nearby = points[losses.argmin()] + rng.normal(0, 0.15, (CANDIDATE_COUNT // 2, dimensions))
    candidates = np.vstack([rng.random((CANDIDATE_COUNT // 2, dimensions)), nearby.clip(0, 1)])
    mean, deviation = process.predict(candidates, return_std=True)
    gain = losses.min() - mean
    improvement = gain * norm.cdf(gain / deviation) + deviation * norm.pdf(gain / deviation)
    return candidates[improvement.argmax()]
