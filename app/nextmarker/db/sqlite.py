"""The SQLite engine: durable commits, concurrent workers and secure deletion."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event

from nextmarker.errors import InputError

PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "foreign_keys = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",  # Otherwise a savepoint's journal may write patient data to a temporary file.
)
MAX_BUSY_ATTEMPTS = 5


def build_engine(url: URL, lock_timeout_seconds: float, **options: Any) -> Engine:
    if url.database in (None, "", ":memory:"):
        raise InputError("The log must be durable, so the SQLite URL must name a file.")
    path = Path(str(url.database))
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    # With no isolation level the driver opens no transaction by itself, so `Database` issues BEGIN.
    engine = create_engine(
        url, connect_args={"isolation_level": None, "timeout": lock_timeout_seconds}, **options
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        execute_with_retry(connection, "PRAGMA journal_mode = WAL", lock_timeout_seconds)
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def start_write_transaction(connection: Connection, lock_timeout_seconds: float) -> None:
    """Waits longer while other workers keep committing: the lock is then contended, not abandoned."""
    driver = _get_driver(connection)
    for remaining_attempts in reversed(range(MAX_BUSY_ATTEMPTS)):
        data_version = _get_data_version(driver)
        try:
            execute_with_retry(driver, "BEGIN IMMEDIATE", lock_timeout_seconds)
            return
        except sqlite3.OperationalError:
            if not remaining_attempts or _get_data_version(driver) == data_version:
                raise


@contextmanager
def open_savepoint(connection: Connection) -> Iterator[None]:
    """Through the driver: SQLAlchemy compiles each savepoint's statements anew, as their names differ."""
    driver = _get_driver(connection)
    driver.execute("SAVEPOINT command")
    try:
        yield
    except BaseException:
        if driver.in_transaction:
            driver.execute("ROLLBACK TO command")
        raise
    finally:
        if driver.in_transaction:
            driver.execute("RELEASE command")


def require_transaction(connection: Connection) -> None:
    """SQLite may roll a transaction back by itself, as on a full disk. A commit then succeeds."""
    if not _get_driver(connection).in_transaction:
        raise sqlite3.OperationalError("The transaction was rolled back.")


def _get_driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _get_data_version(connection: sqlite3.Connection) -> int:
    """It changes when another connection commits."""
    return connection.execute("PRAGMA data_version").fetchall()[0][0]


def execute_with_retry(connection: sqlite3.Connection, statement: str, timeout_seconds: float) -> None:
    """Poll each millisecond. SQLite's busy handler backs off to 100 ms, which starves under contention."""
    deadline = time.monotonic() + timeout_seconds
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                connection.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
            time.sleep(0.001)
    finally:
        connection.execute(f"PRAGMA busy_timeout = {timeout_seconds * 1000:.0f}")
