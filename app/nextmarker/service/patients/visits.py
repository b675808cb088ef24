"""Recording, amending and retracting visits and their measurements."""

import hashlib
from typing import Any

from pydantic_core import from_json
from sqlalchemy import select

from nextmarker.clinical.prognosis.request import Result
from nextmarker.clinical.prognosis.timeline import RESULT_FIELDS
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.tables.patients import receipts
from nextmarker.errors import InputError, NotFoundError
from nextmarker.service.assessments.saving import finish_visit_command, record_unchanged
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.input_schemas import MeasurementAmendment, VisitAmendment, VisitEntry
from nextmarker.service.records.output_schemas import RecordedResult, SavedVisit, Visit, VisitList
from nextmarker.service.records.patient_record import PatientRecord, create_recorded_result
from nextmarker.service.records.record_checks import check_result


def record_visit(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    entry: VisitEntry,
    idempotency_key: str | None = None,
    *,
    expected_revision: str | None = None,
) -> SavedVisit:
    """The visit, its assessment and its receipt commit together or not at all."""
    with open_unit_of_work(context, principal, "record-visit", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        if idempotency_key is not None and (
            first_response := _find_idempotent_response(record, idempotency_key, entry)
        ):
            record_unchanged(unit_of_work)
            return first_response
        record.check_revision(expected_revision)  # Not before: a retry carries the revision that it replaced.
        visit = record.add_visit(
            entry.date, list(map(create_recorded_result, entry.measurements)), entry.undiagnosed_at
        )
        saved = finish_visit_command(record, visit)
        if idempotency_key is not None:
            receipt = {
                "patient_number": record.number,
                "key": idempotency_key,
                "fingerprint": _compute_fingerprint(entry),
                "visit_id": visit.id,
                "assessment_id": saved.assessment and saved.assessment["id"],
                "reason": saved.reason,
            }
            unit_of_work.connection.execute(receipts.insert(), receipt)
        return saved


def list_visits(context: AppContext, principal: Principal, patient_id: str) -> VisitList:
    with open_unit_of_work(context, principal, "list-visits", CLINICAL_ROLES, writes=False) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        return VisitList(record.visits, record.patient.revision)


def amend_visit(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    visit_id: str,
    amendment: VisitAmendment,
    *,
    expected_revision: str | None = None,
) -> SavedVisit:
    with open_unit_of_work(context, principal, "amend-visit", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        visit = record.get_visit(visit_id)
        changed: dict[str, Any] = amendment.model_dump(include={"undiagnosed_at"}, exclude_unset=True)
        if amendment.date is not None:
            changed["date"] = amendment.date
        if amendment.measurements is not None:
            changed["measurements"] = [
                _merge_amended_result(visit, result) for result in amendment.measurements
            ]
        return finish_visit_command(record, record.revise_visit(visit, amendment.reason, **changed))


def retract_visit(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    visit_id: str,
    reason: str,
    *,
    expected_revision: str | None = None,
) -> SavedVisit:
    with open_unit_of_work(context, principal, "retract-visit", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        return finish_visit_command(
            record, record.revise_visit(record.get_visit(visit_id), reason, retracted=True)
        )


def amend_measurement(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    measurement_id: str,
    amendment: MeasurementAmendment,
    *,
    expected_revision: str | None = None,
) -> SavedVisit:
    sent_fields = amendment.model_dump(include=RESULT_FIELDS, exclude_unset=True)
    changed = {
        name: value
        for name, value in sent_fields.items()
        if value is not None or name not in ("marker", "value")
    }
    with open_unit_of_work(context, principal, "amend-measurement", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        visit, previous_result = _find_measurement(record, measurement_id)
        if changed.get("marker", previous_result.marker) != previous_result.marker:
            changed = {"unit": None, "assay": None} | changed  # Those stored belong to the previous marker.
        amended_result = previous_result.model_copy(update=changed)
        if amended_result != previous_result and (model := record.find_model()):
            check_result(model, amended_result)  # Here, so that an error names this request's field.
        measurements = [
            amended_result if result is previous_result else result for result in visit.measurements
        ]
        return finish_visit_command(
            record, record.revise_visit(visit, amendment.reason, measurements=measurements)
        )


def retract_measurement(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    measurement_id: str,
    reason: str,
    *,
    expected_revision: str | None = None,
) -> SavedVisit:
    with open_unit_of_work(context, principal, "retract-measurement", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        visit, previous_result = _find_measurement(record, measurement_id)
        remaining = [result for result in visit.measurements if result is not previous_result]
        return finish_visit_command(record, record.revise_visit(visit, reason, measurements=remaining))


def _merge_amended_result(visit: Visit, result: Result) -> RecordedResult:
    """An amended result keeps its id and its origin, and its unit and assay unless they are sent."""
    for previous_result in visit.measurements:
        if previous_result.marker == result.marker:
            return previous_result.model_copy(
                update=result.model_dump(exclude={"unit", "assay"} - result.model_fields_set)
            )
    return create_recorded_result(result)


def _find_measurement(record: PatientRecord, measurement_id: str) -> tuple[Visit, RecordedResult]:
    for visit in record.visits:
        for result in visit.measurements:
            if result.id == measurement_id:
                return visit, result
    raise NotFoundError("This patient has no measurement with that id, or it was retracted.")


def _compute_fingerprint(entry: VisitEntry) -> str:
    return hashlib.sha256(entry.model_dump_json(exclude_none=True).encode()).hexdigest()


def _find_idempotent_response(record: PatientRecord, key: str, entry: VisitEntry) -> SavedVisit | None:
    connection = record.unit_of_work.connection
    query = select(receipts).where(receipts.c.patient_number == record.number, receipts.c.key == key)
    receipt = connection.execute(query).first()
    if receipt is None:
        return None
    if receipt.fingerprint != _compute_fingerprint(entry):
        raise InputError("This key was already used with another body.", "Idempotency-Key")
    first_revision = next(visit for visit in record.revisions if visit.id == receipt.visit_id)
    row = assessment_repository.find_assessment(
        connection, record.patient.source, receipt.assessment_id or ""
    )
    assessment = from_json(row.answer) if row else None
    return SavedVisit(assessment, receipt.reason, first_revision, False, record.patient.revision)
