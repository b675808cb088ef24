"""Loading of a table and a study file into a validated cohort."""

from collections.abc import Sequence
from dataclasses import replace

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.errors import InputError
from nextmarker_training.cohort import diagnoses, events
from nextmarker_training.cohort.assembly import assemble_cohort
from nextmarker_training.cohort.baseline import read_entry_times
from nextmarker_training.cohort.cohort import BaseCohort, Cohort, SurvivalCohort
from nextmarker_training.cohort.covariates import read_covariates, read_group_labels
from nextmarker_training.cohort.dates import add_split_dates
from nextmarker_training.cohort.deaths import add_deaths
from nextmarker_training.cohort.events import PLAIN_EVENT
from nextmarker_training.cohort.outcomes import (
    ClassOutcomes,
    SurvivalOutcomes,
    build_unknown_outcomes,
    read_stated_outcomes,
)
from nextmarker_training.cohort.plain import CLASS_COLUMNS, SURVIVAL_COLUMNS
from nextmarker_training.cohort.records import MISSING_COLUMN_HINT, JoinedTables
from nextmarker_training.cohort.results import read_results
from nextmarker_training.cohort.two_classes import derive_two_classes
from nextmarker_training.io.parsing import normalize_name
from nextmarker_training.io.table import Table, TableSource, get_source_name, read_table
from nextmarker_training.io.toml_file import SettingsSource, describe_settings_source, read_toml
from nextmarker_training.study.export import ExportSpec
from nextmarker_training.study.prognosis import Study

MEASUREMENT_COLUMNS = ("subject", "time", "marker", "value")
PLAIN_COLUMNS_HINT = (
    "A plain cohort has subject, time, marker and value, with event_time and status or with outcome and age. "
    + MISSING_COLUMN_HINT
)
MISSING_EVENT_TIMES = (
    "The variant joint needs event times, and this cohort has two classes. Give the columns event_time and "
    "status in place of outcome, or a study file with a horizon and [export.event] or [export.diagnosis], "
    "without landmark, stable_for and convert_within."
)


def read_cohort(
    source: TableSource,
    study_source: SettingsSource[Study] = None,
    groups: Sequence[str] = (),
    encoding: str | None = None,
    *,
    covariates: Sequence[str | Covariate] = (),
    require_outcome: bool = True,
) -> tuple[Cohort | SurvivalCohort, Study]:
    """Return a `SurvivalCohort` if the table gives event times, and otherwise a `Cohort`.

    `groups` and `covariates` add to the study's. Unless `require_outcome`, a table without outcome columns
    gives a `SurvivalCohort` whose event times are infinite. The returned study has only the cohort's markers.
    """
    study = read_toml(study_source, Study)
    records, is_plain = read_records(source, study, encoding)
    results = read_results(records, study, is_plain)
    outcomes = _read_outcomes(records, study, is_plain, require_outcome)
    notes = []
    if is_plain and study.export:
        notes.append("The file is a plain cohort, so the study file's [export] section was not applied.")
    if isinstance(outcomes, SurvivalOutcomes):
        covariate_table = read_covariates(records, study, covariates, _list_outcome_columns(records.export))
        if is_plain and records.has_column("outcome"):
            notes.append("The columns event_time and status were used, and outcome was not.")
    else:
        covariate_table = None
        if covariates or study.covariates:
            notes.append("A two-class cohort has no covariate but age, so the others were not read.")
        if is_plain and _has_event_columns(records):
            notes.append("The column outcome was used, since event_time and status need a `horizon`.")
    group_names = {normalize_name(name): name for name in (*study.groups, *groups)}.values()
    cohort = assemble_cohort(
        records,
        study,
        results,
        outcomes,
        covariate_table,
        groups={name: read_group_labels(records, study, name) for name in group_names},
        is_plain=is_plain,
    )
    cohort = replace(cohort, title=study.title or get_source_name(source), notes=(*notes, *cohort.notes))
    known_markers = study.markers.keys() | {marker.name for marker in cohort.markers}
    if unknown_markers := study.costs.markers.keys() - known_markers:
        raise InputError(
            f"{describe_settings_source(study_source)}: costs.markers.{min(unknown_markers)} is not a marker "
            f"of {get_source_name(source)}. Correct its name."
        )
    return cohort, restrict_study(study, cohort)


def load_cohort(
    source: TableSource,
    study_source: SettingsSource[Study] = None,
    groups: Sequence[str] = (),
    encoding: str | None = None,
) -> tuple[Cohort, Study]:
    """Like `read_cohort`, but derive two classes from the study's horizon if the table gives event times."""
    cohort, study = read_cohort(source, study_source, groups, encoding)
    two_classes = derive_two_classes(cohort, study.horizon)
    return two_classes, restrict_study(study, two_classes)


def restrict_study(study: Study, cohort: BaseCohort) -> Study:
    """Return `study` without the descriptions and costs of markers that `cohort` lacks."""
    names = {marker.name for marker in cohort.markers}
    prices = {name: price for name, price in study.costs.markers.items() if name in names}
    markers = {name: marker for name, marker in study.markers.items() if name in names}
    return study.model_copy(
        update={"markers": markers, "costs": study.costs.model_copy(update={"markers": prices})}
    )


def read_records(source: TableSource, study: Study, encoding: str | None) -> tuple[JoinedTables, bool]:
    """Return the tables, and whether the main one is a plain cohort."""
    export = study.export or ExportSpec()
    headers = [marker.column or name for name, marker in study.markers.items()] if study.export else []
    expected = [*CLASS_COLUMNS, *SURVIVAL_COLUMNS, export.subject, export.time, *headers]
    table = add_split_dates(read_table(source, expected, export.sheet, encoding), export.dates, study.missing)
    table = table.add_aliases([*CLASS_COLUMNS, *SURVIVAL_COLUMNS])
    if study.export and not _is_plain(table, export):
        return JoinedTables(source, table, study, export, encoding), False
    for name in MEASUREMENT_COLUMNS:
        table.get_column(name, PLAIN_COLUMNS_HINT)
    records = JoinedTables(source, table, study, ExportSpec(), encoding)
    times = records.sources[0].times
    assert times is not None
    table.get_column("time").reject_rows(
        times < 0, "is before the baseline. Times are years since baseline: correct it."
    )
    return records, True


def _is_plain(table: Table, export: ExportSpec) -> bool:
    """One study file serves an export, the plain cohort made from it, and plain cohorts from elsewhere."""
    names = tuple(map(normalize_name, table.names))
    if any(names[: len(columns)] == columns for columns in (CLASS_COLUMNS, SURVIVAL_COLUMNS)):
        return True
    matches_export = table.has_column(export.subject) and table.has_column(export.time)
    return all(map(table.has_column, MEASUREMENT_COLUMNS)) and not matches_export


def _read_outcomes(
    records: JoinedTables, study: Study, is_plain: bool, require_outcome: bool
) -> ClassOutcomes | SurvivalOutcomes:
    export, entry = records.export, read_entry_times(records)
    if not require_outcome and not any(map(records.has_column, _list_outcome_columns(export))):
        return build_unknown_outcomes(entry)
    if export.diagnosis:
        if not study.has_survival_export and (require_outcome or export.diagnosis.stable_for is not None):
            return diagnoses.derive_class_outcomes(records, entry, export.diagnosis, study.horizon)
        outcomes = diagnoses.derive_survival_outcomes(records, entry, export.diagnosis)
    elif export.event and study.horizon:
        if not study.has_survival_export:
            return events.derive_landmark_outcomes(records, entry, export.event, study.horizon)
        outcomes = events.read_survival_outcomes(records, entry, export.event, is_plain)
    else:
        # An outcome column cannot express censoring, so event times come first wherever they can be fitted.
        can_fit_events = study.horizon is not None and _has_event_columns(records)
        has_classes = "outcome" in export.model_fields_set or (
            records.has_column(export.outcome) and not can_fit_events
        )
        has_events = not has_classes and any(map(records.has_column, (PLAIN_EVENT.time, PLAIN_EVENT.status)))
        for name in ((PLAIN_EVENT.time, PLAIN_EVENT.status) if has_events else ("outcome", "age")) * is_plain:
            records.sources[0].table.get_column(name, PLAIN_COLUMNS_HINT)
        if not has_events:
            return read_stated_outcomes(records, entry, required=is_plain)
        outcomes = events.read_survival_outcomes(records, entry, PLAIN_EVENT, is_plain)
    return add_deaths(records, outcomes, export.death) if export.death else outcomes


def _has_event_columns(records: JoinedTables) -> bool:
    return records.has_column(PLAIN_EVENT.time) and records.has_column(PLAIN_EVENT.status)


def _list_outcome_columns(export: ExportSpec) -> list[str]:
    event, death = export.event or PLAIN_EVENT, export.death
    names = (
        [export.diagnosis.column] if export.diagnosis else [event.time, event.status, event.last_confirmed]
    )
    if not export.event and not export.diagnosis:
        names.append(export.outcome)
    return list(filter(None, [*names, *((death.time, death.status) if death else ())]))
