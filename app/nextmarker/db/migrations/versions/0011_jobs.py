"""Reassessment jobs, monitoring snapshots, and an index for the audit log's date filter."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "reassessments",
        sa.Column("reference", sa.Text, primary_key=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("cursor", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True)),
    )
    op.create_table(
        "monitoring_snapshots",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("refresh_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("samples", sa.JSON),
    )
    op.create_index("audit_by_time", "audit", ["at"])
