"""The variant `auto`: a linear model whose transforms, shrinkage and tempering are cross-validated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.estimation.design import AGE, INTERCEPT, TIME
from nextmarker_training.prognosis.estimation.ratios import compute_log_ratios
from nextmarker_training.prognosis.estimation.reml import ROUGH_TOLERANCE, MixedFit, fit_mixed
from nextmarker_training.prognosis.estimation.sample import Sample, apply_log_transform, build_sample
from nextmarker_training.prognosis.estimation.shrinkage import (
    Shrinkage,
    compute_class_difference_p_value,
    shrink_covariance,
    shrink_effects,
)
from nextmarker_training.prognosis.estimation.sums import SufficientStatistics, compute_sufficient_statistics
from nextmarker_training.prognosis.estimation.time_transform import TimeTransform, select_time_transform
from nextmarker_training.prognosis.estimation.transforms import FAMILIES, MarkerTransform, fit_transforms

FOLD_COUNT = 5
# Both are in order of preference.
AGE_BY_CLASS = (False, True)
SHRINKAGES = (Shrinkage(0.75, 0.04), Shrinkage(0.5, 0.04), Shrinkage(1.0, 0.0))
# Selects the first candidate whose log-loss is within this many standard errors of the minimum.
SELECTION_MARGIN = 1
# Below this p-value, age effects are class-specific: the test has more power than the log-loss comparison.
# The level is high because a spurious difference is shrunk anyway, while a pooled true difference is lost.
AGE_EFFECT_SIGNIFICANCE = 0.25
FIRST_VISIT_YEARS = 0.25
# Spurious class differences occur in every fold, so cross-validation does not detect them. The tempering is
# also multiplied by a credence, near 1 where the p-value of no difference is far below CREDENCE_P_VALUE.
CREDENCE_P_VALUE = 0.005
MIN_CREDENCE = 0.2
MIN_TEMPERING = 0.05
# The precision of a normal prior on the tempering, with mean 1.
TEMPERING_PENALTY = 4


class CandidateFit(NamedTuple):
    transforms: list[MarkerTransform]
    fit: MixedFit
    age_by_class: bool
    shrinkage: Shrinkage
    ratios: Floats
    """Out-of-fold log-likelihood ratios, (stage, subject)."""


@dataclass(frozen=True)
class ModelSelection:
    transforms: list[MarkerTransform]
    time_transform: TimeTransform
    fit: MixedFit
    """Fitted to the whole cohort, after shrinkage."""
    age_by_class: bool
    shrinkage: Shrinkage
    tempering: float
    tempering_variance: float
    no_difference_p_value: float
    credence: float
    fitted_fold_count: int


def select_model(cohort: Cohort, prior_log_odds: Floats, seed: int) -> ModelSelection:
    folds = assign_folds(cohort.outcomes, FOLD_COUNT, seed)
    logged = apply_log_transform(cohort)
    transformed_cohorts = [fit_transforms(family, cohort, logged) for family in FAMILIES]
    time_transform = select_time_transform(cohort, transformed_cohorts[0][1])
    candidates = list(
        _iter_candidates(cohort, transformed_cohorts, time_transform.transform_times(cohort.tests), folds)
    )
    ratios = np.array([candidate.ratios for candidate in candidates])
    temperings, variances = fit_tempering(ratios, prior_log_odds, cohort.outcomes)
    losses = compute_log_loss(prior_log_odds + temperings[:, None, None] * ratios, cohort.outcomes).mean(
        axis=1
    )
    excess_losses = losses - losses[losses.sum(axis=1).argmin()]
    index = np.flatnonzero(
        excess_losses.mean(axis=1) <= SELECTION_MARGIN * excess_losses.std(axis=1) / np.sqrt(len(folds))
    )[0]

    selected = candidates[index]
    design, point = selected.fit.design, selected.fit.minimum.point
    estimate = shrink_effects(design, point, selected.age_by_class)
    estimate = replace(estimate, factor=shrink_covariance(design, estimate, selected.shrinkage))
    p_value = compute_class_difference_p_value(design, point, len(folds), INTERCEPT, TIME)
    credence = MIN_CREDENCE + (1 - MIN_CREDENCE) / (1 + p_value / CREDENCE_P_VALUE)
    return ModelSelection(
        transforms=selected.transforms,
        time_transform=time_transform,
        fit=replace(selected.fit, estimate=estimate),
        age_by_class=selected.age_by_class,
        shrinkage=selected.shrinkage,
        tempering=float(credence * temperings[index]),
        tempering_variance=float(credence**2 * variances[index]),
        no_difference_p_value=p_value,
        credence=credence,
        fitted_fold_count=len(np.unique(folds[selected.ratios.any(axis=0)])),
    )


def fit_tempering(ratios: Floats, offset: Floats, outcomes: Integers) -> tuple[Floats, Floats]:
    """For each candidate of `ratios`, (candidate, stage, subject): κ and its variance.

    κ minimises the penalised log-loss of offset + κ·ratio, summed over subjects and averaged over stages.
    """
    # Bisection, because an extreme ratio makes Newton's method overshoot.
    lower, upper = np.full(len(ratios), MIN_TEMPERING), np.full(len(ratios), 2.0)
    for _ in range(14):
        temperings = (lower + upper) / 2
        probabilities = expit(offset + temperings[:, None, None] * ratios)
        is_increasing = ((probabilities - outcomes) * ratios).mean(axis=1).sum(axis=1) + TEMPERING_PENALTY * (
            temperings - 1
        ) > 0
        lower, upper = np.where(is_increasing, lower, temperings), np.where(is_increasing, temperings, upper)
    return temperings, 1 / (
        (probabilities * (1 - probabilities) * ratios**2).mean(axis=1).sum(axis=1) + TEMPERING_PENALTY
    )


def compute_log_loss(log_odds: Floats, outcomes: Integers) -> Floats:
    return np.logaddexp(0, np.where(outcomes, -log_odds, log_odds))


def _iter_candidates(
    cohort: Cohort,
    transformed_cohorts: list[tuple[list[MarkerTransform], Floats]],
    transformed_tests: MarkerTimes,
    folds: Integers,
) -> Iterator[CandidateFit]:
    for transforms, values in transformed_cohorts:
        sample = build_sample(cohort, values, transformed_tests)
        fit = fit_mixed(sample)
        age_effects_differ = (
            compute_class_difference_p_value(fit.design, fit.estimate, len(folds), AGE)
            < AGE_EFFECT_SIGNIFICANCE
        )
        ratios = _compute_out_of_fold_ratios(
            sample, fit, _summarize_stages(cohort, transformed_tests, values, sample), folds
        )
        for (shrinkage, age_by_class), choice_ratios in zip(
            product(SHRINKAGES, AGE_BY_CLASS), ratios, strict=True
        ):
            if age_by_class or not age_effects_differ:
                yield CandidateFit(transforms, fit, age_by_class, shrinkage, choice_ratios)


def mask_first_visit(cohort: Cohort) -> NDArray[np.bool_]:
    """One element per measurement."""
    return (
        cohort.tests.times
        <= cohort.tests.times[np.searchsorted(cohort.subject_indices, cohort.subject_indices)]
        + FIRST_VISIT_YEARS
    )


def _summarize_stages(
    cohort: Cohort, transformed_tests: MarkerTimes, values: Floats, sample: Sample
) -> list[SufficientStatistics]:
    """Statistics of each subject's first visit, first half and full record: rules also use early evidence."""
    index = np.arange(len(values)) - np.searchsorted(cohort.subject_indices, cohort.subject_indices)
    is_first_visit = mask_first_visit(cohort)
    is_first_half = is_first_visit | (2 * index < np.bincount(cohort.subject_indices)[cohort.subject_indices])
    shape = len(cohort.subjects), len(cohort.markers)
    early_stages = [
        compute_sufficient_statistics(
            cohort.subject_indices[rows], transformed_tests.take(rows), values[rows], shape
        )
        for rows in (is_first_visit, is_first_half)
    ]
    is_unrepeated = (sample.sums.count <= 1).all(axis=0)
    return [*(sums.merge_repeated_results(is_unrepeated) for sums in early_stages), sample.sums]


def _compute_out_of_fold_ratios(
    sample: Sample, full_fit: MixedFit, stages: list[SufficientStatistics], folds: Integers
) -> Floats:
    """Shape (choice, stage, subject). Zero for a fold whose training set cannot be fitted."""
    ratios = np.zeros((len(SHRINKAGES) * len(AGE_BY_CLASS), len(stages), len(folds)))
    for fold in np.unique(folds):
        held_out = folds == fold
        try:
            fit = fit_mixed(sample.take(~held_out), initial_fit=full_fit, tolerance=ROUGH_TOLERANCE)
        except InputError:
            continue
        sums = SufficientStatistics(
            *map(np.concatenate, zip(*(stage.take(held_out) for stage in stages), strict=True))
        )
        ages, design = np.tile(sample.ages[held_out], len(stages)), fit.design
        estimates = [shrink_effects(design, fit.estimate, by_class) for by_class in AGE_BY_CLASS]
        for choice_ratios, (shrinkage, estimate) in zip(ratios, product(SHRINKAGES, estimates), strict=True):
            factor = design.build_raw_random_basis() @ shrink_covariance(design, estimate, shrinkage)
            log_ratios = compute_log_ratios(
                sums, ages, design.compute_raw_effects(estimate.effects), factor, fit.noise_sd[0]
            )
            choice_ratios[:, held_out] = log_ratios.reshape(len(stages), -1)
    return ratios
