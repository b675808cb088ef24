"""State that all replicas share."""

from sqlalchemy import JSON, Column, Table, Text

from nextmarker.db.tables.base import Moment, metadata

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment),
    Column("revoked_at", Moment),
)

# The last of `versions` is active, and a rollback drops it.
activations = Table(
    "activations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("versions", JSON, nullable=False),
)
