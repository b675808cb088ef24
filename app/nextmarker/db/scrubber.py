"""Schedules the scrub of SQLite's files after an erasure, and retries it until it succeeds."""

import logging
import threading
import uuid
from pathlib import Path

from sqlalchemy import Connection, select

from nextmarker.db.database import Database, upsert_row
from nextmarker.db.sqlite_scrub import acquire_scrub_lock, scrub_database
from nextmarker.db.tables.site import facts

logger = logging.getLogger(__name__)

REQUEST_FACT = "scrub_request"
IS_REQUEST = facts.c.name == REQUEST_FACT
RETRY_INTERVAL_SECONDS = 1.0
# Finds a request that another process recorded and did not finish.
POLL_INTERVAL_SECONDS = 30.0


class Scrubber:
    """A background thread that serves all pending erasures with one scrub. A no-op on PostgreSQL."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._trigger_count = self._attempted_count = 0

    def record_request(self, connection: Connection) -> None:
        """Call it in the transaction that deletes the rows, so that the request survives a restart."""
        if self._database.is_sqlite:
            upsert_row(connection, facts, name=REQUEST_FACT, value=uuid.uuid4().hex)

    def trigger_scrub(self, timeout_seconds: float = 0) -> None:
        """Start on any recorded request, and wait at most `timeout_seconds` for the first attempt to end."""
        if not self._database.is_sqlite:
            return
        with self._condition:
            self._trigger_count = trigger_count = self._trigger_count + 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._run_attempts, name="scrubber", daemon=True)
                self._thread.start()
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._attempted_count >= trigger_count, timeout_seconds)

    def close(self) -> None:
        with self._condition:
            self._closed.set()
            self._condition.notify_all()
        if self._thread:
            self._thread.join()

    def _run_attempts(self) -> None:
        is_pending = False
        while True:
            with self._condition:
                self._condition.wait_for(
                    lambda: self._closed.is_set() or self._trigger_count > self._attempted_count,
                    RETRY_INTERVAL_SECONDS if is_pending else POLL_INTERVAL_SECONDS,
                )
                trigger_count = self._trigger_count
            if self._closed.is_set():
                return
            was_pending, is_pending = is_pending, not self._attempt_scrub()
            if is_pending and not was_pending:
                logger.warning("Erased rows remain in SQLite's files until a read or a lock ends. Retrying.")
            elif was_pending and not is_pending:
                logger.info("Erased rows are now removed from SQLite's files.")
            with self._condition:
                self._attempted_count = trigger_count
                self._condition.notify_all()

    def _attempt_scrub(self) -> bool:
        """Return whether the recorded request, if any, is done."""
        path = Path(str(self._database.engine.url.database)).resolve()
        try:
            if self._read_request() is None:
                return True
            with acquire_scrub_lock(path) as is_acquired:
                # Read again: the previous holder may have served the request.
                if is_acquired and (request_id := self._read_request()):
                    if not scrub_database(path, self._closed):
                        return False
                    with self._database.open_write_transaction() as connection:
                        # Another `request_id` is a later erasure, and stays pending.
                        connection.execute(facts.delete().where(IS_REQUEST, facts.c.value == request_id))
                return is_acquired
        except Exception as error:  # The thread must survive to retry.
            logger.error("Scrubbing SQLite's files failed: %s.", type(error).__name__)
            return False

    def _read_request(self) -> str | None:
        with self._database.open_read_transaction() as connection:
            return connection.scalar(select(facts.c.value).where(IS_REQUEST))
