"""Selection of subjects and results, and their assembly into a cohort."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker_training.cohort.baseline import read_entry_ages, read_entry_times
from nextmarker_training.cohort.cohort import EVENT, TIME_TOLERANCE, Cohort, SurvivalCohort
from nextmarker_training.cohort.covariates import CovariateTable
from nextmarker_training.cohort.outcomes import ClassOutcomes, SurvivalOutcomes
from nextmarker_training.cohort.records import JoinedTables
from nextmarker_training.cohort.results import TIME_DECIMALS, ExportResults
from nextmarker_training.cohort.two_classes import apply_selection_rules, drop_unmeasured_markers
from nextmarker_training.io.column import format_cell
from nextmarker_training.io.parsing import get_similarity_key
from nextmarker_training.study.export import ExportSpec
from nextmarker_training.study.prognosis import Study


def assemble_cohort(
    records: JoinedTables,
    study: Study,
    results: ExportResults,
    outcomes: ClassOutcomes | SurvivalOutcomes,
    covariates: CovariateTable | None,
    *,
    groups: dict[str, NDArray[np.str_]],
    is_plain: bool,
) -> Cohort | SurvivalCohort:
    """A time-to-event cohort keeps the subjects that have no age or no measurement."""
    export, source = records.export, records.sources[0].table.source
    is_survival = isinstance(outcomes, SurvivalOutcomes)
    entry = read_entry_times(records)
    entry_ages = read_entry_ages(records, entry, is_plain, is_optional=is_survival)
    notes = [*records.iter_notes(), *_check_similar_ids(records, entry_ages), *results.notes, *outcomes.notes]

    is_known = ~np.isnan(entry if is_survival else entry + entry_ages)
    rules = (
        [] if is_known.all() else [(f"With a known {'age and ' * (not is_survival)}time of entry", is_known)]
    )
    rules += outcomes.rules
    is_eligible = np.logical_and.reduce([is_known, *(is_passing for _, is_passing in rules)])
    rows, times = results.select_usable(is_eligible, outcomes.baselines, export, notes)
    if not is_survival or "min_measurements" in export.model_fields_set:
        min_count = export.min_measurements
        counts = np.bincount(results.subject_indices[rows], minlength=len(entry))
        description = f"With at least {min_count} measurements" if min_count > 1 else "With a measurement"
        rules.append((description, counts >= min_count))
    is_one_file = all(joined.is_self_join for joined in records.sources[1:])
    first_step = ("In the file" if is_one_file else "In the files", len(entry))
    is_kept, flow = apply_selection_rules(source, [first_step], rules, np.ones(len(entry), bool))
    is_row_kept = is_kept[results.subject_indices[rows]]
    rows, times = rows[is_row_kept], times[is_row_kept]
    if not len(rows):
        raise InputError(f"{source}: no selected subject has a result at or after the baseline.")

    is_bound = results.comparators[rows] != ""
    shared_fields: dict[str, Any] = {
        "title": source,
        "markers": tuple(results.markers),
        "subjects": np.array(records.subjects),
        "ages": entry_ages + (outcomes.baselines - entry),
        "groups": groups,
        "subject_indices": results.subject_indices[rows],
        "tests": MarkerTimes(results.marker_indices[rows], times),
        "values": results.values[rows],
        "flow": flow,
        "notes": tuple(notes),
        "comparators": {
            (
                records.subjects[results.subject_indices[row]],
                results.markers[results.marker_indices[row]].name,
                time,
                float(results.values[row]),
            ): str(results.comparators[row])
            for row, time in zip(rows[is_bound], times[is_bound].tolist(), strict=True)
        },
    }
    notes = results.build_bound_notes(rows)
    cohort: Cohort | SurvivalCohort
    if isinstance(outcomes, SurvivalOutcomes):
        assert covariates is not None
        # Rounded like the measurement times, so that a result at the diagnosing visit is not before it.
        cohort = SurvivalCohort(
            **shared_fields,
            event_times=np.round(outcomes.event_times, TIME_DECIMALS),
            statuses=outcomes.statuses,
            last_confirmed=np.round(outcomes.last_confirmed, TIME_DECIMALS),
            covariates=covariates.covariates,
            covariate_values=covariates.values,
        ).take(is_kept)
        notes += [*covariates.notes, *_iter_survival_notes(cohort, export)]
    else:
        cohort = Cohort(
            **shared_fields,
            outcomes=outcomes.converted.astype(np.intp),
            onsets=outcomes.onsets,
            last_seen=outcomes.last_seen,
        ).take(is_kept)
        notes += _iter_horizon_notes(cohort, study.horizon)
    cohort = drop_unmeasured_markers(cohort)
    return replace(cohort, notes=(*cohort.notes, *notes))


def _check_similar_ids(records: JoinedTables, age: Floats) -> list[str]:
    """Ids are compared exactly, so a typo in letter case would split one subject into two."""
    index_by_key: dict[str, int] = {}
    pairs = [
        (first, index)
        for index, subject in enumerate(records.subjects)
        if (first := index_by_key.setdefault(get_similarity_key(subject), index)) != index
    ]
    for first, second in pairs:
        if not abs(age[first] - age[second]) > TIME_TOLERANCE:
            for source in records.sources:
                source.table.get_column(source.layout.subject).reject_rows(
                    source.subject_indices == second,
                    f"may be the same person as {format_cell(records.subjects[first])}. "
                    "Spell the ids alike, or make them differ more clearly.",
                )
    if not pairs:
        return []
    return [f"Ids as alike as ab1 and AB1 were taken as different people. Such pairs: {len(pairs):,}."]


def _iter_horizon_notes(cohort: Cohort, horizon: float | None) -> Iterator[str]:
    if horizon is None:
        return
    if late_count := (cohort.onsets > horizon + TIME_TOLERANCE).sum():
        yield f"Converters whose onset is after the horizon count as converters: {late_count:,}."


def _iter_survival_notes(cohort: SurvivalCohort, export: ExportSpec) -> Iterator[str]:
    if export.min_measurements > 1:
        yield "The rule min_measurements selects subjects by their future, which biases the risks."
    missing_counts = {"age": np.isnan(cohort.ages).sum() * cohort.has_age} | {
        covariate.name: np.isnan(values).sum()
        for covariate, values in zip(cohort.covariates, cohort.covariate_values.T, strict=True)
    }
    if counts := [f"{name} {count:,}" for name, count in missing_counts.items() if count]:
        yield f"Subjects with a missing covariate: {', '.join(counts)}."
    subject_indices = cohort.subject_indices
    is_late = (cohort.statuses == EVENT)[subject_indices] & (
        cohort.tests.times >= cohort.event_times[subject_indices]
    )
    if late_count := is_late.sum():
        yield f"Results at or after the event, which the variant joint does not use: {late_count:,}."
