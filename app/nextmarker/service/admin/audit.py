"""Reading and exporting the audit log."""

import csv
import datetime as dt
import io
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_json

from nextmarker.clinical.common.values import escape_formula
from nextmarker.db.repositories.audit import AuditQuery, AuditRow, list_entries
from nextmarker.errors import InputError
from nextmarker.service.core.audit_actions import describe_action, list_stored_names
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.pagination import PAGE_SIZE, Page
from nextmarker.service.core.principal import AUDIT_ROLES, Principal
from nextmarker.service.core.unit_of_work import AuditOutcome, UnitOfWork, open_unit_of_work
from nextmarker.service.records.lookup import find_answer_scope

MAX_EXPORT_ROWS = 100_000
CSV_COLUMNS = (
    "number",
    "at",
    "actor",
    "key_id",
    "source",
    "action",
    "description",
    "outcome",
    "patient",
    "assessment",
    "details",
)


@dataclass(frozen=True)
class AuditEntry:
    """`patient` and `assessment` are looked up for the reader's own source, and are null after an erasure."""

    number: int
    at: dt.datetime
    actor: str | None
    key_id: str | None
    source: str | None
    action: str
    outcome: AuditOutcome
    patient_number: int | None
    assessment_number: int | None
    details: dict[str, Any] | None
    patient: str | None
    assessment: str | None
    description: str
    """`action` in plain language."""


@dataclass(frozen=True)
class AuditFilter:
    """A field that is None does not filter. Dates are inclusive, in the site's time zone."""

    patient: str | None = None
    actor: str | None = None
    """The exact name."""
    person: str | None = None
    """A substring of the name, or a key id."""
    action: str | None = None
    outcome: AuditOutcome | None = None
    since: dt.date | None = None
    until: dt.date | None = None


def read_audit(
    context: AppContext,
    principal: Principal,
    filters: AuditFilter,
    after: int | None = None,
    limit: int = PAGE_SIZE,
) -> Page[AuditEntry]:
    """Newest first."""
    with open_unit_of_work(context, principal, "read-audit", AUDIT_ROLES, writes=False) as unit_of_work:
        rows = list_entries(unit_of_work.connection, _build_query(unit_of_work, filters), after, limit + 1)
    return Page(list(map(_build_entry, rows[:limit])), rows[limit - 1].number if len(rows) > limit else None)


def export_audit(context: AppContext, principal: Principal, filters: AuditFilter) -> bytes:
    """CSV of the principal's source and of unauthenticated requests, with a byte order mark for Excel."""
    with open_unit_of_work(context, principal, "export-audit", AUDIT_ROLES, writes=False) as unit_of_work:
        query = replace(_build_query(unit_of_work, filters), excludes_other_sources=True)
        rows = list_entries(unit_of_work.connection, query, None, MAX_EXPORT_ROWS + 1)
        if len(rows) > MAX_EXPORT_ROWS:
            raise InputError(
                f"An export holds at most {MAX_EXPORT_ROWS:,} entries. Choose a shorter period.", "since"
            )
        unit_of_work.details = {"entries": len(rows)}
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(CSV_COLUMNS)
    for entry in map(_build_entry, rows):
        values = vars(entry) | {
            "at": entry.at.astimezone(context.settings.time_zone).isoformat(timespec="seconds"),
            "details": entry.details and to_json(entry.details).decode(),
        }
        writer.writerow(escape_formula(str(values[name] or "")) for name in CSV_COLUMNS)
    return file.getvalue().encode("utf-8-sig")


def _build_entry(row: AuditRow) -> AuditEntry:
    return AuditEntry(*row, description=describe_action(row.action))


def _build_query(unit_of_work: UnitOfWork, filters: AuditFilter) -> AuditQuery:
    if filters.since and filters.until and filters.since > filters.until:
        raise InputError("The last date must not be before the first.", "until")

    def get_midnight(date: dt.date, days_later: int) -> dt.datetime:
        date += dt.timedelta(days_later)
        return dt.datetime.combine(date, dt.time(), unit_of_work.context.settings.time_zone).astimezone()

    scope = None if filters.patient is None else find_answer_scope(unit_of_work, filters.patient)
    return AuditQuery(
        unit_of_work.principal.source,
        answer_scope=scope,
        actor=filters.actor,
        person=filters.person,
        actions=None if filters.action is None else list_stored_names(filters.action),
        outcome=filters.outcome,
        start=get_midnight(filters.since, 0) if filters.since else None,
        end=get_midnight(filters.until, 1) if filters.until else None,
    )
