"""The arrays that the joint model is fitted on, and their validation."""

from dataclasses import dataclass, replace

import numpy as np

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.joint.states import COMPETING, EVENT
from nextmarker.stats.survival.censoring import CENSORED, Outcomes

MIN_EVENT_COUNT = 10
MAX_LEVEL_COUNT = 20
FOLLOW_UP_QUANTILE = 0.95


@dataclass(frozen=True, eq=False)
class EventCohort:
    """Subjects with a time to event. A subject need not have any result."""

    event_times: Floats
    statuses: Integers
    """0 censored, 1 the event, 2 the competing event."""
    last_confirmed: Floats
    """The last assessment without the event. NaN where an event up to `event_times` would be known."""
    covariates: Floats
    """(subjects, covariates), NaN where missing. A categorical value is its level's index."""
    level_counts: tuple[int, ...]
    """Per covariate: 0 if numeric, else its number of levels."""
    results: Results
    marker_count: int

    @property
    def follow_up(self) -> float:
        """T95."""
        return float(np.quantile(self.event_times, FOLLOW_UP_QUANTILE))

    @property
    def event_free_times(self) -> Floats:
        """The time up to which each subject is known not to have had the event."""
        return np.fmin(self.last_confirmed, self.event_times)

    @property
    def outcomes(self) -> Outcomes:
        """Right-censored, for scoring: an onset at its interval's midpoint, censoring at its start."""
        return Outcomes.from_intervals(self.event_free_times, self.event_times, self.statuses)

    def select_subjects(self, subjects: Integers) -> EventCohort:
        """`subjects` are distinct indices, and are renumbered in their order."""
        new_indices = np.full(len(self.statuses), -1)
        new_indices[subjects] = np.arange(len(subjects))
        results = self.results._replace(subject_indices=new_indices[self.results.subject_indices])
        return replace(
            self,
            event_times=self.event_times[subjects],
            statuses=self.statuses[subjects],
            last_confirmed=self.last_confirmed[subjects],
            covariates=self.covariates[subjects],
            results=results.select_rows(results.subject_indices >= 0),
        )

    def select_landmark(self, landmark: float) -> tuple[Integers, EventCohort]:
        """The subjects at risk after `landmark`, and their cohort with the results up to it."""
        subjects = np.flatnonzero(self.outcomes.times > landmark)
        truncated = replace(self, results=self.results.select_rows(self.results.times <= landmark))
        return subjects, truncated.select_subjects(subjects)

    def select_training_results(self) -> Results:
        """Sorted, and without those at or after the event, or after the follow-up's end."""
        subjects, times = self.results.subject_indices, self.results.times
        ends = self.event_times[subjects]
        is_before = np.where(self.statuses[subjects] == EVENT, times < ends, times <= ends)
        return self.results.select_rows(is_before).sort_rows()


def validate_cohort(cohort: EventCohort, horizon: float, follow_up: float | None) -> float:
    """Returns `follow_up`, by default the cohort's T95."""
    if not np.isin(cohort.statuses, [CENSORED, EVENT, COMPETING]).all():
        raise InputError("`status` must be 0 (censored), 1 (the event) or 2 (the competing event).", "status")
    if not (np.isfinite(cohort.event_times) & (cohort.event_times >= 0)).all():
        raise InputError("`event_time` must be a finite number of years, at least 0.", "event_time")
    if ((cohort.last_confirmed < 0) | (cohort.last_confirmed > cohort.event_times)).any():
        raise InputError("`last_confirmed` must be between 0 and `event_time`.", "last_confirmed")
    if not (np.isfinite(cohort.results.times).all() and np.isfinite(cohort.results.values).all()):
        raise InputError("Every result must have a finite `time` and `value`.", "value")
    if (level_count := max(cohort.level_counts, default=0)) > MAX_LEVEL_COUNT:
        raise InputError(
            f"A categorical covariate has {level_count} levels; the limit is {MAX_LEVEL_COUNT}.", "covariates"
        )
    if (event_count := np.count_nonzero(cohort.statuses == EVENT)) < MIN_EVENT_COUNT:
        raise InputError(
            f"Too few events: {event_count} subjects have `status` 1, and the joint model needs at least "
            f"{MIN_EVENT_COUNT}.",
            "status",
        )
    follow_up = cohort.follow_up if follow_up is None else follow_up
    if not 0 < horizon <= follow_up + 1e-9:
        raise InputError(
            f"`horizon` is {horizon:g} years; it must be positive and within the cohort's follow-up, "
            f"{follow_up:.3g} years (the 95% quantile of `event_time`).",
            "horizon",
        )
    return follow_up
