"""The `reassessments` table: one leased job for each model reference."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select

from nextmarker.db.database import upsert_row
from nextmarker.db.repositories.worklist import build_retired_filter, join_assessments
from nextmarker.db.tables.jobs import reassessments
from nextmarker.db.tables.patients import patients, recommendations

IS_OPEN = reassessments.c.finished_at.is_(None)
IS_ASSESSABLE = and_(patients.c.outcome.is_(None), patients.c.merged_into.is_(None))


class PatientKey(NamedTuple):
    number: int
    source: str
    id: str


class ProgressRow(NamedTuple):
    started_at: datetime
    finished_at: datetime | None
    patient_count: int
    pending_count: int


SELECT_KEYS = select(*patients.c[PatientKey._fields]).order_by(patients.c.number)


def restart_job(connection: Connection, reference: str, delay_seconds: float = 0) -> None:
    """Replace any earlier job for `reference`, and revoke its lease. A delay is a lease without a worker."""
    now = datetime.now(UTC)
    upsert_row(
        connection,
        reassessments,
        reference=reference,
        started_at=now,
        finished_at=None,
        cursor=0,
        worker_id="" if delay_seconds else None,
        lease_expires_at=now + timedelta(seconds=delay_seconds) if delay_seconds else None,
    )


def list_open_references(connection: Connection) -> list[str]:
    return list(connection.scalars(select(reassessments.c.reference).where(IS_OPEN)))


def list_claimable_references(connection: Connection, worker_id: str) -> list[str]:
    query = select(reassessments.c.reference).where(_build_claimable_filter(worker_id))
    return list(connection.scalars(query.order_by(reassessments.c.started_at)))


def acquire_lease(connection: Connection, reference: str, worker_id: str, seconds: float) -> int | None:
    """Return the cursor, or None if the job is finished or leased to another worker. Locks the row."""
    return connection.scalar(
        reassessments.update()
        .where(reassessments.c.reference == reference, _build_claimable_filter(worker_id))
        .values(worker_id=worker_id, lease_expires_at=datetime.now(UTC) + timedelta(seconds=seconds))
        .returning(reassessments.c.cursor)
    )


def save_progress(connection: Connection, reference: str, cursor: int, *, is_finished: bool) -> None:
    values = {"cursor": cursor, "finished_at": datetime.now(UTC) if is_finished else None}
    connection.execute(reassessments.update().where(reassessments.c.reference == reference), values)


def list_pending_patients(
    connection: Connection, reference: str, cursor: int, limit: int
) -> list[PatientKey]:
    query = SELECT_KEYS.where(patients.c.model == reference, IS_ASSESSABLE, patients.c.number > cursor)
    return [PatientKey(*row) for row in connection.execute(query.limit(limit))]


def list_assessable_ids(connection: Connection, source: str, reference: str) -> list[str]:
    query = SELECT_KEYS.where(patients.c.source == source, patients.c.model == reference, IS_ASSESSABLE)
    return [row.id for row in connection.execute(query)]


def list_patients_with_retired_advice(connection: Connection, reference: str, limit: int) -> list[PatientKey]:
    query = join_assessments(SELECT_KEYS.join_from(recommendations, patients)).where(
        patients.c.model == reference, IS_ASSESSABLE, build_retired_filter(connection)
    )
    return [PatientKey(*row) for row in connection.execute(query.limit(limit))]


def find_progress(connection: Connection, source: str, reference: str) -> ProgressRow | None:
    """The counts cover the patients of `source` only."""
    job = connection.execute(select(reassessments).where(reassessments.c.reference == reference)).first()
    if job is None:
        return None
    patient_count, pending_count = connection.execute(
        select(func.count(), func.count().filter(patients.c.number > job.cursor)).where(
            patients.c.source == source, patients.c.model == reference, IS_ASSESSABLE
        )
    ).one()
    return ProgressRow(
        job.started_at, job.finished_at, patient_count, 0 if job.finished_at else pending_count
    )


def count_pending_patients(connection: Connection, source: str) -> int:
    """Over all open jobs."""
    progress_rows = (find_progress(connection, source, name) for name in list_open_references(connection))
    return sum(row.pending_count for row in progress_rows if row)


def _build_claimable_filter(worker_id: str) -> ColumnElement[bool]:
    return IS_OPEN & or_(
        reassessments.c.worker_id.is_(None),
        reassessments.c.worker_id == worker_id,
        reassessments.c.lease_expires_at < datetime.now(UTC),
    )
