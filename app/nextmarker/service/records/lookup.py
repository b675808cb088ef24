"""Resolves a patient id or a model reference inside a transaction."""

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.repositories import identifiers, patients
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.unit_of_work import UnitOfWork

UNKNOWN_PATIENT_MESSAGE = "No patient has that id."


def find_patient(unit_of_work: UnitOfWork, patient_id: str) -> PatientRow | None:
    """A write transaction locks the row, which serializes the changes to one patient."""
    principal = unit_of_work.principal
    row = patients.find_patient(
        unit_of_work.connection, principal.source, patient_id, for_update=unit_of_work.writes
    )
    unit_of_work.patient_number = row.number if row else None
    # A sign-in that is limited to one patient covers all of that patient's ids.
    ids = [row.id, *(identifier["id"] for identifier in row.identifiers)] if row else []
    if principal.only_patient not in ids:
        principal.require_patient(patient_id)
    return row


def load_answer_scope(unit_of_work: UnitOfWork, row: PatientRow) -> AnswerScope:
    """The answers filed under each of the patient's ids since it was registered."""
    thresholds = identifiers.load_thresholds(unit_of_work.connection, row.number) if row.identifiers else {}
    return AnswerScope(row.source, {row.id: row.last_earlier_answer} | thresholds)


def find_answer_scope(unit_of_work: UnitOfWork, patient_id: str) -> AnswerScope:
    """Every answer filed under the person whom `patient_id` identifies, with or without a record."""
    row = find_patient(unit_of_work, patient_id)
    thresholds = load_answer_scope(unit_of_work, row).thresholds if row else {patient_id: 0}
    return AnswerScope(unit_of_work.principal.source, thresholds, "all")


def resolve_prognosis_model(unit_of_work: UnitOfWork, reference: str) -> Artifact[PrognosisModel]:
    artifact = unit_of_work.context.model_registry.resolve_reference(
        unit_of_work.connection, reference, writable=unit_of_work.writes
    )
    return require_model_kind(artifact, PrognosisModel)
