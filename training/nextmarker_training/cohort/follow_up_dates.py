"""The baselines, confirmations, diagnoses and deaths that an export states, on its date axis."""

from dataclasses import dataclass, field

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort import diagnoses
from nextmarker_training.cohort.baseline import read_entry_times
from nextmarker_training.cohort.cohort import CENSORED, COMPETING, EVENT
from nextmarker_training.cohort.deaths import mask_dead_subjects
from nextmarker_training.cohort.events import read_statuses_and_times
from nextmarker_training.cohort.outcomes import read_stated_outcomes
from nextmarker_training.cohort.records import JoinedTables
from nextmarker_training.io.column import Mask
from nextmarker_training.io.problems import CellLocation
from nextmarker_training.study.export import DiagnosisSpec, EventSpec

UNDATED_EVENT = "leaves this subject's {} without a date. Fill it in."


@dataclass
class FollowUp:
    is_at_risk: Mask
    dates: dict[str, tuple[str, Floats]] = field(default_factory=dict)
    """For `baseline_date`, `outcome` and `death_date`: the column's header, and each subject's time."""
    confirmations: list[tuple[int, float, CellLocation]] = field(default_factory=list)
    """A subject's index, a time at which they were free of dementia, and the cell that states it."""


def read_follow_up(records: JoinedTables) -> FollowUp:
    export, entry = records.export, read_entry_times(records)
    follow_up = FollowUp(np.ones(len(entry), bool))
    if export.entry:
        follow_up.dates["baseline_date"] = export.entry, entry
    if export.diagnosis:
        _add_diagnoses(records, follow_up, entry, export.diagnosis)
    elif export.event:
        _add_events(records, follow_up, export.event)
    elif "outcome" in export.model_fields_set or records.has_column(export.outcome):
        outcomes = read_stated_outcomes(records, entry, required=False)
        is_undated = outcomes.converted & np.isnan(outcomes.onsets)
        records.reject_subjects(export.onset, is_undated, UNDATED_EVENT.format("dementia"))
        if outcomes.converted.any():
            follow_up.dates["outcome"] = export.onset, outcomes.onsets + entry
        if records.has_column(export.last_seen):
            is_stable = np.logical_and.reduce([~outcomes.converted, *(mask for _, mask in outcomes.rules)])
            times = records.read_subject_values(export.last_seen, records.parse_years)
            _add_confirmations(records, follow_up, export.last_seen, np.where(is_stable, times, np.nan))
    if death := export.death:
        times = records.read_subject_values(death.time, records.parse_years)
        is_dead = mask_dead_subjects(records, death, times)
        records.reject_subjects(death.time, is_dead & np.isnan(times), UNDATED_EVENT.format("death"))
        _, event_deaths = follow_up.dates.get("death_date", ("", np.full(len(entry), np.nan)))
        follow_up.dates["death_date"] = death.time, np.where(is_dead, times, event_deaths)
    return follow_up


def _add_diagnoses(records: JoinedTables, follow_up: FollowUp, entry: Floats, spec: DiagnosisSpec) -> None:
    summary = diagnoses.summarize_diagnoses(records, entry, spec)
    follow_up.is_at_risk = ~np.isnan(summary.first_at_risk)
    # A record's baseline is the first diagnosis of MCI, so an earlier visit without it cannot be one.
    is_late = (summary.first_at_risk > summary.first_visit) | spec.start_when_at_risk
    stated = entry if records.export.entry else np.nan
    header = records.export.entry or spec.column
    follow_up.dates["baseline_date"] = header, np.where(is_late, summary.first_at_risk, stated)
    follow_up.dates["outcome"] = spec.column, summary.first_converted
    indices, times, states, columns = diagnoses.read_diagnosed_visits(records, spec)
    locations = [column.get_location(row) for column in columns for row in range(len(column.rows))]
    is_confirmed = (states != diagnoses.CONVERTED) & ~(times >= summary.first_converted[indices])
    follow_up.confirmations += [
        (int(indices[row]), times[row], locations[row])
        for row in np.flatnonzero(is_confirmed & ~np.isnan(times) & (indices >= 0))
    ]


def _add_events(records: JoinedTables, follow_up: FollowUp, spec: EventSpec) -> None:
    statuses, times = read_statuses_and_times(records, np.zeros(len(records.subjects)), spec, required=False)
    is_undated = np.isin(statuses, (EVENT, COMPETING)) & np.isnan(times)
    records.reject_subjects(spec.time, is_undated, UNDATED_EVENT.format("event"))
    follow_up.dates["outcome"] = spec.time, np.where(statuses == EVENT, times, np.nan)
    follow_up.dates["death_date"] = spec.time, np.where(statuses == COMPETING, times, np.nan)
    if spec.last_confirmed:
        confirmed_times = records.read_subject_values(spec.last_confirmed, records.parse_years)
        _add_confirmations(records, follow_up, spec.last_confirmed, confirmed_times)
    else:
        _add_confirmations(records, follow_up, spec.time, np.where(statuses == CENSORED, times, np.nan))


def _add_confirmations(records: JoinedTables, follow_up: FollowUp, header: str, times: Floats) -> None:
    follow_up.confirmations += [
        (index, times[index], location)
        for index, location in records.iter_first_cells(header)
        if not np.isnan(times[index])
    ]
