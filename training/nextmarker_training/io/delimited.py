"""The rows of a delimited text file, which may be gzipped."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import TextIO

from nextmarker.errors import InputError
from nextmarker_training.io.sheets import HEADER_SEARCH_ROWS, MAX_BYTES, Row, Sheet

MAX_LINE_LENGTH = 1_000_000
SEPARATORS = ",;\t|"
DECLARED_SEPARATOR = re.compile(r"sep=([^\w\s\"]|\t)[\r\n]")
# The default of R's write.table.
SPACE_SEPARATED_HEADER = re.compile(r'"[^"\r\n]+"(?: "[^"\r\n]+")+[\r\n]')


def read_text_sheets(path: Path, encoding: str) -> list[Sheet]:
    """Return one `Sheet` for each possible separator. Undecodable text raises UnicodeError."""
    if _is_gzipped(path):
        _check_gzip_size(path)
    with _open_text(path, encoding) as file:
        prefix = file.read(MAX_LINE_LENGTH)
    separators = " " if SPACE_SEPARATED_HEADER.match(prefix) else SEPARATORS
    declaration = DECLARED_SEPARATOR.match(prefix)
    sheets = []
    for separator in declaration[1] if declaration else separators:
        lines = csv.reader(io.StringIO(prefix, newline=""), delimiter=separator, skipinitialspace=True)
        first_rows: list[Row] = []
        # An error is reported with its row if this separator is selected.
        with suppress(csv.Error):
            first_rows.extend(islice(lines, HEADER_SEARCH_ROWS))
        notes = []
        if has_row_names := _has_row_names(first_rows, prefix, separator):
            first_rows[0] = ["", *first_rows[0]]
            notes.append(
                f"The header of {path.name} is one cell short, so column 1 was read as R's row names."
            )
        rows = partial(_iterate_rows, path, encoding, separator, has_row_names)
        sheets.append(Sheet(None, first_rows, rows, tuple(notes)))
    return sheets


def _has_row_names(first_rows: list[Row], prefix: str, separator: str) -> bool:
    """R's write.table gives row names no header cell. A decimal comma also adds a cell, so require more."""
    header, *rows = first_rows or [[]]
    rows = [row for row in rows if row]
    if len(header) < 2 or not rows or any(len(row) != len(header) + 1 or not row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    if prefix.startswith('"') and prefix.count('\n"') >= len(rows):
        return len(set(names)) == len(names)
    is_numbered = names[0] == "1" and all(
        name.isascii() and name.isdigit() and len(name) < 10 for name in names
    )
    return separator == "\t" and is_numbered and all(a < b for a, b in pairwise(map(int, names)))


def _iterate_rows(path: Path, encoding: str, separator: str, has_row_names: bool) -> Iterator[Row]:
    with _open_text(path, encoding) as file:
        lines = iter(partial(file.readline, MAX_LINE_LENGTH), "")
        row_count = 0
        try:
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
                row_count += 1
                yield ["", *row] if has_row_names and row_count == 1 else row
        except csv.Error as error:
            raise InputError(
                f"{path}, row {row_count + 1} cannot be read ({error}). "
                "Look there for a stray quotation mark."
            ) from None


def _open_text(path: Path, encoding: str) -> TextIO:
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    if _is_gzipped(path):
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return path.open(encoding=encoding, newline="")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _check_gzip_size(path: Path) -> None:
    """Decompress and discard, since the size in the trailer covers only the last member, modulo 4 GiB."""
    try:
        with gzip.open(path) as file:
            while file.read(2**20):
                if file.tell() > MAX_BYTES:
                    raise InputError(
                        f"{path} expands to more than {MAX_BYTES // 10**6} MB. Remove the unused columns."
                    )
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InputError(f"{path} is damaged, incomplete or not gzipped. Export it again.") from None
