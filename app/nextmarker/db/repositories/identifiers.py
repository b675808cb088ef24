"""Further ids of patients, and the merges of duplicate records."""

import datetime as dt
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from nextmarker.db.tables.patients import (
    patient_identifiers,
    patient_merges,
    patients,
    receipts,
    removed_identifiers,
    test_events,
    visits,
)


class MergeRow(NamedTuple):
    number: int
    duplicate_id: str
    merged_at: dt.datetime
    merged_by: str
    reason: str
    conflicts: list[dict[str, Any]]
    changes: dict[str, Any]
    undone_at: dt.datetime | None


class RemovedIdentifierRow(NamedTuple):
    id: str
    last_earlier_answer: int
    last_answer: int


def load_thresholds(connection: Connection, patient_number: int) -> dict[str, int]:
    """`last_earlier_answer` by id."""
    query = select(*patient_identifiers.c["id", "last_earlier_answer"])
    rows = connection.execute(query.where(patient_identifiers.c.patient_number == patient_number))
    return {row.id: row.last_earlier_answer for row in rows}


def insert_identifier(
    connection: Connection, source: str, patient_id: str, patient_number: int, last_earlier_answer: int
) -> None:
    row = {"source": source, "id": patient_id, "patient_number": patient_number}
    connection.execute(patient_identifiers.insert(), row | {"last_earlier_answer": last_earlier_answer})


def move_identifiers(connection: Connection, source: str, ids: Collection[str], patient_number: int) -> None:
    statement = patient_identifiers.update().values(patient_number=patient_number)
    connection.execute(
        statement.where(patient_identifiers.c.source == source, patient_identifiers.c.id.in_(ids))
    )


def delete_identifier(connection: Connection, source: str, patient_id: str) -> None:
    columns = patient_identifiers.c
    connection.execute(patient_identifiers.delete().where(columns.source == source, columns.id == patient_id))


def insert_removed_identifier(connection: Connection, patient_number: int, row: RemovedIdentifierRow) -> None:
    connection.execute(removed_identifiers.insert(), row._asdict() | {"patient_number": patient_number})


def list_removed_identifiers(
    connection: Connection, patient_numbers: Collection[int]
) -> list[RemovedIdentifierRow]:
    query = select(*removed_identifiers.c[RemovedIdentifierRow._fields])
    rows = connection.execute(query.where(removed_identifiers.c.patient_number.in_(patient_numbers)))
    return [RemovedIdentifierRow(*row) for row in rows]


def list_record_numbers(connection: Connection, source: str, ids: Collection[str]) -> list[int]:
    """The number of each record, merged or not, whose primary id is in `ids`."""
    query = select(patients.c.number).where(patients.c.source == source, patients.c.id.in_(ids))
    return list(connection.scalars(query))


def list_test_event_numbers(connection: Connection, patient_number: int) -> list[int]:
    query = select(test_events.c.number).where(test_events.c.patient_number == patient_number)
    return list(connection.scalars(query))


def move_history(
    connection: Connection,
    from_number: int,
    to_number: int,
    visit_ids: Collection[str],
    test_event_numbers: Collection[int],
) -> None:
    """Move every revision of the visits, their receipts and the test events to another patient."""
    used_keys = select(receipts.c.key).where(receipts.c.patient_number == to_number).correlate(None)
    for table, condition in (
        (visits, visits.c.id.in_(visit_ids)),
        (receipts, receipts.c.visit_id.in_(visit_ids) & receipts.c.key.not_in(used_keys)),
        (test_events, test_events.c.number.in_(test_event_numbers)),
    ):
        statement = table.update().where(table.c.patient_number == from_number, condition)
        connection.execute(statement.values(patient_number=to_number))


def insert_merge(connection: Connection, **values: Any) -> None:
    connection.execute(patient_merges.insert(), values)


def list_merges(connection: Connection, patient_number: int) -> list[MergeRow]:
    """Oldest first."""
    query = select(*patient_merges.c[MergeRow._fields]).where(
        patient_merges.c.patient_number == patient_number
    )
    return [MergeRow(*row) for row in connection.execute(query.order_by(patient_merges.c.number))]


def list_undone_merges(connection: Connection, duplicate_number: int) -> list[tuple[int, MergeRow]]:
    """Each with the number of the record that survived it."""
    query = select(patient_merges.c.patient_number, *patient_merges.c[MergeRow._fields]).where(
        patient_merges.c.duplicate_number == duplicate_number, patient_merges.c.undone_at.is_not(None)
    )
    return [(row[0], MergeRow(*row[1:])) for row in connection.execute(query)]


def update_merge(connection: Connection, merge_number: int, **values: Any) -> None:
    connection.execute(patient_merges.update().where(patient_merges.c.number == merge_number), values)


def delete_merge(connection: Connection, merge_number: int) -> None:
    connection.execute(patient_merges.delete().where(patient_merges.c.number == merge_number))
