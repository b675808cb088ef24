"""The last step of every command on a record: reassess it, and set the audit entry's action and details."""

from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.records.output_schemas import SavedPatient, SavedVisit, Visit
from nextmarker.service.records.patient_record import PatientRecord


def record_unchanged(unit_of_work: UnitOfWork) -> None:
    """Audit a command that stored nothing under an action of its own."""
    unit_of_work.action, unit_of_work.details = "save-without-change", {"attempted": unit_of_work.action}


def finish_patient_command(record: PatientRecord) -> SavedPatient:
    if record.is_changed:
        record.unit_of_work.details = {"fields": sorted(record.changed_fields)}
    else:
        record_unchanged(record.unit_of_work)
    assessed, patient = assess_record(record), record.patient
    return SavedPatient(assessed.assessment, assessed.reason, patient, record.is_changed, patient.revision)


def finish_visit_command(record: PatientRecord, visit: Visit) -> SavedVisit:
    if not record.is_changed:
        record_unchanged(record.unit_of_work)
    assessed = assess_record(record)
    return SavedVisit(assessed.assessment, assessed.reason, visit, record.is_changed, record.patient.revision)
