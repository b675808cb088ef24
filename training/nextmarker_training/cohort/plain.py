"""A cohort in its plain form: one row per measurement."""

import numpy as np
lazy import pandas as pd

from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.io.parsing import normalize_name

CLASS_COLUMNS = ("subject", "outcome", "age", "time", "marker", "value", "onset", "last_seen")
SURVIVAL_COLUMNS = ("subject", "event_time", "status", "last_confirmed", "age", "time", "marker", "value")


def build_plain_table(cohort: Cohort | SurvivalCohort) -> pd.DataFrame:
    """A subject without measurements gets one row with no time, marker or value."""
    marker_names = np.array([marker.name for marker in cohort.markers], dtype=object)
    table = pd.DataFrame(
        {"time": cohort.tests.times, "marker": marker_names[cohort.tests.markers], "value": cohort.values},
        index=cohort.subject_indices,
    )
    if cohort.comparators:
        keys = zip(
            cohort.subjects[cohort.subject_indices].tolist(),
            table["marker"],
            table["time"],
            table["value"],
            strict=True,
        )
        table["value"] = [
            f"{cohort.comparators[key]}{key[-1]!r}" if key in cohort.comparators else key[-1] for key in keys
        ]
    subjects = _build_subject_table(cohort)
    columns = CLASS_COLUMNS if isinstance(cohort, Cohort) else SURVIVAL_COLUMNS
    table = subjects.join(table).reset_index(drop=True)
    return table[[*columns, *(name for name in subjects if name not in columns)]]


def _build_subject_table(cohort: Cohort | SurvivalCohort) -> pd.DataFrame:
    table = pd.DataFrame({"subject": cohort.subjects.astype(object), "age": cohort.ages})
    further_columns = {}
    if isinstance(cohort, Cohort):
        table = table.assign(outcome=cohort.outcomes, onset=cohort.onsets, last_seen=cohort.last_seen)
    else:
        table = table.assign(
            event_time=cohort.event_times, status=cohort.statuses, last_confirmed=cohort.last_confirmed
        )
        for covariate, values in zip(cohort.covariates, cohort.covariate_values.T, strict=True):
            levels = np.array([*(covariate.levels or ()), None], dtype=object)
            further_columns[covariate.name] = (
                levels[np.nan_to_num(values, nan=-1).astype(np.intp)] if covariate.levels else values
            )
    used_names = {*table, "time", "marker", "value"}
    for name, values in (*further_columns.items(), *cohort.groups.items()):
        if normalize_name(name) not in used_names:
            used_names.add(normalize_name(name))
            table[name] = values
    return table
