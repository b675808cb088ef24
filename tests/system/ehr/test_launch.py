"""SMART App Launch against the stand-in's authorization server, which checks PKCE and the client's secret."""

import time

import httpx
import pytest

from tests.support.ehr import get_private_key
from tests.system.ehr.hook_client import HookClient


@pytest.fixture
def browser(server):
    return server.create_client(None)


def get_callback_url(browser, ehr, patient_id, **launch):
    to_ehr = browser.get("/smart/launch", params=ehr.build_launch_query(patient_id, **launch))
    return browser.get(to_ehr.headers["Location"]).headers["Location"]


def is_signed_in(browser, patient_id):
    return browser.get(f"/patients/{patient_id}").status_code == 200


@pytest.mark.parametrize("kind", ["public", "confidential"])
def test_a_practitioner_gets_that_one_patient_under_their_own_name(
    server, ehr, other, browser, patient_id, kind
):
    ehr = ehr if kind == "public" else other
    ehr.resources = [{"resourceType": "Practitioner", "id": "dr-1", "name": [{"text": "Dr Example"}]}]
    for person in (patient_id, f"{patient_id}-2"):
        assert HookClient(server, ehr, person).send_patient_view()["links"][0]["type"] == "smart"
    page = browser.get("/smart/launch", params=ehr.build_launch_query(patient_id), follow_redirects=True)
    assert (page.status_code, page.url.path) == (200, f"/patients/{patient_id}")
    assert "Erin Example" in page.text
    assert browser.get(f"/patients/{patient_id}-2").status_code == 403
    assert f"{patient_id}-2" not in browser.get("/", follow_redirects=True).text
    audit_response = server.create_client("auditor", ehr.name).get(
        "/v1/audit", params={"actor": "Dr Example (Practitioner/dr-1)"}
    )
    assert {"sign-in", "read-current-assessment"} <= {
        item["action"] for item in audit_response.json()["items"] if item["patient"] == patient_id
    }


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({"fhirUser": "Patient/p1"}, 403),
        ({"fhirUser": "RelatedPerson/r1"}, 403),
        ({"fhirUser": None}, 403),
        ({"nonce": "another"}, 401),
        ({"nonce": None}, 401),
        ({"aud": "another-app"}, 401),
        ({"azp": "another-app"}, 401),
        ({"iss": "https://elsewhere.example"}, 401),
        ({"exp": int(time.time()) - 1}, 401),
        ({"algorithm": "none"}, 401),
        ({"algorithm": "HS256", "key": "k" * 32}, 401),
        ({"key": "another's"}, 401),
    ],
)
def test_an_invalid_id_token_starts_no_session(hook_client, ehr, browser, patient_id, claims, status):
    hook_client.send_patient_view()
    ehr.id_claims = {"key": get_private_key("RS", "other")} if claims == {"key": "another's"} else claims
    assert browser.get(get_callback_url(browser, ehr, patient_id)).status_code == status
    assert not is_signed_in(browser, patient_id)


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(
    hook_client, server, ehr, browser, patient_id
):
    hook_client.send_patient_view()
    url, second = (
        get_callback_url(browser, ehr, patient_id),
        get_callback_url(browser, ehr, patient_id, user="PractitionerRole/r"),
    )
    other_browser = server.create_client(None)
    get_callback_url(other_browser, ehr, patient_id)
    assert other_browser.get(url).status_code == 401
    altered = httpx.URL(url).copy_set_param("state", httpx.URL(url).params["state"] + "x")
    assert browser.get(altered).status_code == 401
    assert browser.get(httpx.URL(url).copy_remove_param("code")).status_code == 401
    assert not is_signed_in(browser, patient_id)
    assert [browser.get(item).status_code for item in (url, url, second)] == [303, 401, 303]


def test_endpoints_may_be_relative_to_the_fhir_server(hook_client, ehr, browser, patient_id):
    hook_client.send_patient_view()
    relative = {"authorization_endpoint": "/authorize", "token_endpoint": "token", "jwks_uri": "/keys"}
    ehr.overrides["/fhir/.well-known/smart-configuration"] = lambda _, body, __: (200, body | relative, {})
    assert browser.get(get_callback_url(browser, ehr, patient_id)).status_code == 303


def test_a_patient_who_has_had_no_card_is_not_found(ehr, browser, patient_id):
    assert browser.get(get_callback_url(browser, ehr, patient_id)).status_code == 404


def test_a_launch_from_an_unknown_server_sends_no_request(browser, untrusted_ehr, patient_id):
    assert (
        browser.get("/smart/launch", params=untrusted_ehr.build_launch_query(patient_id)).status_code == 403
    )


@pytest.mark.parametrize("endpoint", ["authorization_endpoint", "token_endpoint", "jwks_uri"])
def test_endpoints_on_a_server_that_is_not_configured_are_not_used(
    ehr, untrusted_ehr, browser, patient_id, endpoint
):
    moved = {endpoint: f"{untrusted_ehr.url}/keys"}
    ehr.overrides["/fhir/.well-known/smart-configuration"] = lambda code, body, extra_fields: (
        code,
        body | moved,
        extra_fields,
    )
    response = browser.get("/smart/launch", params=ehr.build_launch_query(patient_id), follow_redirects=True)
    assert (response.status_code, "not in the config" in response.text) == (502, True)


def test_launch_opens_a_record_whose_primary_id_is_not_the_fhir_id(server, ehr, browser, patient_id):
    path, registration = (
        f"/v1/patients/mrn-{patient_id}",
        {"birth_date": "1950-01-01", "model": "demo-linear"},
    )
    server.clinician_client.put(path, json=registration).raise_for_status()
    server.clinician_client.put(f"{path}/identifiers/{patient_id}", json={}).raise_for_status()
    page = browser.get("/smart/launch", params=ehr.build_launch_query(patient_id), follow_redirects=True)
    assert (page.status_code, f"mrn-{patient_id}" in page.text) == (200, True)
