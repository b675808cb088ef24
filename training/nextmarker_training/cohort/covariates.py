"""Columns that are constant within a subject: covariates and subgroup labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.covariates import MAX_COVARIATES, MAX_LEVELS, Covariate
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.plain import SURVIVAL_COLUMNS
from nextmarker_training.cohort.records import CONFLICT_HINT, JoinedTables
from nextmarker_training.io.column import MAX_LABEL_LENGTH, Column, format_cell
from nextmarker_training.io.missing_codes import check_missing_codes
from nextmarker_training.io.parsing import normalize_code, normalize_name
from nextmarker_training.study.prognosis import Study, StudyCovariate

AGE = "age"
UNKNOWN_GROUP = "unknown"
VARYING_HINT = (
    "A covariate must be constant within a subject. Correct one of them, keep only the baseline value, "
    "or list the column under [markers]."
)


class CovariateTable(NamedTuple):
    covariates: tuple[Covariate, ...]
    values: Floats
    """(subjects, covariates), as in `SurvivalCohort.covariate_values`."""
    notes: list[str]


def read_covariates(
    records: JoinedTables, study: Study, requested: Sequence[str | Covariate], outcome_columns: Sequence[str]
) -> CovariateTable:
    """Read the study's covariates and the `requested` ones, except age.

    A `Covariate` comes from a stored model: its column may be absent, or have one value for all subjects.
    """
    model_covariates = {item.name: item for item in requested if isinstance(item, Covariate)}
    specs = _collect_specs(study, requested)
    covariates, columns, notes = [], [], []
    for name, spec in specs.items():
        header = spec.column if spec.column and records.has_column(spec.column) else name
        if name == AGE or normalize_name(header) == normalize_name(records.export.age):
            _check_age_is_read(records)
            continue
        if name in SURVIVAL_COLUMNS and normalize_name(header) not in map(normalize_name, outcome_columns):
            raise InputError(
                f"A covariate cannot be named {name}, like a column of the plain form. "
                "Declare it under another name in [covariates], with its header as `column`."
            )
        if normalize_name(header) in map(normalize_name, outcome_columns):
            raise InputError(
                f"The column {format_cell(header)} gives the outcome, so it cannot be a covariate."
            )
        if not records.has_column(header):
            if name not in model_covariates:
                hint = f"Correct --covariates, or [covariates.{name}] in the study file."
                records.sources[0].table.get_column(spec.column or name, hint)
            notes.append(f"The covariate {name} has no column, and is missing for every subject.")
            continue
        covariate, values = _read_covariate(records, name, header, spec)
        if name not in model_covariates and len(np.unique(values[~np.isnan(values)])) < 2:
            notes.append(f"The covariate {name} does not vary between subjects, and was left out.")
            continue
        covariates.append(covariate)
        columns.append(values)
    matrix = np.column_stack(columns) if columns else np.empty((len(records.subjects), 0))
    return CovariateTable(tuple(covariates), matrix, notes)


def read_group_labels(records: JoinedTables, study: Study, name: str) -> NDArray[np.str_]:
    """A subgroup that is named like a covariate takes that covariate's column, missing codes and levels."""
    spec = study.covariates.get(normalize_name(name), StudyCovariate())
    header = spec.column if spec.column and records.has_column(spec.column) else name
    if spec.levels:
        spec = spec.model_copy(update={"missing": (*spec.missing, *{UNKNOWN_GROUP} - spec.levels.keys())})
    labels, indices = _read_labels(records, header, spec, CONFLICT_HINT)
    return np.array([*labels, UNKNOWN_GROUP])[np.nan_to_num(indices, nan=-1).astype(np.intp)]


def _check_age_is_read(records: JoinedTables) -> None:
    export = records.export
    if export.time_scale != "age" and not export.birth_date and not records.has_column(export.age):
        records.sources[0].table.get_column(export.age, "Name the column of age as `age` under [export].")


def _collect_specs(study: Study, requested: Sequence[str | Covariate]) -> dict[str, StudyCovariate]:
    specs = dict(study.covariates)
    declared_columns = {normalize_name(spec.column) for spec in specs.values() if spec.column}
    for item in requested:
        if isinstance(item, Covariate):
            fields = item.model_dump(include={"label", "unit", "minimum", "maximum"})
            specs.setdefault(item.name, StudyCovariate(**fields, levels=item.levels or ()))
        elif not 0 < len(name := normalize_name(item)) <= MAX_LABEL_LENGTH:
            raise InputError(f"A covariate's name must have from 1 to {MAX_LABEL_LENGTH} characters.")
        elif name not in declared_columns:
            specs.setdefault(name, StudyCovariate())
    if len(specs) > MAX_COVARIATES:
        raise InputError(f"{len(specs):,} covariates are named; the limit is {MAX_COVARIATES}.")
    return specs


def _read_covariate(
    records: JoinedTables, name: str, header: str, spec: StudyCovariate
) -> tuple[Covariate, Floats]:
    covariate = Covariate(name=name, **spec.model_dump(include={"label", "unit", "minimum", "maximum"}))
    columns = [column.clear_missing_codes(spec.missing) for _, column in records.iter_columns(header)]
    is_numeric = (spec.minimum, spec.maximum) != (None, None) or all(
        column.mask_missing().all() or (column.is_numeric() and not column.is_fully_labelled())
        for column in columns
    )
    if spec.levels or spec.categorical or not is_numeric:
        levels, indices = _read_labels(records, header, spec, VARYING_HINT)
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"{columns[0].source}, column {format_cell(header)} has {len(levels):,} levels; the limit "
                f"for a categorical covariate is {MAX_LEVELS}. Group them, or write plain numbers."
            )
        return covariate.model_copy(update={"levels": tuple(levels) or None}), indices

    def parse_values(column: Column) -> Floats:
        column = column.clear_missing_codes(spec.missing)
        column.reject_non_numbers(
            ~column.mask_missing() & ~column.mask_numeric(),
            f"List it under `missing`, or set categorical = true, under [covariates.{name}].",
        )
        values = column.parse_numbers()
        column.reject_rows(
            (values < (-np.inf if spec.minimum is None else spec.minimum))
            | (values > (np.inf if spec.maximum is None else spec.maximum)),
            f"is out of range: {covariate.title} must be {covariate.valid_range.range_text}. "
            "Correct it, or list it under `missing` in the study file if it is a code.",
        )
        check_missing_codes(column, values, covariate.title, spec.minimum, spec.maximum)
        return values

    return covariate, records.read_subject_values(header, parse_values, hint=VARYING_HINT)


def _read_labels(
    records: JoinedTables, header: str, spec: StudyCovariate, conflict_hint: str
) -> tuple[list[str], Floats]:
    """Return the declared or else the sorted labels, and each subject's index in them or NaN."""
    if spec.levels:
        labels = list(spec.levels)
        codes = {code: index for index, level in enumerate(labels) for code in (level, *spec.levels[level])}
    else:
        label_by_key: dict[str | float, str] = {}
        for _, column in records.iter_columns(header):
            for label in column.clear_missing_codes(spec.missing).parse_labels()[0]:
                label_by_key.setdefault(normalize_code(label), " ".join(label.split()))
        keys = sorted(label_by_key, key=lambda key: (isinstance(key, str), key))
        labels = [label_by_key[key] for key in keys]
        codes = {label: index for index, label in enumerate(labels)}
    hint = f"is not one of the levels {', '.join(labels[:MAX_LEVELS])}. Add it to `levels` or `missing`."

    def parse_labels(column: Column) -> Floats:
        column = column.clear_missing_codes(spec.missing)
        column.check_names()
        return (column if spec.levels else column.apply_value_labels()).parse_codes(codes, hint)

    return labels, records.read_subject_values(header, parse_labels, hint=conflict_hint)
