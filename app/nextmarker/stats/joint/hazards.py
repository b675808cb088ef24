"""Cause-specific piecewise-constant proportional hazards, and the state priors that they imply."""

from functools import cached_property

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.joint.parameters import Array, ArrayParameters


def compute_spline_basis(edges: Floats, knots: Floats) -> Floats:
    """(bins, knots): linear B-splines at the bins' midpoints, constant beyond the outer knots."""
    midpoints = (edges[:-1] + edges[1:]) / 2
    return np.column_stack([np.interp(midpoints, knots, unit) for unit in np.eye(len(knots))])


class HazardModel(ArrayParameters):
    edges: Array
    """Of the J time bins, in years since baseline, starting at 0."""
    knots: Array
    coefficients: Array
    """(cause, knots + p − 1): the log-hazard per year at each knot, then the log hazard ratios."""
    covariance: Array
    """(cause, knots + p − 1, knots + p − 1): the sampling covariance of `coefficients`."""

    @property
    def has_competing_event(self) -> bool:
        """False if the cohort had none, so that the competing risk is unknown rather than zero."""
        return bool(self.covariance[1].any())

    @cached_property
    def basis(self) -> Floats:
        return compute_spline_basis(self.edges, self.knots)

    @cached_property
    def log_baseline(self) -> Floats:
        """(cause, bin): the log of the hazard integrated over the bin, at the mean covariates."""
        return self.coefficients[:, : len(self.knots)] @ self.basis.T + np.log(np.diff(self.edges))

    def compute_log_hazards(self, design: Floats, log_hazard_ratio: float = 0.0) -> Floats:
        """(..., cause, bin), integrated over each bin. `log_hazard_ratio` applies to the event only."""
        predictors = design[..., 1:] @ self.coefficients[:, len(self.knots) :].T
        predictors[..., 0] += log_hazard_ratio
        return self.log_baseline + predictors[..., None]

    def compute_log_priors(self, design: Floats, log_hazard_ratio: float = 0.0) -> Floats:
        """(..., states): log π."""
        log_hazards = self.compute_log_hazards(design, log_hazard_ratio)
        totals = np.exp(log_hazards).sum(axis=-2)
        cumulative = totals.cumsum(axis=-1)
        log_hazards += (np.log(-np.expm1(-totals) / totals) + totals - cumulative)[..., None, :]
        return np.concatenate([log_hazards.reshape(*design.shape[:-1], -1), -cumulative[..., -1:]], axis=-1)

    def propagate_gradients(self, design: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """From `gradients` (functions, states) in log π: delta-method variances, and gradients in `design`.

        The latter leave out the constant column.
        """
        hazards = np.exp(self.compute_log_hazards(design))
        totals = hazards.sum(axis=0)
        by_cause = gradients[:, :-1].reshape(len(gradients), *hazards.shape)
        by_bin = by_cause.sum(axis=1)
        later = gradients.sum(axis=1, keepdims=True) - by_bin.cumsum(axis=1)
        # The derivative of log((1 − exp(−H)) / H), which cancels for small H.
        bounded = totals.clip(1e-6, 500)
        within_bin = 1 / np.expm1(bounded) - 1 / bounded
        by_log_hazard = by_cause + hazards * (by_bin * within_bin - later)[:, None, :]
        by_predictor = by_log_hazard.sum(axis=2)
        by_coefficient = np.concatenate(
            [by_log_hazard @ self.basis, by_predictor[..., None] * design[1:]], axis=2
        )
        variances = np.vecdot(np.matvec(self.covariance, by_coefficient), by_coefficient).sum(axis=1)
        return variances, by_predictor @ self.coefficients[:, len(self.knots) :]
