"""An xlsx workbook's sheets as text, with the cell layout that openpyxl's read-only mode omits."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

lazy from openpyxl import load_workbook
lazy from openpyxl.utils import get_column_letter, range_boundaries

from nextmarker.errors import InputError
from nextmarker_training.io.sheets import HEADER_SEARCH_ROWS, MAX_UNZIPPED_BYTES, Row, Sheet

MAX_SHEETS = 100
# Groups: column, row, other attributes, cached result.
FORMULA_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^<>]*)><f(?:[^<>]*/>|[^<>]*>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>'
)
RECALCULATE_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
MERGED_RANGE = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
HIDDEN_ELEMENT = re.compile(rb'<(row|col) (?=[^<>]*hidden="(?:1|true)")[^<>]*?\b(?:r|min)="(\d+)"')

type CellRange = tuple[int, int, int, int]
"""First column, first row, last column and last row, from 1."""


def read_workbook_sheets(path: Path, file: BinaryIO) -> list[Sheet]:
    """Return the visible sheets. `file` must stay open while their rows are read."""
    with _reject_damaged_file(path):
        archive = zipfile.ZipFile(file)
        # zipfile never returns more than the size that an entry declares.
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_UNZIPPED_BYTES // 10**6} MB. Save it as CSV.")
        worksheets = load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
        if len(worksheets) > MAX_SHEETS:
            raise InputError(f"{path} has more than {MAX_SHEETS} sheets. Save the table by itself.")
        return [_read_sheet(path, archive, sheet) for sheet in worksheets if sheet.sheet_state == "visible"]


def _read_sheet(path: Path, archive: zipfile.ZipFile, worksheet: Any) -> Sheet:
    xml = _read_entry(archive, worksheet._worksheet_path)
    has_placeholders = RECALCULATE_ON_LOAD.search(_read_entry(archive, "xl/workbook.xml")) is not None
    _check_formulas(path, xml, has_placeholders)
    merged_ranges = [range_boundaries(reference.decode()) for reference in MERGED_RANGE.findall(xml)]
    rows = partial(_iterate_rows, path, worksheet, merged_ranges)
    notes = (*_describe_hidden_cells(path, xml), *_describe_merged_cells(path, merged_ranges))
    return Sheet(worksheet.title, list(islice(rows(), HEADER_SEARCH_ROWS)), rows, notes)


def _read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size)


def _check_formulas(path: Path, xml: bytes, has_placeholders: bool) -> None:
    """A formula that a script wrote has no result, or a placeholder of 0, until it is calculated."""
    first_cells: dict[bytes, bytes] = {}
    uncalculated_cells, nonzero_columns = [], set()
    for match in FORMULA_CELL.finditer(xml):
        column, row, attributes, result = match.groups()
        if not result and b't="str"' not in attributes:
            uncalculated_cells.append(column + row)
            break
        first_cells.setdefault(column, column + row)
        if result != b"0":
            nonzero_columns.add(column)
    if has_placeholders:
        uncalculated_cells += [cell for column, cell in first_cells.items() if column not in nonzero_columns]
    if uncalculated_cells:
        raise InputError(
            f"{path}, cell {uncalculated_cells[0].decode()}: the formula has no saved result. "
            "Open the workbook in a spreadsheet program, recalculate it and save it again."
        )


def _describe_hidden_cells(path: Path, xml: bytes) -> Iterator[str]:
    elements = HIDDEN_ELEMENT.findall(xml) if b"hidden=" in xml else []
    if rows := [int(number) for tag, number in elements if tag == b"row"]:
        yield f"Hidden rows of {path.name} were read like the others: {len(rows):,}, from row {rows[0]}."
    if columns := [int(number) for tag, number in elements if tag == b"col"]:
        yield f"Hidden columns of {path.name} were read too, from {get_column_letter(columns[0])}."


def _describe_merged_cells(path: Path, merged_ranges: list[CellRange]) -> Iterator[str]:
    if merged_ranges:
        yield (
            f"Merged cells of {path.name} count for each of their rows, in their first column only: "
            f"{len(merged_ranges):,}, from row {min(first_row for _, first_row, _, _ in merged_ranges)}."
        )


def _iterate_rows(path: Path, worksheet: Any, merged_ranges: list[CellRange]) -> Iterator[Row]:
    ranges_by_first_row = defaultdict(list)
    for first_column, first_row, _, last_row in merged_ranges:
        ranges_by_first_row[first_row].append((first_column - 1, last_row))
    open_merges: dict[int, tuple[str, int]] = {}  # By column index: the text and the last row.
    # Some programs declare too small a size, and openpyxl would stop there.
    worksheet.reset_dimensions()
    with _reject_damaged_file(path):
        for row_number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
            row = ["" if value is None else str(value) for value in values]
            for index, last_row in ranges_by_first_row.get(row_number, ()):
                if index < len(row):
                    open_merges[index] = row[index], last_row
            for index, (text, last_row) in list(open_merges.items()):
                row += [""] * (index + 1 - len(row))
                row[index] = text
                if row_number >= last_row:
                    del open_merges[index]
            yield row


@contextmanager
def _reject_damaged_file(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # openpyxl passes on whatever its zip, XML and number parsers raise.
    except Exception as error:
        raise InputError(
            f"{path} is damaged, has a password, or is not an .xlsx workbook. Save it again as .xlsx or CSV."
        ) from error
