"""The result type of the text and workbook readers, and the size limits of all readers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

MAX_BYTES = 500_000_000
MAX_UNZIPPED_BYTES = 200_000_000
MAX_COLUMNS = 5_000
MAX_ROWS = 10_000_000
MAX_CELLS = 60_000_000
HEADER_SEARCH_ROWS = 100

Row = list[str]


@dataclass(frozen=True)
class Sheet:
    """A candidate table: a worksheet, or a text file parsed with one of the separators."""

    name: str | None
    """None for a text file."""
    first_rows: list[Row]
    """The rows that are searched for the header."""
    iter_rows: Callable[[], Iterator[Row]]
    notes: tuple[str, ...] = ()
