"""The role and source of a session that single sign-on started."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("role", sa.Text))
    op.add_column("sessions", sa.Column("source", sa.Text))
