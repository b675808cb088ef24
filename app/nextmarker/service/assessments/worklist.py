"""Advised tests and reviews that are due or overdue."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from nextmarker.db.repositories import worklist as worklist_repository
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.db.repositories.reassessments import count_pending_patients
from nextmarker.db.repositories.worklist import RecommendationRow
from nextmarker.errors import InputError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.pagination import PAGE_SIZE, Page
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.output_schemas import Patient, Recommendation


@dataclass(frozen=True)
class WorklistEntry:
    """`due_date` is the date first advised. A review has no `marker`, and may have no assessment."""

    patient: Patient
    kind: Literal["test", "review"]
    marker: str | None
    due_date: dt.date
    days_overdue: int
    assessment_id: str | None


@dataclass(frozen=True)
class WorklistPage(Page[WorklistEntry]):
    reassessing_count: int = 0
    """Patients whom a running reassessment has not reached, and who may be missing from the list."""


def read_worklist(
    context: AppContext,
    principal: Principal,
    due_by: dt.date | None = None,
    after: str | None = None,
    limit: int = PAGE_SIZE,
) -> WorklistPage:
    """Longest overdue first. `due_by` is today by default."""
    today, cursor = context.get_today(), None if after is None else _parse_cursor(after)
    with open_unit_of_work(context, principal, "read-worklist", CLINICAL_ROLES, writes=False) as unit_of_work:
        principal.require_patient(None)
        connection, silent = unit_of_work.connection, context.settings.silent
        if principal.source in silent.sources:
            return WorklistPage([], None)
        rows = worklist_repository.list_due(
            connection, principal.source, due_by or today, cursor, limit + 1, silent.models
        )
        reassessing_count = count_pending_patients(connection, principal.source)
    entries = [_build_entry(*row, today) for row in rows[:limit]]
    if len(rows) <= limit:
        return WorklistPage(entries, None, reassessing_count)
    return WorklistPage(entries, f"{entries[-1].due_date}.{rows[limit - 1][0].number}", reassessing_count)


def _build_entry(patient: PatientRow, row: RecommendationRow, today: dt.date) -> WorklistEntry:
    return WorklistEntry(
        Patient.from_row(patient),
        **vars(Recommendation(*row).get_follow_up(today)),
        days_overdue=(today - row.due_date).days,
        assessment_id=row.assessment_id,
    )


def _parse_cursor(after: str) -> tuple[dt.date, int]:
    day, _, number = after.partition(".")
    try:
        return dt.date.fromisoformat(day), int(number[:9])
    except ValueError:
        raise InputError("`after` must be the cursor from the link in `next`, unchanged.", "after") from None
