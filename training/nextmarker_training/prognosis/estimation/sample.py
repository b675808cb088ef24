"""A cohort reduced to sufficient statistics, and the checks that it is estimable."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker_training.cohort.cohort import BaseCohort, Cohort
from nextmarker_training.prognosis.estimation.sums import SufficientStatistics, compute_sufficient_statistics

# Ψ then has 820 entries to estimate, and each Newton step costs their cube.
MAX_MARKERS = 20
DUPLICATE_CORRELATION = 0.9999
# With fewer, two binary markers may agree by chance.
MIN_SHARED_VISIT_COUNT = 30
# With fewer, the slopes are so uncertain that later results make predictions worse than the first alone.
MIN_REPEATED_SUBJECT_COUNT = 10
CLASSES = ("stable subject", "converter")


class Sample(NamedTuple):
    names: tuple[str, ...]
    outcomes: Integers
    ages: Floats
    sums: SufficientStatistics

    def take(self, subjects: Any) -> Sample:
        return Sample(self.names, self.outcomes[subjects], self.ages[subjects], self.sums.take(subjects))


def check_markers(cohort: BaseCohort) -> None:
    if len(cohort.markers) > MAX_MARKERS:
        raise InputError(
            f"The cohort has {len(cohort.markers)} markers, and a model takes at most {MAX_MARKERS}. "
            "Keep those that a clinician would order."
        )
    _reject_duplicate_markers(cohort)


def _reject_duplicate_markers(cohort: BaseCohort) -> None:
    """One test under two names, perhaps in two units, would have its evidence counted twice."""
    markers, times = cohort.tests
    visits = np.cumsum((np.diff(cohort.subject_indices, prepend=-1) != 0) | (np.diff(times, prepend=-1) != 0))
    values, is_present = np.zeros((2, len(cohort.markers), visits.max(initial=0) + 1))
    means = np.bincount(markers, cohort.values) / np.bincount(markers).clip(1)
    values[markers, visits], is_present[markers, visits] = cohort.values - means[markers], 1
    # Each pair's moments are over the visits that have both markers.
    counts, sums = is_present @ is_present.T, values @ is_present.T
    products = counts * (values @ values.T) - sums * sums.T
    squares = counts * (values**2 @ is_present.T)
    spreads = squares - sums**2
    is_varying = spreads > 1e-9 * squares
    is_duplicate = (counts >= MIN_SHARED_VISIT_COUNT) & is_varying & is_varying.T
    is_duplicate &= products**2 > DUPLICATE_CORRELATION**2 * spreads * spreads.T
    for first, second in np.argwhere(np.triu(is_duplicate, 1)):
        raise InputError(
            f"The marker '{cohort.markers[second].name}' repeats the results of "
            f"'{cohort.markers[first].name}', up to a change of unit, so their evidence would count twice. "
            "Remove one of them."
        )


def check_estimable(cohort: Cohort) -> None:
    check_markers(cohort)
    for outcome, label in enumerate(CLASSES):
        subject_count = int((cohort.outcomes == outcome).sum())
        if subject_count < 2:
            raise InputError(
                f"The cohort has {'only one' if subject_count else 'only one class, and no'} {label} "
                f"(outcome {outcome}). A model needs at least two subjects of each class."
            )
    for marker_index, marker in enumerate(cohort.markers):
        values = cohort.values[cohort.tests.markers == marker_index]
        if len(values) and np.ptp(values) <= 1e-12 * np.abs(values).max():
            raise InputError(f"The marker '{marker.name}' is constant. Remove the marker.")


def apply_log_transform(cohort: BaseCohort) -> Floats:
    """The cohort's values, on the log scale where the study file asks for it."""
    is_logged = np.array([marker.log for marker in cohort.markers], bool)[cohort.tests.markers]
    return np.log(cohort.values, out=cohort.values.astype(float), where=is_logged)


def drop_rare_repeats(cohort: Cohort, sample: Sample) -> Cohort:
    """Keeps only each subject's first result of a marker that too few subjects repeated."""
    repeat_counts = np.count_nonzero(sample.sums.time_spread, axis=0)
    is_rare = (repeat_counts > 0) & (repeat_counts < MIN_REPEATED_SUBJECT_COUNT)
    if not is_rare.any():
        return cohort
    markers = cohort.tests.markers
    rows = ~is_rare[markers]
    rows[np.unique(cohort.subject_indices * len(is_rare) + markers, return_index=True)[1]] = True
    return replace(
        cohort,
        subject_indices=cohort.subject_indices[rows],
        tests=cohort.tests.take(rows),
        values=cohort.values[rows],
    )


def build_sample(cohort: Cohort, values: Floats, tests: MarkerTimes | None = None) -> Sample:
    """`values` and `tests` replace the cohort's, and are on the modelled scales."""
    sums = compute_sufficient_statistics(
        cohort.subject_indices, tests or cohort.tests, values, (len(cohort.subjects), len(cohort.markers))
    )
    # A constant such as a genotype, repeated at every visit, counts once: else its noise variance is zero.
    is_constant = (sums.trend**2 + sums.scatter <= 1e-24 * sums.count * sums.mean**2).all(axis=0)
    return Sample(
        tuple(marker.name for marker in cohort.markers),
        cohort.outcomes,
        cohort.ages,
        sums.merge_repeated_results(is_constant),
    )
