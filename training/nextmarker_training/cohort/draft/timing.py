"""Inference of the visit time, its unit, and the age."""

import re
from dataclasses import dataclass

import numpy as np

from nextmarker.errors import InputError
from nextmarker_training.cohort.dates import combine_date_parts
from nextmarker_training.cohort.draft.document import Draft
from nextmarker_training.cohort.draft.profile import ColumnProfile
from nextmarker_training.cohort.records import MAX_AGE_YEARS
from nextmarker_training.io.parsing import split_header
from nextmarker_training.io.table import Table
from nextmarker_training.study.export import UNITS_PER_YEAR, DateParts

AGE_HEADER = r"\bage|\bnaccage"
TIME_HEADER = r"\b(obs|visit|exam)?(time|date|day|week|month|year|delay)s?\b"
BIRTH_HEADER = r"birth|\bborn\b|\bdob\b"
# Of a time that is not a visit's own: the end of an interval, or a subject's birth, event or death.
OTHER_TIME_HEADER = r"\b(stop|end|tstop|next|last|update)\b|death|died|" + BIRTH_HEADER
MAX_GAP_BY_UNIT = frozendict({"years": 2.5, "months": 26, "days": np.inf})
"""The largest median interval between visits that is plausible in each unit."""


@dataclass(frozen=True)
class TimeAxis:
    visits: ColumnProfile
    scale: str

    @property
    def units_per_year(self) -> float:
        return UNITS_PER_YEAR[{"date": "days", "age": "years"}.get(self.scale, self.scale)]

    @property
    def median_gap(self) -> float:
        """In the axis's own unit."""
        return compute_median_gap(self.visits)


def compute_median_gap(profile: ColumnProfile) -> float:
    order = np.lexsort((profile.values, profile.subject_indices))
    gaps = np.diff(profile.values[order])[np.diff(profile.subject_indices[order]) == 0]
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def find_split_dates(draft: Draft, table: Table) -> dict[str, DateParts]:
    """Replace unused columns such as VISITYR, VISITMO and VISITDAY by one date column for each prefix."""
    parts_by_prefix: dict[str, dict[str, ColumnProfile]] = {}
    for profile in draft.unused_columns:
        if match := re.fullmatch(r"(.+?) ?(yr|year|mo|month|day|dy)", split_header(profile.name)):
            part = {"y": "year", "m": "month", "d": "day"}[match[2][0]]
            parts_by_prefix.setdefault(match[1], {})[part] = profile
    dates = {}
    for prefix, profiles in parts_by_prefix.items():
        if {"year", "month"} <= profiles.keys() and not table.has_column(name := f"{prefix} date"):
            parts = DateParts.model_validate({part: profile.name for part, profile in profiles.items()})
            try:
                combined = ColumnProfile(
                    combine_date_parts(table, name, parts, ()), profiles["year"].subject_indices
                )
            except InputError:
                continue
            if combined.kind == "date":
                dates[name] = parts
                draft.unused_columns.append(combined)
                for profile in profiles.values():
                    draft.use_column(profile)
    return dates


def propose_time_axis(draft: Draft) -> TimeAxis | None:
    def score_column(profile: ColumnProfile) -> float:
        has_time_header = profile.matches_header(TIME_HEADER) or profile.kind == "date"
        return (
            2 * has_time_header
            + 1.5 * profile.matches_header(AGE_HEADER)
            + (profile.kind == "date")
            + 1.25 * profile.is_increasing()
            + 0.5 * profile.matches_header(r"visit|exam|\btime\b")
            - 2 * profile.matches_header(OTHER_TIME_HEADER)
        )

    candidates = [profile for profile in draft.unused_columns if profile.kind != "text"]
    candidates = [profile for profile in candidates if not profile.is_constant] or candidates
    visits = max(candidates, key=score_column, default=None)
    if visits is None or score_column(visits) < 1:
        draft.add_todo("export", "time", "no column looks like the time of a visit.")
        return None
    draft.add_setting(
        "export", "time", draft.use_column(visits), "no header names a time." * (score_column(visits) < 1.5)
    )
    scale, check = _infer_scale(visits)
    draft.add_setting("export", "time_scale", scale, check)
    if scale == "date":
        try:
            visits.column.parse_dates()
        except InputError:
            draft.add_todo(
                "export", "date_order", '"day-first" or "month-first", and correct any invalid date.'
            )
    return TimeAxis(visits, scale)


def propose_age(draft: Draft, axis: TimeAxis | None) -> None:
    ages = [
        profile
        for profile in draft.unused_columns
        if profile.kind == "number"
        and profile.matches_header(AGE_HEADER)
        and not profile.matches_header(OTHER_TIME_HEADER)
        and 0 < np.nanmedian(profile.values) < MAX_AGE_YEARS
    ]
    # The age at entry is the lowest of a subject's ages.
    age = min(ages, key=lambda profile: (not profile.is_constant, np.nanmedian(profile.values)), default=None)
    births = [
        profile
        for profile in draft.unused_columns
        if profile.kind == "date" and profile.matches_header(BIRTH_HEADER)
    ]
    if axis and axis.scale == "age":
        if age and np.nanmedian(age.subject_minima - axis.visits.subject_minima) <= 0:
            draft.add_setting("export", "entry", draft.use_column(age), "taken as the age at entry.")
    elif axis and axis.scale == "date" and births:
        draft.add_setting("export", "birth_date", draft.use_column(births[0]))
    elif age:
        draft.add_setting("export", "age", draft.use_column(age))
    else:
        draft.add_comment("export", "No column looks like an age. Only the variant joint fits without one.")


def _infer_scale(visits: ColumnProfile) -> tuple[str, str]:
    """Return the `time_scale`, and the reason to check it, if any."""
    if visits.kind == "date":
        return "date", ""
    if visits.matches_header(AGE_HEADER):
        return "age", ""
    if visits.matches_header("date"):
        return "date", "the dates are numbers, and may need a date_origin."
    for unit in UNITS_PER_YEAR:
        if visits.matches_header(rf"\b{unit}?\b"):
            return unit, ""
    gap = compute_median_gap(visits)
    unit = next(unit for unit, max_gap in MAX_GAP_BY_UNIT.items() if gap <= max_gap)
    return unit, f"guessed from a median of {gap:.3g} between visits. Or years, months, weeks or days."
