"""The OpenAPI document and the manual describe what is served."""

import re
from pathlib import Path

import jsonschema

from nextmarker.settings import Settings
from tests.support.records import parse_response

DOCS = Path(__file__).parents[3] / "docs"


def test_the_examples_run_and_their_answers_fit_the_schemas(server, api):
    document = parse_response(api.get("/openapi.json"))
    operations = {
        operation["operationId"]: (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if path.startswith("/v1")
    }
    ids = {"patient_id": "p-001", "name": "demo-joint", "marker": "spare_ad"}

    def run_example(name, **query):
        method, path, operation = operations.pop(name)
        examples = (
            operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("examples")
        )
        response = api.request(
            method, path.format(**ids), params=query, json=examples and next(iter(examples.values()))["value"]
        )
        assert response.is_success, (name, response.text)
        schema = operation["responses"][str(response.status_code)]["content"]["application/json"]["schema"]
        jsonschema.validate(response.json(), schema | {"components": document["components"]})
        return response.json()

    ids["assessment_id"] = run_example("assess")["id"]
    run_example("register_patient")
    recorded = run_example("record_visit")["visit"]
    ids |= {"visit_id": recorded["id"], "measurement_id": recorded["measurements"][0]["id"]}
    for name in (
        "record_feedback",
        "amend_measurement",
        "amend_visit",
        "what_if",
        "correct_patient",
        "set_tests",
        "set_test_state",
    ):
        run_example(name)
    parse_response(
        api.put("/v1/patients/p-002", json={"birth_date": "1952-03-01", "model": "demo-joint"}), 201
    )
    ids |= {"other_id": "mrn-4711", "duplicate_id": "p-002"}
    for name in ("add_identifier", "remove_identifier", "merge_patients", "unmerge_patients"):
        run_example(name)
    run_example("preview_activation", version=run_example("read_model")["version"])
    csv_operations = ("export_cohort", "export_audit")
    for name in [
        name for name, (method, *_) in operations.items() if method == "get" and name not in csv_operations
    ]:
        run_example(name)
    run_example("retract_visit")
    run_example("record_outcome")


def test_the_docs_page_needs_no_key_and_no_other_host(server):
    anonymous_client = server.create_client(None)
    addresses = re.findall(r'(?:src|href)="(.*?)"', anonymous_client.get("/docs").text)
    assert addresses
    assert all(address.startswith("/") and anonymous_client.get(address).is_success for address in addresses)


def test_the_manual_has_every_route_and_setting(server):
    manual = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    for path, methods in parse_response(server.create_client(None).get("/openapi.json"))["paths"].items():
        for method in methods if path.startswith("/v1") else ():
            assert f"{method.upper()} {re.sub(r'{[a-z_]*id}', '{id}', path)}" in manual
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []
