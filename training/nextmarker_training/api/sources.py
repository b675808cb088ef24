"""The forms in which the public API takes a table and a study file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

lazy import pandas as pd

from nextmarker.errors import InputError
from nextmarker_training.io.table import TableSource

type TableInput = pd.DataFrame | str | PathLike[str]
type StudyInput = Mapping[str, Any] | str | PathLike[str] | None
type Names = str | Sequence[str]


def resolve_table(table: TableInput) -> TableSource:
    if isinstance(table, str | PathLike):  # First, so that reading a path does not import pandas.
        return Path(table).expanduser()
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"`table` is a {type(table).__name__}; expected a DataFrame or a path.", "table")
    return table


def resolve_study(study: StudyInput) -> Mapping[str, Any] | Path | None:
    if not isinstance(study, str | PathLike):
        return study
    path = Path(study).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: there is no such study file.", "study")
    return path


def resolve_names(names: Names) -> tuple[str, ...]:
    """A string is one name, not a sequence of characters."""
    return (names,) if isinstance(names, str) else tuple(names)
