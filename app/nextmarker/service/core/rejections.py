"""Links the audit entry of a rejected request to the patient whom the request named."""

from sqlalchemy import Connection

from nextmarker.db.repositories import assessments, patients


def find_subject_numbers(
    connection: Connection, source: str, patient_id: str | None, assessment_id: str | None
) -> dict[str, int | None]:
    """Return the `patient_number` and `assessment_number` that put an audit entry in a patient's trail."""
    patient_number = assessment_number = None
    if assessment_id is not None and (row := assessments.find_assessment(connection, source, assessment_id)):
        assessment_number, patient_id = row.number, row.patient_id
    if patient_id is not None:
        if patient := patients.find_patient(connection, source, patient_id):
            patient_number = patient.number
        elif assessment_number is None:
            # A person with no record is reached through the latest answer filed under the id.
            scope = assessments.AnswerScope(source, {patient_id: 0}, "all")
            assessment_number = assessments.find_last_number(connection, scope)
    return {"patient_number": patient_number, "assessment_number": assessment_number}


def find_subject_ids(
    connection: Connection, patient_number: int | None, assessment_number: int | None
) -> tuple[str | None, str | None]:
    """Map row numbers to ids. Call it before a rollback, after which SQLite reuses the numbers."""
    return patients.find_id(connection, patient_number), assessments.find_id(connection, assessment_number)
