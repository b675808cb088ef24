"""Transactions that are durable once they return, and that fail quickly when the database cannot serve."""

import logging
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Insert, Table, exc, make_url
lazy from sqlalchemy.dialects import postgresql as postgresql_dialect
lazy from sqlalchemy.dialects import sqlite as sqlite_dialect

from nextmarker.db import postgresql, sqlite
from nextmarker.db.circuit_breaker import UNAVAILABLE_MESSAGE, CircuitBreaker
from nextmarker.db.fair_semaphore import FairSemaphore
from nextmarker.errors import InputError, UnavailableError

logger = logging.getLogger(__name__)

LOCK_TIMEOUT_SECONDS = 2.0
QUERY_TIMEOUT_SECONDS = 30.0
MAX_READERS = 6
ROW_LOCKED = "Another transaction has locked this record. Try again shortly."
DISK_FULL_CODES = ("SQLITE_FULL", "53100")
APPLICATION_ERRORS = (exc.IntegrityError, exc.DataError)


class RowLockError(UnavailableError):
    """Another transaction holds a row that this one needs. The database itself is in service."""


class _RowQueue:
    def __init__(self) -> None:
        self.semaphore, self.breaker = FairSemaphore(1), CircuitBreaker()


class _SharedTransaction(threading.local):
    connection: Connection | None = None


class Database:
    def __init__(self, url: str) -> None:
        try:
            parsed_url = make_url(url)
        except exc.ArgumentError, ValueError:
            raise InputError("The database must be a URL, such as sqlite:///nextmarker.db.") from None
        self.is_sqlite = parsed_url.get_backend_name() == "sqlite"
        if not self.is_sqlite and parsed_url.get_backend_name() not in ("postgres", "postgresql"):
            raise InputError("The database URL must start with sqlite:/// or postgresql://.")
        writer_count = 1 if self.is_sqlite else postgresql.MAX_WRITERS
        self.engine = (sqlite if self.is_sqlite else postgresql).build_engine(
            parsed_url,
            LOCK_TIMEOUT_SECONDS,
            hide_parameters=True,
            pool_size=writer_count + MAX_READERS,
            max_overflow=0,
            json_serializer=lambda value: to_json(value).decode(),
            json_deserializer=from_json,
        )
        # Callers queue here, where waiting is cheap, so that a lock timeout indicates a failure, not load.
        self._writers, self._readers = FairSemaphore(writer_count), FairSemaphore(MAX_READERS)
        self.breaker, self._shared = CircuitBreaker(), _SharedTransaction()
        self._row_queues: WeakValueDictionary[Hashable, _RowQueue] = WeakValueDictionary()
        self._row_queues_lock = threading.Lock()

    @contextmanager
    def open_read_transaction(self) -> Iterator[Connection]:
        """One consistent snapshot."""
        with self._open_connection(self._readers) as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                postgresql.set_response_timeout(connection, QUERY_TIMEOUT_SECONDS)
            yield connection

    @contextmanager
    def open_write_transaction(
        self, lock_timeout_seconds: float = LOCK_TIMEOUT_SECONDS
    ) -> Iterator[Connection]:
        """Commits on exit. SQLite has one writer at a time; on PostgreSQL, lock the rows that matter."""
        if shared_connection := self._shared.connection:
            with sqlite.open_savepoint(shared_connection):
                yield shared_connection
            return
        with self._open_connection(self._writers) as connection:
            with connection.begin():
                if self.is_sqlite:
                    sqlite.start_write_transaction(connection, lock_timeout_seconds)
                else:
                    # A row lock is two waits, for the tuple and then its transaction, each with the timeout.
                    postgresql.set_response_timeout(connection, 2 * lock_timeout_seconds + 1)
                yield connection
            self.breaker.record_successful_write()

    @contextmanager
    def open_shared_transaction(self) -> Iterator[None]:
        """For SQLite. Until it commits, each write transaction of this thread is a savepoint within it."""
        with self.open_write_transaction() as connection:
            self._shared.connection = connection
            try:
                yield
                sqlite.require_transaction(connection)
            finally:
                self._shared.connection = None

    @contextmanager
    def serialize_writes(self, key: Hashable | None) -> Iterator[None]:
        """Admit one writer for each `key`, so that requests for a locked row cannot take every connection.

        After a lock timeout or an outage, those queued for the same `key` fail immediately.
        """
        if key is None or self.is_sqlite:
            yield
            return
        with self._row_queues_lock:
            queue = self._row_queues.setdefault(key, _RowQueue())
        with queue.breaker.acquire_slot(queue.semaphore):
            try:
                yield
            except UnavailableError:
                queue.breaker.record_failure(is_full=False)
                raise
            queue.breaker.record_successful_write()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _open_connection(self, semaphore: FairSemaphore) -> Iterator[Connection]:
        with self.breaker.acquire_slot(semaphore):
            try:
                with self.engine.connect() as connection:
                    try:
                        yield connection
                    except exc.DBAPIError as error:
                        if not postgresql.is_row_lock_error(connection, error):
                            raise
                        logger.warning("A request timed out waiting for a row lock.")
                        raise RowLockError(ROW_LOCKED) from error.orig
            except APPLICATION_ERRORS:
                raise
            except (exc.DBAPIError, self.engine.dialect.loaded_dbapi.OperationalError) as error:
                cause = getattr(error, "orig", error)
                code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
                self.breaker.record_failure(is_full=code in DISK_FULL_CODES)
                logger.error("The database failed: %s (%s).", type(cause).__name__, code or "no response")
                raise UnavailableError(UNAVAILABLE_MESSAGE) from cause


def upsert_row(connection: Connection, table: Table, **row: Any) -> None:
    """Insert `row`, or update the row that has its primary key."""
    connection.execute(_build_insert(connection.dialect.name, table, tuple(row)), row)


def insert_if_absent(connection: Connection, table: Table, **row: Any) -> bool:
    """Whether the row was added. Safe when another replica adds the same one at the same moment."""
    return connection.execute(_build_insert(connection.dialect.name, table, ()), row).first() is not None


@cache
def _build_insert(dialect_name: str, table: Table, updated_columns: tuple[str, ...]) -> Insert:
    """On a conflict it sets `updated_columns`. Without any, it returns the key of an inserted row."""
    statement = (sqlite_dialect if dialect_name == "sqlite" else postgresql_dialect).insert(table)
    if not updated_columns:
        return statement.on_conflict_do_nothing().returning(*table.primary_key)
    values = {name: statement.excluded[name] for name in updated_columns}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=values)
