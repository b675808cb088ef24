"""Delta compression of large logged answers. Existing rows stay as text."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("assessments", sa.Column("delta", sa.LargeBinary))
    op.add_column("assessments", sa.Column("delta_index", sa.Integer))
    # Alembic would rebuild a SQLite table to add a foreign key.
    number_type = "INTEGER" if op.get_bind().dialect.name == "sqlite" else "BIGINT"
    op.execute(
        f"ALTER TABLE assessments ADD COLUMN base_number {number_type} REFERENCES assessments (number)"
    )
    has_base = sa.text("base_number IS NOT NULL")
    op.create_index(
        "assessments_of_base",
        "assessments",
        ["base_number"],
        sqlite_where=has_base,
        postgresql_where=has_base,
    )
