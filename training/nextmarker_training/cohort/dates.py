"""Dates that an export splits over columns, or leaves to another row."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.io import parsing
from nextmarker_training.io.column import Column
from nextmarker_training.io.table import Table
from nextmarker_training.study.export import DateParts

# Raw and label headers of REDCap's event and repeating instrument.
REDCAP_HEADERS = (("redcap_event_name", "redcap_repeat_instrument"), ("Event Name", "Repeat Instrument"))
DEFAULT_MONTH, DEFAULT_DAY = "7", "15"


def add_split_dates(table: Table, dates: Mapping[str, DateParts], missing_codes: Collection[str]) -> Table:
    """Add a column for each of `dates` whose year column is in `table`."""
    added_columns = [
        combine_date_parts(table, name, parts, missing_codes)
        for name, parts in dates.items()
        if table.has_column(parts.year)
    ]
    return replace(table, columns=(*table.columns, *added_columns))


def combine_date_parts(table: Table, name: str, parts: DateParts, missing_codes: Collection[str]) -> Column:
    columns = [
        table.get_column(header, f"Correct [export.dates.{name}].").clear_missing_codes(
            [*missing_codes, *parts.missing]
        )
        for header in (parts.year, parts.month, parts.day)
        if header
    ]
    combinations, indices = np.unique([column.codes for column in columns], axis=1, return_inverse=True)
    texts = []
    for combination in combinations.T.tolist():
        cells = [
            column.texts[code].removesuffix(".0") for column, code in zip(columns, combination, strict=True)
        ]
        is_missing = any(cell.lower() in parsing.MISSING_VALUES for cell in cells)
        defaults = (DEFAULT_MONTH, "1") if len(cells) == 1 else (DEFAULT_DAY,)
        texts.append("" if is_missing else "-".join([*cells, *defaults][:3]))
    combined = replace(columns[0], name=name, texts=texts, codes=indices.ravel(), value_labels={})
    is_short = np.array([bool(text) and text.index("-") != 4 for text in texts])
    combined.reject_rows(
        is_short[combined.codes], "has no four-digit year. Correct it, or list a code as `missing`."
    )
    return combined


def fill_redcap_times(table: Table, subject_indices: Integers, times: Floats) -> Floats:
    """Give a repeating instrument's undated row the time of its event's main row, if that is unique."""
    headers = next((pair for pair in REDCAP_HEADERS if all(map(table.has_column, pair))), None)
    if headers is None:
        return times
    event_names, event_indices = table.get_column(headers[0]).parse_labels()
    is_repeat = ~table.get_column(headers[1]).mask_missing()
    _, groups = np.unique(subject_indices * (len(event_names) + 1) + event_indices + 1, return_inverse=True)
    earliest, latest = np.full((2, groups.max() + 1), np.nan)
    is_main = ~is_repeat & (event_indices >= 0)
    np.fmin.at(earliest, groups[is_main], times[is_main])
    np.fmax.at(latest, groups[is_main], times[is_main])
    return np.where(is_repeat & np.isnan(times) & (earliest == latest)[groups], earliest[groups], times)
