"""The test results in an export's long and wide tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.markers import Marker
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.cohort.cohort import TIME_TOLERANCE
from nextmarker_training.cohort.records import JoinedTables, SourceTable
from nextmarker_training.io import parsing
from nextmarker_training.io.column import Column, Mask, format_cell, locate_cell
from nextmarker_training.io.missing_codes import check_missing_codes
from nextmarker_training.study.export import ExportSpec
from nextmarker_training.study.prognosis import MAX_MARKERS, Study, StudyMarker

TIME_DECIMALS = 10


@dataclass(frozen=True)
class ExportResults:
    """Every result in the export, before any selection."""

    markers: list[Marker]
    cells: list[Column]
    """The source cells. Concatenated, they align with the arrays."""
    marker_indices: Integers
    """Into `markers`."""
    subject_indices: Integers
    times: Floats
    """On the export's time axis."""
    values: Floats
    comparators: NDArray[np.str_]
    notes: list[str]

    def select_usable(
        self, subjects: Mask, baselines: Floats, export: ExportSpec, notes: list[str]
    ) -> tuple[Integers, Floats]:
        """Return the usable rows of `subjects` in cohort order, and their times since baseline.

        Appends to `notes` one sentence for each kind of excluded result.
        """

        def add_note(rows: Integers, description: str) -> None:
            if len(rows):
                column, index = locate_cell(self.cells, int(rows.min()))
                example = f"row {column.rows[index]} of {Path(column.source).name}"
                notes.append(f"{description}: {len(rows):,}, as in {example}.")

        # Rounded, so that a time is the same whether it came from two dates or from a count of days.
        times = np.round(self.times - baselines[self.subject_indices], TIME_DECIMALS)
        rows = np.flatnonzero(subjects[self.subject_indices])
        is_early = times[rows] < -export.work_up - TIME_TOLERANCE
        landmark = export.event.landmark if export.event else None
        is_late = times[rows] > (np.inf if landmark is None else landmark) + TIME_TOLERANCE
        add_note(rows[is_early], "Results from before the baseline were left out")
        add_note(rows[is_late], "Results from after the landmark were left out")
        rows = rows[~is_early & ~is_late]

        clipped_times = np.maximum(times, 0.0) + 0.0
        rows = self._sort_rows(rows, clipped_times, times)
        is_repeated, is_duplicate = np.zeros((2, len(rows)), bool)
        is_repeated[1:] = np.logical_and.reduce(
            [np.diff(key[rows]) == 0 for key in (self.subject_indices, times, self.marker_indices)]
        )
        is_duplicate[1:] = is_repeated[1:] & (np.diff(self.values[rows]) == 0)
        add_note(
            rows[is_duplicate], "Copies of a result, with the same subject, time and value, were left out"
        )
        add_note(
            rows[is_repeated & ~is_duplicate],
            "Second results for a marker at one time were kept as replicates",
        )
        return rows[~is_duplicate], clipped_times[rows[~is_duplicate]]

    def _sort_rows(self, rows: Integers, clipped_times: Floats, times: Floats) -> Integers:
        """Sort by subject, clipped time and marker, then by exact time and value, for a canonical order."""
        # One integer key sorts much faster than five keys. Only ties need the remaining keys.
        distinct_times, time_indices = np.unique(clipped_times[rows], return_inverse=True)
        key = (self.subject_indices[rows] * len(distinct_times) + time_indices) * len(
            self.markers
        ) + self.marker_indices[rows]
        order = np.argsort(key, kind="stable")
        rows, key = rows[order], key[order]
        is_tied = (np.diff(key, prepend=-1) == 0) | (np.diff(key, append=-1) == 0)
        ties = rows[is_tied]
        rows[is_tied] = ties[np.lexsort((self.values[ties], times[ties], key[is_tied]))]
        return rows

    def build_bound_notes(self, rows: Integers) -> list[str]:
        counts = np.bincount(
            self.marker_indices[rows[self.comparators[rows] != ""]], minlength=len(self.markers)
        )
        return [
            f"Results of {marker.title} given as above or below a bound were used at that bound: {count:,}."
            for marker, count in zip(self.markers, counts, strict=True)
            if count
        ]


def read_results(records: JoinedTables, study: Study, is_plain: bool) -> ExportResults:
    """Unless `is_plain`, a study file that lists markers restricts the results to those markers."""
    notes: list[str] = []
    marker_columns = [
        *_iter_long_columns(records, study, is_plain, notes),
        *([] if is_plain else _iter_wide_columns(records, study)),
    ]
    names = [*study.markers, *sorted({name for name, *_ in marker_columns} - set(study.markers))]
    markers = [
        Marker(
            name=name,
            **study.markers.get(name, StudyMarker()).model_dump(exclude={"cost", "column", "missing"}),
        )
        for name in names
    ]
    parts, cells = [], []
    missing_code_count = 0
    for name, source, rows, raw_column in marker_columns:
        marker_index = names.index(name)
        column = raw_column.clear_missing_codes(
            study.missing + study.markers.get(name, StudyMarker()).missing
        )
        values, comparators = column.parse_results()
        has_value = ~np.isnan(values)
        missing_code_count += int((~raw_column.take(~has_value).mask_missing()).sum())
        marker = markers[marker_index]
        _check_range(marker, column, values)
        check_missing_codes(column, values, marker.title, marker.minimum, marker.maximum)
        times = source.require_times("result", rows[has_value], name)
        cells.append(column.take(has_value))
        parts.append(
            (
                np.full(has_value.sum(), marker_index),
                source.subject_indices[rows[has_value]],
                times,
                values[has_value],
                comparators[has_value],
            )
        )
    if missing_code_count:
        notes.append(
            f"Results that hold one of the study's codes for a missing value: {missing_code_count:,}."
        )
    if not sum(len(column.rows) for column in cells):
        raise InputError(
            f"{records.sources[0].table.source} has no test results. A long table needs the columns "
            f"{format_cell(records.export.marker)} and {format_cell(records.export.value)}; "
            "for a wide one, list the markers in the study file."
        )
    marker_indices, subject_indices, times, values, comparators = map(
        np.concatenate, zip(*parts, strict=True)
    )
    return ExportResults(markers, cells, marker_indices, subject_indices, times, values, comparators, notes)


MarkerColumns = Iterator[tuple[str, SourceTable, Integers, Column]]
"""A marker's name, a table, the indices of its rows for that marker, and their cells."""


def _is_long(source: SourceTable) -> bool:
    return source.table.has_column(source.layout.marker) and source.table.has_column(source.layout.value)


def _iter_long_columns(
    records: JoinedTables, study: Study, is_plain: bool, notes: list[str]
) -> MarkerColumns:
    name_by_alias = {parsing.normalize_name(name): name for name in study.markers}
    name_by_alias |= {
        parsing.normalize_name(marker.column): name for name, marker in study.markers.items() if marker.column
    }
    joined_values = {
        parsing.normalize_name(source.layout.value) for source in records.sources if source.is_self_join
    }
    for source in filter(_is_long, records.sources):
        if source is records.sources[0] and parsing.normalize_name(source.layout.value) in joined_values:
            continue
        values = source.table.get_column(source.layout.value)
        labels = source.table.get_column(source.layout.marker).apply_value_labels()
        labels.check_names()
        has_value = ~values.mask_missing()
        # Not `Column.parse_labels`, to which Na would be a missing value rather than sodium.
        cell_names = [
            name_by_alias.get(parsing.normalize_name(text), " ".join(text.lower().split()))
            for text in labels.texts
        ]
        names, name_indices = np.unique(np.array(cell_names), return_inverse=True)
        name_indices = name_indices[labels.codes]
        labels.reject_rows(
            has_value & (names == "")[name_indices], "names no marker. Fill it in, or delete the row."
        )
        present = [(str(names[name_index]), name_index) for name_index in np.unique(name_indices[has_value])]
        name_by_similarity_key = {parsing.get_similarity_key(name): name for name in study.markers}
        for name, name_index in sorted(present, key=lambda marker: len(marker[0])):
            if (
                name not in study.markers
                and (
                    similar_name := name_by_similarity_key.setdefault(parsing.get_similarity_key(name), name)
                )
                != name
            ):
                labels.reject_rows(
                    name_indices == name_index,
                    f"may be the marker {format_cell(similar_name)}. Spell them alike.",
                )
        selected = [
            (name, name_index)
            for name, name_index in present
            if is_plain or not name_by_alias or name in study.markers
        ]
        if len(selected) > MAX_MARKERS:
            raise InputError(
                f"{labels.source}, column {format_cell(labels.name)} names {len(selected):,} markers; "
                f"the limit is {MAX_MARKERS}. Check the column, or list the markers to use in the study file."
            )
        unlisted = [
            (name, name_index) for name, name_index in present if name_by_alias and name not in study.markers
        ]
        if unlisted:
            consequence = "have no range, unit or cost of their own" if is_plain else "were left out"
            suffix = f" and {len(unlisted) - 10:,} more" * (len(unlisted) > 10)
            displayed_names = [
                name if is_plain else _redact_marker_name(name, source, name_indices == name_index)
                for name, name_index in unlisted[:10]
            ]
            notes.append(
                f"Markers that the study file does not list {consequence}: "
                f"{', '.join(displayed_names)}{suffix}."
            )
        for name, name_index in selected:
            rows = has_value & (name_indices == name_index)
            yield name, source, np.flatnonzero(rows), values.take(rows)


def _redact_marker_name(name: str, source: SourceTable, rows: Mask) -> str:
    """Notes go on the model's card, and a name that only one subject has may be a remark about them."""
    return name if np.ptp(source.subject_indices[rows]) else f"the one in row {source.table.rows[rows][0]}"


def _iter_wide_columns(records: JoinedTables, study: Study) -> MarkerColumns:
    for name, marker in study.markers.items():
        header = marker.column or name
        if records.has_column(header) or not any(map(_is_long, records.sources)):
            for source, _ in records.iter_columns(header):
                yield name, source, np.arange(len(source.subject_indices)), source.table.get_column(header)


def _check_range(marker: Marker, column: Column, values: Floats) -> None:
    is_out_of_range: Mask = marker.log & (values <= 0)
    if marker.minimum is not None:
        is_out_of_range |= values < marker.minimum
    if marker.maximum is not None:
        is_out_of_range |= values > marker.maximum
    column.reject_rows(
        is_out_of_range,
        f"is out of range: {marker.title} must be {marker.range_text}. "
        "Correct it, or list it under `missing` in the study file if it is a code.",
    )
