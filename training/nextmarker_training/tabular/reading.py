"""Reading of a table with one row per person into a `TabularDataset`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from nextmarker.clinical.common.features import MAX_FEATURES, POOLED_CATEGORY, Feature
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.io import parsing
from nextmarker_training.io.column import MAX_LABEL_LENGTH, MIN_VALUES_TO_COMPARE, Column, format_cell
from nextmarker_training.io.missing_codes import check_missing_codes
from nextmarker_training.io.table import Table, TableSource, get_source_name, read_table
from nextmarker_training.study.tabular import StudyFeature, TableStudy
from nextmarker_training.tabular.dataset import TabularDataset
from nextmarker_training.tabular.identifiers import (
    check_one_row_each,
    check_person_ids,
    get_exclusion_reason,
)

MAX_ROWS = 200_000
MAX_CATEGORIES = 50
MAX_CLASSES = 30
MIN_CLASS_SIZE = 5
# A column with only these values is an indicator or an allele count, so a fraction is invalid.
COUNT_VALUES = (0, 1, 2)
# The model lists every category, and a rare one, such as an occupation, may identify a person.
MIN_CATEGORY_SIZE = 5
COMMON_CATEGORY_SHARE = 0.1
NON_IDENTIFYING_CATEGORIES = frozenset({POOLED_CATEGORY, "yes", "no", "true", "false"})
# A 95% interval needs at least 39 errors, from each outer fold's training part too.
MIN_SCREENING_ROWS = 50
WITH_UNIT = re.compile(r"[+-]?\d+(?:[.,]\d+)?( ?%| [^\W\d_]\S*)")


def read_labelled(
    source: TableSource, label: str, ignore: Sequence[str], study: TableStudy, encoding: str | None = None
) -> TabularDataset:
    table, column = _read_outcome_table(source, label, ignore, study, "--label", encoding)
    classes, outcome = parse_labels(column)
    location = f"{table.source}, column {format_cell(column.name)}"
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{location} needs from 2 to {MAX_CLASSES} classes, and has {len(classes):,}. "
            "Give the column of diagnoses as --label."
        )
    for class_index, size in enumerate(np.bincount(outcome[outcome >= 0])):
        if size < MIN_CLASS_SIZE:
            raise InputError(
                f"{column.describe_location(int(np.argmax(outcome == class_index)))}: the class "
                f"{format_cell(classes[class_index])} has too few people: {size}, "
                f"and each needs {MIN_CLASS_SIZE}. "
                "Correct its spelling, merge it with another, or remove its rows."
            )
    dataset = _build_dataset(table, column, np.where(outcome < 0, np.nan, outcome), ignore, study, source)
    return replace(dataset, outcome=dataset.outcome.astype(np.intp), classes=tuple(classes))


def read_measured(
    source: TableSource, target: str, ignore: Sequence[str], study: TableStudy, encoding: str | None = None
) -> TabularDataset:
    table, column = _read_outcome_table(source, target, ignore, study, "--target", encoding)
    notes: list[str] = []
    target_feature = _describe_feature(column, study.get_feature_description(target) or StudyFeature())
    values = parse_feature_values(column, target_feature, notes)
    known_values = values[~np.isnan(values)]
    location = f"{table.source}, column {format_cell(column.name)}"
    if len(known_values) < MIN_SCREENING_ROWS:
        raise InputError(
            f"{location} has {len(known_values)} values. A 95% interval needs {MIN_SCREENING_ROWS} people."
        )
    if np.ptp(known_values) == 0:
        raise InputError(
            f"{location} is the same for everyone. Give the measurement to estimate as --target."
        )
    dataset = _build_dataset(table, column, values, ignore, study, source)
    title = f"{target_feature.title} ({target_feature.unit})" if target_feature.unit else target_feature.title
    return replace(dataset, outcome_name=title[:MAX_LABEL_LENGTH], notes=(*dataset.notes, *notes))


def clear_missing_codes(table: Table, study: TableStudy) -> Table:
    """Return a copy of `table` in which the study's missing-value codes are empty cells."""
    columns, cleared_count = [], 0
    for raw_column in table.columns:
        codes = study.missing + (study.get_feature_description(raw_column.name) or StudyFeature()).missing
        columns.append(raw_column.clear_missing_codes(codes))
        if codes:
            cleared_count += int((columns[-1].mask_missing() & ~raw_column.mask_missing()).sum())
    note = f"Cells that hold one of the study's codes for a missing value: {cleared_count:,}."
    return replace(table, columns=tuple(columns), notes=(*table.notes, *[note] * bool(cleared_count)))


def parse_labels(column: Column) -> tuple[list[str], Integers]:
    """Where the labels are numeric codes, 1 and 1.0 are one label, and 2 comes before 10."""
    column = column.apply_value_labels()
    if not np.all(column.mask_numeric() | column.mask_missing()):
        names, codes = column.parse_labels()
        return [_normalize_whitespace(name) for name in names], codes
    values = column.parse_numbers()
    distinct = np.unique(values[~np.isnan(values)])
    return [f"{value:.15g}" for value in distinct], np.where(
        np.isnan(values), -1, distinct.searchsorted(values)
    )


def parse_feature_values(column: Column, feature: Feature, notes: list[str]) -> Floats:
    """Parse `column` as `feature`, rejecting the values that a request would be rejected for."""
    if feature.categories is not None:
        return _encode_categories(column, feature.categories, feature.pooled, notes)
    values, comparators = column.parse_results()
    low = -math.inf if feature.minimum is None else feature.minimum
    high = math.inf if feature.maximum is None else feature.maximum
    column.reject_rows(
        (values < low) | (values > high),
        f"is not {feature.valid_range.range_text}. "
        "Correct it, or list it under `missing` in the study file if it is a code.",
    )
    if feature.integer:
        column.reject_rows(values % 1 > 0, "is not a whole number. Correct it, or leave the cell empty.")
    # A stored model's usual range shows which numbers were real in its cohort.
    is_usual = (values >= feature.usual[0]) & (values <= feature.usual[1]) if feature.usual else False
    check_missing_codes(
        column, values, format_cell(column.name), feature.minimum, feature.maximum, is_known_valid=is_usual
    )
    if bound_count := np.count_nonzero(comparators):
        notes.append(
            f"Values of {format_cell(column.name)} given as above or below a bound were used at that bound: "
            f"{bound_count:,}."
        )
    return values


def _encode_categories(
    column: Column, categories: Sequence[str], pooled_categories: Sequence[str], notes: list[str]
) -> Floats:
    column.check_no_errors()
    category_codes = set(map(parsing.normalize_code, categories))
    if category_codes.intersection(map(parsing.normalize_code, column.value_labels.values())):
        column = column.apply_value_labels()
    if POOLED_CATEGORY in map(parsing.normalize_name, categories):
        # A common category that the model lacks is another spelling of one of its own, not a rare one.
        codes = list(map(parsing.normalize_code, column.texts))
        sizes = Counter[str | float]()
        for code, size in zip(codes, np.bincount(column.codes, minlength=len(codes)), strict=True):
            sizes[code] += int(size)
        common_size = max(MIN_CATEGORY_SIZE, COMMON_CATEGORY_SHARE * np.count_nonzero(~column.mask_missing()))
        rare_codes = {code for code, size in sizes.items() if size < common_size}
        unlisted_codes = rare_codes.union(map(parsing.normalize_code, pooled_categories)) - category_codes
        column = _pool_categories(
            column, lambda text: parsing.normalize_code(text) in unlisted_codes, "Unlisted", notes
        )
    hint = f"is not one of {', '.join(categories)}. Correct it, or leave the cell empty."
    return column.parse_codes({name: code for code, name in enumerate(categories)}, hint)


def _pool_categories(column: Column, is_pooled: Callable[[str], bool], kind: str, notes: list[str]) -> Column:
    texts = [
        POOLED_CATEGORY if text.lower() not in parsing.MISSING_VALUES and is_pooled(text) else text
        for text in column.texts
    ]
    pooled = replace(column, texts=texts)
    if len(rows := column.rows[pooled.get_cells() != column.get_cells()]):
        notes.append(
            f"{kind} categories of {format_cell(column.name)} count as {POOLED_CATEGORY!r}. "
            f"People with one: {len(rows):,}, from row {rows[0]}."
        )
    return pooled


def _normalize_whitespace(name: str) -> str:
    """A header may wrap, and a caller could not send the line break."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", name)


def _read_outcome_table(
    source: TableSource,
    outcome: str,
    ignore: Sequence[str],
    study: TableStudy,
    option: str,
    encoding: str | None,
) -> tuple[Table, Column]:
    table = read_table(source, [outcome, *ignore], encoding=encoding)
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"{table.source} has more than {MAX_ROWS:,} people. Fit to a sample of them.")
    for name in ignore:
        if not table.has_column(name):
            table.get_column(name, "Correct --ignore.")
    table = clear_missing_codes(table, study)
    return table, table.get_column(outcome, f"Correct {option}.")


def _build_dataset(
    table: Table,
    outcome: Column,
    values: Floats,
    ignore: Sequence[str],
    study: TableStudy,
    source: TableSource,
) -> TabularDataset:
    has_outcome, notes = ~np.isnan(values), list(table.notes)
    if not has_outcome.all():
        notes.append(
            f"Rows with no {outcome.name} were left out: {sum(~has_outcome):,}, "
            f"from row {table.rows[~has_outcome][0]}."
        )
    for name in study.features:
        table.get_column(name, "The study file describes it under [features].")
    ignored_names = set(map(parsing.normalize_name, [outcome.name, *ignore]))
    features, columns = [], []
    name_by_digest: dict[bytes, str] = {}
    for raw_column in table.columns:
        name = raw_column.name
        if parsing.normalize_name(name) in ignored_names:
            continue
        column, description = raw_column.take(has_outcome), study.get_feature_description(name)
        check_person_ids(column)
        if not (description and description.categorical):
            _check_no_unit(column)
        if description is None and (reason := get_exclusion_reason(column)):
            check_one_row_each(column)
            notes.append(f"The column {format_cell(name)} was left out: {reason}.")
            continue
        table.get_column(name)  # Rejects a repeated header, which matters only for a feature.
        has_range = description and (description.minimum, description.maximum) != (None, None)
        if column.is_fully_labelled() and not has_range:
            column = column.apply_value_labels()
        feature, encoded = _parse_feature(column, description or StudyFeature(), notes)
        if len(np.unique(encoded[~np.isnan(encoded)])) < 2:
            notes.append(f"The column {format_cell(name)} was left out: it does not vary.")
            continue
        if (original := name_by_digest.setdefault(sha256(encoded.tobytes()).digest(), name)) != name:
            notes.append(
                f"The column {format_cell(name)} repeats {format_cell(original)}. If they are one, "
                f"--ignore either."
            )
        features.append(feature)
        columns.append(encoded)
    if not 1 <= len(features) <= MAX_FEATURES:
        raise InputError(
            f"{table.source} needs from 1 to {MAX_FEATURES:,} features, and has {len(features):,}. "
            + " ".join(notes or ["Check its columns and --ignore."])
        )
    return TabularDataset(
        title=study.title or get_source_name(source),
        synthetic=study.synthetic,
        features=tuple(features),
        rows=np.column_stack(columns),
        outcome=values[has_outcome],
        lines=table.rows[has_outcome],
        outcome_name=_normalize_whitespace(outcome.name)[:MAX_LABEL_LENGTH],
        notes=tuple(notes),
    )


def _check_no_unit(column: Column) -> None:
    """Values such as "39.1 mm" would otherwise be classified as names or categories."""
    units = [match[1] if (match := WITH_UNIT.fullmatch(text)) else None for text in column.texts]
    for unit, count in Counter(filter(None, units)).most_common(1):
        if count >= max(MIN_VALUES_TO_COMPARE, len(units) / 2):
            column.reject_rows(
                np.array([cell_unit == unit for cell_unit in units])[column.codes],
                "has a unit. Leave only the numbers in the cells.",
            )


def _describe_feature(column: Column, description: StudyFeature) -> Feature:
    if len(column.name) > MAX_LABEL_LENGTH:
        raise InputError(
            f"{column.source}, column {format_cell(column.name)} has a header longer than {MAX_LABEL_LENGTH} "
            "characters. Shorten it."
        )
    return Feature(
        name=_normalize_whitespace(column.name), **description.model_dump(exclude={"categorical", "missing"})
    )


def _parse_feature(column: Column, description: StudyFeature, notes: list[str]) -> tuple[Feature, Floats]:
    feature = _describe_feature(column, description)
    is_present = ~column.mask_missing()
    if not description.categorical and column.is_numeric():
        column.reject_non_numbers(
            is_present & ~column.strip_comparators().mask_numeric(),
            "In a study file, list it under `missing`, or set categorical = true for a column of codes.",
        )
        values = parse_feature_values(column, feature, notes)
        update: dict[str, Any] = {"usual": _compute_rounded_range(values[is_present], feature)}
        if feature.integer is None and np.isin(values[is_present], COUNT_VALUES).all():
            update["integer"] = True
        return feature.model_copy(update=update), values
    categories, codes = parse_labels(column)
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"{column.source}, column {format_cell(column.name)} has {len(categories):,} different "
            f"texts, and a category may have {MAX_CATEGORIES}. Write it as plain numbers, group its values, "
            "or add it to --ignore."
        )
    if not description.categorical:
        sizes = zip(categories, np.bincount(codes[is_present], minlength=len(categories)), strict=True)
        rare_categories = {
            parsing.normalize_name(name) for name, size in sizes if size < MIN_CATEGORY_SIZE
        } - NON_IDENTIFYING_CATEGORIES
        column = _pool_categories(
            column,
            lambda text: parsing.normalize_name(_normalize_whitespace(text)) in rare_categories,
            "Rare",
            notes,
        )
        categories, codes = parse_labels(column)
    return feature.model_copy(update={"categories": tuple(categories)}), np.where(codes < 0, np.nan, codes)


def _compute_rounded_range(values: Floats, feature: Feature) -> tuple[float, float] | None:
    """Round outwards within the valid range, so that the card shows no individual's extreme value."""
    if not len(values) or np.ptp(values) == 0:
        return None
    step = 10 ** math.floor(math.log10(np.ptp(values) / 2))
    limits = np.clip(
        [math.floor(values.min() / step) * step, math.ceil(values.max() / step) * step],
        feature.minimum,
        feature.maximum,
    )
    low, high = (float(f"{limit:.15g}") for limit in limits)
    return low, high
