"""The restricted maximum likelihood (REML) fit of the mixed model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker_training.prognosis.estimation.design import ModelDesign
from nextmarker_training.prognosis.estimation.likelihood import (
    RemlPoint,
    RemlProblem,
    compute_derivatives,
    evaluate_deviance,
    get_triangle_indices,
)
from nextmarker_training.prognosis.estimation.newton import (
    Minimum,
    apply_fisher_scoring,
    compute_pseudo_inverse,
    minimize_deviance,
)
from nextmarker_training.prognosis.estimation.sample import Sample

TOLERANCE = 1e-7
# The log-likelihood tolerance of trial fits: far below the effect of holding out a fold.
ROUGH_TOLERANCE = 0.05
# Up to this many residual degrees of freedom, rounded results can have zero residuals by chance.
MAX_CHANCE_EXACT_FITS = 10
# The weight of the prior on a weakly identified noise variance, in residual degrees of freedom.
NOISE_PRIOR_DF = 4.0


@dataclass(frozen=True)
class MixedFit:
    """The estimates are in the markers' own units, and in the layout of `Parameters` and `Uncertainty`."""

    design: ModelDesign
    problem: RemlProblem
    minimum: Minimum
    estimate: RemlPoint
    """The minimum's point, unless it has since been shrunk."""
    log_likelihood: float

    @property
    def effects(self) -> Floats:
        return self.design.compute_raw_effects(self.estimate.effects)

    @property
    def random_factor(self) -> Floats:
        return self.design.build_raw_random_basis() @ self.estimate.factor

    @property
    def noise_sd(self) -> Floats:
        return np.sqrt(self.minimum.point.noise)[self.design.noise] * self.design.value.unit

    @property
    def noiseless(self) -> NDArray[np.bool_]:
        """(class, marker): where the noise variance is estimated as zero."""
        return (self.minimum.point.noise < 2 * self.problem.min_noise)[self.design.noise]

    @property
    def rank(self) -> int:
        """The rank of Ψ."""
        return int(np.linalg.matrix_rank(self.minimum.point.factor, tol=1e-4))

    @property
    def effects_covariance(self) -> Floats:
        raw_basis = self.design.build_raw_term_basis().reshape(-1, len(self.design.terms))
        return raw_basis @ self.estimate.effects_covariance @ raw_basis.T

    @property
    def variances_covariance(self) -> Floats:
        """The inverse of the expected information, which is finite where Ψ is singular."""
        raw_basis, design = self.design.build_raw_random_basis(), self.design
        (a, b), (c, d) = get_triangle_indices(len(raw_basis)), get_triangle_indices(raw_basis.shape[1])
        jacobian = np.zeros((len(a) + design.noise.size, len(c) + design.noise.max() + 1))
        jacobian[: len(a), : len(c)] = (
            raw_basis[a][:, c] * raw_basis[b][:, d] + (c != d) * raw_basis[a][:, d] * raw_basis[b][:, c]
        )
        noise_indices = len(a) + np.arange(design.noise.size)
        jacobian[noise_indices, len(c) + design.noise.ravel()] = np.tile(design.value.unit**2, 2)
        return jacobian @ self._inverse_information[0] @ jacobian.T

    @property
    def unidentified_variance_count(self) -> int:
        """The dimension of the null space of the variances' information matrix."""
        return self._inverse_information[1]

    @cached_property
    def _inverse_information(self) -> tuple[Floats, int]:
        point = self.minimum.point
        return compute_pseudo_inverse(
            compute_derivatives(self.problem, point, np.eye(len(point.factor)), expected=True)[1] / 2
        )


def fit_mixed(
    sample: Sample,
    *,
    noise_by_class: bool = False,
    initial_fit: MixedFit | None = None,
    tolerance: float = TOLERANCE,
) -> MixedFit:
    """`initial_fit` is a warm start from similar data. Raises InputError if the fit does not converge."""
    design = ModelDesign.from_sample(sample, noise_by_class)
    problem = design.build_problem(sample)
    counts = sample.sums.count.sum(axis=0)

    def minimize(problem: RemlProblem, find_start: Callable[[], RemlPoint]) -> Minimum:
        # A trial step may overflow. Its deviance is then NaN, and the step is rejected.
        with np.errstate(all="ignore"):
            try:
                return minimize_deviance(problem, find_start(), tolerance)
            except np.linalg.LinAlgError as error:
                raise InputError(_format_convergence_error(sample)) from error

    minimum = minimize(problem, lambda: _choose_start_point(design, problem, initial_fit))
    log_likelihood = design.compute_raw_log_likelihood(minimum.point.deviance, counts)
    fit = MixedFit(design, problem, minimum, minimum.point, log_likelihood)
    _reject_noiseless_markers(sample, fit)
    # The prior is one-sided, so the estimate is continuous in the data, and REML's wherever it is above it.
    prior_noise = _compute_prior_noise(sample, design) * (problem.residual_df <= MAX_CHANCE_EXACT_FITS)
    if (prior_df := NOISE_PRIOR_DF * (minimum.point.noise < prior_noise)).any():
        penalized = problem._replace(
            scatter=problem.scatter + prior_df * prior_noise, residual_df=problem.residual_df + prior_df
        )
        minimum = minimize(penalized, lambda: _choose_start_point(design, penalized, None))
        deviance = evaluate_deviance(problem, minimum.point.factor, minimum.point.noise).deviance
        log_likelihood = design.compute_raw_log_likelihood(deviance, counts)
        fit = MixedFit(design, penalized, minimum, minimum.point, log_likelihood)
    if not minimum.converged:
        raise InputError(_format_convergence_error(sample))
    return fit


def _compute_prior_noise(sample: Sample, design: ModelDesign) -> Floats:
    """For each noise variance, half of the marker's standardized variance within subjects; 0 if unrepeated.

    Two results per subject barely separate the noise from the slopes' variance, so REML often gives it all to
    the slopes. A patient's third result would then be taken as exact.
    """
    sums, prior_noise = sample.sums, np.zeros(design.noise.max() + 1)
    squares = (sums.trend**2 + sums.scatter).sum(axis=0) / design.value.unit**2
    repeat_counts = (sums.count - 1).clip(0).sum(axis=0)
    # One pseudo-repeat with a quarter of the marker's variance, in case the few repeats agree by chance.
    prior_noise[design.noise] = sums.time_spread.any(axis=0) * (squares + 0.25) / (repeat_counts + 1) / 2
    return prior_noise


def _choose_start_point(design: ModelDesign, problem: RemlProblem, initial_fit: MixedFit | None) -> RemlPoint:
    if (
        initial_fit
        and np.array_equal(initial_fit.design.random, design.random)
        and np.array_equal(initial_fit.design.noise, design.noise)
    ):
        return evaluate_deviance(
            problem,
            initial_fit.minimum.point.factor,
            np.maximum(initial_fit.minimum.point.noise, problem.min_noise),
        )
    noise = np.where(problem.residual_df > 2, problem.scatter / np.maximum(problem.residual_df, 1), 0.3)
    factor = np.diag(np.where(design.random % 2, 0.2, 0.7))
    return apply_fisher_scoring(
        problem, evaluate_deviance(problem, factor, np.maximum(noise, 2 * problem.min_noise))
    )


def _reject_noiseless_markers(sample: Sample, fit: MixedFit) -> None:
    """The likelihood of such a marker is unbounded as its noise variance tends to zero."""
    has_no_level_variance = (
        np.linalg.norm(fit.minimum.point.factor[fit.design.random % 2 == 0], axis=1) < 1e-3
    )
    is_deterministic = fit.noiseless & (
        (fit.problem.residual_df > MAX_CHANCE_EXACT_FITS)[fit.design.noise] | has_no_level_variance
    )
    for marker in np.flatnonzero(is_deterministic.any(axis=0)):
        scope = "" if is_deterministic[:, marker].all() else " in one class"
        raise InputError(
            f"The marker '{sample.names[marker]}' has no noise{scope}: its results follow exactly from the "
            "subject, class, age and time, or one outlier dominates its variance. Correct or remove it"
            f"{scope and ', or use a variant other than quadratic'}."
        )


def _format_convergence_error(sample: Sample) -> str:
    subjects = (sample.sums.count > 0).sum(axis=0)
    return (
        f"The fit of {len(sample.names)} markers to {len(sample.ages)} subjects did not converge. Remove "
        f"markers that duplicate another, or that few subjects have: the rarest is "
        f"'{sample.names[subjects.argmin()]}', with {subjects.min()}."
    )
