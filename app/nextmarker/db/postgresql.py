"""The PostgreSQL engine, with timeouts on every wait and reconnection after an outage."""

import time
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc

lazy from nextmarker.db.timeout_connection import TimeoutConnection  # psycopg is an optional dependency.

MAX_WRITERS = 4
# No server restarts this quickly, so under load `pool_pre_ping` would add a round trip for nothing.
MAX_IDLE_SECONDS_WITHOUT_PING = 0.05
LOCK_ERROR_CODES = ("55P03", "40P01")  # lock_not_available, deadlock_detected
# libpq's defaults wait for minutes on an unreachable host. The URL may override these.
TIMEOUTS = {
    "connect_timeout": "2",
    "tcp_user_timeout": "3000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}


def build_engine(url: URL, lock_timeout_seconds: float, **options: Any) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**TIMEOUTS, **url.query}),
        isolation_level="READ COMMITTED",
        **options,
    )

    @event.listens_for(engine, "do_connect")
    def open_connection(_: object, __: object, arguments: Any, parameters: Any) -> TimeoutConnection:
        connection = TimeoutConnection.connect(*arguments, **parameters)
        connection.response_timeout_seconds = lock_timeout_seconds
        connection.execute(f"SET lock_timeout = {lock_timeout_seconds * 1000:.0f}")
        # A replica that hangs must not keep a patient locked for ever.
        connection.execute("SET idle_in_transaction_session_timeout = '60s'")
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        connection.commit()
        return connection

    @event.listens_for(engine, "checkin")
    def prepare_for_ping(connection: TimeoutConnection | None, _: object) -> None:
        if connection is not None:
            connection.response_timeout_seconds = lock_timeout_seconds
            connection.ping_after = time.monotonic() + MAX_IDLE_SECONDS_WITHOUT_PING

    @event.listens_for(engine, "checkout")
    def ping_idle_connection(connection: Any, _: object, __: object) -> None:
        if time.monotonic() > connection.ping_after:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise exc.InvalidatePoolError from error

    return engine


def is_row_lock_error(connection: Connection, error: exc.DBAPIError) -> bool:
    """Whether `error` is a lock error while no table is locked against writes. Both have one SQLSTATE."""
    if getattr(error.orig, "sqlstate", None) not in LOCK_ERROR_CODES:
        return False
    connection.rollback()
    return not connection.exec_driver_sql(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'relation' "
        "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
        "AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')"
    ).scalar_one()


def set_response_timeout(connection: Connection, seconds: float | None) -> None:
    """Set the timeout of each statement in the current transaction. None disables it."""
    cast("TimeoutConnection", connection.connection.driver_connection).response_timeout_seconds = seconds
