"""DataFrames and Parquet, SPSS, Stata and SAS files as text columns, so that all pass the same checks."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as compute
lazy import pyarrow.parquet as parquet
lazy import pyreadstat

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Integers
from nextmarker_training.io import parsing
from nextmarker_training.io.column import Column
from nextmarker_training.io.sheets import MAX_BYTES, MAX_CELLS, MAX_COLUMNS, MAX_ROWS

READSTAT_FUNCTIONS = frozendict(
    {
        ".sav": "read_sav",
        ".zsav": "read_sav",
        ".dta": "read_dta",
        ".sas7bdat": "read_sas7bdat",
        ".xpt": "read_xport",
    }
)
TYPED_SUFFIXES = frozenset({".parquet", *READSTAT_FUNCTIONS})
SAS_SUFFIXES = frozenset({".sas7bdat", ".xpt"})
DATA_FRAME_NAME = "DataFrame"

type EncodedColumn = tuple[str, list[Any], Integers, Mapping[Any, str]]
"""A name, the distinct values, each row's index among them (-1 if missing), and the value labels."""


def read_typed_columns(path: Path, encoding: str | None) -> tuple[Column, ...]:
    """Rows are numbered from 1, as these programs do. Without `encoding`, the file's declared one applies."""
    is_parquet = path.suffix.lower() == ".parquet"
    try:
        encoded = list(_read_parquet(path) if is_parquet else _read_with_readstat(path, encoding))
    except InputError:
        raise
    # The libraries raise their own, OS and Unicode errors for one damaged file.
    except Exception as error:
        hint = "" if is_parquet else " If its text has another encoding, give that as --encoding."
        raise InputError(f"{path} is damaged, or is not a {path.suffix} file.{hint}") from error
    return _build_columns(str(path), encoded)


def read_frame_columns(frame: pd.DataFrame) -> tuple[Column, ...]:
    """Rows are numbered from 1. Named index levels are read as columns."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Expected a pathlib.Path or a pandas DataFrame; got {type(frame).__name__}.")
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    _check_size(DATA_FRAME_NAME, *frame.shape, 0)
    encoded: list[EncodedColumn] = []
    for name, values in frame.items():
        try:
            encoded.append((str(name), *_factorize_values(values), {}))
        except TypeError:
            raise InputError(
                f"{DATA_FRAME_NAME}, column {name!r} holds lists or other unhashable values. Drop it."
            ) from None
    return _build_columns(DATA_FRAME_NAME, encoded)


def _build_columns(source: str, encoded: list[EncodedColumn]) -> tuple[Column, ...]:
    if not encoded:
        raise InputError(f"{source} has no columns. Export it again.")
    rows = np.arange(1, len(encoded[0][2]) + 1)
    columns = []
    for name, values, indices, value_labels in encoded:
        texts = list(parsing.clean_cells(list(map(_format_value, values))))
        if (indices < 0).any():
            texts.append("")
            indices = np.where(indices < 0, len(values), indices)
        labels = {_format_value(value): parsing.clean_cell(label) for value, label in value_labels.items()}
        columns.append(Column(source, parsing.clean_cell(name), rows, texts, indices, lambda: {"."}, labels))
    return tuple(columns)


def _read_parquet(path: Path) -> Iterator[EncodedColumn]:
    metadata = parquet.read_metadata(path)
    byte_count = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    _check_size(path, metadata.num_rows, metadata.num_columns, byte_count)
    # Dictionary-encoded, since a long text that every row repeats would otherwise expand without limit.
    with parquet.ParquetFile(path, read_dictionary=metadata.schema.names) as file:
        for field in file.schema_arrow:
            if pa.types.is_nested(field.type):
                raise InputError(f"{path}, column {field.name!r} holds lists or structures. Drop it.")
            yield (
                field.name,
                *_factorize_arrow_values(file.read([field.name], use_threads=False).column(0)),
                {},
            )
            pa.default_memory_pool().release_unused()


def _factorize_arrow_values(values: Any) -> tuple[list[Any], Integers]:
    """Arrow formats floats itself, which saves a Python float for each distinct value."""
    if pa.types.is_null(values.type) or not len(values):
        return [], np.full(len(values), -1)
    encoded = values.dictionary_encode().unify_dictionaries().combine_chunks()
    # A stored dictionary may list values that no row has.
    used_indices = encoded.indices.drop_null().unique()
    distinct = encoded.dictionary.take(used_indices)
    indices = compute.index_in(encoded.indices, used_indices).fill_null(-1).to_numpy()
    # Not whole numbers, which may be ids: Arrow would write 1e+10.
    if (
        pa.types.is_float64(distinct.type)
        and compute.all(compute.equal(distinct, compute.floor(distinct))).as_py()
    ):
        return distinct.to_pylist(), indices
    return (
        distinct.cast(pa.string()) if pa.types.is_floating(distinct.type) else distinct
    ).to_pylist(), indices


def _read_with_readstat(path: Path, encoding: str | None) -> Iterator[EncodedColumn]:
    read_file = getattr(pyreadstat, READSTAT_FUNCTIONS[path.suffix.lower()])
    _, metadata = read_file(path, metadataonly=True, encoding=encoding)
    column_count, row_bytes = len(metadata.column_names), sum(metadata.variable_storage_width.values())
    # A transport file does not declare its number of rows.
    declared_rows = metadata.number_rows or 0
    _check_size(path, declared_rows, column_count, declared_rows * row_bytes)
    max_rows = min(MAX_ROWS, MAX_CELLS // max(column_count, 1), MAX_BYTES // max(row_bytes, 1))
    # Declared missing values become NaN, and dates become dates.
    frame, metadata = read_file(path, encoding=encoding, row_limit=declared_rows or max_rows + 1)
    _check_size(path, len(frame), column_count, len(frame) * row_bytes)
    value_labels = metadata.variable_value_labels
    if path.suffix.lower() in SAS_SUFFIXES:
        value_labels = _read_sas_value_labels(path, metadata.original_variable_types, encoding)
    for name, values in frame.items():
        if metadata.readstat_variable_types[name] == "float" and values.dtype.kind == "f":
            values = values.astype(np.float32)
        yield name, *_factorize_values(values), value_labels.get(name, {})


def _read_sas_value_labels(
    path: Path, format_by_column: Mapping[str, str | None], encoding: str | None
) -> dict[str, Mapping[Any, str]]:
    """SAS stores value labels in a format catalog: the one named like `path`, or else formats.sas7bcat."""
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    catalog = next(filter(Path.is_file, catalogs), None)
    if catalog is None:
        return {}
    _check_size(catalog, 0, 0, catalog.stat().st_size)
    try:
        _, metadata = pyreadstat.read_sas7bcat(catalog, encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"The format catalog {catalog} is damaged. Export it again, or remove it."
        ) from error
    labels_by_format = {name.upper().rstrip("."): labels for name, labels in metadata.value_labels.items()}
    # A column's format may end in a width, as in SEXF8. A format's own name cannot end in a digit.
    return {
        name: labels_by_format.get((sas_format or "").upper().rstrip("0123456789."), {})
        for name, sas_format in format_by_column.items()
    }


def _factorize_values(values: pd.Series[Any]) -> tuple[list[Any], Integers]:
    indices, distinct = pd.factorize(values)
    # NumPy prints a single-precision 0.1 as 0.1, where its Python float is 0.10000000149.
    return list(distinct.to_numpy()) if distinct.dtype == np.float32 else distinct.tolist(), indices


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, date):
        return value.isoformat()[:10]
    return value.decode() if isinstance(value, bytes) else str(value)


def _check_size(source: Path | str, row_count: int, column_count: int, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{source} expands to more than {MAX_BYTES // 10**6} MB. Remove the unused columns.")
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{source} has more than {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Remove what is not used."
        )
