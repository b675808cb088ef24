"""What a single sign-on session needs to be revalidated with the identity provider."""

import sqlalchemy as sa
from alembic import op

from nextmarker.db.tables.base import Moment

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.execute("DELETE FROM sessions WHERE role IS NOT NULL")
    op.add_column("sessions", sa.Column("encrypted_grant", sa.Text))
    op.add_column("sessions", sa.Column("validated_at", Moment))
    op.add_column("sessions", sa.Column("revalidate_at", Moment))
