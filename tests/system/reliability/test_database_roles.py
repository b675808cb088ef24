"""Under the Compose file's roles the service works, and cannot change the audit log."""

import os
import random
import subprocess

import psycopg
import pytest
import yaml
from click.testing import CliRunner
from sqlalchemy import make_url

from nextmarker.cli import main
from tests.integration.releases.restore import restore_database, restore_models
from tests.support import traffic
from tests.support.samples import ROOT
from tests.support.server import Server
from tests.support.traffic import assert_success, post_visit

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
SERVICE_ENVIRONMENT = COMPOSE["services"]["service"]["environment"]
SERVICE_ROLE = make_url(SERVICE_ENVIRONMENT["NEXTMARKER_DATABASE"]).username
FORBIDDEN_STATEMENTS = (
    "ALTER TABLE audit DISABLE TRIGGER ALL",
    "ALTER TABLE audit DISABLE TRIGGER audit_refuses_change",
    "DROP TRIGGER audit_refuses_change ON audit",
    "DROP FUNCTION refuse_audit_change CASCADE",
    "SET session_replication_role = replica",
    "DROP TABLE audit",
    "TRUNCATE audit",
    "CREATE TEMPORARY TABLE audit (number bigint)",
)


@pytest.fixture(params=["new", "released"])
def service_url(request, postgres, tmp_path):
    owner_url = postgres.create_database()
    subprocess.run(
        [postgres.programs / "psql", "-X", "-v", "ON_ERROR_STOP=1", owner_url],
        input=COMPOSE["configs"]["service-role"]["content"].encode(),
        env=os.environ | {"POSTGRES_SERVICE_PASSWORD": "it's $ynthetic"},
        check=True,
    )
    try:
        if request.param == "released":
            restore_database(owner_url)
        _, *arguments = COMPOSE["services"]["migrate"]["command"]
        environment = {
            "NEXTMARKER_DATABASE": owner_url,
            "NEXTMARKER_STORE": str(restore_models(tmp_path / "store")),
        }
        result = CliRunner().invoke(main, arguments, env=environment)
        assert result.exit_code == 0, result.output
        yield str(make_url(owner_url).set(username=SERVICE_ROLE))
    finally:
        with psycopg.connect(owner_url) as connection:
            connection.execute(f"DROP OWNED BY {SERVICE_ROLE}; DROP ROLE {SERVICE_ROLE}")


def test_the_service_role_serves_and_cannot_change_the_audit_log(service_url, tmp_path):
    with Server(tmp_path, database=service_url) as server:
        client = server.create_client("admin")
        assert_success(client.put("/v1/patients/p", json=traffic.REGISTRATION))
        assert assert_success(post_visit(client, "p", traffic.generate_visit(random.Random(0), 0)))[
            "assessment"
        ]
        assert client.delete("/v1/patients/p").status_code == 204
    with psycopg.connect(service_url, autocommit=True) as connection:
        for statement in FORBIDDEN_STATEMENTS:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)
        for statement in ("DELETE FROM audit", "UPDATE audit SET actor = NULL"):
            with pytest.raises(psycopg.errors.RaiseException):
                connection.execute(statement)


def test_the_service_does_not_receive_the_superuser_password():
    assert SERVICE_ENVIRONMENT["POSTGRES_PASSWORD"] == ""
    assert SERVICE_ENVIRONMENT["PGPASSWORD"].startswith("${POSTGRES_SERVICE_PASSWORD:?")
