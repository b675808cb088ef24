"""`nextmarker sync-ehr`, against a fake EHR that requires SMART Backend Services."""

from urllib.parse import unquote

import jwt
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from nextmarker.cli import main
from nextmarker.service.ehr import follow_up
from tests.integration.ehr.ehr_site import MRN_SYSTEM, REVIEW, EhrPatient, start_site
from tests.support.ehr import (
    ACCESS_TOKEN,
    ALZHEIMERS,
    FakeEhr,
    build_bundle,
    build_condition,
    format_days_ago,
    get_private_key,
)


class BackendEhr(FakeEhr):
    """It ignores the search parameter `identifier`, as some servers do."""

    def handle_request(self, path, query, headers):
        if path == "/fhir/Patient":
            return (
                200,
                build_bundle([item for item in self.resources if item["resourceType"] == "Patient"]),
                {},
            )
        if path != "/token":
            return super().handle_request(path, query, headers)
        self.token_request = query
        try:
            jwt.decode(
                query["client_assertion"],
                jwt.Key.load(get_private_key("ES", "backend").public_key(), "ES384"),
                ["ES384"],
                audience=f"{self.url}/token",
                issuer="nextmarker",
                subject="nextmarker",
                options={"require": ["exp", "jti"]},
            )
        except jwt.PyJWTError:
            return 400, {"error": "invalid_client"}, {}
        return 200, {"access_token": ACCESS_TOKEN, "expires_in": 300}, {}


class Site:
    def __init__(self, client, ehr, directory):
        self.client, self.ehr, self.directory = client, ehr, directory

    def run_command(self, patients, *options, key_owner="backend"):
        self.ehr.resources = [item for patient in patients for item in (patient.patient, *patient.resources)]
        pem = get_private_key("ES", key_owner).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (self.directory / "key.pem").write_bytes(pem)
        (self.directory / "config.toml").write_text(f"""
            time_zone = "UTC"
            store = "{self.directory}"
            [ehr]
            confirmation_codes = [{{ system = "{REVIEW[0]}", code = "{REVIEW[1]}" }}]
            [ehr.sources.hospital]
            fhir_servers = ["{self.ehr.fhir}"]
            identifier_systems = ["{MRN_SYSTEM}"]
            [ehr.sources.hospital.backend]
            client_id = "nextmarker"
            key_id = "1"
            private_key_file = "{self.directory}/key.pem"
        """)
        database = self.client.app.state.context.settings.database_url
        arguments = ["sync-ehr", "hospital", "--demo", "--database", database, *options]
        return CliRunner().invoke(main, [*arguments, "--config", str(self.directory / "config.toml")])

    def register_patients(self, count):
        patients = [EhrPatient(self.client) for _ in range(count)]
        assert all(patient.get_card() for patient in patients)
        return patients


@pytest.fixture
def site(new_database, tmp_path):
    with BackendEhr() as ehr, start_site(new_database(), tmp_path, "demo-linear") as client:
        yield Site(client, ehr, tmp_path)


def test_unopened_charts_get_their_outcomes_and_confirmations(site):
    dead, diagnosed, stable, unchanged, replaced, deleted = site.register_patients(6)
    dead.patient["deceasedDateTime"] = format_days_ago(20)
    diagnosed.add_resource(build_condition(diagnosed.id, ALZHEIMERS, recordedDate=format_days_ago(30)))
    stable.add_encounter(15)
    survivor, unregistered = EhrPatient(site.client), EhrPatient(site.client)
    survivor.add_result(value=23)
    replaced.patient["link"] = [{"type": "replaced-by", "other": {"reference": f"Patient/{survivor.id}"}}]
    imported = EhrPatient(site.client, identifier=[{"system": MRN_SYSTEM, "value": "MRN 7"}])
    imported.resources = []
    imported.add_encounter(12)
    registration = {"birth_date": format_days_ago(27_200), "baseline_date": format_days_ago(300)}
    site.client.put("/v1/patients/MRN 7", json=registration | {"model": "demo-linear"}).raise_for_status()
    patients = [dead, diagnosed, stable, unchanged, replaced, survivor, unregistered, imported]

    result = site.run_command(patients)
    assert result.output == "7 patients: 5 updated, 1 unchanged, 1 not found in the EHR, 0 failed.\n"
    outcomes = [patient.call_api()["outcome"] for patient in (dead, diagnosed, imported, deleted)]
    assert [outcome and outcome["kind"] for outcome in outcomes] == ["death", "dementia", None, None]
    assert stable.list_confirmations() + imported.list_confirmations() == [
        format_days_ago(15),
        format_days_ago(12),
    ]
    assert replaced.list_values() == [23]
    assert site.client.get(f"/v1/patients/{unregistered.id}").status_code == 404
    worklist = site.client.get("/v1/worklist", params={"due_by": "2999-01-01"}).json()["items"]
    assert {dead.id, diagnosed.id, unchanged.id} & {entry["patient"]["id"] for entry in worklist} == {
        unchanged.id
    }
    assert site.ehr.token_request["grant_type"] == "client_credentials"
    assert "system/Encounter.read" in site.ehr.token_request["scope"].split()
    assert any(f"identifier={MRN_SYSTEM}|MRN 7" in unquote(path) for path, _ in site.ehr.requests)

    def count_audit_entries():
        return len(site.client.get("/v1/audit", params={"action": "sync-ehr"}).json()["items"])

    entry_count = count_audit_entries()
    assert "0 updated, 6 unchanged" in site.run_command(patients).output
    assert count_audit_entries() == entry_count + 1


def test_failures_name_their_cause_and_do_not_affect_other_patients(site, monkeypatch):
    restricted, dead = site.register_patients(2)
    dead.patient["deceasedBoolean"] = True
    site.ehr.overrides[f"/fhir/Patient/{restricted.id}"] = lambda *_: (403, {}, {})
    result = site.run_command([restricted, dead])
    assert (result.exit_code, result.stderr) == (1, "1 × The EHR answered with status 403.\n")
    assert (restricted.id in result.output, dead.call_api()["outcome"]["kind"]) == (False, "death")
    assert f"{restricted.id}: failed" in site.run_command([restricted, dead], "--list").stdout

    result = site.run_command([], key_owner="other")
    assert (result.exit_code, "No access token for `client_id` nextmarker" in result.stderr) == (2, True)

    monkeypatch.setattr(follow_up, "MAX_CONSECUTIVE_FETCH_ERRORS", 1)
    monkeypatch.setattr(follow_up, "CONCURRENT_PATIENT_COUNT", 1)
    site.ehr.overrides = {"/fhir/Condition": lambda *_: (500, {}, {})}
    assert "1 × Not attempted" in site.run_command([restricted, dead]).stderr
