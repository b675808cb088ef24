"""Descriptive tables of a cohort: baseline characteristics by outcome, and missingness by visit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.cohort import CENSORED, COMPETING, EVENT, Cohort
from nextmarker_training.prognosis.evaluation.design import Mask
from nextmarker_training.prognosis.evaluation.horizon_cohort import HorizonCohort
from nextmarker_training.prognosis.evaluation.subgroups import iter_subgroups

STATUS_LABELS = {EVENT: "event", COMPETING: "competing event", CENSORED: "censored"}
CHARACTERISTIC_COLUMNS = (
    "variable",
    "level",
    "outcome",
    "subjects",
    "missing",
    "count",
    "share",
    "mean",
    "sd",
)


def mask_outcome_groups(cohort: Cohort) -> dict[str, Mask]:
    """All subjects, then each outcome that occurs: the class, or the status at the end of follow-up."""
    if isinstance(cohort, HorizonCohort):
        masks = {label: cohort.source.statuses == status for status, label in STATUS_LABELS.items()}
    else:
        masks = {"stable": cohort.outcomes == 0, "converter": cohort.outcomes == 1}
    masks = {"all": np.ones(len(cohort.subjects), bool)} | masks
    return {label: mask for label, mask in masks.items() if mask.any()}


def build_characteristics_table(cohort: Cohort, is_baseline: Mask) -> pd.DataFrame:
    """One row per variable, level and outcome. `share` is among the subjects with a value."""
    outcome_groups, rows = mask_outcome_groups(cohort), []
    for variable, level, values in _iter_variables(cohort, is_baseline):
        for outcome, mask in outcome_groups.items():
            present = pd.Series(values[mask]).dropna()
            row: dict[str, Any] = {"variable": variable, "level": level, "outcome": outcome}
            row |= {"subjects": int(mask.sum()), "missing": int(mask.sum()) - len(present)}
            if level is None:
                quartiles = dict(
                    zip(("median", "q1", "q3"), present.quantile([0.5, 0.25, 0.75]), strict=True)
                )
                rows.append(row | {"mean": present.mean(), "sd": present.std()} | quartiles)
            else:
                rows.append(row | {"count": int(present.sum()), "share": present.mean()})
    return pd.DataFrame(rows, columns=[*CHARACTERISTIC_COLUMNS, "median", "q1", "q3"]).astype(
        {"count": "Int64"}
    )


def build_missingness_table(cohort: Cohort, step: float) -> pd.DataFrame:
    """One row per marker and visit. A result belongs to the nearest multiple of `step`.

    A subject is expected at each visit up to the end of follow-up, or to a later result.
    """
    visits = np.floor(cohort.tests.times / step + 0.5).astype(np.intp)
    last_visits = np.floor(np.nan_to_num(_get_follow_up_times(cohort)) / step + 1e-9).astype(np.intp)
    np.maximum.at(last_visits, cohort.subject_indices, visits)
    results = pd.DataFrame(
        {"marker": cohort.tests.markers, "visit": visits, "subject": cohort.subject_indices}
    )
    counts = results.groupby(["marker", "visit"])["subject"].nunique().to_dict()
    expected_counts = {visit: int((last_visits >= visit).sum()) for visit in np.unique(visits).tolist()}
    table = pd.DataFrame(
        [
            (marker.name, round(visit * step, 6), expected_count, counts.get((marker_index, visit), 0))
            for marker_index, marker in enumerate(cohort.markers)
            for visit, expected_count in expected_counts.items()
        ],
        columns=["marker", "time", "expected", "measured"],
    )
    return table.assign(share_missing=1 - table["measured"] / table["expected"])


def _get_follow_up_times(cohort: Cohort) -> Floats:
    if isinstance(cohort, HorizonCohort):
        return cohort.source.event_times
    return np.fmin(cohort.onsets, cohort.last_seen)


def _iter_variables(cohort: Cohort, is_baseline: Mask) -> Iterator[tuple[str, str | None, Floats]]:
    """Yields a label, a level (None if numeric), and each subject's value or 0/1 indicator of the level."""
    if not np.isnan(cohort.ages).all():
        yield "Age (years)", None, cohort.ages
    covariate_names = set()
    if isinstance(cohort, HorizonCohort):
        for covariate, values in zip(cohort.source.covariates, cohort.source.covariate_values.T, strict=True):
            covariate_names.add(covariate.name)
            if covariate.levels is None:
                yield _format_label(covariate.title, covariate.unit), None, values
            for level_index, level in enumerate(covariate.levels or ()):
                yield covariate.title, level, np.where(np.isnan(values), np.nan, values == level_index)
    for group, level, mask in iter_subgroups(cohort):
        if group.casefold() not in covariate_names:
            yield group, level, mask.astype(float)
    for marker_index, marker in enumerate(cohort.markers):
        rows, values = (
            is_baseline & (cohort.tests.markers == marker_index),
            np.full(len(cohort.subjects), np.nan),
        )
        values[cohort.subject_indices[rows]] = cohort.values[rows]
        yield _format_label(marker.title, marker.unit), None, values
    yield (
        "Results per subject",
        None,
        np.bincount(cohort.subject_indices, minlength=len(cohort.subjects)) * 1.0,
    )
    yield "Follow-up (years)", None, _get_follow_up_times(cohort)


def _format_label(title: str, unit: str | None) -> str:
    return f"{title} ({unit})" if unit else title
