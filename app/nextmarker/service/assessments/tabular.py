"""Differentials and screenings: submitting one idempotently, continuing one, and reading one back."""

import hashlib
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.model_kinds import MODEL_KINDS
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories.assessments import AssessmentRow, Purpose
from nextmarker.errors import InputError, NotFoundError, SilentModeError
from nextmarker.service.assessments.from_request import SILENT_REASON, compute_answer
from nextmarker.service.assessments.history import LogEntry, get_logged_row, parse_log_entry
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.request_context import get_request_context
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.lookup import find_answer_scope, find_patient
from nextmarker.service.records.output_schemas import Patient, Visit
from nextmarker.service.records.stored_record import StoredRecord

MAX_SUCCESSOR_CANDIDATES = 100


@dataclass(frozen=True)
class PatientVisits:
    patient: Patient
    visits: list[Visit]


@dataclass(frozen=True)
class TabularAnswer:
    entry: LogEntry
    patient_id: str | None
    record: PatientVisits | None
    """None unless the answer was filed under a patient who was registered at the time."""
    successor_id: str | None
    """The latest answer under the same patient that continues this one."""


def read_patient_visits(context: AppContext, principal: Principal, patient_id: str) -> PatientVisits:
    with open_unit_of_work(context, principal, "read-patient", CLINICAL_ROLES, writes=False) as unit_of_work:
        record = StoredRecord(unit_of_work, patient_id)
        return PatientVisits(record.patient, record.visits)


def read_tabular_answer(
    context: AppContext, principal: Principal, kind: str, answer_id: str
) -> TabularAnswer:
    with open_unit_of_work(
        context, principal, "read-assessment", CLINICAL_ROLES, writes=False
    ) as unit_of_work:
        row = get_logged_row(unit_of_work, answer_id)
        if not _is_visible(row, kind):
            raise NotFoundError(f"No {kind} has that id.")
        if row.patient_id is None:
            return TabularAnswer(parse_log_entry(row), None, None, None)
        scope, patient_visits = find_answer_scope(unit_of_work, row.patient_id), None
        if unit_of_work.patient_number is not None and row.number > scope.thresholds[row.patient_id]:
            record = StoredRecord(unit_of_work, row.patient_id)
            patient_visits = PatientVisits(record.patient, record.visits)
        candidates = assessment_repository.list_assessments(
            unit_of_work.connection, scope, purposes=["request"], kinds=[kind], limit=MAX_SUCCESSOR_CANDIDATES
        )
    successor_ids = (other.id for other in candidates if from_json(other.request).get("continues") == row.id)
    return TabularAnswer(parse_log_entry(row), row.patient_id, patient_visits, next(successor_ids, None))


def submit_features(
    context: AppContext, principal: Principal, kind: str, request: FeatureRequest, idempotency_key: str
) -> str:
    """Log an answer and return its id. The same `idempotency_key` and `request` give the same id again."""
    answer_id = hashlib.sha256(to_json([principal.source, idempotency_key, request])).hexdigest()[:32]
    with open_unit_of_work(context, principal, "assess", CLINICAL_ROLES) as unit_of_work:
        if request.patient is not None:
            find_patient(unit_of_work, request.patient)
        _check_predecessor(unit_of_work, kind, request)
        registry = context.model_registry
        artifact = require_model_kind(
            registry.resolve_reference(unit_of_work.connection, request.model), MODEL_KINDS[kind].model
        )
        policy = registry.get_policy(artifact.name)
        is_silent = context.settings.silent.covers(principal.source, artifact.name)
        purpose: Purpose = "silent" if is_silent else "request"
        logged = compute_answer(principal, request.patient, purpose, artifact, request, policy)
        answer_json = to_json({**logged.answer, "id": answer_id}).decode()
        row = logged.row | {"id": answer_id, "at": context.get_current_time(), "answer": answer_json}
        if not assessment_repository.insert_assessment_if_absent(unit_of_work.connection, row):
            unit_of_work.action = "read-assessment"
        stored_row = assessment_repository.find_assessment(
            unit_of_work.connection, principal.source, answer_id
        )
        unit_of_work.assessment_number = stored_row.number if stored_row else None
    if is_silent:
        get_request_context().is_rejection_audited = True
        raise SilentModeError(SILENT_REASON)
    return answer_id


def check_continuation(context: AppContext, principal: Principal, kind: str, request: FeatureRequest) -> None:
    """Validate `request.continues` for a request that is logged by `answer_request`."""
    with context.database.open_read_transaction() as connection:
        _check_predecessor(UnitOfWork(context, principal, connection, False, "assess"), kind, request)


def _check_predecessor(unit_of_work: UnitOfWork, kind: str, request: FeatureRequest) -> None:
    if request.continues is None:
        return
    row = assessment_repository.find_assessment(
        unit_of_work.connection, unit_of_work.principal.source, request.continues
    )
    patient_ids = find_answer_scope(unit_of_work, request.patient).thresholds if request.patient else {}
    if row is None or not _is_visible(row, kind) or row.patient_id not in (None, *patient_ids):
        raise InputError(
            f"`continues` must be the id of a {kind} of the same patient, or of none.", "continues"
        )


def _is_visible(row: AssessmentRow, kind: str) -> bool:
    return row.kind == kind and row.purpose == "request"
