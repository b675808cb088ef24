"""Per-column statistics from which a column's role is inferred."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.io import parsing
from nextmarker_training.io.column import Column
from nextmarker_training.io.parsing import DateOrder, split_header
from nextmarker_training.io.table import Table

SUBJECT_HEADER = r"\b(subject|subj|patient|pat|participant|person|mrn|(r|pt|nacc|u?subj|pat|study)?id)\b"
DATE_SAMPLE_SIZE = 50
MIN_CONSTANT_SHARE = 0.98
"""Below 1, so that a few typos do not turn a covariate into a marker."""


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    column: Column
    subject_indices: Integers

    @property
    def name(self) -> str:
        return self.column.name

    def matches_header(self, pattern: str) -> bool:
        return re.search(pattern, split_header(self.name)) is not None

    @cached_property
    def kind(self) -> Literal["number", "date", "text"]:
        if self.column.is_numeric() and not self.column.is_fully_labelled():
            return "number"
        sample = self.labels[:DATE_SAMPLE_SIZE]
        date_count = sum(
            any(parsing.parse_date(text, order) for order in get_args(DateOrder)) for text in sample
        )
        return "date" if 2 * date_count > len(sample) else "text"

    @cached_property
    def labels(self) -> list[str]:
        """The distinct non-missing cells, or their value labels."""
        column = self.column.apply_value_labels() if self.column.is_fully_labelled() else self.column
        texts = sorted(text for text in set(column.texts) if text.lower() not in parsing.MISSING_VALUES)
        return list({parsing.normalize_code(text): text for text in reversed(texts)}.values())[::-1]

    @cached_property
    def values(self) -> Floats:
        """Numbers, ordinals of dates, or arbitrary codes of texts. NaN where missing or invalid."""
        if self.kind == "number":
            return parsing.parse_numbers(self.column.strip_comparators().texts)[self.column.codes]
        if self.kind == "date":
            return max(
                map(self._parse_ordinals, get_args(DateOrder)), key=lambda days: np.isfinite(days).sum()
            )
        return np.where(self.column.mask_missing(), np.nan, encode_cells(self.column))

    @cached_property
    def distinct_count(self) -> int:
        return len(np.unique(self.values[~np.isnan(self.values)]))

    @cached_property
    def subject_minima(self) -> Floats:
        return self._reduce_by_subject(np.fmin)

    @cached_property
    def subject_maxima(self) -> Floats:
        return self._reduce_by_subject(np.fmax)

    @cached_property
    def varying_count(self) -> int:
        """The number of subjects with more than one distinct value."""
        return int((self.subject_maxima > self.subject_minima).sum())

    @cached_property
    def is_constant(self) -> bool:
        """Whether the column is constant within (nearly) every subject that has several rows."""
        repeated_count = (np.bincount(self.subject_indices) > 1).sum()
        return bool(self.varying_count <= (1 - MIN_CONSTANT_SHARE) * repeated_count)

    def is_increasing(self, times: Floats | None = None) -> bool:
        """Whether it increases within subjects, as a clock does, by `times` or else in the file's order."""
        rows = np.flatnonzero(~np.isnan(self.values))
        rows = rows[np.lexsort((rows if times is None else times[rows], self.subject_indices[rows]))]
        steps = np.diff(self.values[rows])[np.diff(self.subject_indices[rows]) == 0]
        return bool(np.count_nonzero(steps > 0) > MIN_CONSTANT_SHARE * np.count_nonzero(steps))

    def _parse_ordinals(self, order: DateOrder) -> Floats:
        days = (parsing.parse_date(text, order) for text in self.column.texts)
        return np.array([day.toordinal() if day else np.nan for day in days])[self.column.codes]

    def _reduce_by_subject(self, reducer: np.ufunc) -> Floats:
        reduced = np.full(self.subject_indices.max() + 1, np.nan)
        reducer.at(reduced, self.subject_indices, self.values)
        return reduced


def encode_cells(column: Column) -> Integers:
    """Return an index per row that is equal for equal cells. `Column.texts` may have duplicates."""
    index_by_text: dict[str, int] = {}
    return np.array([index_by_text.setdefault(text, len(index_by_text)) for text in column.texts])[
        column.codes
    ]


def find_subject_column(table: Table) -> Column:
    """Prefer a column with an id's header, and then the one with the most distinct repeated values."""

    def score_column(column: Column) -> tuple[bool, bool, bool, int]:
        indices = encode_cells(column)
        distinct_count = len(np.unique(indices))
        is_repeated = 1 < distinct_count < len(indices)
        has_id_header = re.search(SUBJECT_HEADER, split_header(column.name)) is not None
        # In a table sorted by subject, each id forms one run of rows.
        is_grouped = np.count_nonzero(np.diff(indices)) < distinct_count
        is_fractional = bool((parsing.parse_numbers(column.texts) % 1 > 0).any())
        return has_id_header, is_repeated and not is_fractional, bool(is_grouped), distinct_count

    candidates = [column for column in table.columns if all(column.texts)]
    if not candidates:
        raise InputError(f"{table.source} has no subject column: every column has an empty cell.")
    # Of equally good columns, `max` returns the leftmost.
    return max(candidates, key=score_column)
