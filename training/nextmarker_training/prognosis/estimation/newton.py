"""Minimises the restricted deviance, also where Ψ is singular or some variances are unidentified."""

from dataclasses import dataclass

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.prognosis.estimation.likelihood import (
    RemlPoint,
    RemlProblem,
    build_symmetric_matrix,
    compute_derivatives,
    compute_hessian_correction,
    evaluate_deviance,
    get_triangle_indices,
)

MAX_STEPS = 500
# Most fits converge within this many steps. A slower one has a term supported by few subjects, and switches
# to the exact Hessian unless that exceeds MAX_EXACT_HESSIAN_OPERATIONS.
APPROXIMATE_HESSIAN_STEPS = 6
MAX_EXACT_HESSIAN_OPERATIONS = 2e9
# A direction with less curvature than this is treated as unidentified.
MIN_CURVATURE = 1e-4


@dataclass(frozen=True)
class Minimum:
    point: RemlPoint
    converged: bool
    steps: int
    remaining_gain: float
    """The predicted log-likelihood increase of one more Newton step."""


class LocalParameterization:
    """Coordinates about a point: a lower triangle added to L in Ψ's principal axes, and the noise SDs.

    Axes are in decreasing order of variance, so zero variances come last and constrain no other entry.
    """

    def __init__(self, problem: RemlProblem, point: RemlPoint, exact: bool) -> None:
        self.problem = problem
        self.axes, self.singular_values, _ = np.linalg.svd(point.factor)
        size = len(self.axes)
        rows, columns = get_triangle_indices(size)
        gradient, hessian = compute_derivatives(problem, point, self.axes, expected=False)
        if exact:
            hessian -= compute_hessian_correction(problem, point, self.axes)
        self.noise_sd = np.sqrt((point.noise - problem.min_noise).clip(0))
        jacobian = np.concatenate(
            [self.singular_values[columns] * (1 + (rows == columns)), 2 * self.noise_sd]
        )
        self.gradient, self.hessian = gradient * jacobian, hessian * np.outer(jacobian, jacobian)
        # The curvature of L → LL′ and of σ → σ²: the only nonzero terms where a variance is zero.
        curvature = build_symmetric_matrix(gradient, size) * (1 + np.eye(size))
        self.hessian[: len(rows), : len(rows)] += curvature[rows[:, None], rows] * (
            columns[:, None] == columns
        )
        noise_indices = np.arange(len(rows), len(jacobian))
        self.hessian[noise_indices, noise_indices] += 2 * gradient[noise_indices]

    def evaluate_step(self, step: Floats) -> RemlPoint:
        rows, columns = get_triangle_indices(len(self.axes))
        factor = np.diag(self.singular_values)
        factor[rows, columns] += step[: len(rows)]
        noise = self.problem.min_noise + (self.noise_sd + step[len(rows) :]) ** 2
        return evaluate_deviance(self.problem, self.axes @ factor, noise)


def minimize_deviance(problem: RemlProblem, point: RemlPoint, tolerance: float) -> Minimum:
    """Newton's method, until a step would add less than `tolerance` to the log-likelihood."""
    trust_radius, gain = 1.0, np.inf
    operation_count = (
        sum(batch.values.size for batch in problem.batches) * len(point.factor) * len(point.effects) ** 2
    )
    for steps in range(MAX_STEPS):
        parameterization = LocalParameterization(
            problem,
            point,
            exact=steps >= APPROXIMATE_HESSIAN_STEPS and operation_count < MAX_EXACT_HESSIAN_OPERATIONS,
        )
        curvatures, directions = np.linalg.eigh(parameterization.hessian)
        slopes = directions.T @ parameterization.gradient
        newton_step = -slopes / np.maximum(np.abs(curvatures), MIN_CURVATURE)
        gain = float(-slopes @ np.clip(newton_step, -1, 1)) / 4
        is_stationary = gain < tolerance
        if is_stationary:
            if curvatures[0] > -MIN_CURVATURE:
                return Minimum(point, True, steps, gain)
            # A saddle point: at a zero variance the gradient vanishes, so follow the negative curvature.
            newton_step[0], trust_radius = np.copysign(1, newton_step[0]), 0.1
        for _ in range(4 if is_stationary else 25):
            step = np.clip(newton_step, -trust_radius, trust_radius)
            trial = parameterization.evaluate_step(directions @ step)
            if trial.deviance < point.deviance - (tolerance if is_stationary else 0):
                point, trust_radius = trial, min(2 * trust_radius, 1.0)
                break
            trust_radius = np.abs(step).max() / 4
        else:
            # Line search failed. Rounding error can mask a gain under 1e-4, which changes no estimate.
            return Minimum(point, gain < max(tolerance, 1e-4), steps, gain)
    return Minimum(point, False, MAX_STEPS, gain)


def apply_fisher_scoring(problem: RemlProblem, point: RemlPoint) -> RemlPoint:
    """One Fisher-scoring step in the variances themselves, to improve a rough starting point."""
    size = len(point.factor)
    gradient, hessian = compute_derivatives(problem, point, np.eye(size), expected=True)
    step = -compute_pseudo_inverse(hessian)[0] @ gradient
    variances, axes = np.linalg.eigh(point.factor @ point.factor.T + build_symmetric_matrix(step, size))
    factor = axes * np.sqrt(np.maximum(variances, point.noise.min() / 100))
    noise = np.maximum(point.noise + step[-len(point.noise) :], (point.noise + 9 * problem.min_noise) / 10)
    trial = evaluate_deviance(problem, factor, noise)
    return trial if trial.deviance < point.deviance else point


def compute_pseudo_inverse(information: Floats) -> tuple[Floats, int]:
    """The inverse on the identified subspace, and the dimension of the null space."""
    diagonal = np.diag(information)
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    values, vectors = np.linalg.eigh(information * np.outer(scale, scale))
    is_identified = values > 1e-9
    root = scale[:, None] * vectors[:, is_identified] / np.sqrt(values[is_identified])
    return root @ root.T, int((~is_identified).sum())
