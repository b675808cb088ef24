"""Detection of the sheet, separator and row that hold a table's header."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nextmarker.clinical.common.numbers import try_parse_number
from nextmarker.errors import InputError
from nextmarker_training.io import parsing
from nextmarker_training.io.column import format_cell
from nextmarker_training.io.sheets import MAX_COLUMNS, Row, Sheet

MAX_EXTRA_HEADER_ROWS = 2


class Header(NamedTuple):
    sheet: Sheet
    row_index: int
    expected_name_count: int
    full_row_count: int
    word_count: int


def count_extra_header_rows(rows: list[Row]) -> int:
    """Count the leading `rows` of labels or units: no numbers, and words above two numeric columns."""

    def is_label_row(row: Row, data_rows: list[Row]) -> bool:
        cells = list(map(parsing.clean_cell, row))
        if any(cell.lstrip("<>=≤≥+-. ")[:1].isdigit() for cell in cells):
            return False
        numeric_count = 0
        for index, cell in enumerate(cells):
            if cell.lower() not in parsing.MISSING_VALUES:
                cells_below = [parsing.clean_cell(data[index]) for data in data_rows if index < len(data)]
                cells_below = [text for text in cells_below if text.lower() not in parsing.MISSING_VALUES]
                numeric_count += bool(cells_below) and not np.isnan(parsing.parse_numbers(cells_below)).any()
        return numeric_count >= 2

    for row_count in range(1, MAX_EXTRA_HEADER_ROWS + 1):
        if all(is_label_row(row, rows[row_count:]) for row in rows[:row_count]) and rows[row_count:]:
            return row_count
    return 0


def find_header(path: Path, sheets: list[Sheet], expected: set[str], name: str | None) -> Header:
    titles = [sheet.name for sheet in sheets if sheet.name is not None]
    if name is not None and titles:
        sheets = [
            sheet
            for sheet in sheets
            if parsing.normalize_name(sheet.name or "") == parsing.normalize_name(name)
        ]
        if not sheets:
            raise InputError(
                f"{path} has no sheet {format_cell(name)}. It has {', '.join(map(format_cell, titles))}."
            )
    headers = [_detect_header(sheet, expected) for sheet in sheets if any(map(has_content, sheet.first_rows))]
    if not headers:
        raise InputError(f"{path} is empty, or has no header in its first rows. Export it again.")
    best = max(
        headers, key=lambda header: (header.expected_name_count, header.full_row_count, header.word_count)
    )
    tied_sheets = [
        header.sheet.name or ""
        for header in headers
        if header.expected_name_count == best.expected_name_count
    ]
    if titles and best.expected_name_count and len(tied_sheets) > 1:
        raise InputError(
            f"{path} has the expected columns on the sheets {', '.join(map(format_cell, tied_sheets))}. "
            "Save one by itself, or name it as `sheet` in the study file."
        )
    return best


def _detect_header(sheet: Sheet, expected: set[str]) -> Header:
    """Select the first row with the most `expected` names, then the most non-numeric cells."""

    def score_row(row: Row) -> tuple[int, int, bool]:
        cells = [parsing.normalize_name(parsing.clean_cell(cell)) for cell in row[: MAX_COLUMNS + 1]]
        # R leaves the first header empty, above row names that may well be words.
        words = {
            cell
            for cell in cells[1:]
            if cell not in parsing.MISSING_VALUES and math.isnan(try_parse_number(cell))
        }
        return len(expected.intersection(cells)), len(words), any(cells)

    scores = [score_row(row) for row in sheet.first_rows]
    row_index = scores.index(max(scores))
    expected_name_count, word_count, _ = scores[row_index]
    width = len(sheet.first_rows[row_index])
    full_row_count = sum(len(row) == width for row in sheet.first_rows) if word_count else 0
    return Header(sheet, row_index, expected_name_count, full_row_count, word_count)


def has_content(row: Row) -> bool:
    return bool(parsing.clean_cell("".join(row)))
