import importlib
import pkgutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc

from nextmarker.db import tables
from nextmarker.db.database import Database
from nextmarker.db.migrate import NEWEST_REVISION, migrate_database
from nextmarker.db.tables.base import metadata
from nextmarker.db.tables.log import assessments, audit
from nextmarker.errors import InputError
from nextmarker.service.assessments import history
from nextmarker.service.assessments.replay import replay_assessment
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.service.patients import registration, visits
from nextmarker.service.records.input_schemas import Registration, VisitEntry
from tests.support.records import (
    ASSESSMENT_REQUEST,
    BIRTH_DATE,
    build_visit,
    get_rejected_field,
    parse_response,
)


def test_the_migrations_build_exactly_the_tables(context):
    for module in pkgutil.iter_modules(tables.__path__):
        importlib.import_module(f"{tables.__name__}.{module.name}")
    with context.database.open_read_transaction() as connection:
        migration_context = MigrationContext.configure(connection)
        assert compare_metadata(migration_context, metadata) == []
        assert migration_context.get_current_revision() == NEWEST_REVISION


def test_a_newer_schema_is_rejected(context):
    with context.database.open_write_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(InputError, match="newer release"):
        migrate_database(context.database)


def test_the_audit_log_rejects_changes(context):
    create_key(context, CLI_PRINCIPAL, "someone", "admin")
    for statement in (audit.update().values(actor="nobody"), audit.delete()):
        with (
            context.database.engine.connect() as connection,
            pytest.raises(exc.DBAPIError, match="append-only"),
        ):
            connection.execute(statement)


def test_a_replay_names_what_differs_from_the_answer(context):
    registration.register_patient(
        context, CLI_PRINCIPAL, "p", Registration(birth_date=BIRTH_DATE, model="demo-linear")
    )
    answer = visits.record_visit(
        context, CLI_PRINCIPAL, "p", VisitEntry(**build_visit(0, mmse=26))
    ).assessment
    altered = history.read_assessment(context, CLI_PRINCIPAL, answer["id"]).replace(
        str(answer["expected_cost"]), "1.5"
    )
    with context.database.open_write_transaction() as connection:
        connection.execute(assessments.update().values(answer=altered))
    replay = replay_assessment(context, CLI_PRINCIPAL, answer["id"])
    assert (replay.matches, replay.differences) == (False, ["expected_cost"])


def test_a_locked_database_fails_all_queued_requests_in_one_timeout_and_then_recovers(server, api, patient):
    def post_numbered_visit(number):
        if number % 2:
            return api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"rule": "forced"})
        return api.post(f"{patient}/visits", json=build_visit(number, mmse=26))

    with closing(Database(server.database)) as database, database.open_write_transaction() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql("LOCK TABLE audit")
        started = time.monotonic()
        with ThreadPoolExecutor(16) as pool:
            for response in pool.map(post_numbered_visit, range(16)):
                get_rejected_field(response, 503)
        assert time.monotonic() - started < 12  # Sequentially, they would take 32 seconds.
        parse_response(api.get("/healthz"))
    assert parse_response(api.get(f"{patient}/visits"))["items"] == []
    parse_response(post_numbered_visit(0), 201)
    parse_response(post_numbered_visit(1))
