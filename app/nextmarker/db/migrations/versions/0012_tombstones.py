"""Keyed hashes of erased ids, and the answers that were filed under identifiers that were later removed."""

import secrets

import sqlalchemy as sa
from alembic import op

from nextmarker.db.tables.base import Number

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.drop_table("erasures")
    op.create_table(
        "erasure_cutoffs",
        sa.Column("id_hash", sa.Text, primary_key=True),
        sa.Column("cutoff", sa.Double, nullable=False),
    )
    op.create_table("tombstones", sa.Column("id_hash", sa.Text, primary_key=True))
    facts = sa.table("facts", sa.column("name"), sa.column("value"))
    op.execute(facts.insert().values(name="erasure_key", value=secrets.token_hex(32)))
    op.create_table(
        "removed_identifiers",
        sa.Column(
            "patient_number", Number, sa.ForeignKey("patients.number", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("last_answer", Number, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("last_earlier_answer", Number, nullable=False),
    )
