"""The outcomes of all subjects before selection, and outcomes that a column states as classes."""

from dataclasses import dataclass

import numpy as np

from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.cohort.records import JoinedTables
from nextmarker_training.cohort.two_classes import SelectionRule
from nextmarker_training.io.column import Mask

OUTCOME_BY_LABEL = {"0": 0, "stable": 0, "false": 0, "no": 0, "1": 1, "converter": 1, "true": 1, "yes": 1}


@dataclass(frozen=True)
class ClassOutcomes:
    baselines: Floats
    """On the export's time axis. The other times are years since then."""
    converted: Mask
    onsets: Floats
    last_seen: Floats
    rules: list[SelectionRule]
    """In order of application."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class SurvivalOutcomes:
    """The fields are as in `ClassOutcomes` and `SurvivalCohort`."""

    baselines: Floats
    event_times: Floats
    statuses: Integers
    last_confirmed: Floats
    rules: list[SelectionRule]
    notes: tuple[str, ...] = ()


def build_unknown_outcomes(entry: Floats) -> SurvivalOutcomes:
    """For prediction from a table without outcomes: every subject is at risk at every time."""
    return SurvivalOutcomes(
        entry, np.full(len(entry), np.inf), np.zeros(len(entry), np.intp), np.full(len(entry), np.nan), []
    )


def read_stated_outcomes(records: JoinedTables, entry: Floats, required: bool) -> ClassOutcomes:
    """Read the classes from an outcome column."""
    export = records.export
    hint = "is not an outcome. Write 0 for stable and 1 for a converter."
    outcomes = records.read_subject_values(
        export.outcome, lambda column: column.parse_codes(OUTCOME_BY_LABEL, hint), required
    )

    def read_optional_time(key: str) -> Floats:
        name = getattr(export, key)
        if key not in export.model_fields_set and not records.has_column(name):
            return np.full(len(entry), np.nan)
        times = records.read_subject_values(name, records.parse_years) - entry
        records.reject_subjects(name, times < 0, "is before the baseline. Correct it.")
        return times

    onsets, last_seen = read_optional_time("onset"), read_optional_time("last_seen")
    records.reject_subjects(
        export.onset,
        (outcomes == 0) & ~np.isnan(onsets),
        "is an onset for a stable subject. Leave it empty, or correct the outcome.",
    )
    last_visit = np.fmax(records.reduce_visit_times(np.fmax) - entry, onsets)
    last_seen = np.where(np.isnan(last_seen), last_visit, last_seen)
    rules = [("With a known outcome", ~np.isnan(outcomes))] if np.isnan(outcomes).any() else []
    return ClassOutcomes(entry, outcomes == 1, onsets, last_seen, rules)
