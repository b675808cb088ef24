"""Background work. No row refers to a patient, so an erasure leaves nothing queued."""

from sqlalchemy import JSON, Column, Table, Text

from nextmarker.db.tables.base import Moment, Number, metadata

# The latest reassessment of the patients whose `model` is `reference`, in order of patient number.
reassessments = Table(
    "reassessments",
    metadata,
    Column("reference", Text, primary_key=True),
    Column("started_at", Moment, nullable=False),
    Column("finished_at", Moment),
    Column("cursor", Number, nullable=False),  # Patients with a higher number are pending.
    Column("worker_id", Text),
    Column("lease_expires_at", Moment),
)

# The aggregates that `/metrics` serves. `samples` is null until the first computation ends.
monitoring_snapshots = Table(
    "monitoring_snapshots",
    metadata,
    Column("source", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("refresh_at", Moment, nullable=False),
    Column("samples", JSON(none_as_null=True)),
)
