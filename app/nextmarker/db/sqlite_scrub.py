"""Removes the copies of deleted rows that `secure_delete` leaves in SQLite's files.

When SQLite rebalances a b-tree, old copies of the rows that it moves stay in the unallocated region of their
pages, and deleting a row later does not reach them. `VACUUM` would, but it blocks writers while it rewrites
the whole file, and the `sqlite_dbpage` table is a compile-time option that Python's and APSW's builds may
lack. So this module finds such regions without a write lock, and overwrites them with zeros in the file
itself. No byte that SQLite reads changes, so a concurrent reader or an interrupted write sees no difference.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nextmarker.db.sqlite import PRAGMAS, execute_with_retry
from nextmarker.db.sqlite_pages import PageFile

# A batch bounds how long the write lock is held.
BATCH_CHUNKS, BATCH_DIRTY_PAGES = 1024, 2_000
LOCK_TIMEOUT_SECONDS = 2.0
READER_TIMEOUT_SECONDS = 0.5
PROBE_TIMEOUT_SECONDS = 0.02


@contextmanager
def acquire_scrub_lock(path: Path) -> Iterator[bool]:
    """Yield whether this thread may scrub. Concurrent scrubs would block each other's checkpoints.

    The lock is a transaction on an empty database beside `path`, so it ends if the process dies.
    """
    lock_path = Path(f"{path}-scrub")
    lock_path.touch(mode=0o600)
    with closing(sqlite3.connect(lock_path, isolation_level=None)) as connection:
        try:
            for statement in ("PRAGMA journal_mode = OFF", "BEGIN IMMEDIATE"):
                execute_with_retry(connection, statement, LOCK_TIMEOUT_SECONDS)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
        yield connection.in_transaction


def scrub_database(path: Path, cancelled: threading.Event) -> bool:
    """Return whether no row deleted before the call remains. False if blocked by a reader or cancelled.

    The caller holds the lock of `acquire_scrub_lock`.
    """
    with closing(_open_connection(path)) as checkpointer:
        if not _checkpoint_current_frames(checkpointer, PROBE_TIMEOUT_SECONDS):
            return False
        # Each batch lists the log's frames under the write lock, and a long read leaves a long log.
        if not _truncate_log(checkpointer):
            return False
        if not PageFile(path).is_supported:
            checkpointer.execute("PRAGMA temp_store = FILE")  # `VACUUM` builds a copy of the database there.
            checkpointer.execute("VACUUM")
        elif not _zero_all_pages(path, checkpointer, cancelled):
            return False
        return _truncate_log(checkpointer)


def _truncate_log(connection: sqlite3.Connection) -> bool:
    connection.execute(f"PRAGMA busy_timeout = {READER_TIMEOUT_SECONDS * 1000:.0f}")
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]


def _zero_all_pages(path: Path, checkpointer: sqlite3.Connection, cancelled: threading.Event) -> bool:
    # Connections of its own: the writer's page cache would keep the bytes that are zeroed in the file.
    with closing(_open_connection(path)) as reader, closing(_open_connection(path)) as writer:
        # A rebalance can renumber a page that is not yet scanned. While a snapshot is open, every page
        # that changes stays listed in the write-ahead log.
        _renew_snapshot(reader)
        for dirty_pages in _scan_batches(PageFile(path)):
            if cancelled.is_set():
                return False
            execute_with_retry(writer, "BEGIN IMMEDIATE", LOCK_TIMEOUT_SECONDS)
            dirty_pages.update(PageFile(path).list_logged_pages())
            reader.rollback()
            # With the write lock held and every frame checkpointed, nothing else can write to the file.
            if not _checkpoint_current_frames(checkpointer, READER_TIMEOUT_SECONDS):
                return False
            page_file = PageFile(path)
            if not page_file.is_supported:  # A `VACUUM` during the scan may have changed the format.
                return False
            page_file.zero_stale_regions(dirty_pages)
            _renew_snapshot(reader)
            # A commit makes all other connections drop their page caches, which they could write back.
            writer.execute("INSERT OR REPLACE INTO facts VALUES ('scrub_batch', hex(randomblob(8)))")
            writer.commit()
    return True


def _scan_batches(page_file: PageFile) -> Iterator[set[int]]:
    dirty_pages: set[int] = set()
    for chunk_count, page_numbers in enumerate(page_file.scan_chunks(), 1):
        dirty_pages.update(page_numbers)
        if len(dirty_pages) >= BATCH_DIRTY_PAGES or chunk_count % BATCH_CHUNKS == 0:
            yield dirty_pages
            dirty_pages = set()
    yield dirty_pages


def _checkpoint_current_frames(connection: sqlite3.Connection, timeout_seconds: float) -> bool:
    """Return whether all frames committed before the call reached the file. An old snapshot blocks that."""
    deadline, target = time.monotonic() + timeout_seconds, None
    while True:
        is_busy, frame_count, checkpointed_count = connection.execute("PRAGMA wal_checkpoint").fetchall()[0]
        if not is_busy:
            target = frame_count if target is None else min(target, frame_count)
            if checkpointed_count >= target:
                return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)


def _renew_snapshot(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM facts").fetchall()


def _open_connection(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, timeout=LOCK_TIMEOUT_SECONDS)
    for pragma in (*PRAGMAS, "wal_autocheckpoint = 0"):
        connection.execute(f"PRAGMA {pragma}")
    return connection
