"""Adds and removes further ids of a patient. A source has one namespace for all ids."""

from nextmarker.db.erasures import compute_bucket, lock_bucket
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories import identifiers as identifier_repository
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.db.repositories.identifiers import RemovedIdentifierRow
from nextmarker.errors import ConflictError, InputError, NotFoundError
from nextmarker.service.records.output_schemas import Identifier
from nextmarker.service.records.patient_record import PatientRecord

MAX_IDENTIFIER_COUNT = 100


def add_identifier(record: PatientRecord, patient_id: str, system: str | None = None) -> bool:
    """Return whether the record changed. Answers already filed under `patient_id` stay out of its history."""
    patient, connection = record.patient, record.unit_of_work.connection
    if patient_id in patient.list_ids():
        identifiers = [
            Identifier(patient_id, system, other.is_merged) if other.id == patient_id and system else other
            for other in patient.identifiers
        ]
        return record.update_patient(None, identifiers=identifiers)
    check_identifier_count(len(patient.identifiers) + 1)
    lock_bucket(connection, compute_bucket(patient.source, patient_id))  # Against a concurrent registration.
    if patient_repository.find_patient(connection, patient.source, patient_id):
        raise ConflictError("Another patient has that id. If they are the same person, merge the records.")
    last_number = assessment_repository.find_last_number(
        connection, AnswerScope(patient.source, {patient_id: 0})
    )
    identifier_repository.insert_identifier(
        connection, patient.source, patient_id, record.number, last_number or 0
    )
    return record.update_patient(None, identifiers=[*patient.identifiers, Identifier(patient_id, system)])


def remove_identifier(record: PatientRecord, patient_id: str, reason: str | None = None) -> None:
    """Answers that were filed under `patient_id` leave the record's history, but are erased with it."""
    patient = record.patient
    if patient_id == patient.id:
        raise ConflictError("That is the patient's primary id, which cannot be removed.")
    identifier = next((other for other in patient.identifiers if other.id == patient_id), None)
    if identifier is None:
        raise NotFoundError("This patient has no such identifier.")
    if identifier.is_merged:
        raise ConflictError("That id belongs to a merged record. Undo the merge instead.")
    connection, threshold = record.unit_of_work.connection, record.answer_scope.thresholds[patient_id]
    lock_bucket(connection, compute_bucket(patient.source, patient_id))  # Waits for answers being written.
    scope = AnswerScope(patient.source, {patient_id: threshold})
    if last_number := assessment_repository.find_last_number(connection, scope):
        row = RemovedIdentifierRow(patient_id, threshold, last_number)
        identifier_repository.insert_removed_identifier(connection, record.number, row)
    identifier_repository.delete_identifier(connection, patient.source, patient_id)
    record.update_patient(reason, identifiers=[other for other in patient.identifiers if other != identifier])


def check_identifier_count(identifier_count: int) -> None:
    if identifier_count > MAX_IDENTIFIER_COUNT:
        raise InputError(f"A patient has at most {MAX_IDENTIFIER_COUNT} identifiers.")
