"""What wraps every use case: the role check, the transaction and the audit entry."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection

from nextmarker.db.repositories.audit import INSERT_AUDIT
from nextmarker.errors import ConflictError, ForbiddenError, InputError, NotFoundError
from nextmarker.service.core.audit_actions import READ_PREFIXES, normalize_action
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import Principal, Roles
from nextmarker.service.core.rejections import find_subject_ids, find_subject_numbers
from nextmarker.service.core.request_context import get_request_context

AuditOutcome = Literal["allowed", "unauthenticated", "forbidden", "not-found", "conflict", "invalid"]

OUTCOME_BY_ERROR: dict[type[Exception], AuditOutcome] = {
    ForbiddenError: "forbidden",
    NotFoundError: "not-found",
    ConflictError: "conflict",
    InputError: "invalid",
}
REJECTIONS = tuple(OUTCOME_BY_ERROR)


@dataclass
class UnitOfWork:
    """A running use case and the fields of its audit entry. `details` must never hold patient data."""

    context: AppContext
    principal: Principal
    connection: Connection
    writes: bool
    action: str
    """The audit action on success. A use case may replace it with a more specific one."""
    patient_number: int | None = None
    assessment_number: int | None = None
    details: dict[str, Any] | None = None
    subject_ids: tuple[str | None, str | None] | None = None
    """After a rejection, the ids of the patient and the assessment that the numbers referred to."""


def build_audit_row(
    principal: Principal | None, action: str, outcome: AuditOutcome, unit_of_work: UnitOfWork | None = None
) -> dict[str, Any]:
    return {
        "at": datetime.now(UTC),
        "actor": principal and principal.name,
        "key_id": principal and principal.key_id,
        "source": principal and principal.source,
        "action": normalize_action(action),
        "outcome": outcome,
        "patient_number": unit_of_work and unit_of_work.patient_number,
        "assessment_number": unit_of_work and unit_of_work.assessment_number,
        "details": unit_of_work and unit_of_work.details,
    }


def write_audit(context: AppContext, row: dict[str, Any]) -> None:
    with context.database.open_write_transaction() as connection:
        connection.execute(INSERT_AUDIT, row)


def audit_rejection(
    app_context: AppContext,
    principal: Principal,
    action: str,
    outcome: AuditOutcome,
    unit_of_work: UnitOfWork | None = None,
) -> None:
    """Link the entry to the patient of `unit_of_work`, or else to the patient id in the request."""
    context = get_request_context()
    subject_ids = (unit_of_work and unit_of_work.subject_ids) or (context.patient_id, context.assessment_id)
    with app_context.database.open_write_transaction() as connection:
        numbers = find_subject_numbers(connection, principal.source, *subject_ids)
        connection.execute(INSERT_AUDIT, build_audit_row(principal, action, outcome) | numbers)
    context.is_rejection_audited = True
    context.audited_patient_numbers.add(numbers["patient_number"])


def defer_read_audits() -> None:
    """Queue this request's read entries. The caller must run `flush_read_audits` before it responds."""
    get_request_context().deferred_reads = []


def flush_read_audits(app_context: AppContext) -> None:
    """Write the first read entry of each patient whom no other entry of this request names.

    A read that names no patient is written only if the request has no other entry.
    """
    context, rows = get_request_context(), []
    for row in sorted(context.deferred_reads or (), key=lambda row: row["patient_number"] is None):
        number, audited_numbers = row["patient_number"], context.audited_patient_numbers
        if number not in audited_numbers and (number is not None or not audited_numbers):
            audited_numbers.add(number)
            rows.append(row)
    context.deferred_reads = None
    if rows:
        with app_context.database.open_write_transaction() as connection:
            connection.execute(INSERT_AUDIT, rows)


@contextmanager
def open_unit_of_work(
    app_context: AppContext, principal: Principal, action: str, roles: Roles, *, writes: bool = True
) -> Iterator[UnitOfWork]:
    """A write commits atomically with its audit entry. A read's entry is durable before it returns."""
    unit_of_work, context = None, get_request_context()
    subject_id = context.patient_id or context.assessment_id
    deferred_reads = context.deferred_reads if action.startswith(READ_PREFIXES) else None
    try:
        principal.require_role(roles)
        with (
            app_context.database.serialize_writes(
                (principal.source, subject_id) if writes and subject_id else None
            ),
            app_context.database.open_write_transaction()
            if writes
            else app_context.database.open_read_transaction() as connection,
        ):
            unit_of_work = UnitOfWork(app_context, principal, connection, writes, action)
            try:
                yield unit_of_work
            except REJECTIONS:
                if unit_of_work.patient_number or unit_of_work.assessment_number:
                    unit_of_work.subject_ids = find_subject_ids(
                        connection, unit_of_work.patient_number, unit_of_work.assessment_number
                    )
                raise
            if writes and deferred_reads is None:
                connection.execute(
                    INSERT_AUDIT, build_audit_row(principal, unit_of_work.action, "allowed", unit_of_work)
                )
    except REJECTIONS as error:
        outcome = next(
            outcome for error_type, outcome in OUTCOME_BY_ERROR.items() if isinstance(error, error_type)
        )
        audit_rejection(app_context, principal, action, outcome, unit_of_work)
        raise
    row = build_audit_row(principal, unit_of_work.action, "allowed", unit_of_work)
    if deferred_reads is not None:
        deferred_reads.append(row)
        return
    if not writes:
        write_audit(app_context, row)
    context.audited_patient_numbers.add(unit_of_work.patient_number)
