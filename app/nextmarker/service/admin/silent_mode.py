"""Detects a change of the `[silent]` settings at startup, and a replica that predates it."""

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, select

from nextmarker.db.database import insert_if_absent
from nextmarker.db.repositories.audit import INSERT_AUDIT
from nextmarker.db.repositories.monitoring import list_references_in_use
from nextmarker.db.repositories.reassessments import restart_job
from nextmarker.db.tables.site import facts
from nextmarker.errors import ConflictError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.service.core.silent_settings import FACT_NAME, load_latest_settings
from nextmarker.service.core.unit_of_work import build_audit_row
from nextmarker.settings import SilentSettings


def record_silent_mode(context: AppContext) -> None:
    """Audit a change, and queue the reassessments that empty or refill the worklist."""
    current, is_fact = context.settings.silent, facts.c.name == FACT_NAME
    with context.database.open_write_transaction() as connection:
        insert_if_absent(connection, facts, name=FACT_NAME, value="{}")
        stored_json = connection.execute(select(facts.c.value).where(is_fact).with_for_update()).scalar_one()
        previous = SilentSettings(**from_json(stored_json))
        if previous == current:
            return
        details = {"models": sorted(current.models), "sources": sorted(current.sources)}
        connection.execute(facts.update().where(is_fact).values(value=to_json(details).decode()))
        row = build_audit_row(CLI_PRINCIPAL, "change-silent-mode", "allowed")
        connection.execute(INSERT_AUDIT, row | {"details": details})
        affected_references = {
            reference
            for source, reference in list_references_in_use(connection)
            if previous.covers(source, reference) != current.covers(source, reference)
        }
        for reference in sorted(affected_references):
            restart_job(connection, reference)


def check_silent_settings(connection: Connection, settings: SilentSettings, reference: str) -> None:
    """Raise ConflictError if `settings` silence patients of `reference` whom the latest start made live."""
    latest = load_latest_settings(connection, settings)
    for source in ("", *settings.sources):  # The empty string stands for any unlisted source.
        if settings.covers(source, reference) and not latest.covers(source, reference):
            raise ConflictError(f"This replica's [silent] table is out of date for the model {reference}.")
