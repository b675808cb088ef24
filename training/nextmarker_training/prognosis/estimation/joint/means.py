"""EM for the mean coefficients and the competing event's score, with the covariance V held fixed.

Given V, a subject's results reduce to X′V⁻¹X for the columns 1, t and g(t) of each marker, and y.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.states import compute_log_ratios, normalize_log_weights

# Prior precisions of c1 and c2, which few competing events leave undetermined.
SCORE_PRECISIONS = np.array([1.0, 4.0])


class MeanParameters(NamedTuple):
    coefficients: Floats
    """(r, p + 3): β, β2, a and b."""
    competing_score: Floats


class StatePosterior(NamedTuple):
    """The E-step, per subject."""

    weights: Floats
    score_means: Floats
    score_squares: Floats
    statistic: Floats
    information: Floats


@dataclass(frozen=True, eq=False)
class MeanProblem:
    design: Floats
    log_follow_up_weights: Floats
    score_basis: Floats
    precisions: Floats
    """(r, p + 3): of the coefficients' normal priors around 0."""

    @cached_property
    def _indices(self) -> tuple[Integers, Integers]:
        """For each flattened coefficient, its column of [design, φ] and its column of X."""
        marker_count, width = len(self.precisions), self.design.shape[1]
        features = np.tile([*range(width), 0, width, width], marker_count)
        return features, (3 * np.arange(marker_count)[:, None] + [*[0] * width, 1, 0, 2]).ravel()

    def compute_contrasts(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The residual at φ = 0, (subjects, r, 3), and the shift, (r, 3), as multiples of 1, t and g(t).

        The residual is y plus that combination.
        """
        residual = np.zeros((len(self.design), len(coefficients), 3))
        residual[..., 0], residual[..., 1] = -self.design @ coefficients[:, :-3].T, -coefficients[:, -3]
        shift = np.zeros((len(coefficients), 3))
        shift[:, ::2] = coefficients[:, -2:]
        return residual, shift

    def compute_posterior(self, products: Floats, parameters: MeanParameters) -> StatePosterior:
        """`products` is (subjects, 3r, 3r + 1): X′V⁻¹[X, y]."""
        residual, shift = self.compute_contrasts(parameters.coefficients)
        projected = shift.ravel() @ products
        statistic = np.vecdot(projected[:, :-1], residual.reshape(len(residual), -1)) + projected[:, -1]
        information = projected[:, :-1] @ shift.ravel()
        scores = self.score_basis @ [1, *parameters.competing_score]
        weights = normalize_log_weights(
            self.log_follow_up_weights + compute_log_ratios(scores, statistic, information)
        )
        return StatePosterior(weights, weights @ scores, weights @ scores**2, statistic, information)

    def update_parameters(
        self, products: Floats, parameters: MeanParameters, posterior: StatePosterior, is_included: Floats
    ) -> MeanParameters:
        """One M-step on the subjects with `is_included` 1: the scores, then generalized least squares."""
        basis, weights = self.score_basis, posterior.weights
        curvature = basis.T * ((is_included * posterior.information) @ weights) @ basis
        gradient = (is_included * posterior.statistic) @ weights @ basis
        competing_score = np.linalg.solve(
            curvature[1:, 1:] + np.diag(SCORE_PRECISIONS), gradient[1:] - curvature[1:, 0]
        )
        scores = basis @ [1, *competing_score]
        features = np.column_stack([self.design, weights @ scores])
        moments = features[:, :, None] * features[:, None, :]
        moments[:, -1, -1] = weights @ scores**2
        moments *= is_included[:, None, None]
        totals = np.tensordot(moments, products, (0, 0))
        feature, column = self._indices
        normal_matrix = totals[feature[:, None], feature, column[:, None], column]
        coefficients = np.linalg.solve(
            normal_matrix + np.diag(self.precisions.ravel()), totals[feature, 0, column, -1]
        )
        return MeanParameters(coefficients.reshape(parameters.coefficients.shape), competing_score)

    def fit_parameters(
        self,
        products: Floats,
        parameters: MeanParameters,
        iteration_count: int,
        is_included: Floats | None = None,
    ) -> MeanParameters:
        is_included = np.ones(len(products)) if is_included is None else is_included
        for _ in range(iteration_count):
            posterior = self.compute_posterior(products, parameters)
            parameters = self.update_parameters(products, parameters, posterior, is_included)
        return parameters

    def estimate_covariance(self, products: Floats, parameters: MeanParameters) -> Floats:
        """Of the flattened coefficients and the competing score, by the outer product of gradients."""
        posterior = self.compute_posterior(products, parameters)
        residual, shift = self.compute_contrasts(parameters.coefficients)
        by_residual = np.matvec(products[..., :-1], residual.reshape(len(residual), -1)) + products[..., -1]
        by_shift = products[..., :-1] @ shift.ravel()
        feature, column = self._indices
        features = np.column_stack([self.design, posterior.score_means])
        times_score = np.column_stack([self.design * posterior.score_means[:, None], posterior.score_squares])
        scores = self.score_basis @ [1, *parameters.competing_score]
        by_state = posterior.weights * (
            posterior.statistic[:, None] - scores * posterior.information[:, None]
        )
        gradients = np.column_stack(
            [
                features[:, feature] * by_residual[:, column] - times_score[:, feature] * by_shift[:, column],
                by_state @ self.score_basis[:, 1:],
            ]
        )
        return np.linalg.inv(gradients.T @ gradients + np.diag([*self.precisions.ravel(), *SCORE_PRECISIONS]))
