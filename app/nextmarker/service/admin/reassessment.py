"""Reassesses a model's patients after an activation or a change of silent mode.

Each batch is one transaction that renews the lease, writes the assessments and advances the cursor. A crash
therefore rolls back all three, and a worker whose lease was taken over writes nothing.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection, exc

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.repositories import reassessments as job_repository
from nextmarker.db.repositories.audit import INSERT_AUDIT
from nextmarker.db.repositories.reassessments import PatientKey
from nextmarker.db.repositories.worklist import build_due_review, replace_recommendation
from nextmarker.errors import NextmarkerError, NotFoundError
from nextmarker.service.admin.silent_mode import check_silent_settings
from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.principal import AUDIT_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, build_audit_row
from nextmarker.service.records.patient_record import PatientRecord

logger = logging.getLogger(__name__)

ACTOR, ACTION = "reassessment", "reassess-patients"
LEASE_SECONDS = 10.0
# On SQLite a batch holds the write lock, for which every request waits. On PostgreSQL it locks its patients.
MAX_BATCH_SECONDS = {"sqlite": 0.015, "postgresql": 0.06}
MAX_BATCH_SIZE = 20


@dataclass(frozen=True)
class ReassessmentProgress:
    """The counts cover the caller's source. `state` is `none` if there has been no reassessment."""

    state: Literal["none", "running", "finished"]
    patients: int = 0
    reassessed: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


def read_progress(context: AppContext, principal: Principal, name: str) -> ReassessmentProgress:
    """Not audited: it names no patient, and clients poll it."""
    principal.require_role(AUDIT_ROLES)
    context.model_registry.get_store(name)
    with context.database.open_read_transaction() as connection:
        row = job_repository.find_progress(connection, principal.source, name)
    if row is None:
        return ReassessmentProgress("none")
    return ReassessmentProgress(
        "finished" if row.finished_at else "running",
        row.patient_count,
        row.patient_count - row.pending_count,
        row.started_at,
        row.finished_at,
    )


def run_next_batch(context: AppContext, worker_id: str) -> bool:
    """Return False if `worker_id` can lease no job."""
    with context.database.open_read_transaction() as connection:
        references = job_repository.list_claimable_references(connection, worker_id)
    for reference in references:
        # The lease rolls back too, so a replica whose store lacks the version leaves the job to another.
        with suppress(NextmarkerError):
            if _run_batch(context, worker_id, reference):
                return True
    return False


def _run_batch(context: AppContext, worker_id: str, reference: str) -> bool:
    with context.database.open_write_transaction() as connection:
        cursor = job_repository.acquire_lease(connection, reference, worker_id, LEASE_SECONDS)
        if cursor is None:
            return False
        # In a rolling restart, a replica that is still silent would finish the job with an empty worklist.
        check_silent_settings(connection, context.settings.silent, reference)
        # An activation restarts the job, so the version cannot change while the job's row is locked.
        artifact = require_model_kind(
            context.model_registry.resolve_reference(connection, reference), PrognosisModel
        )
        keys = job_repository.list_pending_patients(connection, reference, cursor, MAX_BATCH_SIZE)
        # A request that overlapped the activation may have committed retired advice behind the cursor.
        keys = keys or job_repository.list_patients_with_retired_advice(connection, reference, MAX_BATCH_SIZE)
        deadline = time.monotonic() + MAX_BATCH_SECONDS[connection.dialect.name]
        for key in keys:
            _reassess_patient(context, connection, key, reference, artifact)
            cursor = max(cursor, key.number)
            if time.monotonic() > deadline:
                break
        job_repository.save_progress(connection, reference, cursor, is_finished=not keys)
        if not keys:
            row = build_audit_row(None, ACTION, "allowed") | {"actor": ACTOR, "details": {"model": reference}}
            connection.execute(INSERT_AUDIT, row)
    return True


def _reassess_patient(
    context: AppContext,
    connection: Connection,
    key: PatientKey,
    reference: str,
    artifact: Artifact[PrognosisModel],
) -> None:
    unit_of_work = UnitOfWork(context, Principal(ACTOR, "admin", key.source), connection, True, ACTION)
    try:
        record = PatientRecord(unit_of_work, key.id)
    except NotFoundError:  # Erased since the batch was selected.
        return
    if record.patient.model == reference:
        record.artifact = artifact  # Saves a query and a directory listing for each patient.
    try:
        assess_record(record)
    except exc.SQLAlchemyError:
        raise
    except Exception:
        # One failing record must neither stop the job nor leave the worklist.
        logger.exception("Reassessing patient number %d failed. It is listed for review.", key.number)
        replace_recommendation(connection, key.source, record.number, build_due_review(record.today))
