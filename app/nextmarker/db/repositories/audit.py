"""Queries on the `audit` table."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, and_, func, or_, select, union

from nextmarker.db.repositories.assessments import AnswerScope, build_scope_filter
from nextmarker.db.tables.log import assessments, audit
from nextmarker.db.tables.patients import patients

INSERT_AUDIT = audit.insert()


class AuditRow(NamedTuple):
    number: int
    at: datetime
    actor: str | None
    key_id: str | None
    source: str | None
    action: str
    outcome: Any
    patient_number: int | None
    assessment_number: int | None
    details: dict[str, Any] | None
    patient: str | None
    assessment: str | None


@dataclass(frozen=True)
class AuditQuery:
    """A field that is None does not filter. `start` is inclusive and `end` exclusive."""

    source: str
    """Patient and assessment ids are resolved in this source only."""
    excludes_other_sources: bool = False
    answer_scope: AnswerScope | None = None
    """The ids of one person. A merged record keeps its id, so its entries are included."""
    actor: str | None = None
    person: str | None = None
    actions: Collection[str] | None = None
    outcome: str | None = None
    start: datetime | None = None
    end: datetime | None = None


def list_entries(
    connection: Connection, query: AuditQuery, before_number: int | None, limit: int
) -> list[AuditRow]:
    """Newest first."""
    patient_join = and_(patients.c.number == audit.c.patient_number, patients.c.source == query.source)
    assessment_join = and_(
        assessments.c.number == audit.c.assessment_number, assessments.c.source == query.source
    )
    statement = select(
        *audit.c[AuditRow._fields[:-2]],
        func.coalesce(patients.c.id, assessments.c.patient_id),
        assessments.c.id,
    ).select_from(audit.outerjoin(patients, patient_join).outerjoin(assessments, assessment_join))
    conditions = [
        column == expected
        for column, expected in ((audit.c.actor, query.actor), (audit.c.outcome, query.outcome))
        if expected is not None
    ]
    if query.excludes_other_sources:
        conditions.append(or_(audit.c.source == query.source, audit.c.source.is_(None)))
    if query.person is not None:
        conditions.append(
            or_(audit.c.actor.icontains(query.person, autoescape=True), audit.c.key_id == query.person)
        )
    if query.actions is not None:
        conditions.append(audit.c.action.in_(query.actions))
    if query.start is not None:
        conditions.append(audit.c.at >= query.start)
    if query.end is not None:
        conditions.append(audit.c.at < query.end)
    if before_number is not None:
        conditions.append(audit.c.number < before_number)
    if query.answer_scope is not None:
        numbers = select(audit.c.number).correlate(None)
        by_answer = numbers.join(assessments, assessment_join).where(build_scope_filter(query.answer_scope))
        record_numbers = select(patients.c.number).where(
            patients.c.source == query.source, patients.c.id.in_(query.answer_scope.thresholds)
        )
        by_record = numbers.where(audit.c.patient_number.in_(record_numbers.correlate(None)))
        conditions.append(audit.c.number.in_(union(by_answer, by_record)))
    rows = connection.execute(statement.where(*conditions).order_by(audit.c.number.desc()).limit(limit))
    return [AuditRow._make(cast(Any, row)) for row in rows]
