"""Statements on page sessions that the record's use cases need."""

from sqlalchemy import Connection

from nextmarker.db.tables.sessions import sessions


def delete_patient_sessions(connection: Connection, patient_number: int) -> None:
    """Ends the sessions that an EHR launched for this patient."""
    connection.execute(sessions.delete().where(sessions.c.patient_number == patient_number))
