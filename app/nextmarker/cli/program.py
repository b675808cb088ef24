"""The `nextmarker` program. Imports are lazy, so that `--help` is fast."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.table import Table

from nextmarker.cli.console import ErrorHandlingGroup
from nextmarker.cli.ehr import check_ehr
from nextmarker.startup_time import defer_numpy_tools, pause_garbage_collection
lazy from nextmarker.cli.sync import run_synchronization
lazy from nextmarker.db.migrate import migrate_database
lazy from nextmarker.service.auth.api_keys import create_key, expire_key, list_keys, revoke_key
lazy from nextmarker.service.auth.sessions import create_link
lazy from nextmarker.service.core.context import AppContext
lazy from nextmarker.service.core.principal import CLI_PRINCIPAL, Role
lazy from nextmarker.settings import load_settings
lazy from nextmarker.web.server import run_server

DAYS_TYPE = click.FloatRange(0, 36_500)


def add_settings_options[F: Callable[..., Any]](command: F) -> F:
    options = (
        click.option(
            "--config",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            envvar="NEXTMARKER_CONFIG",
            help="A TOML file of settings.",
        ),
        click.option(
            "--database", metavar="URL", help="An SQLAlchemy URL.  [default: sqlite:///nextmarker.db]"
        ),
        click.option(
            "--demo", is_flag=True, default=None, help="Use the demo's database and synthetic models."
        ),
    )
    for option in options:
        command = option(command)
    return command


@contextmanager
def open_app_context(options: dict[str, Any]) -> Iterator[AppContext]:
    with closing(AppContext(load_settings(**options))) as context:
        migrate_database(context.database)
        yield context


@click.group(cls=ErrorHandlingGroup)
@click.version_option(package_name="nextmarker")
def main() -> None:
    """Serve nextmarker's models, and manage who may call them."""
    # The matrices are tiny, so BLAS threads only contend with the workers. NumPy reads these on import.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")


@main.command()
@add_settings_options
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 picks a free one.  [default: 8000]")
@click.option("--workers", type=int, help="The number of processes.  [default: 1]")
@click.option(
    "--store", type=click.Path(file_okay=False), help="The model store.  [default: model_store/models]"
)
def serve(**options: Any) -> None:
    """Serve the API and the pages.

    An option beats a NEXTMARKER_<OPTION> variable, which beats the config.
    """
    with pause_garbage_collection():
        defer_numpy_tools()
        settings = load_settings(**options)
        start_server = run_server  # Resolves the lazy import while collection is paused.
    start_server(settings)


@main.command("migrate")
@add_settings_options
def run_migrations(**options: Any) -> None:
    """Create or upgrade the database's tables, for a service whose own role may not."""
    with open_app_context(options):
        click.echo("The database's schema is up to date.")


main.add_command(check_ehr)


@main.command("sync-ehr")
@click.argument("source")
@click.option(
    "--list", "list_patients", is_flag=True, help="Print the id of each patient not left unchanged."
)
@click.option(
    "--store", type=click.Path(file_okay=False), help="The model store.  [default: model_store/models]"
)
@add_settings_options
def sync_ehr(source: str, list_patients: bool, **options: Any) -> None:
    """Update each of a source's patients from its EHR: deaths, diagnoses, confirmations and results."""
    with open_app_context(options) as context:
        if not run_synchronization(context, source, list_patients):
            raise SystemExit(1)


@main.group()
def keys() -> None:
    """Create, list, expire and revoke API keys."""


def _validate_printable(_: click.Context, __: click.Parameter, text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= 200):
        raise click.BadParameter("expected 1 to 200 printable characters.")
    return text


@keys.command("create")
@click.argument("name", callback=_validate_printable)
@click.option("--role", type=click.Choice(["clinician", "auditor", "admin"]), required=True)
@click.option(
    "--source",
    default="local",
    show_default=True,
    callback=_validate_printable,
    help="Whose patients it sees.",
)
@click.option("--days", type=DAYS_TYPE, help="Expire it after this many days.  [default: never]")
@add_settings_options
def print_new_key(name: str, role: Role, source: str, days: float | None, **options: Any) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""

    expires_at = None if days is None else datetime.now(UTC) + timedelta(days)
    with open_app_context(options) as context:
        click.echo(create_key(context, CLI_PRINCIPAL, name, role, source, expires_at))


@keys.command()
@click.argument("key_id", metavar="ID", callback=_validate_printable)
@click.option(
    "--minutes", type=click.IntRange(1, 10_080), default=15, show_default=True, help="How long it lasts."
)
@add_settings_options
def link(key_id: str, minutes: int, **options: Any) -> None:
    """Print a link that signs the key's holder in to the pages, once."""

    with open_app_context(options) as context:
        click.echo(create_link(context, CLI_PRINCIPAL, key_id, timedelta(minutes=minutes)))


@keys.command("list")
@add_settings_options
def print_keys(**options: Any) -> None:
    """List the keys, without their secrets."""

    table = Table("id", "name", "role", "source", "created", "expires", "revoked", box=None)
    with open_app_context(options) as context:
        for key in list_keys(context, CLI_PRINCIPAL):
            timestamps = (
                f"{timestamp:%Y-%m-%d %H:%MZ}" if timestamp else ""
                for timestamp in (key.created_at, key.expires_at, key.revoked_at)
            )
            table.add_row(key.id, key.name, key.role, key.source, *timestamps)
    Console(markup=False, emoji=False, width=1000).print(table)


@keys.command()
@click.argument("key_id", metavar="ID", callback=_validate_printable)
@click.option("--days", type=DAYS_TYPE, default=0, help="Days from now.  [default: at once]")
@add_settings_options
def expire(key_id: str, days: float, **options: Any) -> None:
    """Set when a key stops working."""

    with open_app_context(options) as context:
        key = expire_key(context, CLI_PRINCIPAL, key_id, datetime.now(UTC) + timedelta(days))
    click.echo(f"The key of {key.name} expires at {key.expires_at:%Y-%m-%d %H:%MZ}.")


@keys.command()
@click.argument("key_id", metavar="ID", callback=_validate_printable)
@add_settings_options
def revoke(key_id: str, **options: Any) -> None:
    """Revoke a key permanently, on every replica."""

    with open_app_context(options) as context:
        click.echo(f"The key of {revoke_key(context, CLI_PRINCIPAL, key_id).name} is revoked.")
