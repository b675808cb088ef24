"""The restricted deviance of the mixed model, and its derivatives, batched over subjects.

A subject's contrasts w (see `compute_contrasts`) have mean T·m and covariance V = TΨT′ + diag(noise),
where m holds the levels and slopes expected of its class and age. V is never singular, though Ψ may be.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, Integers


class Batch(NamedTuple):
    """n subjects of one class, with q contrasts and random effects each."""

    design: Floats
    """T, (n, q, q). The row of a contrast that the subject lacks is zero."""
    values: Floats
    """w, (n, q)."""
    covariates: Floats
    """(n, 2): one, and age."""
    basis: Floats
    """(2q, p). m is `covariates` times the product of this with the fixed effects, reshaped to (2, q)."""
    noise_of_row: Floats
    """(q, v), with a one at each contrast's noise variance."""


class RemlProblem(NamedTuple):
    batches: list[Batch]
    scatter: Floats
    """(v,). For each noise variance, the residual sum of squares outside the contrasts."""
    residual_df: Floats
    """(v,). Its degrees of freedom."""
    min_noise: Floats
    """(v,). It keeps V invertible where the estimate is zero."""


class BatchSolution(NamedTuple):
    precision: Floats
    """P = V⁻¹, zero in the rows that the subject lacks."""
    precision_design: Floats
    """PT."""
    weight: Floats
    """T′PT."""


@dataclass(frozen=True)
class RemlPoint:
    """The model at given variances, with the generalized least-squares fixed effects."""

    factor: Floats
    """L, with Ψ = LL′."""
    noise: Floats
    """The v noise variances."""
    deviance: float
    """Σ log|V| + log|X′V⁻¹X| + e′V⁻¹e."""
    effects: Floats
    effects_covariance: Floats
    solutions: list[BatchSolution]
    scores: list[Floats]
    """Pe."""


def invert_covariances(covariance: Floats) -> tuple[Floats, float]:
    """The inverses of (n, q, q) positive definite matrices, and the sum of their log-determinants."""
    # Gauss-Jordan sweeps across all subjects at once: LAPACK's overhead per matrix would cost twice as much.
    swept = covariance.transpose(1, 2, 0).copy()
    pivots = np.empty(swept.shape[1:])
    for k in range(len(swept)):
        row = swept[k].copy()
        pivots[k] = row[k]
        scaled = row / row[k]
        swept -= row[:, None] * scaled
        swept[k] = swept[:, k] = scaled
        swept[k, k] = -1 / row[k]
    return np.negative(swept.transpose(2, 0, 1), order="C"), float(np.log(pivots).sum())


def _compute_outer_products(covariates: Floats) -> Floats:
    return (covariates[:, :, None] * covariates[:, None, :]).reshape(-1, 4)


def _apply_matrices(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("nij,nj->ni", matrices, vectors)


def evaluate_deviance(problem: RemlProblem, factor: Floats, noise: Floats) -> RemlPoint:
    size, terms = len(factor), problem.batches[0].basis.shape[1]
    diagonal = np.arange(size)
    deviance = float(problem.residual_df @ np.log(noise) + problem.scatter @ (1 / noise))
    information, moment, solutions = np.zeros((terms, terms)), np.zeros(terms), []
    for design, values, covariates, basis, noise_of_row in problem.batches:
        is_missing = design[:, diagonal, diagonal] == 0
        transposed = design.transpose(0, 2, 1).copy()
        covariance = (design.reshape(-1, size) @ (factor @ factor.T)).reshape(design.shape) @ transposed
        covariance[:, diagonal, diagonal] += np.where(is_missing, 1, noise_of_row @ noise)
        precision, log_determinant = invert_covariances(covariance)
        precision[:, diagonal, diagonal] -= is_missing
        precision_design = precision @ design
        weight = transposed @ precision_design
        blocks = (_compute_outer_products(covariates).T @ weight.reshape(len(weight), -1)).reshape(
            2, 2, size, size
        )
        information += basis.T @ blocks.transpose(0, 2, 1, 3).reshape(2 * size, -1) @ basis
        moment += basis.T @ (covariates.T @ np.einsum("nij,ni->nj", precision_design, values)).ravel()
        deviance += log_determinant
        solutions.append(BatchSolution(precision, precision_design, weight))
    effects_covariance = np.linalg.inv(information).astype(float)
    effects = effects_covariance @ moment
    deviance += np.linalg.slogdet(information)[1]
    scores = []
    for batch, solution in zip(problem.batches, solutions, strict=True):
        expected = batch.covariates @ (batch.basis @ effects).reshape(2, size)
        residual = batch.values - _apply_matrices(batch.design, expected)
        scores.append(_apply_matrices(solution.precision, residual))
        deviance += np.vdot(residual, scores[-1])
    return RemlPoint(factor, noise, float(deviance), effects, effects_covariance, solutions, scores)


@cache
def get_triangle_indices(size: int) -> tuple[Integers, Integers]:
    rows, columns = np.tril_indices(size)
    return rows, columns


def compute_derivatives(
    problem: RemlProblem, point: RemlPoint, axes: Floats, *, expected: bool
) -> tuple[Floats, Floats]:
    """The deviance's gradient and Hessian in the lower triangle of Ψ on these `axes`, then in the noise.

    V is linear in these. With G its derivative, and Q = Pee′P + PX(X′V⁻¹X)⁻¹X′P for each subject, the
    gradient is Σ tr((P − Q)G). The Hessian is Σ tr(NGPG) with N = 2Q − P, or N = P for its expectation. That
    leaves out `compute_hessian_correction`, which changes Newton's steps but not the optimum.
    """
    size, variances = len(axes), len(point.noise)
    rows, columns = get_triangle_indices(size)
    psi_terms, noise_terms = (
        np.zeros((size, size)),
        problem.residual_df / point.noise - problem.scatter / point.noise**2,
    )
    psi_psi, psi_noise = np.zeros((len(rows), len(rows))), np.zeros((variances, size, size))
    scatter = problem.residual_df * point.noise if expected else problem.scatter
    noise_noise = np.diag((2 * scatter / point.noise - problem.residual_df) / point.noise**2)
    for batch, (precision, precision_design, _), score in zip(
        problem.batches, point.solutions, point.scores, strict=True
    ):
        blocks = (batch.basis @ point.effects_covariance @ batch.basis.T).reshape(2, size, 2, size)
        mean_covariance = (
            _compute_outer_products(batch.covariates) @ blocks.transpose(0, 2, 1, 3).reshape(4, -1)
        ).reshape(precision_design.shape)
        excess = precision - precision_design @ mean_covariance @ precision_design.transpose(0, 2, 1).copy()
        excess -= score[:, :, None] * score[:, None, :]
        design = (batch.design.reshape(-1, size) @ axes).reshape(precision_design.shape)
        transposed = design.transpose(0, 2, 1).copy()
        projected, projected_excess = precision @ design, excess @ design
        weight, weight_excess = transposed @ projected, transposed @ projected_excess
        psi_terms += weight_excess.sum(axis=0)
        noise_terms += np.einsum("nii->i", excess) @ batch.noise_of_row

        excess_weight = 0 if expected else 2
        packed = weight[:, rows, columns]
        psi_psi += (packed - excess_weight * weight_excess[:, rows, columns]).T @ packed
        row_products = (projected - excess_weight * projected_excess).transpose(
            1, 2, 0
        ) @ projected.transpose(1, 0, 2)
        psi_noise += np.tensordot(batch.noise_of_row.T, row_products, 1)
        noise_products = np.einsum("nij,nij->ij", precision - excess_weight * excess, precision)
        noise_noise += batch.noise_of_row.T @ noise_products @ batch.noise_of_row

    # An off-diagonal entry occurs twice in Ψ.
    multiplicity = np.where(rows == columns, 0.5, 1.0)
    packed_indices = np.empty((size, size), np.intp)
    packed_indices[rows, columns] = packed_indices[columns, rows] = np.arange(len(rows))
    psi_psi += psi_psi.T
    a, b = rows[:, None], columns[:, None]
    psi_psi = (
        psi_psi[packed_indices[a, rows], packed_indices[b, columns]]
        + psi_psi[packed_indices[a, columns], packed_indices[b, rows]]
    )
    cross = (psi_noise[:, rows, columns] + psi_noise[:, columns, rows]) * multiplicity
    hessian = np.block([[psi_psi * np.outer(multiplicity, multiplicity), cross.T], [cross, noise_noise]])
    return np.concatenate([2 * multiplicity * psi_terms[rows, columns], noise_terms]), hessian


def compute_hessian_correction(problem: RemlProblem, point: RemlPoint, axes: Floats) -> Floats:
    """The Hessian term from profiling out the fixed effects. It is bounded in the cohort size.

    With C = (X′V⁻¹X)⁻¹, B = X′PGPX and a = X′PGPe, it is tr(CBCB) + 2a′Ca.
    """
    size, root = len(axes), np.linalg.cholesky(point.effects_covariance)
    width, (rows, columns) = len(root) + 1, get_triangle_indices(size)
    psi_terms, noise_terms = (
        np.zeros((size * width, size * width)),
        np.zeros((len(point.noise), width, width)),
    )
    for batch, solutions, score in zip(problem.batches, point.solutions, point.scores, strict=True):
        means = (batch.covariates @ (batch.basis @ root).reshape(2, -1)).reshape(len(score), size, -1)
        whitened = np.dstack([solutions.precision_design @ means, score])
        projected = ((batch.design @ axes).transpose(0, 2, 1) @ whitened).reshape(len(score), -1)
        psi_terms += projected.T @ projected
        noise_terms += np.tensordot(
            batch.noise_of_row.T, whitened.transpose(1, 2, 0) @ whitened.transpose(1, 0, 2), 1
        )
    lower_products = psi_terms.reshape(size, width, size, width)[rows, :, columns]
    products = np.concatenate(
        [lower_products + (rows != columns)[:, None, None] * lower_products.transpose(0, 2, 1), noise_terms]
    )
    flat = products.reshape(len(products), -1)[:, :-1]
    return flat @ flat.T


def build_symmetric_matrix(entries: Floats, size: int) -> Floats:
    """The symmetric matrix whose packed lower triangle is the start of `entries`."""
    matrix = np.zeros((size, size))
    rows, columns = get_triangle_indices(size)
    matrix[rows, columns] = matrix[columns, rows] = entries[: len(rows)]
    return matrix
