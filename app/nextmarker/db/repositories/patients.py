"""The `patients` table."""

import datetime as dt
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, or_, select

from nextmarker.db.tables.patients import patient_identifiers, patients
from nextmarker.errors import UnavailableError

MAX_LOOKUP_ATTEMPTS = 5


class PatientRow(NamedTuple):
    number: int
    source: str
    id: str
    name: str | None
    birth_date: dt.date
    baseline_date: dt.date | None
    model: str
    excluded: list[str]
    pending: list[str]
    outcome: dict[str, Any] | None
    created_at: dt.datetime
    revision: str
    baseline_is_inferred: bool
    declined: list[str]
    earlier_answer_count: int
    last_earlier_answer: int
    covariates: dict[str, float | str]
    death_date: dt.date | None
    identifiers: list[dict[str, Any]]
    merged_into: int | None


PATIENT_COLUMNS = tuple(patients.c[PatientRow._fields])
SELECT_BY_PRIMARY_ID = select(*PATIENT_COLUMNS).where(
    patients.c.source == bindparam("source"), patients.c.id == bindparam("patient_id")
)
SELECT_BY_ANY_ID = select(*PATIENT_COLUMNS).where(
    patients.c.number
    == func.coalesce(
        select(patient_identifiers.c.patient_number)
        .where(
            patient_identifiers.c.source == bindparam("source"),
            patient_identifiers.c.id == bindparam("patient_id"),
        )
        .scalar_subquery(),
        SELECT_BY_PRIMARY_ID.with_only_columns(patients.c.number).correlate(None).scalar_subquery(),
    )
)
LOCK_BY_ANY_ID = SELECT_BY_ANY_ID.with_for_update()
INSERT_PATIENT = patients.insert().returning(*PATIENT_COLUMNS)
UPDATE_BY_NUMBER = patients.update().where(patients.c.number == bindparam("patient_number"))


def find_patient(
    connection: Connection, source: str, patient_id: str, *, for_update: bool = False
) -> PatientRow | None:
    """The record that `patient_id` identifies: for a merged record's id, the surviving one."""
    parameters = {"source": source, "patient_id": patient_id}
    query = LOCK_BY_ANY_ID if for_update else SELECT_BY_ANY_ID
    for _ in range(MAX_LOOKUP_ATTEMPTS):
        if (values := connection.execute(query, parameters).first()) is None:
            return None
        row = PatientRow(*values)
        # On PostgreSQL the id may have moved to another record while this statement waited for the lock.
        has_id = patient_id == row.id or any(patient_id == other["id"] for other in row.identifiers)
        if has_id and row.merged_into is None:
            return row
    raise UnavailableError("The record is being merged. Try again shortly.")


def load_merged_patient(connection: Connection, source: str, primary_id: str) -> PatientRow:
    """The merged record itself, locked."""
    parameters = {"source": source, "patient_id": primary_id}
    return PatientRow(*connection.execute(SELECT_BY_PRIMARY_ID.with_for_update(), parameters).one())


def iterate_batches(
    connection: Connection, source: str, model_name: str, batch_size: int
) -> Iterator[list[PatientRow]]:
    """The patients on any version of the model, in order of registration, without merged records."""
    model = patients.c.model
    query = select(*PATIENT_COLUMNS).where(
        patients.c.source == source,
        patients.c.merged_into.is_(None),
        or_(model == model_name, model.startswith(f"{model_name}@", autoescape=True)),
    )
    result = connection.execute(
        query.order_by(patients.c.number), execution_options={"yield_per": batch_size}
    )
    for rows in result.partitions(batch_size):
        yield [PatientRow(*row) for row in rows]


def find_id(connection: Connection, number: int | None) -> str | None:
    return connection.scalar(select(patients.c.id).where(patients.c.number == number))


def insert_patient(connection: Connection, **values: Any) -> PatientRow:
    return PatientRow(*connection.execute(INSERT_PATIENT, values).one())


def update_patient(connection: Connection, number: int, **values: Any) -> None:
    connection.execute(UPDATE_BY_NUMBER, values | {"patient_number": number})


def delete_patients(connection: Connection, source: str, primary_ids: Collection[str]) -> None:
    connection.execute(patients.delete().where(patients.c.source == source, patients.c.id.in_(primary_ids)))
