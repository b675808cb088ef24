"""The FHIR operation, and that every kind of resource that nextmarker emits is valid R4."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import httpx
import jsonschema
import pytest

from nextmarker.settings import Settings
from nextmarker.web.common.middleware import RequestMiddleware
from tests.support.ehr import ALZHEIMERS, build_bundle, build_condition, build_patient, format_days_ago
from tests.support.samples import ROOT
from tests.system.ehr.hook_client import assert_nothing_empty

OPERATION = "/fhir/$prognosis"
SCHEMA = ROOT / "node_modules/@medplum/definitions/dist/fhir/r4/fhir.schema.json"


def call_operation(hook_client, *resources):
    return hook_client.post_signed(OPERATION, build_bundle([*hook_client.person, *resources], "collection"))


def test_a_bundle_gives_a_risk_and_an_order(hook_client, server):
    result = hook_client.build_result()
    response = call_operation(hook_client, result, hook_client.build_result(days_ago=9, status="preliminary"))
    assert response.headers["Content-Type"] == "application/fhir+json"
    entries = response.json()["entry"]
    risk, order = (entry["resource"] for entry in entries)
    logged = server.clinician_client.get(f"/v1/assessments/{risk['identifier'][0]['value']}").json()
    assert risk["prediction"][0]["probabilityDecimal"] == pytest.approx(100 * logged["probability"])
    assert risk["prediction"][0]["whenPeriod"]["start"] == format_days_ago(200)
    assert risk["basis"][1]["reference"] == f"Observation/{result['id']}"
    assert risk["note"][0]["text"].startswith("Synthetic model")
    assert "preliminary" in risk["note"][-1]["text"]
    assert (order["status"], order["intent"]) == ("draft", "proposal")
    assert order["supportingInfo"] == [{"reference": entries[0]["fullUrl"]}]

    record = build_bundle([*hook_client.person, result, order], "collection")
    wrapped = {"resourceType": "Parameters", "parameter": [{"name": "record", "resource": record}]}
    (repeated_response,) = server.clinician_client.post("/fhir/%24prognosis", json=wrapped).json()["entry"]
    assert repeated_response["resource"]["identifier"] == risk["identifier"]


def test_a_transaction_may_name_its_patient_by_full_url(hook_client, patient_id):
    external_resources = {"subject": {"reference": f"urn:uuid:{patient_id}"}}
    record = build_bundle(
        [
            build_patient(id=None),
            build_condition(**external_resources),
            hook_client.build_result(**external_resources),
        ],
        "transaction",
    )
    record["entry"][0]["fullUrl"] = f"urn:uuid:{patient_id}"
    assert hook_client.post_signed(OPERATION, record).status_code == 200
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 26)]


def collect_error_responses(hook_client, server):
    paged = build_bundle(hook_client.person, link=[{"relation": "next", "url": "page-2"}])
    return [
        (server.anonymous.post(OPERATION), 401, "login"),
        (server.create_client("auditor").post(OPERATION), 403, "forbidden"),
        (server.clinician_client.get("/fhir/Patient/1"), 404, "not-found"),
        (server.clinician_client.post(f"{OPERATION}/"), 404, "not-found"),
        (server.clinician_client.get("/fhir/%ff"), 400, "invalid"),
        (server.clinician_client.get(OPERATION), 405, "not-supported"),
        (server.clinician_client.post(OPERATION, content=b" " * (2**24 + 1)), 413, "too-long"),
        (server.clinician_client.post(OPERATION, content="<Bundle/>"), 422, "invalid"),
        (server.clinician_client.post(OPERATION, content="[" * 5000), 422, "invalid"),
        (hook_client.post_signed(OPERATION, build_patient()), 422, "invalid"),
        (hook_client.post_signed(OPERATION, build_bundle([])), 422, "invalid"),
        (hook_client.post_signed(OPERATION, paged), 422, "invalid"),
        (hook_client.post_signed(OPERATION, build_bundle(hook_client.person, "history")), 422, "invalid"),
        (call_operation(hook_client, build_bundle([hook_client.build_result()])), 422, "invalid"),
        (call_operation(hook_client, build_patient("a-second")), 422, "invalid"),
        (
            call_operation(hook_client, build_condition(hook_client.patient_id, ALZHEIMERS)),
            422,
            "business-rule",
        ),
    ]


def test_errors_are_operation_outcomes(hook_client, server):
    for response, status, code in collect_error_responses(hook_client, server):
        assert response.headers["Content-Type"] == "application/fhir+json"
        assert (response.status_code, response.json()["issue"][0]["code"]) == (status, code)


def test_a_failure_of_the_service_is_an_operation_outcome():
    async def raise_error(*_):
        raise RuntimeError

    async def call_middleware():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(RequestMiddleware(raise_error, Settings()))
        ) as client:
            return await client.post(f"http://127.0.0.1{OPERATION}")

    response = asyncio.run(call_middleware())
    assert (response.status_code, response.json()["issue"][0]["code"]) == (500, "exception")


def test_everything_emitted_is_valid_r4(hook_client, server):
    if not SCHEMA.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "Run `npm install` for the R4 schema."
        )
    statement = server.anonymous.get("/fhir/metadata").json()
    definition = server.anonymous.get(statement["rest"][0]["operation"][0]["definition"]).json()
    emitted = [
        statement,
        definition,
        *(response.json() for response, *_ in collect_error_responses(hook_client, server)),
    ]
    bound = hook_client.build_result(
        "abeta42", valueQuantity={"value": 200, "comparator": "<", "unit": "pg/mL"}
    )
    emitted.append(hook_client.send_patient_view()["suggestions"][0]["actions"][0]["resource"])
    for results in (
        [],
        [hook_client.build_result(id=None), hook_client.build_result(status="x")],
        [bound, hook_client.build_result("spare_ad", 4)],
    ):
        answer = call_operation(hook_client, *results).json()
        emitted += [answer, *(entry["resource"] for entry in answer["entry"])]
    assert len({item["resourceType"] for item in emitted}) == 6

    definitions = json.loads(SCHEMA.read_bytes())["definitions"]
    # Each entry of a Bundle is in the list by itself, which spares trying it against every type.
    definitions["ResourceList"] = {"type": "object"}

    def list_schema_errors(resource):
        schema = {"$ref": f"#/definitions/{resource['resourceType']}", "definitions": definitions}
        return [error.message for error in jsonschema.Draft6Validator(schema).iter_errors(resource)]

    invalid = {"resourceType": "ServiceRequest", "status": "draft", "intent": "proposal"}
    command = ["node", Path(__file__).with_name("validate_r4.mjs")]
    checked = subprocess.run(
        command, input=json.dumps([invalid, *emitted]), capture_output=True, text=True, check=True
    )
    of_wrong, *issues = json.loads(checked.stdout)
    assert of_wrong
    assert list_schema_errors(invalid)
    for resource, matches in zip(emitted, issues, strict=True):
        assert_nothing_empty(resource)
        assert list_schema_errors(resource) == matches == []
