import uuid

import pytest

from tests.support.ehr import FakeEhr, format_days_ago
from tests.support.server import Server
from tests.system.ehr.hook_client import HookClient


@pytest.fixture(scope="session")
def ehr_environment(tmp_path_factory):
    """One server with two EHRs in its config, and a third that it must never call."""
    with FakeEhr() as main, FakeEhr("other") as other, FakeEhr("untrusted") as untrusted_ehr:
        other.client_secret = "shared-secret"
        config = 'time_zone = "UTC"\n[ehr]\nmodel = "demo-linear"\nfetch_seconds = 2\n'
        config += main.build_config() + other.build_config()
        with Server(tmp_path_factory.mktemp("ehr"), config=config) as server:
            server.clinician_client, server.admin = (
                server.create_client(role, "main") for role in ("clinician", "admin")
            )
            server.anonymous = server.create_client(None)
            yield server, main, other, untrusted_ehr


@pytest.fixture
def server(ehr_environment):
    return ehr_environment[0]


def reset_ehr(ehr):
    ehr.resources, ehr.requests, ehr.overrides, ehr.id_claims = [], [], {}, {}
    return ehr


@pytest.fixture
def ehr(ehr_environment):
    return reset_ehr(ehr_environment[1])


@pytest.fixture
def other(ehr_environment):
    return reset_ehr(ehr_environment[2])


@pytest.fixture
def untrusted_ehr(ehr_environment):
    yield reset_ehr(ehr_environment[3])
    assert ehr_environment[3].requests == []


@pytest.fixture
def patient_id():
    return f"p-{uuid.uuid4()}"


@pytest.fixture
def on_worklist(server, patient_id):
    def is_on_worklist():
        due = server.clinician_client.get(
            "/v1/worklist", params={"limit": 1000, "due_by": format_days_ago(-999)}
        ).json()["items"]
        return patient_id in [entry["patient"]["id"] for entry in due]

    return is_on_worklist


@pytest.fixture
def hook_client(server, ehr, patient_id):
    return HookClient(server, ehr, patient_id)
