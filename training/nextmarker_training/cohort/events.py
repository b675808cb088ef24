"""Outcomes from an event time and a status."""

from collections.abc import Callable

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.cohort import CENSORED, COMPETING, EVENT, TIME_TOLERANCE
from nextmarker_training.cohort.outcomes import ClassOutcomes, SurvivalOutcomes
from nextmarker_training.cohort.records import JoinedTables
from nextmarker_training.cohort.two_classes import format_years
from nextmarker_training.io.column import Column
from nextmarker_training.io.parsing import add_boolean_codes
from nextmarker_training.study.export import EventSpec

PLAIN_EVENT = EventSpec(
    time="event_time",
    status="status",
    events=("1", "event", "dementia"),
    competing=("2", "competing", "death"),
    censored=("0", "censored"),
    last_confirmed="last_confirmed",
)
KNOWN_STATUS_RULE = "With a known status and time"


def read_survival_outcomes(
    records: JoinedTables, entry: Floats, event: EventSpec, is_plain: bool
) -> SurvivalOutcomes:
    """An unknown status or time, or a negative time, is an error if `is_plain`, and otherwise excluded."""
    statuses, times = read_statuses_and_times(records, entry, event, is_plain)
    if is_plain:
        records.reject_subjects(event.time, times < 0, "is before the baseline. Correct it.")
    last_confirmed = np.full(len(entry), np.nan)
    if event.last_confirmed and (event is not PLAIN_EVENT or records.has_column(event.last_confirmed)):
        last_confirmed = records.read_subject_values(event.last_confirmed, records.parse_years) - entry
        records.reject_subjects(
            event.last_confirmed,
            (last_confirmed > times + TIME_TOLERANCE) | (is_plain & (last_confirmed < 0)),
            f"must lie between the baseline and {event.time}. Correct it.",
        )
    is_known = ~np.isnan(statuses + times)
    is_at_risk = np.where(statuses == CENSORED, times > -TIME_TOLERANCE, times > TIME_TOLERANCE)
    rules = [(KNOWN_STATUS_RULE, is_known), ("At risk at baseline", is_at_risk | ~is_known)]
    times = np.maximum(times, 0)
    return SurvivalOutcomes(
        entry,
        times,
        np.nan_to_num(statuses).astype(np.intp),
        np.clip(last_confirmed, 0, times),
        [(description, is_passing) for description, is_passing in rules if not is_passing.all()],
    )


def derive_landmark_outcomes(
    records: JoinedTables, entry: Floats, event: EventSpec, horizon: float
) -> ClassOutcomes:
    """Keep the subjects at risk after the landmark whose class at `horizon` is known."""
    statuses, times = read_statuses_and_times(records, entry, event, required=False)
    is_converter = (statuses == EVENT) & (times <= horizon + TIME_TOLERANCE)
    landmark = f"the landmark, {format_years(event.landmark)}" if event.landmark else "baseline"
    rules = [
        (KNOWN_STATUS_RULE, ~np.isnan(statuses + times)),
        (f"Still at risk after {landmark}", times > (event.landmark or 0) + TIME_TOLERANCE),
        (
            f"With the event by {format_years(horizon)}, or followed that long",
            is_converter | (statuses == COMPETING) | (times >= horizon - TIME_TOLERANCE),
        ),
    ]
    onsets = np.where(is_converter, times, np.nan)
    return ClassOutcomes(entry, is_converter, onsets, np.minimum(times, horizon), rules)


def read_statuses_and_times(
    records: JoinedTables, entry: Floats, event: EventSpec, required: bool
) -> tuple[Floats, Floats]:
    codes_by_status = {CENSORED: event.censored, EVENT: event.events, COMPETING: event.competing}
    status_by_code = add_boolean_codes(
        {code: status for status, codes in codes_by_status.items() for code in codes}
    )
    hint = "is not a known status. " + (
        "Write 0 for censored, 1 for the event and 2 for the competing event."
        if event is PLAIN_EVENT
        else "Add it to events, competing or censored under [export.event] in the study file."
    )

    def parse_status(column: Column) -> Floats:
        return column.parse_codes(status_by_code, hint)

    statuses, times = (None if required else _collapse_intervals(records, event, parse_status)) or (
        records.read_subject_values(event.status, parse_status, required),
        records.read_subject_values(event.time, records.parse_years, required),
    )
    return statuses, times - entry


def _collapse_intervals(
    records: JoinedTables, event: EventSpec, parse_status: Callable[[Column], Floats]
) -> tuple[Floats, Floats] | None:
    """Return each subject's status and time from start-stop rows, or None for any other layout.

    The rows are (start, stop] intervals that do not overlap, as from R's `tmerge`. The first event of
    either kind counts.
    """
    (source, stop_column), *other_columns = records.iter_columns(event.time)
    if other_columns or source.times is None or not source.table.has_column(event.status):
        return None
    rows = np.column_stack(
        [
            source.subject_indices,
            source.times,
            records.parse_years(stop_column),
            parse_status(records.get_column(source.table, event.status)),
        ]
    )
    rows = rows[~np.isnan(rows[:, 2:]).all(axis=1)]
    if not (rows[:, 1] < rows[:, 2]).all() or np.isnan(rows).any():
        return None
    subjects, starts, stops, statuses = np.unique(rows, axis=0).T
    is_same_subject = np.diff(subjects) == 0
    if not is_same_subject.any() or (is_same_subject & (stops[:-1] > starts[1:] + TIME_TOLERANCE)).any():
        return None
    subject_indices, is_event = subjects.astype(np.intp), statuses != CENSORED
    final_statuses, times = np.full((2, len(records.subjects)), np.nan)
    final_statuses[subject_indices] = CENSORED
    np.fmax.at(times, subject_indices, stops)
    # The rows are sorted by subject and start, so these are each subject's first event.
    event_subjects, first_rows = np.unique(subject_indices[is_event], return_index=True)
    final_statuses[event_subjects] = statuses[is_event][first_rows]
    times[event_subjects] = stops[is_event][first_rows]
    return final_statuses, times
