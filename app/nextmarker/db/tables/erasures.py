"""What outlives an erasure. `id_hash` is a keyed hash of a source and a patient id: see `db.erasures`."""

from sqlalchemy import Column, Double, Table, Text

from nextmarker.db.tables.base import metadata

# An answer that was requested before `cutoff` (Unix seconds) is not written.
erasure_cutoffs = Table(
    "erasure_cutoffs",
    metadata,
    Column("id_hash", Text, primary_key=True),
    Column("cutoff", Double, nullable=False),
)

# Neither an import nor an EHR creates a record for these ids.
tombstones = Table("tombstones", metadata, Column("id_hash", Text, primary_key=True))
