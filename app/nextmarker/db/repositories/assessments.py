"""The log of answers, and the feedback on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Select,
    and_,
    bindparam,
    false,
    func,
    or_,
    select,
)

from nextmarker.db.database import insert_if_absent
from nextmarker.db.repositories.assessment_deltas import compress_row, detach_dependents, read_documents
from nextmarker.db.tables.log import assessments, feedback

Purpose = Literal["request", "record", "ehr", "what-if", "silent"]
"""The inputs came from the caller, the record, the record limited to an EHR's markers, or a hypothesis.

`silent` replaces any of them for an answer that was withheld in silent mode."""

Period = Literal["since-registration", "before-registration", "all"]

INSERT_ASSESSMENTS = assessments.insert().returning(assessments.c.id, assessments.c.number)


class AssessmentRow(NamedTuple):
    """`request`, `policy`, `calendar` and `answer` are JSON text."""

    number: int
    id: str
    at: datetime
    actor: str
    source: str
    patient_id: str | None
    purpose: Purpose
    kind: str
    model: str
    request: str
    policy: str
    calendar: str | None
    answer: str
    release: str


class FeedbackRow(NamedTuple):
    assessment_id: str
    at: datetime
    actor: str
    marker: str | None
    response: Literal["accepted", "declined"]
    reason: str | None


@dataclass(frozen=True)
class AnswerScope:
    """The answers of one person in `source`."""

    source: str
    thresholds: Mapping[str, int]
    """For each patient id, the highest `number` that was filed under it before it belonged to a record."""
    period: Period = "since-registration"


SELECT_ASSESSMENTS = select(*assessments.c[AssessmentRow._fields])
SELECT_FEEDBACK = (
    select(assessments.c.id, *feedback.c[FeedbackRow._fields[1:]])
    .join_from(assessments, feedback)
    .order_by(feedback.c.number)
)
SELECT_BY_ID = SELECT_ASSESSMENTS.where(
    assessments.c.id == bindparam("id"), assessments.c.source == bindparam("source")
)
SELECT_LAST_NUMBER = select(func.max(assessments.c.number))
MAX_NUMBER = 2**63 - 1


def build_scope_filter(scope: AnswerScope) -> ColumnElement[bool]:
    return _build_filter(len(scope.thresholds), _build_parameters(scope))


def _build_filter(id_count: int, defaults: Mapping[str, Any]) -> ColumnElement[bool]:
    def bind_parameter(name: str) -> BindParameter[Any]:
        return bindparam(name, defaults.get(name), required=name not in defaults)

    conditions = (
        and_(
            assessments.c.source == bind_parameter("scope_source"),
            assessments.c.patient_id == bind_parameter(f"patient_id_{index}"),
            assessments.c.number > bind_parameter(f"lower_bound_{index}"),
            assessments.c.number <= bind_parameter(f"upper_bound_{index}"),
        )
        for index in range(id_count)
    )
    return or_(false(), *conditions)


def _build_parameters(scope: AnswerScope, last_number: int = MAX_NUMBER) -> dict[str, Any]:
    parameters: dict[str, Any] = {"scope_source": scope.source}
    for index, (patient_id, threshold) in enumerate(scope.thresholds.items()):
        upper_bound = threshold if scope.period == "before-registration" else MAX_NUMBER
        parameters[f"patient_id_{index}"] = patient_id
        parameters[f"lower_bound_{index}"] = threshold if scope.period == "since-registration" else 0
        parameters[f"upper_bound_{index}"] = min(upper_bound, last_number)
    return parameters


@lru_cache
def _limit_to_scope(query: Select[*tuple[Any, ...]], id_count: int) -> Select[*tuple[Any, ...]]:
    """Cached, because building a statement takes longer than running it."""
    return query.where(_build_filter(id_count, {}))


@lru_cache
def _build_list_query(
    limit: int | None, purposes: tuple[str, ...] | None, kinds: tuple[str, ...] | None
) -> Select[*tuple[Any, ...]]:
    query = SELECT_ASSESSMENTS
    for column, values in ((assessments.c.purpose, purposes), (assessments.c.kind, kinds)):
        if values is not None:
            query = query.where(or_(false(), *(column == value for value in values)))
    return query.order_by(assessments.c.number.desc()).limit(limit)


def insert_assessments(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """Return the `number` of each inserted row, by its `id`. A row from a record must be the only one."""
    rows = [compress_row(connection, row) for row in rows]
    return {row.id: row.number for row in connection.execute(INSERT_ASSESSMENTS, rows)} if rows else {}


def insert_assessment_if_absent(connection: Connection, row: Mapping[str, Any]) -> bool:
    """Return False if a row with the same `id` exists."""
    return insert_if_absent(connection, assessments, **row)


def find_assessment(
    connection: Connection, source: str, assessment_id: str, *, for_update: bool = False
) -> AssessmentRow | None:
    query = SELECT_BY_ID.with_for_update() if for_update else SELECT_BY_ID
    return next(iter(_read_rows(connection, query, {"id": assessment_id, "source": source})), None)


def find_assessments(connection: Connection, assessment_ids: Sequence[str]) -> list[AssessmentRow]:
    """Oldest first, from any source."""
    query = SELECT_ASSESSMENTS.where(assessments.c.id.in_(assessment_ids))
    return _read_rows(connection, query.order_by(assessments.c.number))


def _read_rows(
    connection: Connection, query: Select[*tuple[Any, ...]], parameters: Mapping[str, Any] | None = None
) -> list[AssessmentRow]:
    """Decompresses the rows of `query`, and omits any that a concurrent transaction has just deleted."""
    rows = [AssessmentRow(*row) for row in connection.execute(query, parameters)]
    documents: dict[int, Any] = read_documents(connection, [row.number for row in rows if not row.answer])
    return [
        row if row.answer else row._replace(**documents[row.number])
        for row in rows
        if row.answer or row.number in documents
    ]


def find_id(connection: Connection, number: int | None) -> str | None:
    return connection.scalar(select(assessments.c.id).where(assessments.c.number == number))


def find_last_number(connection: Connection, scope: AnswerScope) -> int | None:
    query = _limit_to_scope(SELECT_LAST_NUMBER, len(scope.thresholds))
    return connection.scalar(query, _build_parameters(scope))


def list_ids(connection: Connection, scope: AnswerScope) -> list[str]:
    """Oldest first."""
    query = select(assessments.c.id).where(build_scope_filter(scope)).order_by(assessments.c.number)
    return list(connection.scalars(query))


def list_assessments(
    connection: Connection,
    scope: AnswerScope,
    *,
    purposes: Sequence[Purpose] | None = None,
    kinds: Sequence[str] | None = None,
    before_number: int | None = None,
    limit: int | None = None,
) -> list[AssessmentRow]:
    """Newest first. A parameter that is None does not filter."""
    filters = (None if values is None else tuple(values) for values in (purposes, kinds))
    query = _limit_to_scope(_build_list_query(limit, *filters), len(scope.thresholds))
    last_number = MAX_NUMBER if before_number is None else before_number - 1
    return _read_rows(connection, query, _build_parameters(scope, last_number))


def delete_assessments(connection: Connection, scope: AnswerScope, last_number: int | None = None) -> int:
    """Delete the answers up to any `last_number`, and their feedback by cascade. Return the row count."""
    condition = build_scope_filter(scope)
    if last_number is not None:
        condition &= assessments.c.number <= last_number
    return _delete_rows(connection, condition)


def delete_record_assessments(connection: Connection, scope: AnswerScope, last_number: int) -> int:
    """Delete the answers up to `last_number` that were computed from a record. Return the row count."""
    is_from_record = assessments.c.calendar.is_not(None) & (assessments.c.number <= last_number)
    return _delete_rows(connection, build_scope_filter(scope) & is_from_record)


def _delete_rows(connection: Connection, condition: ColumnElement[bool]) -> int:
    detach_dependents(connection, condition)
    return connection.execute(assessments.delete().where(condition)).rowcount


def insert_feedback(connection: Connection, assessment_number: int, row: FeedbackRow) -> None:
    values = {name: value for name, value in row._asdict().items() if name != "assessment_id"}
    connection.execute(feedback.insert(), values | {"assessment_number": assessment_number})


def list_feedback(connection: Connection, scope: AnswerScope) -> list[FeedbackRow]:
    """Oldest first."""
    query = _limit_to_scope(SELECT_FEEDBACK, len(scope.thresholds))
    return [FeedbackRow(*row) for row in connection.execute(query, _build_parameters(scope))]


def find_last_feedback(connection: Connection, assessment_number: int) -> FeedbackRow | None:
    rows = connection.execute(SELECT_FEEDBACK.where(assessments.c.number == assessment_number)).all()
    return FeedbackRow(*rows[-1]) if rows else None


def list_answers_with_feedback(connection: Connection, scope: AnswerScope, since: datetime) -> list[str]:
    """The JSON text of each answer that received feedback after `since`."""
    query = SELECT_ASSESSMENTS.join(feedback).where(build_scope_filter(scope), feedback.c.at > since)
    return [row.answer for row in _read_rows(connection, query)]
