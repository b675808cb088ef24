"""Output files with mode 0600, in which text is escaped so that a spreadsheet never evaluates it."""

import io
import math
import os
import re
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

lazy import pandas as pd
lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
lazy from openpyxl.styles import Font
lazy from openpyxl.utils import get_column_letter
lazy from openpyxl.writer.excel import ExcelWriter

from nextmarker.clinical.common.values import FORMULA_STARTS
from nextmarker.errors import InputError

PRIVATE_FILE_MODE, PRIVATE_DIRECTORY_MODE = 0o600, 0o700
MAX_SHEET_ROWS = 1_048_576
# The earliest zip timestamp. A fixed one makes the output reproducible.
ZIP_EPOCH = datetime(1980, 1, 1, tzinfo=UTC)


def create_private_directory(path: Path) -> None:
    """Create `path` and its missing parents with mode 0700. Directories that exist keep their mode."""
    for directory in reversed((path, *path.parents)):
        if not directory.is_dir():
            directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)


def open_private_file(path: Path) -> BinaryIO:
    """Open `path` for writing with mode 0600, also where it replaces a file that others could read."""
    create_private_directory(path.parent)
    if path.is_file():  # Not a device such as /dev/stdout.
        path.chmod(PRIVATE_FILE_MODE)
    return open(path, "wb", opener=partial(os.open, mode=PRIVATE_FILE_MODE))


def write_private_text(path: Path, text: str) -> None:
    with open_private_file(path) as file:
        file.write(text.encode())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write xlsx, TSV or CSV, according to the suffix of `path`. The index is not written."""
    if path.suffix.lower() == ".xlsx":
        write_workbook(path, {"Sheet1": table})
    else:
        with open_private_file(path) as file:
            write_delimited(file, table, "\t" if path.suffix.lower() == ".tsv" else ",")


def write_delimited(file: BinaryIO, table: pd.DataFrame, separator: str = ",") -> None:
    escaped = table.rename(columns=_escape_formula)
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        cells = escaped[name]
        escaped[name] = cells.map({cell: _escape_formula(cell) for cell in cells.unique()})
    # The csv module quotes a carriage return inside a cell only if it is part of the line ending.
    escaped.to_csv(file, sep=separator, index=False, lineterminator="\r\n")


def _escape_formula(cell: Any) -> Any:
    is_formula = (
        isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not re.fullmatch(r"-[\d.]+", cell)
    )
    return f"'{cell}" if is_formula else cell


def write_workbook(path: Path, sheets: Mapping[str, pd.DataFrame]) -> None:
    """Write one sheet per table, with a bold, frozen header. The output is byte-for-byte reproducible."""

    def build_cell(sheet: Any, value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) or value in (math.inf, -math.inf) else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    if any(len(table) >= MAX_SHEET_ROWS for table in sheets.values()):
        raise InputError(f"{path}: a sheet holds at most {MAX_SHEET_ROWS:,} rows. Write a .csv file instead.")
    workbook = Workbook(write_only=True)
    workbook.properties.created = workbook.properties.modified = ZIP_EPOCH
    for title, table in sheets.items():
        sheet = workbook.create_sheet(re.sub(r"[\\/*?:\[\]]", " ", title)[:31])
        sheet.freeze_panes = "A2"
        header = [build_cell(sheet, str(name)) for name in table.columns]
        for column_number, (cell, (_, values)) in enumerate(zip(header, table.items(), strict=True), 1):
            cell.font = Font(bold=True)
            texts = [cell.value, *(value for value in values[:100] if isinstance(value, str))]
            sheet.column_dimensions[get_column_letter(column_number)].width = min(
                max(10, *map(len, texts)) + 2, 60
            )
        sheet.append(header)
        for row in table.itertuples(index=False, name=None):
            sheet.append([build_cell(sheet, value) for value in row])

    buffer = io.BytesIO()
    ExcelWriter(workbook, zipfile.ZipFile(buffer, "w")).save()
    with (
        zipfile.ZipFile(buffer) as source_archive,
        open_private_file(path) as file,
        zipfile.ZipFile(file, "w") as output_archive,
    ):
        for name in source_archive.namelist():
            output_archive.writestr(zipfile.ZipInfo(name), source_archive.read(name), zipfile.ZIP_DEFLATED)
