"""Queries on logged answers and the feedback on them."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from pydantic_core import from_json

from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories.assessments import AnswerScope, AssessmentRow, Period, Purpose
from nextmarker.errors import ForbiddenError, NotFoundError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.pagination import PAGE_SIZE, Page
from nextmarker.service.core.principal import ALL_ROLES, CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.lookup import (
    UNKNOWN_PATIENT_MESSAGE,
    find_answer_scope,
    find_patient,
)


@dataclass(frozen=True)
class LogEntry:
    """An answer, with everything that it was computed from."""

    id: str
    at: datetime
    actor: str
    purpose: Purpose
    kind: str
    model: str
    request: dict[str, Any]
    policy: dict[str, Any]
    answer: dict[str, Any]


@dataclass(frozen=True)
class Feedback:
    assessment_id: str
    at: datetime
    actor: str
    marker: str | None
    response: Literal["accepted", "declined"]
    reason: str | None


def read_assessment(context: AppContext, principal: Principal, assessment_id: str) -> str:
    """The JSON exactly as it was sent."""
    with open_unit_of_work(context, principal, "read-assessment", ALL_ROLES, writes=False) as unit_of_work:
        return get_logged_row(unit_of_work, assessment_id).answer


def list_history(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    after: int | None = None,
    limit: int = PAGE_SIZE,
    *,
    before_registration: bool = False,
) -> Page[LogEntry]:
    """Newest first, with answers that were only filed under the id, and without what-ifs.

    Answers filed before the patient was registered may be another person's, under a mistyped id. They are
    listed only with `before_registration`, and then on their own.
    """
    with open_unit_of_work(
        context, principal, "list-assessments", CLINICAL_ROLES, writes=False
    ) as unit_of_work:
        period: Period = "before-registration" if before_registration else "since-registration"
        scope = replace(find_answer_scope(unit_of_work, patient_id), period=period)
        is_registered = unit_of_work.patient_number is not None
        rows = assessment_repository.list_assessments(
            unit_of_work.connection,
            scope if is_registered else replace(scope, period="all"),
            purposes=("request", "record", "ehr"),
            before_number=after,
            limit=limit + 1,
        )
        if not is_registered:
            if not rows:
                raise NotFoundError(UNKNOWN_PATIENT_MESSAGE)
            unit_of_work.assessment_number = rows[0].number  # Links the audit entry to the person.
    return Page(
        list(map(parse_log_entry, rows[:limit])), rows[limit - 1].number if len(rows) > limit else None
    )


def list_feedback(context: AppContext, principal: Principal, patient_id: str) -> list[Feedback]:
    """Oldest first."""
    with open_unit_of_work(context, principal, "list-feedback", CLINICAL_ROLES, writes=False) as unit_of_work:
        scope = replace(find_answer_scope(unit_of_work, patient_id), period="since-registration")
        entries = query_feedback(unit_of_work, scope)
        if unit_of_work.patient_number is None and not entries:
            raise NotFoundError(UNKNOWN_PATIENT_MESSAGE)
        return entries


def query_feedback(unit_of_work: UnitOfWork, scope: AnswerScope) -> list[Feedback]:
    return [Feedback(*row) for row in assessment_repository.list_feedback(unit_of_work.connection, scope)]


def parse_log_entry(row: AssessmentRow) -> LogEntry:
    documents = map(from_json, (row.request, row.policy, row.answer))
    return LogEntry(row.id, row.at, row.actor, row.purpose, row.kind, row.model, *documents)


def get_logged_row(unit_of_work: UnitOfWork, assessment_id: str) -> AssessmentRow:
    """Also checks the principal's access to the answer's patient, whom a write transaction locks."""
    connection, source = unit_of_work.connection, unit_of_work.principal.source
    row = assessment_repository.find_assessment(connection, source, assessment_id)
    if row is not None and row.patient_id is None:
        unit_of_work.principal.require_patient(None)
    elif (
        row and row.patient_id and find_patient(unit_of_work, row.patient_id) is None and unit_of_work.writes
    ):
        # A concurrent erasure may have deleted the row since the first query.
        row = assessment_repository.find_assessment(connection, source, assessment_id, for_update=True)
    if row is None:
        raise NotFoundError("No assessment has that id.")
    unit_of_work.assessment_number = row.number
    if row.purpose == "silent" and unit_of_work.principal.role != "auditor":
        raise ForbiddenError("This answer was logged in silent mode, so only an auditor can read it.")
    return row
