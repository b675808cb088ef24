"""Shrinks a fit's class differences and correlations towards zero, on the standardized scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from nextmarker.stats.arrays import Floats
from nextmarker_training.prognosis.estimation.design import AGE, INTERCEPT, TIME, ModelDesign
from nextmarker_training.prognosis.estimation.likelihood import RemlPoint

# The share of the correlation between two markers' levels that their class differences are expected to have.
DIFFERENCE_CORRELATION_SHARE = 0.75


class Shrinkage(NamedTuple):
    """The shrinkage of Ψ. The field names are keys of the model card."""

    kept_correlation: float
    overlap: float
    """ν: the variance added along the class difference, as a fraction of that difference squared.

    It divides a log-ratio by 1 + νΔ², so a long record is tempered more than a single test.
    """


def _condition_on_prior(point: RemlPoint, contrasts: Floats, prior: Floats) -> RemlPoint:
    """The effects and their covariance, given that these contrasts of them are drawn from N(0, `prior`)."""
    shared = contrasts @ point.effects_covariance
    gain = np.linalg.solve(shared @ contrasts.T + prior, shared).T
    effects = point.effects - gain @ contrasts @ point.effects
    return replace(point, effects=effects, effects_covariance=point.effects_covariance - gain @ shared)


def shrink_effects(design: ModelDesign, point: RemlPoint, age_by_class: bool) -> RemlPoint:
    """Empirical Bayes: the differences at baseline, in slope and in age effect each have their own variance.

    The prior correlates the differences of markers whose random levels are correlated. The
    covariance stays that of the unshrunk effects, since a difference shrunk to zero is not known to be zero.
    """
    stable, converter = design.build_term_basis()
    class_differences = converter - stable
    class_differences[:, INTERCEPT] -= (design.time.centre / design.time.unit)[:, None] * class_differences[
        :, TIME
    ]
    is_estimated = class_differences.any(axis=2)
    if not age_by_class:
        shared = class_differences[is_estimated[:, AGE], AGE]
        point = _condition_on_prior(point, shared, np.zeros((len(shared), len(shared))))
        is_estimated[:, AGE] = False
    contrasts, (markers, kinds) = class_differences[is_estimated], is_estimated.nonzero()
    levels = point.factor[design.random % 2 == 0]
    levels = levels / np.linalg.norm(levels, axis=1, keepdims=True).clip(1e-6)
    correlations = DIFFERENCE_CORRELATION_SHARE * (levels @ levels.T)[np.ix_(markers, markers)]
    np.fill_diagonal(correlations, 1)
    patterns = np.array([correlations * np.outer(kinds == kind, kinds == kind) for kind in np.unique(kinds)])
    differences, covariance = contrasts @ point.effects, contrasts @ point.effects_covariance @ contrasts.T
    variances = np.full(len(patterns), np.mean(differences**2))
    for _ in range(25):  # A fixed point of this maximises the differences' marginal likelihood.
        precision = np.linalg.inv(covariance + patterns.T @ variances)
        scores = precision @ differences
        variances *= (patterns @ scores @ scores) / (patterns * precision).sum(axis=(1, 2))
    return replace(point, effects=_condition_on_prior(point, contrasts, patterns.T @ variances).effects)


def shrink_covariance(design: ModelDesign, point: RemlPoint, shrinkage: Shrinkage) -> Floats:
    """A factor of the shrunk Ψ. Its levels are those at the mean time of testing."""
    covariance, kept_share = point.factor @ point.factor.T, shrinkage.kept_correlation
    stable, converter = design.build_term_basis() @ point.effects
    class_difference = (converter - stable)[:, [INTERCEPT, TIME]].ravel()[design.random]
    covariance = kept_share * covariance + (1 - kept_share) * np.diag(covariance.diagonal())
    variances, axes = np.linalg.eigh(
        covariance + shrinkage.overlap * np.outer(class_difference, class_difference)
    )
    return axes * np.sqrt(variances.clip(0))


def compute_class_difference_p_value(
    design: ModelDesign, point: RemlPoint, subject_count: int, *kinds: int
) -> float:
    """The p-value of Hotelling's test that the classes have the same effects of these kinds."""
    terms = np.flatnonzero([term.converters_only and term.kind in kinds for term in design.terms])
    if not len(terms):
        return 1.0
    differences, residual_df = point.effects[terms], max(subject_count - len(terms) - 1, 1)
    distance = differences @ np.linalg.solve(point.effects_covariance[np.ix_(terms, terms)], differences)
    return float(fdtrc(len(terms), residual_df, distance * residual_df / ((subject_count - 2) * len(terms))))
