"""Each subject's time of entry and age."""

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.cohort import TIME_TOLERANCE
from nextmarker_training.cohort.records import MAX_AGE_YEARS, JoinedTables, parse_ages

MAX_AGE_SPREAD = 1.5
"""Years by which a subject's visits may disagree on the age at entry: ages are whole, and times nominal."""


def read_entry_times(records: JoinedTables) -> Floats:
    """Return each subject's time of entry on the export's time axis."""
    export = records.export
    if export.entry:
        return records.read_subject_values(export.entry, records.parse_years)
    if export.time_scale in ("date", "age"):
        return records.reduce_visit_times(np.fmin)
    return np.zeros(len(records.subjects))


def read_entry_ages(records: JoinedTables, entry: Floats, is_plain: bool, is_optional: bool) -> Floats:
    """Return the ages at `entry`, NaN where unknown. If `is_optional`, the default column may be absent."""
    export = records.export
    if export.time_scale == "age":
        return entry
    if export.birth_date:
        ages = entry - records.read_subject_values(export.birth_date, records.parse_years)
        records.reject_subjects(
            export.birth_date,
            (ages < 0) | (ages > MAX_AGE_YEARS),
            f"gives an age outside 0 to {MAX_AGE_YEARS} years. Correct it.",
        )
        return ages
    if is_optional and "age" not in export.model_fields_set and not records.has_column(export.age):
        return np.full(len(entry), np.nan)
    if not is_plain and (derived_ages := _derive_entry_ages(records, entry)) is not None:
        return derived_ages
    return records.read_subject_values(export.age, parse_ages, required=is_plain and not is_optional)


def _derive_entry_ages(records: JoinedTables, entry: Floats) -> Floats | None:
    """Return the ages at entry if the age column advances with the visits' times, and otherwise None."""
    (source, column), *other_columns = records.iter_columns(records.export.age)
    if other_columns or source.times is None:
        return None
    visit_ages = parse_ages(column)
    rows = np.flatnonzero(~np.isnan(visit_ages + source.times))
    subject_indices, elapsed = (
        source.subject_indices[rows],
        source.times[rows] - entry[source.subject_indices[rows]],
    )

    def compute_max_spread(values: Floats) -> float:
        lowest, highest = np.full((2, len(entry)), np.nan)
        np.fmin.at(lowest, subject_indices, values)
        np.fmax.at(highest, subject_indices, values)
        return float(np.nan_to_num(highest - lowest).max())

    implied_ages = visit_ages[rows] - elapsed
    if (
        compute_max_spread(visit_ages[rows]) <= TIME_TOLERANCE
        or compute_max_spread(implied_ages) > MAX_AGE_SPREAD
    ):
        return None
    # From the visit nearest to entry, so that a stated age at entry is kept exactly.
    order = np.lexsort((implied_ages, np.abs(elapsed), subject_indices))
    subjects, first_rows = np.unique(subject_indices[order], return_index=True)
    entry_ages = np.full(len(entry), np.nan)
    entry_ages[subjects] = implied_ages[order][first_rows]
    return entry_ages
