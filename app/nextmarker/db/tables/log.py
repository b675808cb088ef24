"""The log of answers, feedback and the audit log."""

from sqlalchemy import JSON, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text, text

from nextmarker.db.tables.base import Moment, Number, metadata

# A patient is named by source and id, since an answer may be filed under someone who has no record here.
# The JSON is kept as text: `answer` is exactly what was sent. `audit` needs numbers to be never reused.
assessments = Table(
    "assessments",
    metadata,
    Column("number", Number, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("at", Moment, nullable=False),
    Column("actor", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("patient_id", Text),
    Column("purpose", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("policy", Text, nullable=False),
    Column("calendar", Text),
    Column("answer", Text, nullable=False),
    Column("release", Text, nullable=False, server_default="0.1.0"),  # 0.1.0 did not write this column.
    # Where `delta` is set, `request`, `calendar` and `answer` are empty. See `assessment_deltas`.
    Column("delta", LargeBinary),
    Column("delta_index", Integer),
    Column("base_number", Number, ForeignKey("assessments.number")),
    Index(
        "assessments_of_base",
        "base_number",
        sqlite_where=text("base_number IS NOT NULL"),
        postgresql_where=text("base_number IS NOT NULL"),
    ),
    Index(
        "assessments_of_patient",
        "source",
        "patient_id",
        "number",
        sqlite_where=text("patient_id IS NOT NULL"),
        postgresql_where=text("patient_id IS NOT NULL"),
    ),
    sqlite_autoincrement=True,
)

feedback = Table(
    "feedback",
    metadata,
    Column("number", Number, primary_key=True),
    Column("assessment_number", Number, ForeignKey("assessments.number", ondelete="CASCADE"), nullable=False),
    Column("at", Moment, nullable=False),
    Column("actor", Text, nullable=False),
    Column("marker", Text),
    Column("response", Text, nullable=False),
    Column("reason", Text),
    Index("feedback_on_assessment", "assessment_number"),
)

# Triggers reject UPDATE and DELETE. A row holds only internal numbers, which an erasure leaves dangling.
audit = Table(
    "audit",
    metadata,
    Column("number", Number, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("actor", Text),
    Column("key_id", Text),
    Column("source", Text),
    Column("action", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("patient_number", Number),
    Column("assessment_number", Number),
    Column("details", JSON(none_as_null=True)),
    Index(
        "audit_of_patient",
        "patient_number",
        sqlite_where=text("patient_number IS NOT NULL"),
        postgresql_where=text("patient_number IS NOT NULL"),
    ),
    Index("audit_of_assessment", "assessment_number"),
    Index("audit_by_time", "at"),
)
