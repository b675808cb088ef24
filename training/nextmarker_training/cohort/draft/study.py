"""The steps of drafting a study file."""

import numpy as np

from nextmarker_training.cohort.draft import variables
from nextmarker_training.cohort.draft.document import Draft, format_key
from nextmarker_training.cohort.draft.outcome import propose_horizon, propose_outcome
from nextmarker_training.cohort.draft.profile import (
    SUBJECT_HEADER,
    ColumnProfile,
    encode_cells,
    find_subject_column,
)
from nextmarker_training.cohort.draft.timing import TimeAxis, find_split_dates, propose_age, propose_time_axis
from nextmarker_training.cohort.load import MEASUREMENT_COLUMNS
from nextmarker_training.cohort.plain import CLASS_COLUMNS, SURVIVAL_COLUMNS
from nextmarker_training.io.parsing import normalize_name
from nextmarker_training.io.table import Table, TableSource, get_source_name, read_table

INTRODUCTION = (
    "A draft from `nextmarker-train init`. Every line is a guess from the table's headers and values.",
    "Read the lines marked CHECK, complete those marked TODO, and try it with `nextmarker-train cohort`.",
    "Give each marker a label, unit, minimum, maximum and cost: until then, the costs are placeholders.",
    "A covariate must be known at baseline. Remove any that the follow-up could have changed.",
)


def draft_study(source: TableSource, *, sheet: str | None = None, encoding: str | None = None) -> str:
    """Return the text of a commented study file for the cohort in `source`."""
    table = read_table(source, MEASUREMENT_COLUMNS, sheet, encoding)
    is_plain = all(map(table.has_column, MEASUREMENT_COLUMNS)) and any(
        map(table.has_column, ("outcome", "event_time"))
    )
    subject = table.get_column("subject") if is_plain else find_subject_column(table)
    subject_indices = encode_cells(subject)
    profiles = [ColumnProfile(column, subject_indices) for column in table.columns if column is not subject]
    draft = Draft([profile for profile in profiles if profile.labels])
    for line in INTRODUCTION:
        draft.add_comment("", line)
    draft.add_setting("", "title", get_source_name(source)[:200])
    if is_plain:
        has_event_times = _propose_plain_cohort(draft, table)
    else:
        if sheet:
            draft.add_setting("export", "sheet", sheet)
        is_id = ColumnProfile(subject, subject_indices).matches_header(SUBJECT_HEADER)
        draft.add_setting("export", "subject", subject.name, "no header names an id." * (not is_id))
        has_event_times = _propose_export(draft, table)
    if has_event_times:
        variables.propose_covariates(draft)
    variables.list_unused_columns(draft)
    return draft.format_document()


def _propose_plain_cohort(draft: Draft, table: Table) -> bool:
    """Return whether the cohort has event times."""
    profiles = {normalize_name(profile.name): profile for profile in draft.unused_columns}
    variables.propose_long_markers(draft)
    draft.sections.pop("export", None)
    for name in profiles.keys() & {*CLASS_COLUMNS, *SURVIVAL_COLUMNS}:
        draft.use_column(profiles[name])
    if table.has_column("outcome") or not {"event_time", "time"} <= profiles.keys():
        draft.add_todo("", "horizon", "the years within which a converter converts.")
        return False
    propose_horizon(
        draft, profiles["event_time"].subject_maxima, TimeAxis(profiles["time"], "years").median_gap
    )
    return True


def _propose_export(draft: Draft, table: Table) -> bool:
    """Return whether the cohort has event times."""
    split_dates = find_split_dates(draft, table)
    axis = propose_time_axis(draft)
    ends = propose_outcome(draft, axis)
    propose_age(draft, axis)
    if not variables.propose_long_markers(draft):
        variables.propose_wide_markers(draft, axis)
    unused_names = {profile.name for profile in draft.unused_columns}
    for name, parts in split_dates.items():
        if name not in unused_names:
            draft.add_setting("export", f"dates.{format_key(name)}", parts.model_dump(exclude_defaults=True))
    if axis and ends is not None and not np.isnan(ends).all():
        starts = axis.visits.subject_minima if axis.scale in ("date", "age") else 0
        propose_horizon(draft, (ends - starts) / axis.units_per_year, axis.median_gap / axis.units_per_year)
    else:
        draft.add_todo("", "horizon", "the years within which the event is predicted.")
    return "export.event" in draft.sections or "export.diagnosis" in draft.sections
