"""One column of a table, and its cells as numbers, dates or labels."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.numbers import (
    describe_invalid_number,
    detect_decimal_marks,
    find_ambiguous_mark,
)
from nextmarker.clinical.common.values import MAX_MAGNITUDE
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.io import parsing
from nextmarker_training.io.parsing import DateOrder
from nextmarker_training.io.problems import CellLocation, format_location, is_collecting, report_problem
from nextmarker_training.io.problems import format_cell as format_cell

Mask = NDArray[np.bool_]

COMPARATOR = re.compile(r"(<=|>=|[<>≤≥])\s*(.+)")
COMPARATOR_CHARACTERS = "<>≤≥"
ASCII_COMPARATORS = {"≤": "<=", "≥": ">="}
SCORE_WITH_TOTAL = re.compile(r"\d+(?:[.,]\d+)? ?/ ?([1-9]\d+)")
ACCOUNTING_NEGATIVE = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
MAX_LABEL_LENGTH = 200
# The format in which Excel and Stata display a long number. R writes 100000 as 1e+05, which loses no digit.
ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?[eE]\+(?:0[7-9]|[1-9]\d)")
# From a spreadsheet's origin this is 1982. From that of Stata, SAS or R it is 2042 or later.
MIN_SPREADSHEET_DAY_NUMBER = 30_000
MAX_YEAR = 2200
MIN_VALUES_TO_COMPARE = 10


def _match_bound(text: str) -> re.Match[str] | None:
    bound = COMPARATOR.fullmatch(text)
    return bound if bound and text.lower() not in parsing.MISSING_VALUES else None


@dataclass(frozen=True)
class Column:
    """Cell i is `texts[codes[i]]`, so each distinct text is parsed only once.

    Every parser returns one entry per row, and raises `InputError` for the first invalid row.
    """

    source: str
    name: str
    rows: Integers
    """The row numbers that a spreadsheet would show."""
    texts: Sequence[str]
    codes: Integers
    file_decimal_marks: Callable[[], set[str]]
    value_labels: Mapping[str, str] = frozendict()
    """The SPSS, Stata or SAS value label of each code in `texts` that has one."""

    def get_cell(self, index: int) -> str:
        return self.texts[self.codes[index]]

    def get_cells(self) -> NDArray[np.object_]:
        return np.array(self.texts, dtype=object)[self.codes]

    def take(self, keep: Mask) -> Column:
        if keep.all():
            return self
        is_used = np.bincount(self.codes[keep], minlength=len(self.texts)) > 0
        texts = list(map(self.texts.__getitem__, np.flatnonzero(is_used).tolist()))
        return replace(
            self, rows=self.rows[keep], texts=texts, codes=(np.cumsum(is_used) - 1)[self.codes[keep]]
        )

    def get_location(self, index: int) -> CellLocation:
        return CellLocation(self.source, int(self.rows[index]), self.name)

    def describe_location(self, index: int) -> str:
        return format_location(self.get_location(index))

    def reject_rows(self, is_invalid: Mask, problem: str | Callable[[str], str]) -> None:
        """Raise for the first row of `is_invalid`, if any, or within `collect_problems` report each.

        The message is the cell followed by `problem`, which may be a function of the cell's text.
        """
        indices = np.flatnonzero(is_invalid).tolist()
        other_count = 0 if is_collecting() else len(indices) - 1
        suffix = f" The same holds for {other_count:,} more row{'s' * (other_count > 1)}." * (other_count > 0)
        for index in indices:
            text = self.get_cell(index)
            cell = format_cell(text) if text else "the empty cell"
            description = problem if isinstance(problem, str) else problem(text)
            report_problem(self.get_location(index), f"{cell} {description}{suffix}")

    def reject_non_numbers(self, is_invalid: Mask, hint: str) -> None:
        self.reject_rows(
            is_invalid, lambda text: f"is not a number. {describe_invalid_number(text, 'Correct it.')} {hint}"
        )

    def clear_missing_codes(self, missing_codes: Collection[str]) -> Column:
        """Return a copy in which `missing_codes`, such as -4, are empty cells."""
        if not missing_codes:
            return self
        codes = set(map(parsing.normalize_code, missing_codes))
        coded_texts = {
            text for text, label in self.value_labels.items() if parsing.normalize_code(label) in codes
        }
        return replace(
            self,
            texts=[
                "" if text in coded_texts or parsing.normalize_code(text) in codes else text
                for text in self.texts
            ],
        )

    def apply_value_labels(self) -> Column:
        if not self.value_labels:
            return self
        return replace(
            self, texts=[self.value_labels.get(text, text) for text in self.texts], value_labels={}
        )

    def is_fully_labelled(self) -> bool:
        """Whether the values are category codes, unlike a score with labels for its ends or missing codes."""
        return bool(self.value_labels) and all(text in self.value_labels for text in self.texts if text)

    def mask_missing(self) -> Mask:
        return self._is_missing_text[self.codes]

    def mask_numeric(self) -> Mask:
        """Return the mask of the cells that parse as numbers."""
        return ~np.isnan(self._text_numbers)[self.codes]

    def is_numeric(self) -> bool:
        """Whether most cells are numbers. A few non-numeric cells are then errors, not categories.

        Bounds such as "<65" and ">80" are categories too, unless there are more different plain numbers.
        """
        is_plain, is_numeric = self.mask_numeric(), self.strip_comparators().mask_numeric()
        is_present = ~self.mask_missing()
        if not is_numeric[is_present].all() and self._has_misformatted_numbers(is_plain, is_present):
            return True
        bound_count, number_count = (
            len(set(self.take(rows).texts)) for rows in (is_numeric & ~is_plain, is_plain)
        )
        return bool(2 * is_numeric.sum() >= is_present.sum()) and number_count > bound_count

    def strip_comparators(self) -> Column:
        """Return a copy in which a result such as ">1700" is replaced by its bound."""
        if not self._contains_any(COMPARATOR_CHARACTERS):
            return self
        bounds = ((text, _match_bound(text)) for text in self.texts)
        return replace(self, texts=[bound[2] if bound else text for text, bound in bounds])

    def parse_numbers(self) -> Floats:
        """Return the numbers, with NaN for missing cells."""
        values = self._text_numbers[self.codes]
        if np.isnan(values).any():
            self.reject_non_numbers(
                np.isnan(values) & ~self.mask_missing(), "Leave the cell empty if there is no value."
            )
        self.reject_rows(
            np.abs(values) > MAX_MAGNITUDE, f"exceeds {MAX_MAGNITUDE:g}, and so is too large. Correct it."
        )
        # 1,234 is read with decimals only where other numbers show that mark, and no other, to be decimal.
        marks = detect_decimal_marks(self.texts) or self.file_decimal_marks() or {"."}
        ambiguous_marks = {".", ","} - marks or {".", ","}
        if self._contains_any(ambiguous_marks):
            is_ambiguous = self._map_cells(lambda text: find_ambiguous_mark(text) in ambiguous_marks, bool)
            if len(ambiguous_marks) == 1 and any("," in text and "." in text for text in self.texts):
                # A number such as 1,234.5 shows that the other mark separates thousands.
                return np.where(is_ambiguous, np.round(1000 * values), values)
            self.reject_rows(
                is_ambiguous,
                "may have decimals or a thousands separator. "
                "Save the file with one decimal mark and no thousands separators.",
            )
        return values

    def parse_results(self) -> tuple[Floats, NDArray[np.str_]]:
        """Return the numbers, and each one's comparator (the ">" of ">1700") or an empty string."""
        if not self._contains_any(COMPARATOR_CHARACTERS):
            return self.parse_numbers(), np.full(len(self.codes), "")
        comparators = {
            text: ASCII_COMPARATORS.get(bound[1], bound[1])
            for text in self.texts
            if (bound := _match_bound(text))
        }
        return self.strip_comparators().parse_numbers(), self._map_cells(
            lambda text: comparators.get(text, ""), "U2"
        )

    def infer_day_origin(self) -> date | None:
        """Return the spreadsheet epoch if a day number is too large for any other epoch."""
        day_numbers = (float(text) for text in self.texts if parsing.DAY_NUMBER.fullmatch(text))
        return (
            parsing.SPREADSHEET_DAY_ZERO
            if max(day_numbers, default=0) >= MIN_SPREADSHEET_DAY_NUMBER
            else None
        )

    def parse_dates(self, order: DateOrder | None = None, origin: date | None = None) -> Floats:
        """Return ordinals, NaN where missing. Without `order`, the column must disambiguate 03/04/2020."""
        origin = origin or self.infer_day_origin()
        # From a spreadsheet's origin, a small number is a bare year or a code rather than a day.
        is_spreadsheet = origin == parsing.SPREADSHEET_DAY_ZERO
        self.reject_rows(
            self._map_cells(
                lambda text: (
                    parsing.DAY_NUMBER.fullmatch(text) is not None
                    and (origin is None or (is_spreadsheet and float(text) <= MAX_YEAR))
                ),
                bool,
            ),
            "is not a date, but may be a number of days. Write dates as 2020-12-31, or set date_origin under "
            "[export] in the study file: 1960 for Stata and SAS, 1970 for R, 1900 for a spreadsheet.",
        )

        def parse_in_order(order: DateOrder) -> Floats:
            days = (parsing.parse_date(text, order, origin) for text in self.texts)
            return np.array([day.toordinal() if day else np.nan for day in days], dtype=float)[self.codes]

        candidates = [parse_in_order(option) for option in ([order] if order else get_args(DateOrder))]
        invalid_masks = [np.isnan(days) & ~self.mask_missing() for days in candidates]
        best_index = int(np.argmin([mask.sum() for mask in invalid_masks]))
        self.reject_rows(
            invalid_masks[best_index],
            "is not a date like the others. Write dates as 2020-12-31, with the whole year.",
        )
        if not invalid_masks[0].any() and not invalid_masks[-1].any():
            # No country writes the month first with dots.
            is_dotted = self._map_cells(lambda text: text.count(".") >= 2 and "/" not in text, bool)
            self.reject_rows(
                (np.abs(candidates[0] - candidates[-1]) > 0) & ~is_dotted,
                "may have the day or the month first. Write dates as 2020-12-31, or set "
                'date_order = "day-first" or "month-first" under [export] in the study file.',
            )
        return candidates[best_index]

    def parse_codes(self, meanings: Mapping[str, int], hint: str) -> Floats:
        """Map each cell through `meanings`, NaN where missing. `hint` is the error for an unknown code."""
        value_by_code = {parsing.normalize_code(text): value for text, value in meanings.items()}
        values = self._map_cells(lambda text: value_by_code.get(parsing.normalize_code(text), np.nan), float)
        if self.value_labels:
            # `meanings` may list labels or codes. Labels take precedence: 1 may be labelled "stable".
            labelled = self.apply_value_labels()
            by_label = labelled._map_cells(
                lambda text: value_by_code.get(parsing.normalize_code(text), np.nan), float
            )
            if (~np.isnan(by_label) & (by_label != values)).any():
                return labelled.parse_codes(meanings, hint)
        self.reject_rows(np.isnan(values) & ~self.mask_missing(), hint)
        return values

    def parse_labels(self) -> tuple[list[str], Integers]:
        """Return the sorted distinct labels (case-insensitive), and each row's label index or -1."""
        if self.value_labels:
            return self.apply_value_labels().parse_labels()
        self.check_length()
        self.check_no_errors()
        spellings = {
            parsing.normalize_name(text): text
            for text in sorted(self.texts, reverse=True)
            if text.lower() not in parsing.MISSING_VALUES
        }
        self._check_similar_labels(spellings)
        index_by_name = {name: index for index, name in enumerate(sorted(spellings))}
        indices = self._map_cells(lambda text: index_by_name.get(parsing.normalize_name(text), -1), np.intp)
        return [spellings[name] for name in index_by_name], indices

    def _check_similar_labels(self, label_by_name: Mapping[str, str]) -> None:
        """Reject a label such as "male." beside "male", which would become a category of its own."""
        for name in label_by_name:
            similar_name = name.rstrip(".,;:")
            if similar_name != name and similar_name in label_by_name:
                self.reject_rows(
                    self.get_cells() == label_by_name[name],
                    f"may be the label {format_cell(label_by_name[similar_name])}. Spell them alike.",
                )

    def check_length(self) -> None:
        is_too_long = self._map_cells(lambda text: len(text) > MAX_LABEL_LENGTH, bool)
        self.reject_rows(is_too_long, f"is longer than {MAX_LABEL_LENGTH} characters. Shorten it.")

    def check_no_errors(self) -> None:
        """Reject spreadsheet error values, which would otherwise become categories."""
        if self._contains_any("#"):
            is_error = self._map_cells(parsing.SPREADSHEET_ERRORS.__contains__, bool)
            self.reject_rows(is_error, "is a spreadsheet's error value. Correct it, or leave the cell empty.")

    def check_ids_not_rounded(self) -> None:
        if self._contains_any("+"):
            self.reject_rows(
                self._map_cells(lambda text: ROUNDED_ID.fullmatch(text) is not None, bool),
                "is an id that was rounded to scientific notation, so different people may share it. "
                "Export the table again with the ids as text.",
            )

    def check_names(self) -> None:
        """Validate subject ids or marker names, where a control character would create a duplicate."""
        self.check_length()
        self.check_no_errors()
        is_unprintable = self._map_cells(lambda text: CONTROL_CHARACTER.search(text) is not None, bool)
        self.reject_rows(is_unprintable, "holds a line break or another control character. Remove it.")

    def _has_misformatted_numbers(self, is_plain: Mask, is_present: Mask) -> bool:
        """Whether most cells are numbers once negatives such as (1.2) or scores such as 27/30 count too."""
        totals = {match[1] for text in self.texts if (match := SCORE_WITH_TOTAL.fullmatch(text))}
        # With several denominators they are not scores, but genotypes or blood pressures.
        patterns = [SCORE_WITH_TOTAL] * (len(totals) == 1) + [ACCOUNTING_NEGATIVE] * bool(is_plain.any())
        is_misformatted = self._map_cells(
            lambda text: any(pattern.fullmatch(text) for pattern in patterns), bool
        )
        return bool(is_misformatted.any() and 2 * (is_plain | is_misformatted).sum() > is_present.sum())

    def _contains_any(self, characters: Collection[str]) -> bool:
        joined = "".join(self.texts)
        return any(character in joined for character in characters)

    @cached_property
    def _text_numbers(self) -> Floats:
        return parsing.parse_numbers(self.texts)

    @cached_property
    def _is_missing_text(self) -> Mask:
        is_missing = map(parsing.MISSING_VALUES.__contains__, map(str.lower, self.texts))
        return np.fromiter(is_missing, bool, len(self.texts))

    def _map_cells(self, parse: Callable[[str], Any], dtype: Any) -> NDArray[Any]:
        return np.fromiter(map(parse, self.texts), dtype, len(self.texts))[self.codes]


def locate_cell(columns: Sequence[Column], index: int) -> tuple[Column, int]:
    """Map an `index` into the concatenated `columns` to its column and its index in that column."""
    ends = np.cumsum([len(column.rows) for column in columns])
    column_index = int(np.searchsorted(ends, index, side="right"))
    return columns[column_index], int(index - ends[column_index]) + len(columns[column_index].rows)
