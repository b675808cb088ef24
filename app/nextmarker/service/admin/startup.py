"""Checks and backfills that run once, before the workers start."""

import logging

from sqlalchemy import select

from nextmarker.db.database import insert_if_absent
from nextmarker.db.repositories import reassessments as job_repository
from nextmarker.db.tables.site import facts
from nextmarker.errors import InputError, NotFoundError, UnavailableError
from nextmarker.service.admin.silent_mode import record_silent_mode
from nextmarker.service.core.context import AppContext
from nextmarker.service.records.result_units import backfill_units

logger = logging.getLogger(__name__)


def prepare_to_serve(context: AppContext) -> None:
    """Raise InputError if the database's use or a `[models.NAME]` table conflicts with the settings."""
    _check_database_use(context)
    model_registry = context.model_registry
    backfill_units(context.database, model_registry)
    for name in context.settings.models:
        try:
            model_registry.check_policy(model_registry.find_artifact(name))
        except NotFoundError, UnavailableError:
            logger.warning("The config has settings for the model %s, which is not in service.", name)
    for name in sorted(context.settings.silent.models - set(model_registry.list_names())):
        logger.warning("The config's [silent] names the model %s, which is not in the store.", name)
    record_silent_mode(context)
    _queue_missing_reassessments(context)


def _queue_missing_reassessments(context: AppContext) -> None:
    """An activation under release 0.1.0 left retired advice, which the worklist omits."""
    with context.database.open_read_transaction() as connection:
        idle_names = set(context.model_registry.list_names()) - set(
            job_repository.list_open_references(connection)
        )
        names = [
            name
            for name in idle_names
            if job_repository.list_patients_with_retired_advice(connection, name, 1)
        ]
    for name in names:
        with context.database.open_write_transaction() as connection:
            job_repository.restart_job(connection, name)


def _check_database_use(context: AppContext) -> None:
    """The first start marks the database as `demo` or `real`, so that the two kinds of data never mix."""
    expected_use = "demo" if context.settings.demo else "real"
    with context.database.open_write_transaction() as connection:
        insert_if_absent(connection, facts, name="use", value=expected_use)
        if connection.scalar(select(facts.c.value).where(facts.c.name == "use")) != expected_use:
            raise InputError(
                "This database is for real care, so --demo cannot use it. Pass another --database."
                if context.settings.demo
                else "This database belongs to the demo. Add --demo, or pass another --database."
            )
