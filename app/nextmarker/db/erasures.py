"""Keeps erased data from returning: through a queued answer, an import or an EHR.

No id may be kept, so the tables hold its HMAC under a random key of this database. Times come from one clock:
PostgreSQL's, or that of the one machine that holds the SQLite file.
"""

import hashlib
import hmac
import time
from collections.abc import Collection

from sqlalchemy import Connection, Integer, bindparam, func, select

from nextmarker.db.database import insert_if_absent, upsert_row
from nextmarker.db.tables.erasures import erasure_cutoffs, tombstones
from nextmarker.db.tables.site import facts

type SubjectId = tuple[str, str]
"""A source and a patient id."""

KEY_NAME = "erasure_key"
ADVISORY_LOCK_CLASS = int.from_bytes(b"eras")
RETENTION_SECONDS = 3600.0  # Far longer than any request is queued.
LOCK_BUCKET = select(func.pg_advisory_xact_lock(ADVISORY_LOCK_CLASS, bindparam("bucket", type_=Integer)))
SELECT_TOMBSTONES = select(tombstones).where(tombstones.c.id_hash.in_(bindparam("hashes", expanding=True)))


def compute_bucket(source: str, patient_id: str) -> int:
    """The number of the advisory lock for this id."""
    return int.from_bytes(hashlib.sha256(ascii((source, patient_id)).encode()).digest()[:2])


def lock_bucket(connection: Connection, bucket: int) -> None:
    """Wait for transactions that are writing answers in `bucket`, and block new ones until the commit."""
    if connection.dialect.name == "postgresql":
        connection.execute(LOCK_BUCKET, {"bucket": bucket})


def insert_tombstones(connection: Connection, source: str, patient_ids: Collection[str]) -> None:
    for patient_id in patient_ids:
        insert_if_absent(connection, tombstones, id_hash=_hash_id(connection, (source, patient_id)))


def has_tombstone(connection: Connection, source: str, patient_ids: Collection[str]) -> bool:
    """Call it after the lookup of the record, which waits for a concurrent erasure to commit."""
    hashes = [_hash_id(connection, (source, patient_id)) for patient_id in patient_ids]
    return connection.scalar(SELECT_TOMBSTONES, {"hashes": hashes}) is not None


def record_cutoffs(
    connection: Connection, source: str, patient_ids: Collection[str], margin_seconds: float = 0
) -> None:
    """Reject the answers for `patient_ids` that were requested up to `margin_seconds` from now."""
    now, columns = _read_clock(connection), erasure_cutoffs.c
    for id_hash in sorted(_hash_id(connection, (source, patient_id)) for patient_id in patient_ids):
        upsert_row(connection, erasure_cutoffs, id_hash=id_hash, cutoff=now + margin_seconds)
    expired = select(columns.id_hash).where(columns.cutoff < now - RETENTION_SECONDS)
    connection.execute(
        erasure_cutoffs.delete().where(columns.id_hash.in_(expired.with_for_update(skip_locked=True)))
    )


def find_cutoffs(connection: Connection, subject_ids: Collection[SubjectId]) -> dict[SubjectId, float]:
    """Return each erased id's cutoff, in `time.monotonic` seconds. Blocks erasures until the commit."""
    if not subject_ids:
        return {}
    if connection.dialect.name == "postgresql":
        buckets = sorted({compute_bucket(*subject_id) for subject_id in subject_ids})
        connection.execute(
            select(*(func.pg_advisory_xact_lock_shared(ADVISORY_LOCK_CLASS, bucket) for bucket in buckets))
        )
    ids_by_hash = {_hash_id(connection, subject_id): subject_id for subject_id in subject_ids}
    rows = connection.execute(select(erasure_cutoffs).where(erasure_cutoffs.c.id_hash.in_(ids_by_hash))).all()
    if not rows:
        return {}
    # The local clock is read first, so latency cannot move a cutoff past a request that followed the erasure.
    offset = time.monotonic() - _read_clock(connection)
    return {ids_by_hash[row.id_hash]: row.cutoff + offset for row in rows}


def _hash_id(connection: Connection, subject_id: SubjectId) -> str:
    if KEY_NAME not in connection.info:  # The key never changes, so a pooled connection reads it once.
        query = select(facts.c.value).where(facts.c.name == KEY_NAME)
        connection.info[KEY_NAME] = bytes.fromhex(connection.execute(query).scalar_one())
    return hmac.digest(connection.info[KEY_NAME], ascii(subject_id).encode(), "sha256").hex()


def _read_clock(connection: Connection) -> float:
    if connection.dialect.name == "postgresql":
        return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
    return time.time()
