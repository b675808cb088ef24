"""Restores the databases and models that a release stored, as captured in the directory of its version."""

import gzip
import json
import shutil
import subprocess
from contextlib import contextmanager
from datetime import date
from functools import cache
from pathlib import Path
from unittest.mock import patch

from fastapi.testclient import TestClient
from sqlalchemy import make_url, text

from nextmarker.db.migrate import migrate_database
from nextmarker.service.admin.startup import prepare_to_serve
from nextmarker.service.core.context import AppContext
from nextmarker.settings import Settings
from nextmarker.web.app import create_app
from tests.support.database import find_postgres_bin_directory

RELEASE_DIRECTORY = Path(__file__).with_name("0.1.0")


def read_captured_file(name):
    return gzip.decompress((RELEASE_DIRECTORY / f"{name}.gz").read_bytes())


@cache
def load_expected(database_url):
    """The capture's `date`, GET `responses` and logged `answers` by source, for that URL's dialect."""
    return json.loads(read_captured_file(f"{make_url(database_url).get_backend_name()}-expected.json"))


def restore_models(directory):
    shutil.unpack_archive(RELEASE_DIRECTORY / "models.tar.xz", directory)
    return directory


def restore_database(database_url):
    """Fills the empty database at `database_url`, without migrating it."""
    url = make_url(database_url)
    if url.get_backend_name() == "sqlite":
        Path(url.database).write_bytes(read_captured_file("sqlite.db"))
    else:
        command = [find_postgres_bin_directory() / "psql", "-X", "-1", "-v", "ON_ERROR_STOP=1", database_url]
        subprocess.run(
            command, input=read_captured_file("postgresql.sql"), check=True, stdout=subprocess.PIPE
        )
    return database_url


@contextmanager
def serve_restored(database_url, store):
    """Migrates, and yields an in-process admin client for each source. Today is the date of the capture."""
    expected = load_expected(database_url)
    policies = {"linear-constant": {"prior": 0.2}}
    app = create_app(Settings(demo=True, database=database_url, store=store, models=policies))
    context = app.state.context
    secrets = {source: f"nmk_test_{source}" for source in expected["responses"]}
    with context.database.open_write_transaction() as connection:
        update = text("UPDATE api_keys SET secret_hash = :hash WHERE source = :source AND role = 'admin'")
        for source, secret in secrets.items():
            connection.execute(update, {"hash": expected["secret_hashes"][secret], "source": source})
    with (
        patch.object(AppContext, "get_today", lambda _: date.fromisoformat(expected["date"])),
        TestClient(app),
    ):
        migrate_database(context.database)
        prepare_to_serve(context)
        yield {
            source: TestClient(app, headers={"Authorization": f"Bearer {secret}"})
            for source, secret in secrets.items()
        }
