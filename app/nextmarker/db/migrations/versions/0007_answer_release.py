"""The release that gave each logged answer. Existing rows are from 0.1.0, the only earlier release."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("assessments", sa.Column("release", sa.Text, nullable=False, server_default="0.1.0"))
