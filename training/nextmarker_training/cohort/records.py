"""An export's tables, joined by subject."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.cohort.cohort import TIME_TOLERANCE
from nextmarker_training.cohort.dates import add_split_dates, fill_redcap_times
from nextmarker_training.io.column import Column, Mask, format_cell
from nextmarker_training.io.parsing import normalize_name
from nextmarker_training.io.problems import CellLocation, is_collecting, report_problem
from nextmarker_training.io.table import Table, TableSource, read_table
from nextmarker_training.study.export import UNITS_PER_YEAR, ExportSpec, JoinSpec, TableLayout
from nextmarker_training.study.prognosis import Study

MAX_AGE_YEARS = 125
"""A larger age or follow-up must be in another unit, or a missing-value code."""
MISSING_COLUMN_HINT = "Rename it, or say how to read this export under [export] in a study file."
CONFLICT_HINT = "A subject can have only one value in this column: correct one of them."

type Instrument = tuple[JoinSpec, Floats]
"""A join of the main table to itself, and each row's time in its column."""


@dataclass(frozen=True)
class SourceTable:
    table: Table
    layout: TableLayout
    subject_indices: Integers
    """Each row's index in `JoinedTables.subjects`."""
    times: Floats | None
    """Each row's time in years, on the export's time axis. None for a table of subjects."""
    instruments: tuple[Instrument, ...] = ()
    """The other time columns of a table that is joined to itself."""
    is_self_join: bool = False
    """Whether it repeats the main table for another pair of `marker` and `value` columns."""

    def require_times(self, value_kind: str, rows: Integers, marker: str | None = None) -> Floats:
        """Return the times of `rows`, and raise if one is missing. `value_kind` names their content."""
        column = self.table.get_column(
            self.layout.time, f"Every {value_kind} needs a time. {MISSING_COLUMN_HINT}"
        )
        assert self.times is not None
        is_used = np.zeros(len(self.times), bool)
        is_used[rows] = True
        column.reject_rows(
            is_used & np.isnan(self.times),
            f"gives no time for this row's {value_kind}. Fill it in, or delete the row.",
        )
        for join, times in self.instruments:
            if marker and normalize_name(marker) in map(normalize_name, join.markers):
                return np.where(np.isnan(times), self.times, times)[rows]
        for join, times in self.instruments:
            if not (join.markers or "value" in join.model_fields_set):
                self.table.get_column(join.time).reject_rows(
                    is_used & (np.abs(times - self.times) > TIME_TOLERANCE),
                    f"is a second time for this row's {value_kind}. List the markers that this column dates, "
                    "as `markers` under its [[export.join]].",
                )
        return self.times[rows]


class JoinedTables:
    """A named column is read from every table that has it."""

    def __init__(
        self,
        main_source: TableSource,
        main: Table,
        study: Study,
        export: ExportSpec,
        encoding: str | None = None,
    ) -> None:
        self.export, self.missing_codes = export, study.missing
        tables: list[tuple[Table, TableLayout]] = [(main, export)]
        for join in export.join:
            inherited = {key: getattr(export, key) for key in ("subject", "time", "marker", "value")}
            layout = TableLayout(
                **inherited | join.model_dump(exclude_unset=True, exclude={"file", "markers"})
            )
            table = main
            if file := _resolve_joined_file(main_source, join, export):
                table = read_table(file, [layout.subject, layout.time], layout.sheet, encoding)
                table = (
                    main
                    if table.source == main.source
                    else add_split_dates(table, export.dates, study.missing)
                )
            if table is main:
                main.get_column(layout.time, MISSING_COLUMN_HINT)
                if unknown_markers := set(map(normalize_name, join.markers)) - set(
                    map(normalize_name, study.markers)
                ):
                    raise InputError(
                        f"[[export.join]] lists {format_cell(min(unknown_markers))}, "
                        "which is not under [markers]."
                    )
            tables.append((table, layout))
        for (table, layout), spec in zip(tables, (export, *export.join), strict=True):
            for key in sorted(spec.model_fields_set & {"marker", "value"}):
                table.get_column(getattr(layout, key), MISSING_COLUMN_HINT)

        ids = [table.get_column(layout.subject, MISSING_COLUMN_HINT) for table, layout in tables]
        for column in ids:
            column.check_names()
            column.check_ids_not_rounded()
            is_empty = np.array([text in ("", "#NULL!", "#N/A") for text in column.texts])[column.codes]
            column.reject_rows(is_empty, "names no subject. Fill it in, or delete the row.")
        # Sorted, with 9 before 10, so that folds do not depend on the order of the rows.
        self.subjects = sorted(
            {text for column in ids for text in column.texts if text}, key=lambda s: (len(s), s)
        )
        index_by_subject = {subject: index for index, subject in enumerate(self.subjects)}
        self._day_origins = {
            table.source: origin
            for table, layout in tables
            if export.time_scale == "date"
            and table.has_column(layout.time)
            and (origin := self.get_column(table, layout.time).infer_day_origin())
        }
        self.sources = [
            SourceTable(
                table,
                layout,
                np.array([index_by_subject.get(text, -1) for text in column.texts])[column.codes],
                self.parse_years(self.get_column(table, layout.time))
                if table.has_column(layout.time)
                else None,
                is_self_join=table is main and layout is not export,
            )
            for (table, layout), column in zip(tables, ids, strict=True)
        ]
        self._resolve_self_joins()

    def _resolve_self_joins(self) -> None:
        """Give each row the time of whichever column it fills, or else that of its REDCap event."""
        main, *joined = self.sources
        pairs = list(zip(self.export.join, joined, strict=True))
        instruments = tuple(
            (join, source.times) for join, source in pairs if source.is_self_join and source.times is not None
        )

        def fill_times(source: SourceTable, fallbacks: Iterable[Floats | None]) -> SourceTable:
            if source.times is None:
                return source
            times = source.times
            for fallback in fallbacks:
                times = times if fallback is None else np.where(np.isnan(times), fallback, times)
            return replace(source, times=fill_redcap_times(source.table, source.subject_indices, times))

        main = fill_times(replace(main, instruments=instruments), (times for _, times in instruments))
        self.sources = [main] + [
            fill_times(source, [main.times] * source.is_self_join)
            for join, source in pairs
            if not source.is_self_join or "value" in join.model_fields_set
        ]

    def iter_notes(self) -> Iterator[str]:
        for source in self.sources:
            yield from () if source.is_self_join else source.table.notes
        for source in self.sources[1:]:
            if unmatched_count := len(np.setdiff1d(source.subject_indices, self.sources[0].subject_indices)):
                name = Path(source.table.source).name
                yield f"Subjects of {name} who are not in the main table: {unmatched_count:,}."

    def get_column(self, table: Table, name: str) -> Column:
        return table.get_column(name, MISSING_COLUMN_HINT).clear_missing_codes(self.missing_codes)

    def has_column(self, name: str) -> bool:
        return any(source.table.has_column(name) for source in self.sources)

    def iter_columns(self, name: str) -> Iterator[tuple[SourceTable, Column]]:
        sources = [
            source for source in self.sources if source.table.has_column(name) and not source.is_self_join
        ]
        for source in sources or self.sources[:1]:
            yield source, self.get_column(source.table, name)

    def iter_first_cells(self, name: str) -> Iterator[tuple[int, CellLocation]]:
        """Yield each subject's index and first non-empty cell, for each table with the column `name`."""
        for source, column in self.iter_columns(name):
            rows = np.flatnonzero(~column.mask_missing() & (source.subject_indices >= 0))
            indices, first_rows = np.unique(source.subject_indices[rows], return_index=True)
            yield from zip(indices.tolist(), map(column.get_location, rows[first_rows].tolist()), strict=True)

    def parse_years(self, column: Column) -> Floats:
        """Parse times on the export's time axis into years."""
        scale = self.export.time_scale
        if scale == "date":
            origin = self.export.date_origin or self._day_origins.get(column.source)
            return column.parse_dates(self.export.date_order, origin) / UNITS_PER_YEAR["days"]
        if scale == "age":
            return parse_ages(column)
        years = column.parse_numbers() / UNITS_PER_YEAR[scale]
        column.reject_rows(
            np.abs(years) > MAX_AGE_YEARS,
            f"is too long a time in {scale}. Correct it, or set time_scale under [export] in a study file.",
        )
        return years

    def read_subject_values(
        self,
        name: str,
        parse: Callable[[Column], Floats],
        required: bool = False,
        *,
        hint: str = CONFLICT_HINT,
    ) -> Floats:
        """Return one value per subject, NaN if no row has it. A subject's non-empty rows must agree."""
        subject_values = np.full(len(self.subjects), np.nan)
        parsed: dict[str, Floats] = {}

        def parse_once(column: Column) -> Floats:
            if column.source not in parsed:
                parsed[column.source] = parse(column)
            return parsed[column.source]

        for source, column in self.iter_columns(name):
            subject_indices = source.subject_indices
            values = np.where(subject_indices < 0, np.nan, parse(column))
            reversed_rows = np.flatnonzero(~np.isnan(values) & np.isnan(subject_values[subject_indices]))[
                ::-1
            ]
            subject_values[subject_indices[reversed_rows]] = values[reversed_rows]
            is_conflicting = np.abs(values - subject_values[subject_indices]) > TIME_TOLERANCE
            for row in np.flatnonzero(is_conflicting).tolist():
                other, first = self._find_first_row(name, parse_once, subject_indices[row])
                report_problem(
                    column.get_location(row),
                    f"subject {format_cell(self.subjects[subject_indices[row]])} has "
                    f"{format_cell(column.get_cell(row))} here, but {format_cell(other.get_cell(first))} "
                    f"in row {other.rows[first]}{f' of {other.source}' * (other.source != column.source)}. "
                    f"{hint}",
                )
        if required:
            self.reject_subjects(
                name, np.isnan(subject_values), "leaves this subject without a value. Fill it in."
            )
        return subject_values

    def _find_first_row(
        self, name: str, parse: Callable[[Column], Floats], subject: int
    ) -> tuple[Column, int]:
        return next(
            (column, int(row))
            for source, column in self.iter_columns(name)
            for row in np.flatnonzero((source.subject_indices == subject) & ~np.isnan(parse(column)))
        )

    def reject_subjects(self, name: str, subjects: Mask, problem: str) -> None:
        """Raise for the first of `subjects`, if any, citing a row of the column `name`."""
        if subjects.any():
            for source, column in self.iter_columns(name):
                is_invalid = subjects[source.subject_indices]
                is_stated = is_invalid & ~column.mask_missing()
                column.reject_rows(
                    is_stated if is_stated.any() and not is_collecting() else is_invalid, problem
                )

    def reduce_visit_times(self, reducer: np.ufunc) -> Floats:
        """Return each subject's first time if `reducer` is `np.fmin`, or last time if it is `np.fmax`."""
        times = np.full(len(self.subjects), np.nan)
        for source in self.sources:
            if source.times is not None:
                reducer.at(times, source.subject_indices, source.times)
        return times


def _resolve_joined_file(main_source: TableSource, join: JoinSpec, export: ExportSpec) -> Path | None:
    """Return the file to read for `join`, or None if it is the main table."""
    if not isinstance(main_source, Path):
        if join.sheet and not join.file:
            raise InputError("[[export.join]] needs a `file` for its `sheet` when the table is a DataFrame.")
        return Path(join.file) if join.file else None
    file = main_source.parent / join.file if join.file else main_source
    is_main = file.resolve() == main_source.resolve() and join.sheet in (None, export.sheet)
    return None if is_main else file


def parse_ages(column: Column) -> Floats:
    years = column.parse_numbers()
    column.reject_rows(
        (years < 0) | (years > MAX_AGE_YEARS),
        f"is not an age in years, from 0 to {MAX_AGE_YEARS}. Correct it.",
    )
    return years
