import secrets

import pytest

from tests.support.browser import Session, launch_chromium
from tests.support.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("pages")) as running:
        yield running


# Not for the whole session: Playwright's event loop would get in the way of other tests' own.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as running:
        yield running


@pytest.fixture
def source():
    """One for each test, so that it sees only its own patients."""
    return secrets.token_hex(4)


@pytest.fixture
def key(server, source):
    return server.create_key("admin", source, "Dr Test")


@pytest.fixture
def api(server, key):
    return server.create_client(key=key)


@pytest.fixture
def session(server, key):
    return Session(server, key)
