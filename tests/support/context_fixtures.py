"""The application in the test process, with or without HTTP."""

import uuid
from contextlib import closing

import pytest

from nextmarker.db.migrate import migrate_database
from nextmarker.service.core.context import AppContext
from nextmarker.settings import Settings
from tests.support.in_process import Service, serve_in_process


@pytest.fixture
def source():
    """Each test has a source of its own, and so sees no other test's patients."""
    return uuid.uuid4().hex


@pytest.fixture
def context(new_database, tmp_path):
    """The use cases without HTTP, for tests that move the date or query the database."""
    with closing(
        AppContext(Settings(demo=True, database=new_database(), store=tmp_path / "store"))
    ) as app_context:
        migrate_database(app_context.database)
        yield app_context


@pytest.fixture(scope="session")
def app(new_database, tmp_path_factory):
    with serve_in_process(new_database(), tmp_path_factory.mktemp("store")) as application:
        yield application


@pytest.fixture
def service(app, source):
    return Service(app, source)
