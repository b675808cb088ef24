"""Cutoffs of recent erasures, and one scrub of what earlier erasures left in a SQLite file."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "erasures",
        sa.Column("bucket", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("cutoff", sa.Double, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "INSERT INTO facts SELECT 'scrub_request', 'migration' "
            "WHERE EXISTS (SELECT 1 FROM audit WHERE action = 'erase-patient' AND outcome = 'allowed')"
        )
