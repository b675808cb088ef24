"""Identifiers of assessments, visits and measurements."""

import uuid


def generate_id() -> str:
    """A UUIDv7 in hex. Its timestamp prefix makes index insertions sequential."""
    return uuid.uuid7().hex
