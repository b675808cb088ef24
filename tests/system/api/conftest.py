import pytest

from tests.support.records import BIRTH_DATE
from tests.support.server import Server


@pytest.fixture(scope="session")
def server(new_database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), database=new_database()) as running_server:
        yield running_server


@pytest.fixture
def api(server, source):
    return server.create_client("admin", source)


@pytest.fixture
def patient(api):
    """The path of a new patient."""
    assert (
        api.put("/v1/patients/p1", json={"birth_date": BIRTH_DATE, "model": "demo-linear"}).status_code == 201
    )
    return "/v1/patients/p1"
