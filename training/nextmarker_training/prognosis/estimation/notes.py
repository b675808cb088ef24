"""Model card notes on the limitations of a two-class fit."""

from collections.abc import Iterator

import numpy as np

from nextmarker_training.prognosis.estimation.auto import FOLD_COUNT, ModelSelection
from nextmarker_training.prognosis.estimation.design import AGE, TIME, Term
from nextmarker_training.prognosis.estimation.reml import MixedFit
from nextmarker_training.prognosis.estimation.sample import Sample

SMALL_CLASS_SIZE = 10


def find_unrepeated_markers(sample: Sample) -> tuple[str, ...]:
    spreads = zip(sample.names, sample.sums.time_spread.T, strict=True)
    return tuple(name for name, spread in spreads if not spread.any())


def describe_identification(sample: Sample, fit: MixedFit) -> Iterator[str]:
    terms, unrepeated_markers = fit.design.terms, find_unrepeated_markers(sample)
    ages_vary = np.ptp(sample.ages) > 0
    if not ages_vary:
        yield "All subjects are of one age, so neither the prior nor any marker depends on age."
    for marker, name in enumerate(sample.names):
        if name in unrepeated_markers:
            yield (
                f"Too few subjects have results of {name} that change over time. It has no slope, so only "
                "a patient's first result is used, and a repeat is never offered."
            )
        elif Term(marker, TIME, True) not in terms:
            yield f"Only one class has repeats of {name}, so both classes share its slope."
        if ages_vary and Term(marker, AGE, False) not in terms:
            yield f"Too few ages have a result of {name}, so it has no age effect."
        elif ages_vary and Term(marker, AGE, True) not in terms:
            yield f"One class has results of {name} at too few ages, so both classes share its age effect."
        min_class_count = np.bincount(sample.outcomes[sample.sums.count[:, marker] > 0]).min()
        if min_class_count < SMALL_CLASS_SIZE:
            yield f"In one class, the estimates for {name} rest on only {min_class_count} of the subjects."


def describe_singularity(fit: MixedFit) -> Iterator[str]:
    if fit.rank < len(fit.design.random):
        yield (
            f"The covariance of levels and slopes is singular (rank {fit.rank} of {len(fit.design.random)}): "
            "some mix of them does not vary between subjects. This is usual, and the fit is valid."
        )


def describe_unidentified_variances(sample: Sample, fit: MixedFit) -> Iterator[str]:
    """Excludes the one unidentified variance of each unrepeated marker, which has its own note."""
    if fit.unidentified_variance_count > (sample.sums.count <= 1).all(axis=0).sum():
        yield (
            "The visits leave some variances open, as where two markers never meet in a subject, or all are "
            "seen at the same two times. Advice on other combinations of tests than the cohort's is a guess."
        )


def describe_selection(sample: Sample, selection: ModelSelection) -> Iterator[str]:
    pairs = zip(sample.names, selection.transforms, strict=True)
    yield (
        f"Transforms chosen: {', '.join(f'{transform.name} for {name}' for name, transform in pairs)}. "
        "Values beyond the cohort's usual range are damped."
    )
    power, span = selection.time_transform
    if power != 1:
        yield (
            f"Courses {'speed up' if power > 1 else 'level off'}: they follow time to the power {power:g} "
            f"for {span:.2g} years, and go on straight after that. A slope is the mean over those years."
        )
    age_description = (
        "an age effect for each class" if selection.age_by_class else "one age effect for both classes"
    )
    kept_correlation, overlap = selection.shrinkage
    yield (
        f"Cross-validation chose {age_description}, to keep {kept_correlation:.0%} of the correlations, "
        f"{'to temper long records more than short ones, ' * bool(overlap)}and to multiply the evidence by "
        f"{selection.tempering:.2f}. Differences between the classes are shrunk by empirical Bayes."
    )
    if selection.credence < 0.9:
        p_value = selection.no_difference_p_value
        yield (
            f"The markers do not clearly tell the classes apart (p = {p_value:.2g}), so their "
            "evidence counts for less. Expect probabilities near the prior, and few tests advised."
        )
    if selection.fitted_fold_count < FOLD_COUNT:
        yield (
            f"The cohort or one of its markers is so small that only {selection.fitted_fold_count} of "
            f"{FOLD_COUNT} inner folds could be fitted. These choices are poorly checked."
        )
