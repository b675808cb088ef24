"""The import state and the consumed tokens of EHRs."""

from sqlalchemy import JSON, Column, Index, Table, Text

from nextmarker.db.tables.base import Moment, metadata
from nextmarker.db.tables.patients import build_patient_number_column

# The last imported state, which distinguishes the EHR's amendments from a clinician's corrections.
ehr_imports = Table(
    "ehr_imports",
    metadata,
    build_patient_number_column(primary_key=True),
    Column("imported", JSON, nullable=False),
)

# Hashes of the ids of signed tokens, kept until the tokens have expired.
spent_tokens = Table(
    "spent_tokens",
    metadata,
    Column("id_hash", Text, primary_key=True),
    Column("expires_at", Moment, nullable=False),
    Index("spent_tokens_expiring", "expires_at"),
)
