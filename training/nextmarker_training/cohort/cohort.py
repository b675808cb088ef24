"""Validated cohorts as arrays: with two outcome classes, or with a time to event."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.common.markers import Marker
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers, MarkerTimes

CENSORED, EVENT, COMPETING = range(3)
TIME_TOLERANCE = 1e-6
"""In years (about 30 seconds): larger than any rounding error in a time."""


@dataclass(frozen=True, kw_only=True)
class BaseCohort:
    """Subjects, and their measurements sorted by subject, time and marker."""

    SUBJECT_ARRAYS: ClassVar[tuple[str, ...]] = ("subjects", "ages")
    """The fields that are indexed by subject."""

    title: str
    markers: tuple[Marker, ...]

    subjects: NDArray[np.str_]
    ages: Floats
    """At baseline. Only a `SurvivalCohort` may have NaN."""
    groups: dict[str, NDArray[np.str_]]
    """Subgroup variables such as sex, with one label per subject."""

    subject_indices: Integers
    """Each measurement's index in `subjects`."""
    tests: MarkerTimes
    values: Floats
    """As reported by the laboratory, before any logarithm."""

    flow: tuple[tuple[str, int], ...] = ()
    """Each selection step's description, and the number of subjects remaining after it."""
    notes: tuple[str, ...] = ()
    """Complete sentences on excluded data, and on results used at a bound."""
    comparators: dict[tuple[str, str, float, float], str] = field(default_factory=dict)
    """The ">" of each result such as ">1700", keyed by subject, marker name, time and value."""

    def get_row_slice(self, subject: int) -> slice:
        start, stop = np.searchsorted(self.subject_indices, [subject, subject + 1])
        return slice(start, stop)

    def take(self, keep: NDArray[np.bool_]) -> Self:
        """Return the cohort of the subjects for which `keep` is true."""
        kept_rows = keep[self.subject_indices]
        return replace(
            self,
            **{name: getattr(self, name)[keep] for name in self.SUBJECT_ARRAYS},
            groups={name: labels[keep] for name, labels in self.groups.items()},
            subject_indices=(np.cumsum(keep) - 1)[self.subject_indices[kept_rows]],
            tests=self.tests.take(kept_rows),
            values=self.values[kept_rows],
        )


@dataclass(frozen=True, kw_only=True)
class Cohort(BaseCohort):
    """A two-class cohort. Every subject has an age and at least one measurement."""

    SUBJECT_ARRAYS = (*BaseCohort.SUBJECT_ARRAYS, "outcomes", "onsets", "last_seen")

    outcomes: Integers
    """0 stable, 1 converter."""
    onsets: Floats
    """A converter's time of conversion. NaN for stable subjects, and where it is unknown."""
    last_seen: Floats
    """When the outcome was last observed: the censoring time of stable subjects."""


@dataclass(frozen=True, kw_only=True)
class SurvivalCohort(BaseCohort):
    """A time-to-event cohort. A subject may have no measurement, or measurements after the event."""

    SUBJECT_ARRAYS = (
        *BaseCohort.SUBJECT_ARRAYS,
        *("event_times", "statuses", "last_confirmed", "covariate_values"),
    )

    event_times: Floats
    """Years to the event, the competing event or the last contact. Infinite in a table with no outcome."""
    statuses: Integers
    """`CENSORED`, `EVENT` or `COMPETING`."""
    last_confirmed: Floats
    """The last assessment without the event. NaN where an event up to `event_times` would be known."""
    covariates: tuple[Covariate, ...]
    """Without age."""
    covariate_values: Floats
    """(subjects, covariates), NaN where missing. A categorical value is its index in `levels`."""

    @property
    def has_age(self) -> bool:
        return not np.isnan(self.ages).all()

    @property
    def event_free_times(self) -> Floats:
        """The time up to which each subject is known not to have had the event."""
        return np.fmin(self.last_confirmed, self.event_times)

    @property
    def onsets(self) -> Floats:
        """The midpoint of the interval that contains the event. NaN without the event."""
        return np.where(self.statuses == EVENT, (self.event_free_times + self.event_times) / 2, np.nan)

    def encode_covariates(self, covariates: Sequence[Covariate]) -> Floats:
        """Return `covariate_values` in a model's columns and level order, NaN for an absent covariate."""
        encoded = np.full((len(self.subjects), len(covariates)), np.nan)
        indices = {covariate.name: index for index, covariate in enumerate(self.covariates)}
        for target_index, target in enumerate(covariates):
            if (index := indices.get(target.name)) is None:
                continue
            levels, values = self.covariates[index].levels, self.covariate_values[:, index]
            is_present = ~np.isnan(values)
            distinct, inverse = np.unique(values[is_present], return_inverse=True)
            try:
                codes = [target.encode_value(levels[int(x)] if levels else x) for x in distinct.tolist()]
            except InputError as error:
                raise InputError(f"{self.title}, covariate {target.name}: {error}", error.field) from None
            encoded[is_present, target_index] = np.array(codes)[inverse]
        return encoded
