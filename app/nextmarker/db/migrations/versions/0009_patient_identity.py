"""Covariates, a death date beside the outcome, further identifiers, and merges of duplicate records."""

import datetime as dt

import sqlalchemy as sa
from alembic import op

from nextmarker.db.tables.base import Moment, Number

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("patients", sa.Column("covariates", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("patients", sa.Column("death_date", sa.Date))
    op.add_column("patients", sa.Column("identifiers", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("patients", sa.Column("merged_into", Number))
    op.create_table(
        "patient_identifiers",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        _build_patient_number_column(),
        sa.Column("last_earlier_answer", Number, nullable=False),
    )
    op.create_index("identifiers_of_patient", "patient_identifiers", ["patient_number"])
    op.create_table(
        "patient_merges",
        sa.Column("number", Number, primary_key=True),
        _build_patient_number_column(),
        _build_patient_number_column("duplicate_number"),
        sa.Column("duplicate_id", sa.Text, nullable=False),
        sa.Column("merged_at", Moment, nullable=False),
        sa.Column("merged_by", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("conflicts", sa.JSON, nullable=False),
        sa.Column("changes", sa.JSON, nullable=False),
        sa.Column("undone_at", Moment),
    )
    op.create_index("merges_of_patient", "patient_merges", ["patient_number"])
    op.create_index("merges_of_duplicate", "patient_merges", ["duplicate_number"])
    _backfill_death_dates(op.get_bind())


def _build_patient_number_column(name: str = "patient_number") -> sa.Column[int]:
    foreign_key = sa.ForeignKey("patients.number", ondelete="CASCADE")
    return sa.Column(name, Number, foreign_key, nullable=False)


def _backfill_death_dates(connection: sa.Connection) -> None:
    patients = sa.table(
        "patients", sa.column("number"), sa.column("outcome", sa.JSON), sa.column("death_date", sa.Date)
    )
    rows = connection.execute(
        sa.select(*patients.c["number", "outcome"]).where(patients.c.outcome.is_not(None))
    )
    updates = [
        {"row_number": number, "death_date": dt.date.fromisoformat(outcome["date"])}
        for number, outcome in rows
        if outcome["kind"] == "death"
    ]
    if updates:
        connection.execute(patients.update().where(patients.c.number == sa.bindparam("row_number")), updates)
