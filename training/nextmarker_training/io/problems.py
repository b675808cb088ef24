"""Reports of invalid cells: raised at the first by default, or collected for a complete list."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nextmarker.errors import InputError


class CellLocation(NamedTuple):
    source: str
    row: int
    column: str


type Problems = dict[CellLocation, str]
"""The first problem of each cell. Later ones are usually its consequences."""

_collected: ContextVar[Problems | None] = ContextVar("collected_problems", default=None)


@contextmanager
def collect_problems() -> Iterator[Problems]:
    """Within the block, parsers continue past invalid cells, so their output must not be stored."""
    problems: Problems = {}
    with _collected.set(problems):
        yield problems


def is_collecting() -> bool:
    return _collected.get() is not None


def report_problem(location: CellLocation, message: str) -> None:
    """Raises InputError outside `collect_problems`."""
    if (problems := _collected.get()) is None:
        raise InputError(f"{format_location(location)}: {message}")
    problems.setdefault(location, message)


def format_location(location: CellLocation) -> str:
    return f"{location.source}, row {location.row}, column {format_cell(location.column)}"


def format_cell(text: str) -> str:
    """Format a cell for an error message: truncated to 60 characters, with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
