"""Upgrades a database to this release's schema."""

from sqlalchemy import Connection, inspect
lazy from alembic import command  # Slow to import, and most starts have nothing to upgrade.
lazy from alembic.config import Config
lazy from alembic.util import CommandError

from nextmarker.db.database import Database
from nextmarker.db.postgresql import set_response_timeout
from nextmarker.errors import InputError, UnavailableError

NEWEST_REVISION = "0014"
LOCK_TIMEOUT_SECONDS = 60
ADVISORY_LOCK = int.from_bytes(b"nextmark")


def migrate_database(database: Database) -> None:
    """One transaction under a lock, so that replicas can start together and a crash changes nothing."""
    try:
        with database.open_write_transaction(LOCK_TIMEOUT_SECONDS) as connection:
            if not database.is_sqlite:
                set_response_timeout(connection, None)  # Building an index may take any time.
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({ADVISORY_LOCK})")
            if not _is_current(connection):
                _upgrade_schema(connection)
    except UnavailableError as error:
        redacted_url = database.engine.url.set(query={})  # `str` masks the password, except in the query.
        raise UnavailableError(
            f"Cannot use the database {redacted_url}: {error.__cause__ or error}"
        ) from error


def _is_current(connection: Connection) -> bool:
    return inspect(connection).has_table("alembic_version") and (
        connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == NEWEST_REVISION
    )


def _upgrade_schema(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "nextmarker.db:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise InputError("A newer release has set up this database. Upgrade nextmarker.") from error
