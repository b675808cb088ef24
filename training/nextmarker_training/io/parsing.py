"""Parsers for the names, codes and dates in table cells."""

import math
import re
import string
import unicodedata
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from itertools import repeat
from typing import Literal

import numpy as np

from nextmarker.clinical.common.features import normalize_name as normalize_name
from nextmarker.clinical.common.numbers import try_parse_number
from nextmarker.clinical.common.values import FORMULA_STARTS
from nextmarker.stats.arrays import Floats

DateOrder = Literal["day-first", "month-first"]

# SPSS writes #NULL! to a workbook, and Stata and SAS have the extended missing values .a to .z.
MISSING_VALUES = frozenset(
    {"", "?", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!", "._"}
    | {f".{letter}" for letter in string.ascii_lowercase}
)
SPREADSHEET_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"})
_PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"

_TRAILING_PUNCTUATION = re.compile(r"(\.0?|[,;:])$")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_TIME_OF_DAY = re.compile(r"[t :]\d{1,2}:\d\d.*")
SPREADSHEET_DAY_ZERO = date(1899, 12, 30)
DAY_NUMBER = re.compile(r"-?\d{1,5}(\.\d*)?")


def clean_cell(cell: str) -> str:
    """Strip padding, and the apostrophe that escapes a spreadsheet formula."""
    cell = cell.strip(_PADDING)
    if cell[:1] == "'" and cell.startswith(FORMULA_STARTS, 1):
        cell = cell[1:]
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell)


def clean_cells(cells: Collection[str]) -> Iterable[str]:
    """Apply `clean_cell` to each cell, with a fast path for ASCII text without apostrophes."""
    joined = "".join(cells)
    if joined.isascii() and "'" not in joined:
        return map(str.strip, cells, repeat(_PADDING))
    return map(clean_cell, cells)


def get_similarity_key(name: str) -> str:
    """Return a key that is equal for probable typos of one name, such as mmse and "mmse.", or 7 and 7.0."""
    return _TRAILING_PUNCTUATION.sub("", normalize_name(name.replace("_", " ")))


def split_header(header: str) -> str:
    """Return the lower-case words of a header in snake case, camel case or prose."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)
    return " ".join(re.findall(r"[^\W_]+", normalize_name(spaced)))


def normalize_code(text: str) -> str | float:
    """Return the comparison key of a code: its number (1, 1.0 and 1,0 are equal) or its normalized name."""
    value = try_parse_number(text)
    return normalize_name(text) if math.isnan(value) else value


def add_boolean_codes(value_by_code: Mapping[str, int]) -> dict[str, int]:
    """Add TRUE and FALSE, as R and pandas write logical columns, as synonyms of the codes 1 and 0."""
    synonyms = {"0": "false", "1": "true"}
    return {synonyms[code]: value for code, value in value_by_code.items() if code in synonyms} | {
        **value_by_code
    }


def parse_numbers(texts: Sequence[str]) -> Floats:
    """Vectorized `try_parse_number`, with a fast path for the texts that `float` accepts."""
    numbers, remaining = array("d"), iter(texts)
    parse = try_parse_number if "_" in "".join(texts) else float
    while len(numbers) < len(texts):
        try:
            numbers.extend(map(parse, remaining))
        except ValueError:  # The numbers before the failing text have been appended.
            numbers.append(try_parse_number(texts[len(numbers)]))
    values = np.asarray(numbers)
    return np.where(np.isfinite(values), values, np.nan)


def parse_date(text: str, order: DateOrder, origin: date | None = None) -> date | None:
    """Parse a date with a four-digit year. `order` applies if a numeric day and month precede the year.

    A number is a count of days since `origin`, and is invalid if `origin` is None.
    """
    text = _TIME_OF_DAY.sub("", normalize_name(text))
    parts = re.findall(r"\d+|[^\W\d_]+", text)
    try:
        if origin and DAY_NUMBER.fullmatch(text):
            return origin + timedelta(math.floor(float(text)))
        if re.fullmatch(r"\d{8}", text):
            parts = [text[:4], text[4:6], text[6:]]
        first, second, third = parts
        if len(first) == 4 and first.isdigit():
            year, month, day = parts
        elif first.isalpha() or (order == "month-first" and second.isdigit()):
            year, month, day = third, first, second
        else:
            year, month, day = third, second, first
        if not 1850 <= int(year) <= 2200:
            return None
        return date(int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))
    except ValueError, OverflowError:
        return None
