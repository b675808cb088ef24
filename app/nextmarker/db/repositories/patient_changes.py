"""The `patient_changes` table, as an erasure edits it."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from nextmarker.db.tables.patients import patient_changes


class ChangeRow(NamedTuple):
    number: int
    before: dict[str, Any]
    after: dict[str, Any]


def find_last_number(connection: Connection, patient_number: int) -> int | None:
    query = select(func.max(patient_changes.c.number))
    return connection.scalar(query.where(patient_changes.c.patient_number == patient_number))


def list_changes(
    connection: Connection, patient_number: int, after_number: int, last_number: int
) -> list[ChangeRow]:
    query = select(*patient_changes.c[ChangeRow._fields]).where(
        patient_changes.c.patient_number == patient_number,
        patient_changes.c.number.between(after_number + 1, last_number),
    )
    return [ChangeRow(*row) for row in connection.execute(query)]


def replace_values(connection: Connection, row: ChangeRow) -> None:
    """Deletes the row if `before` equals `after`."""
    is_row = patient_changes.c.number == row.number
    if row.before == row.after:
        connection.execute(patient_changes.delete().where(is_row))
    else:
        connection.execute(patient_changes.update().where(is_row).values(before=row.before, after=row.after))
