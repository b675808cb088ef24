"""A table file of any supported format as named columns of text."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
lazy import pandas as pd

from nextmarker.clinical.common.numbers import detect_decimal_marks
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Integers
from nextmarker_training.io import parsing
from nextmarker_training.io.column import Column, format_cell
from nextmarker_training.io.column_encoder import ColumnEncoder
from nextmarker_training.io.delimited import read_text_sheets
from nextmarker_training.io.header import Header, count_extra_header_rows, find_header, has_content
from nextmarker_training.io.sheets import MAX_BYTES, MAX_CELLS, MAX_COLUMNS, MAX_ROWS, Row, Sheet
from nextmarker_training.io.typed_formats import (
    DATA_FRAME_NAME,
    TYPED_SUFFIXES,
    read_frame_columns,
    read_typed_columns,
)
from nextmarker_training.io.workbook import read_workbook_sheets

BATCH_ROWS = 256
TOTALS = frozenset({"total", "totals", "grand total", "sum"})

type TableSource = Path | pd.DataFrame


@dataclass(frozen=True)
class Table:
    source: str
    """For messages: the file, and its sheet if it has several."""
    columns: tuple[Column, ...]
    """A column with values but no header is named by its number, as in "column 1"."""
    rows: Integers
    """The row numbers that a spreadsheet would show. Empty rows are left out."""
    notes: tuple[str, ...]
    """Complete sentences on the lines that were skipped."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def has_column(self, name: str) -> bool:
        return parsing.normalize_name(name) in map(parsing.normalize_name, self.names)

    def add_aliases(self, names: Iterable[str]) -> Table:
        """For each absent name such as event_time, add the one column headed "Event Time" or EventTime."""
        columns_by_key = defaultdict(list)
        for column in self.columns:
            columns_by_key[_get_alias_key(column.name)].append(column)
        aliases = [
            replace(matches[0], name=name)
            for name in dict.fromkeys(names)
            if len(matches := columns_by_key[_get_alias_key(name)]) == 1
            and parsing.normalize_name(matches[0].name) != parsing.normalize_name(name)
        ]
        return replace(self, columns=(*self.columns, *aliases))

    def get_column(self, name: str, extra_hint: str = "") -> Column:
        """Return the only column called `name`, compared case-insensitively."""
        normalized_name = parsing.normalize_name(name)
        matches = [
            column for column in self.columns if parsing.normalize_name(column.name) == normalized_name
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {format_cell(name)}. Rename all but one."
            )
        if not matches:
            names = {parsing.normalize_name(other): other for other in self.names}
            suggestions = [names[other] for other in get_close_matches(normalized_name, names, n=1)]
            name_list = ", ".join(map(format_cell, self.names[:20])) + ", …" * (len(self.names) > 20)
            hint = f"Is it {format_cell(suggestions[0])}?" if suggestions else f"Its columns are {name_list}."
            raise InputError(f"{self.source} has no column {format_cell(name)}. {hint} {extra_hint}".strip())
        return matches[0]


def _get_alias_key(name: str) -> str:
    return parsing.normalize_name(name).replace("_", "").replace(" ", "")


def get_source_name(source: TableSource) -> str:
    """Return the name of `source` without its directory, for model cards and notes."""
    return source.name if isinstance(source, Path) else DATA_FRAME_NAME


def read_table(
    source: TableSource, expected: Collection[str] = (), sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Read a file or DataFrame. The `expected` column names select the header row and the worksheet.

    `encoding` defaults to UTF-8 for text, and to the file's own declaration for SPSS, Stata and SAS.
    """
    if isinstance(source, Path):
        table = _read_file(source, expected, sheet, encoding)
    else:
        table = _build_typed_table(read_frame_columns(source))
    if not len(table.rows):
        raise InputError(f"{table.source} has a header but no rows. Export it again.")
    first = next(column for column in table.columns if column.get_cell(-1))
    if (
        parsing.normalize_name(first.get_cell(-1)).rstrip(":") in TOTALS
        and (first.codes == first.codes[-1]).sum() == 1
    ):
        raise InputError(f"{first.describe_location(-1)}: this is a row of totals. Delete it.")
    return table


def _read_file(path: Path, expected: Collection[str], sheet: str | None, encoding: str | None) -> Table:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check its name and directory.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_BYTES // 10**6} MB. Remove the columns that are not used."
        )
    if path.suffix.lower() in TYPED_SUFFIXES:
        return _build_typed_table(read_typed_columns(path, encoding))
    with _open_sheets(path, encoding or "UTF-8") as sheets:
        header = find_header(path, sheets, {parsing.normalize_name(name) for name in expected}, sheet)
        has_other_sheets = header.sheet.name is not None and len(sheets) > 1
        source = f"{path}, sheet {format_cell(header.sheet.name or '')}" if has_other_sheets else str(path)
        return _read_data_rows(header, source, path.name)


@contextmanager
def _open_sheets(path: Path, encoding: str) -> Iterator[list[Sheet]]:
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        with path.open("rb") as file, warnings.catch_warnings():
            # openpyxl warns of each style and extension that it skips. None affects a value.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield read_workbook_sheets(path, file)
        return
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(
            f"--encoding {format_cell(encoding)} is unknown. Examples: cp1252, utf-16."
        ) from None
    try:
        yield read_text_sheets(path, encoding)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Give its encoding, such as --encoding cp1252 for Excel's "
            '"CSV" or --encoding utf-16 for its "Unicode Text".'
        ) from None


def _build_typed_table(columns: tuple[Column, ...]) -> Table:
    is_filled = np.zeros(len(columns[0].rows), bool)
    for column in columns:
        is_filled |= np.fromiter(map(bool, column.texts), bool)[column.codes]
    return Table(
        columns[0].source, tuple(column.take(is_filled) for column in columns), columns[0].rows[is_filled], ()
    )


def _read_data_rows(header: Header, source: str, file_name: str) -> Table:
    rows = header.sheet.iter_rows()
    *preamble, header_row = islice(rows, header.row_index + 1)
    if len(header_row) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Remove those that are not used.")
    extra_row_count = count_extra_header_rows(header.sheet.first_rows[header.row_index + 1 :])
    # As empty rows, so that the others keep their numbers.
    rows = chain([[] for _ in islice(rows, extra_row_count)], rows)
    comment_rows: list[int] = []
    encoders = [ColumnEncoder() for _ in header_row]
    row_numbers = [np.empty(0, np.intp)]
    for batch_numbers, batch in _iter_batches(rows, header, source, comment_rows):
        row_numbers.append(batch_numbers)
        for encoder, cells in zip(encoders, zip(*batch, strict=True), strict=True):
            encoder.add_cells(cells)
    column_texts, column_codes = zip(*(encoder.finish_column() for encoder in encoders), strict=True)

    is_filled = np.zeros(len(column_codes[0]), bool)
    for cleaned_texts, codes in zip(column_texts, column_codes, strict=True):
        if not is_filled.all():
            is_filled |= np.fromiter(map(bool, cleaned_texts), bool)[codes]
    numbers = np.concatenate(row_numbers)[is_filled]
    get_decimal_marks = cache(lambda: detect_decimal_marks(chain.from_iterable(column_texts)))
    columns = tuple(
        Column(
            source,
            name or f"column {number}",
            numbers,
            cleaned_texts,
            codes[is_filled],
            get_decimal_marks,
        )
        for number, (name, cleaned_texts, codes) in enumerate(
            zip(map(parsing.clean_cell, header_row), column_texts, column_codes, strict=True), 1
        )
        if name or any(cleaned_texts)
    )
    notes = list(header.sheet.notes)
    if extra_row_count:
        notes.append(
            f"Rows of {file_name} were skipped as a second header: {extra_row_count}, "
            f"from row {header.row_index + 2}."
        )
    if any(map(has_content, preamble)):
        notes.append(
            f"The header of {file_name} is in row {header.row_index + 1}; the text above it was not read."
        )
    if comment_rows:
        notes.append(
            f"Lines of {file_name} starting with # were skipped: {len(comment_rows):,}, "
            f"from row {comment_rows[0]}."
        )
    return Table(source, columns, numbers, tuple(notes))


def _iter_batches(
    rows: Iterator[Row], header: Header, source: str, comment_rows: list[int]
) -> Iterator[tuple[Integers, list[Row]]]:
    """Yield batches of row numbers, and of rows padded or truncated to the width of the header."""
    first_rows = header.sheet.first_rows[header.row_index :]
    width, is_delimited = len(first_rows[0]), header.sheet.name is None
    named_width = max(number for number, name in enumerate(first_rows[0], 1) if parsing.clean_cell(name))
    # Some programs end the header, or else all the lines below it, with a separator.
    row_width = next(
        (len(row) for row in first_rows[1:] if has_content(row) and len(row) >= named_width), width
    )

    def is_data(row: Row, number: int) -> bool:
        if not has_content(row):
            return False
        if row[0].startswith("```") and not has_content(row[1:]):
            raise InputError(
                f"{source}, row {number} is a Markdown code fence. Delete the lines that start with ```."
            )
        if is_delimited and len(row) < named_width and row[0].startswith("#"):
            comment_rows.append(number)
            return False
        if has_content(row[width:]) or (is_delimited and len(row) != row_width):
            hint = (
                "Look for a missing cell, or a separator in a value."
                if is_delimited
                else "Name every column."
            )
            raise InputError(
                f"{source}, row {number} has another number of cells than the header: "
                f"{len(row)}, not {named_width}. {hint}"
            )
        return True

    start, cell_count = header.row_index + 2, 0
    while batch := list(islice(rows, BATCH_ROWS)):
        numbers = np.arange(start, start + len(batch))
        start += len(batch)
        widths = {width: len(batch)} if set(map(len, batch)) == {width} else Counter(map(len, batch))
        cell_count += sum(max(length, width) * row_count for length, row_count in widths.items() if length)
        if cell_count > MAX_CELLS or start - 1 > MAX_ROWS:
            raise InputError(
                f"{source} has more than {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Remove what is not used."
            )
        if widths.keys() != {width}:
            kept = {
                n: row
                for n, row in zip(numbers.tolist(), batch, strict=True)
                if len(row) == width or is_data(row, n)
            }
            numbers = np.fromiter(kept, np.intp)
            batch = [row[:width] + [""] * (width - len(row)) for row in kept.values()]
        if batch:
            yield numbers, batch
