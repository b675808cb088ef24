"""Detection of identifying columns: ids, names, dates and free text.

In a table sorted by diagnosis they leak the label, and as categories they would appear on the model card.
"""

import re
from collections import Counter
from typing import get_args

import numpy as np

from nextmarker_training.io import parsing
from nextmarker_training.io.column import MIN_SPREADSHEET_DAY_NUMBER, MIN_VALUES_TO_COMPARE, Column
from nextmarker_training.io.parsing import DateOrder

PERSON = r"(subject|subj|patient|pat|pt|participant|person|record|case)"
PERSON_HEADER = re.compile(rf"(r?id|mrn|{PERSON}|{PERSON} ?(id|no|nr|number|code))")
ROW_HEADER = re.compile(
    r"(.* )?(id|uid|uuid|identifier)|(id .*)|row ?(names?|no|number)?|index|unnamed \d+|#?"
)
FORM_STATUSES = frozenset({"0", "1", "2", "incomplete", "unverified", "complete"})
# Measured integers with this many expected collisions are all distinct with probability exp(-10).
MIN_EXPECTED_COLLISIONS = 10
MAX_SPREADSHEET_DAY_NUMBER = 50_000
"""In 2036."""


def check_person_ids(column: Column) -> None:
    header = parsing.split_header(column.name)
    if PERSON_HEADER.fullmatch(header) or ROW_HEADER.fullmatch(header):
        column.check_ids_not_rounded()


def _is_form_status(column: Column) -> bool:
    """Whether this is REDCap's completion status of an instrument, which may leak the class."""
    header = parsing.normalize_name(column.name)
    if header != "complete?" and not header.endswith("_complete"):
        return False
    return set(map(parsing.normalize_name, column.texts)) - {""} <= FORM_STATUSES


def get_exclusion_reason(column: Column) -> str | None:
    if _is_form_status(column):
        return "it is the status of a REDCap form"
    if _is_row_identifier(column):
        return "it only numbers or names the rows"
    if column.is_numeric():
        return "it holds dates as spreadsheet day numbers" if _has_day_numbers(column) else None
    text_counts = Counter(map(parsing.normalize_name, column.take(~column.mask_missing()).get_cells()))
    date_flags = (
        any(parsing.parse_date(text, order) for order in get_args(DateOrder)) for text in text_counts
    )
    if 2 * sum(date_flags) > len(text_counts):
        return "it holds dates"
    if 2 * sum(count == 1 for count in text_counts.values()) > len(text_counts):
        return "most of its texts occur only once, like names or remarks"
    return None


def _has_day_numbers(column: Column) -> bool:
    days = parsing.parse_numbers(column.take(~column.mask_missing()).texts)
    is_day = (days % 1 == 0) & (days >= MIN_SPREADSHEET_DAY_NUMBER) & (days <= MAX_SPREADSHEET_DAY_NUMBER)
    return len(days) >= MIN_VALUES_TO_COMPARE and bool(is_day.all())


def _is_row_identifier(column: Column) -> bool:
    header, present = parsing.split_header(column.name), column.take(~column.mask_missing())
    row_count = len(present.rows)
    if row_count < 2:
        return False
    distinct_share = len(set(present.get_cells())) / row_count
    if (
        PERSON_HEADER.fullmatch(header)
        and distinct_share * row_count > 2
        and (distinct_share > 0.1 or not present.mask_numeric().all())
    ):
        return True
    if distinct_share < 0.9:
        return False
    if not present.mask_numeric().any():
        return True
    if not present.mask_numeric().all():
        return False
    values = present.parse_numbers()
    if np.any(values % 1):
        return False
    if ROW_HEADER.fullmatch(header):
        return True
    if distinct_share < 1:
        return False
    steps = np.diff(values)
    # Ids are monotonic, at least within each class or site, or too dense to be distinct by chance.
    is_monotonic = max(np.mean(steps > 0), np.mean(steps < 0)) > 0.9
    is_dense = row_count / 2 / np.median(np.diff(np.sort(values))) * np.log(2) > MIN_EXPECTED_COLLISIONS
    return bool(row_count >= 10 and (is_monotonic or is_dense))


def check_one_row_each(column: Column) -> None:
    """Reject repeated ids: a person in both training and test folds inflates out-of-fold metrics."""
    if PERSON_HEADER.fullmatch(parsing.split_header(column.name)):
        is_repeated = ~column.mask_missing()
        is_repeated[np.unique(column.get_cells(), return_index=True)[1]] = False
        column.reject_rows(
            is_repeated,
            "is in an earlier row too. Keep one row per person, or --ignore the column if they differ.",
        )
