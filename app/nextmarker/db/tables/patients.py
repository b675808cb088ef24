"""The patient record. Deleting a patient deletes every row that points to them."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Date,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

from nextmarker.db.tables.base import BinaryText, Moment, Number, metadata


def build_patient_number_column(primary_key: bool = False) -> Column[int]:
    foreign_key = ForeignKey("patients.number", ondelete="CASCADE")
    return Column("patient_number", Number, foreign_key, nullable=False, primary_key=primary_key)


patients = Table(
    "patients",
    metadata,
    Column("number", Number, primary_key=True),
    Column("source", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("name", Text),
    Column("birth_date", Date, nullable=False),
    Column("baseline_date", Date),
    Column("model", Text, nullable=False),
    Column("excluded", JSON, nullable=False),
    Column("pending", JSON, nullable=False),
    Column("outcome", JSON(none_as_null=True)),
    Column("search_text", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    # Random, so that no revision of an erased patient matches a later patient with the same id.
    Column("revision", Text, nullable=False, server_default="0"),
    Column("baseline_is_inferred", Boolean, nullable=False, server_default=false()),
    # `pending` and `declined` are derived from `test_events` and `visits`, and stored for the lists.
    Column("declined", JSON, nullable=False, server_default="[]"),
    # The answers that were filed under this id before the registration: their count and highest number.
    Column("earlier_answer_count", Integer, nullable=False, server_default="0"),
    Column("last_earlier_answer", Number, nullable=False, server_default="0"),
    Column("covariates", JSON, nullable=False, server_default="{}"),
    Column("death_date", Date),
    Column("identifiers", JSON, nullable=False, server_default="[]"),  # Indexed by `patient_identifiers`.
    # The surviving record's number. A merged row is kept unchanged for a reversal, and is in no list.
    Column("merged_into", Number),
    UniqueConstraint("source", "id"),
    Index("patients_of_source", "source", "number"),
    sqlite_autoincrement=True,
)

# See `db.search_terms`. A merged record has no rows.
search_terms = Table(
    "search_terms",
    metadata,
    Column("source", BinaryText, primary_key=True),
    Column("term", BinaryText, primary_key=True),
    build_patient_number_column(primary_key=True),
    Index("search_terms_of_patient", "patient_number"),
    sqlite_with_rowid=False,
)

# Further ids of a patient, including those of merged records. They take precedence over `patients.id`.
patient_identifiers = Table(
    "patient_identifiers",
    metadata,
    Column("source", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    build_patient_number_column(),
    Column("last_earlier_answer", Number, nullable=False),
    Index("identifiers_of_patient", "patient_number"),
)

# For an erasure: the numbers of the answers that were filed under `id` while it identified the patient.
removed_identifiers = Table(
    "removed_identifiers",
    metadata,
    build_patient_number_column(primary_key=True),
    Column("last_answer", Number, primary_key=True),
    Column("id", Text, nullable=False),
    Column("last_earlier_answer", Number, nullable=False),
)

# `patient_number` is the surviving record. `changes` has what a reversal must undo in it.
patient_merges = Table(
    "patient_merges",
    metadata,
    Column("number", Number, primary_key=True),
    build_patient_number_column(),
    Column("duplicate_number", Number, ForeignKey("patients.number", ondelete="CASCADE"), nullable=False),
    Column("duplicate_id", Text, nullable=False),
    Column("merged_at", Moment, nullable=False),
    Column("merged_by", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("conflicts", JSON, nullable=False),
    Column("changes", JSON, nullable=False),
    Column("undone_at", Moment),
    Index("merges_of_patient", "patient_number"),
    Index("merges_of_duplicate", "duplicate_number"),
)

patient_changes = Table(
    "patient_changes",
    metadata,
    Column("number", Number, primary_key=True),
    build_patient_number_column(),
    Column("at", Moment, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("before", JSON, nullable=False),
    Column("after", JSON, nullable=False),
    Index("changes_of_patient", "patient_number"),
)

# One row is one whole revision of a visit. The last row with an id is current. A row is updated only by a
# merge, or to fill in the units and assays that `lacks_units` marks as missing.
visits = Table(
    "visits",
    metadata,
    Column("number", Number, primary_key=True),
    build_patient_number_column(),
    Column("id", Text, nullable=False),
    Column("date", Date, nullable=False),
    Column("measurements", JSON, nullable=False),
    Column("undiagnosed_at", Date),
    Column("retracted", Boolean, nullable=False),
    Column("recorded_at", Moment, nullable=False),
    Column("recorded_by", Text, nullable=False),
    Column("reason", Text),
    Column("lacks_units", Boolean, nullable=False, server_default=false()),
    Index("visits_of_patient", "patient_number", "number"),
    Index(
        "visits_lacking_units",
        "number",
        sqlite_where=text("lacks_units = 1"),
        postgresql_where=text("lacks_units"),
    ),
)

# Append-only, but a merge moves rows. A test's state follows from its marker's last row and the results.
test_events = Table(
    "test_events",
    metadata,
    Column("number", Number, primary_key=True),
    build_patient_number_column(),
    Column("marker", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("date", Date, nullable=False),
    Column("reason", Text),
    Column("due_date", Date),
    Column("earlier_result_ids", JSON, nullable=False),
    Column("recorded_at", Moment, nullable=False),
    Column("recorded_by", Text, nullable=False),
    Index("test_events_of_patient", "patient_number", "number"),
)

# The first response to each Idempotency-Key, by reference.
receipts = Table(
    "receipts",
    metadata,
    build_patient_number_column(primary_key=True),
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("visit_id", Text, nullable=False),
    Column("assessment_id", Text),
    Column("reason", Text),
)

# Each patient's advised test or review, stored so that reading the worklist computes nothing.
recommendations = Table(
    "recommendations",
    metadata,
    build_patient_number_column(primary_key=True),
    Column("source", Text, nullable=False),
    Column("marker", Text),  # Null for a review.
    Column("advised_date", Date, nullable=False),
    Column("due_date", Date, nullable=False),
    Column("planned_date", Date, nullable=False),  # By the latest advice, where due_date is by the first.
    Column("lapses_after", Date, nullable=False),  # After this day, a test is listed as a review.
    Column("assessment_id", Text),  # Null where no assessment was possible.
    Index("recommendations_due", "source", "due_date", "patient_number"),
)
