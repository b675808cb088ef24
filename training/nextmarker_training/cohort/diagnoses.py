"""Outcomes from the diagnoses at visits."""

from typing import NamedTuple

import numpy as np

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.cohort.cohort import CENSORED, EVENT, TIME_TOLERANCE
from nextmarker_training.cohort.outcomes import ClassOutcomes, SurvivalOutcomes
from nextmarker_training.cohort.records import JoinedTables
from nextmarker_training.cohort.two_classes import SelectionRule, format_years
from nextmarker_training.io.column import Column, Mask, format_cell, locate_cell
from nextmarker_training.io.problems import format_location, report_problem
from nextmarker_training.study.export import DiagnosisSpec

OTHER, AT_RISK, CONVERTED = range(3)


class DiagnosisTimes(NamedTuple):
    """One visit time per subject, on the export's time axis. NaN where there is no such visit."""

    first_visit: Floats
    first_at_risk: Floats
    last_at_risk: Floats
    """Before `first_converted`."""
    last_unconverted: Floats
    """Before `first_converted`, with an `at_risk` or `other` diagnosis."""
    first_converted: Floats
    last_visit: Floats
    rules: list[SelectionRule]


def derive_class_outcomes(
    records: JoinedTables, entry: Floats, diagnosis: DiagnosisSpec, horizon: float | None
) -> ClassOutcomes:
    """The onset is midway between the first converted visit and the last visit at risk before it.

    `horizon` replaces `stable_for` or `convert_within` where one is not set.
    """
    stable_for = horizon if diagnosis.stable_for is None else diagnosis.stable_for
    if stable_for is None:
        raise InputError(
            "[export.diagnosis] needs the study's `horizon`, or `stable_for`. Without either, a subject who "
            "dropped out early would count as stable.",
            "horizon",
        )
    visits = summarize_diagnoses(records, entry, diagnosis)
    baselines = visits.first_at_risk if diagnosis.start_when_at_risk else entry
    is_converter = ~np.isnan(visits.first_converted)
    onsets = (visits.last_at_risk + visits.first_converted) / 2 - baselines
    last_seen = visits.last_visit - baselines
    rules = list(visits.rules)
    if diagnosis.convert_within is None and horizon is not None:
        is_late = onsets > horizon + TIME_TOLERANCE
        is_converter, onsets = is_converter & ~is_late, np.where(is_late, np.nan, onsets)
        last_seen = np.where(is_late, max(horizon, stable_for), last_seen)
    if stable_for:
        is_followed = is_converter | (last_seen >= stable_for - TIME_TOLERANCE)
        rules.append((f"If stable, followed for at least {format_years(stable_for)}", is_followed))
    if diagnosis.convert_within is not None:
        is_in_time = ~is_converter | (onsets <= diagnosis.convert_within + TIME_TOLERANCE)
        rules.append((f"If converting, doing so within {format_years(diagnosis.convert_within)}", is_in_time))
    return ClassOutcomes(baselines, is_converter, onsets, last_seen, rules)


def derive_survival_outcomes(
    records: JoinedTables, entry: Floats, diagnosis: DiagnosisSpec
) -> SurvivalOutcomes:
    """The onset is interval-censored between two visits. Other subjects are censored at their last one."""
    visits = summarize_diagnoses(records, entry, diagnosis)
    baselines, notes = visits.first_at_risk if diagnosis.start_when_at_risk else entry, []
    # Time before a later entry to the risk set is immortal: the subject could not have had the event.
    is_late = visits.first_at_risk > visits.first_visit
    if "start_when_at_risk" not in diagnosis.model_fields_set and is_late.any():
        baselines = np.where(is_late, visits.first_at_risk, entry)
        notes.append(
            f"Subjects with another diagnosis first start at their first visit at risk: {is_late.sum():,}."
        )
    if diagnosis.no_reversion:
        notes.append("The rule no_reversion selects subjects by their future, which biases the risks.")
    is_event = ~np.isnan(visits.first_converted)
    return SurvivalOutcomes(
        baselines,
        np.maximum(np.where(is_event, visits.first_converted, visits.last_unconverted) - baselines, 0),
        np.where(is_event, EVENT, CENSORED),
        np.maximum(visits.last_unconverted - baselines, 0),
        visits.rules,
        tuple(notes),
    )


def summarize_diagnoses(records: JoinedTables, entry: Floats, diagnosis: DiagnosisSpec) -> DiagnosisTimes:
    subject_indices, times, states, _ = read_diagnosed_visits(records, diagnosis)

    def reduce_times(reducer: np.ufunc, is_selected: Mask) -> Floats:
        reduced_times = np.full(len(entry), np.nan)
        reducer.at(reduced_times, subject_indices[is_selected], times[is_selected])
        return reduced_times

    is_since_entry = ~(times < entry[subject_indices] - TIME_TOLERANCE)
    first_at_risk = reduce_times(np.fmin, is_since_entry & (states == AT_RISK))
    is_since_start = times >= first_at_risk[subject_indices]
    first_converted = reduce_times(np.fmin, is_since_start & (states == CONVERTED))
    is_after = times > first_converted[subject_indices]
    rules = [(f"Diagnosed as {' or '.join(diagnosis.at_risk)} at some visit", ~np.isnan(first_at_risk))]
    if diagnosis.no_reversion:
        is_reversion = is_since_start & ((states == OTHER) | ((states == AT_RISK) & is_after))
        rules.append(("With no reversion afterwards", np.isnan(reduce_times(np.fmin, is_reversion))))
    return DiagnosisTimes(
        first_visit=reduce_times(np.fmin, is_since_entry),
        first_at_risk=first_at_risk,
        last_at_risk=reduce_times(np.fmax, (states == AT_RISK) & ~is_after),
        last_unconverted=reduce_times(np.fmax, (states != CONVERTED) & ~is_after),
        first_converted=first_converted,
        last_visit=reduce_times(np.fmax, is_since_start),
        rules=rules,
    )


def read_diagnosed_visits(
    records: JoinedTables, diagnosis: DiagnosisSpec
) -> tuple[Integers, Floats, Floats, list[Column]]:
    labels_by_state = {OTHER: diagnosis.other, AT_RISK: diagnosis.at_risk, CONVERTED: diagnosis.converted}
    meanings = {label: state for state, labels in labels_by_state.items() for label in labels}
    hint = "is not a known diagnosis. Add it to at_risk, converted or other under [export.diagnosis]."
    parts, columns = [], []
    for source, column in records.iter_columns(diagnosis.column):
        states = column.parse_codes(meanings, hint)
        is_present = ~np.isnan(states)
        parts.append(
            (
                source.subject_indices[is_present],
                source.require_times("diagnosis", np.flatnonzero(is_present)),
                states[is_present],
            )
        )
        columns.append(column.take(is_present))
    subject_indices, times, states = map(np.concatenate, zip(*parts, strict=True))

    order = np.lexsort((times, subject_indices))
    is_conflicting = (
        (np.diff(subject_indices[order]) == 0) & (np.diff(times[order]) == 0) & (np.diff(states[order]) != 0)
    )
    for index in np.flatnonzero(is_conflicting):
        first, second = (Column.get_location(*locate_cell(columns, row)) for row in order[index : index + 2])
        report_problem(
            second,
            f"subject {format_cell(records.subjects[subject_indices[order[index]]])} has another "
            f"diagnosis for the same time in {format_location(first)}. Correct one of them.",
        )
    return subject_indices, times, states, columns
