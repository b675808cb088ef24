"""Browser sessions, and the one-time links that start them. Only hashes of their secrets are kept."""

from sqlalchemy import Column, ForeignKey, Table, Text

from nextmarker.db.tables.base import Moment, Number, metadata

# A session has `key_id`, or else `practitioner` with `patient_number` (SMART launch) or with `role` and
# `source` (single sign-on).
sessions = Table(
    "sessions",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    Column("key_id", Text, ForeignKey("api_keys.id")),
    Column("practitioner", Text),
    Column("patient_number", Number, ForeignKey("patients.number", ondelete="CASCADE")),
    Column("seen_at", Moment, nullable=False),
    Column("expires_at", Moment, nullable=False),
    Column("flash", Text),
    Column("role", Text),
    Column("source", Text),
    # For single sign-on: see `service.auth.revalidation`. `revalidate_at` is null without a refresh token.
    Column("encrypted_grant", Text),
    Column("validated_at", Moment),
    Column("revalidate_at", Moment),
)

sign_in_links = Table(
    "sign_in_links",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    Column("expires_at", Moment, nullable=False),
)
