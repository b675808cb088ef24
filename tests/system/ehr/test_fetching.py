"""What was not prefetched is fetched, from configured servers only, or else the answer is 412."""

import threading
import time
from urllib.parse import parse_qsl

import pytest

from nextmarker.fhir.prefetch import build_prefetch_templates
from nextmarker.fhir.settings import EhrSettings
from tests.support.ehr import ACCESS_TOKEN, build_bundle, build_hook_request
from tests.system.ehr.hook_client import SERVICE, extract_card

FAILURE = {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": "exception"}]}


@pytest.fixture
def results(hook_client, ehr):
    templates = [hook_client.build_result(value=29 - month, days_ago=200 - 30 * month) for month in range(5)]
    ehr.resources = hook_client.person + templates
    return templates


def build_request_with_prefetch(hook_client, **prefetch):
    call = hook_client.build_request()
    return call | {"prefetch": call["prefetch"] | prefetch}


def build_bundle_with_next_link(url):
    return build_bundle([], link=[{"relation": "next", "url": url}])


def test_with_no_prefetch_every_page_is_fetched(hook_client, server, ehr, results):
    card = extract_card(
        hook_client.post_signed(
            SERVICE, build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization())
        )
    )
    assert len(hook_client.list_recorded_results()) == 5
    assert sum(path.startswith("/fhir/Observation") for path, _ in ehr.requests) == 3
    assert not any("|" in path for path, _ in ehr.requests)
    assert card == hook_client.send_patient_view(*results)
    assert ACCESS_TOKEN not in server.log
    assert hook_client.patient_id not in server.log
    assert not any(
        ACCESS_TOKEN.encode() in path.read_bytes() for path in server.directory.glob("nextmarker.db*")
    )


def test_a_code_is_escaped_in_a_search():
    settings = EhrSettings(markers={"mmse": {"codes": [{"system": "urn:x", "code": r"a,b|c$d\e&f"}]}})
    query = build_prefetch_templates(settings, "main")["observations"].partition("?")[2]
    assert dict(parse_qsl(query))["code"] == r"urn:x|a\,b\|c\$d\\e&f"


@pytest.mark.parametrize("payload", ["first page", "relative link", "error", "error in a bundle"])
def test_an_incomplete_prefetch_is_completed_or_rejected(hook_client, ehr, results, payload):
    authorized = {"Authorization": f"Bearer {ACCESS_TOKEN}"}
    observations = {
        "first page": ehr.handle_request(
            "/fhir/Observation", {"patient": hook_client.patient_id}, authorized
        )[1],
        "relative link": build_bundle_with_next_link(f"Observation?patient={hook_client.patient_id}"),
        "error": FAILURE,
        "error in a bundle": build_bundle([FAILURE]),
    }[payload]
    call = build_request_with_prefetch(hook_client, observations=observations)
    rejection = hook_client.post_signed(SERVICE, call)
    assert (rejection.status_code, "'observations'" in rejection.json()["detail"]) == (412, True)
    assert extract_card(hook_client.post_signed(SERVICE, call | ehr.build_fhir_authorization()))
    assert len(hook_client.list_recorded_results()) == 5


def test_null_means_no_data_and_is_not_fetched(hook_client, ehr, results):
    assert (
        "before any result"
        in extract_card(
            hook_client.post_signed(
                SERVICE,
                build_request_with_prefetch(hook_client, observations=None) | ehr.build_fhir_authorization(),
            )
        )["detail"]
    )
    assert (
        extract_card(
            hook_client.post_signed(
                SERVICE,
                build_request_with_prefetch(hook_client, patient=None) | ehr.build_fhir_authorization(),
            )
        )
        is None
    )
    assert not any(path.startswith("/fhir") for path, _ in ehr.requests)


@pytest.mark.parametrize(
    "prefetch",
    [
        {"patient": {"resourceType": "Patient", "id": "someone-else"}},
        {"conditions": {}},
        {"conditions": "none"},
        {"observations": build_bundle_with_next_link("")},
        {"observations": build_bundle_with_next_link("http://[")},
    ],
)
def test_a_prefetch_that_is_something_else_is_not_taken_for_no_data(hook_client, ehr, prefetch):
    assert (
        hook_client.post_signed(
            SERVICE, build_request_with_prefetch(hook_client, **prefetch) | ehr.build_fhir_authorization()
        ).status_code
        == 412
    )


def test_orders_that_cannot_be_read_are_mentioned(hook_client):
    card = extract_card(
        hook_client.post_signed(SERVICE, build_request_with_prefetch(hook_client, orders=FAILURE))
    )
    assert "a test may already be ordered" in card["detail"]


def test_no_request_goes_to_a_server_that_is_not_configured(hook_client, ehr, other, untrusted_ehr, results):
    host = untrusted_ehr.url.removeprefix("http://")
    for foreign_url in (untrusted_ehr.fhir, other.fhir, f"{ehr.url}@{host}/fhir", f"//{host}/fhir"):
        named = build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization()) | {
            "fhirServer": foreign_url
        }
        linked = (
            build_request_with_prefetch(
                hook_client, observations=build_bundle_with_next_link(f"{foreign_url}/Observation")
            )
            | ehr.build_fhir_authorization()
        )
        assert [hook_client.post_signed(SERVICE, call).status_code for call in (named, linked)] == [412, 412]
    ehr.overrides["/fhir/Observation"] = lambda *_: (
        302,
        {},
        {"Location": f"{untrusted_ehr.fhir}/Observation"},
    )
    assert (
        hook_client.post_signed(
            SERVICE, build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization())
        ).status_code
        == 412
    )
    assert other.requests == untrusted_ehr.requests == []


def test_cookies_are_not_carried_from_one_call_to_the_next(hook_client, ehr, results):
    ehr.overrides["/fhir/Observation"] = lambda code, body, _: (code, body, {"Set-Cookie": "user=1; Path=/"})
    assert extract_card(
        hook_client.post_signed(
            SERVICE, build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization())
        )
    )
    assert not any("Cookie" in headers for _, headers in ehr.requests)


@pytest.mark.parametrize(
    ("answer", "causes"),
    [
        ((403, FAILURE, {}), ["status 403"]),
        ((200, FAILURE, {}), ["successful search"]),
        ((200, [], {}), ["not a JSON object"]),
        ((200, build_bundle_with_next_link("Condition"), {}), ["200 pages", "in time"]),
    ],
)
def test_a_failing_server_means_no_advice(hook_client, server, ehr, results, answer, causes):
    ehr.overrides["/fhir/Condition"] = lambda *_: answer
    response = hook_client.post_signed(
        SERVICE, build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization())
    )
    assert response.status_code == 412
    assert any(cause in response.json()["detail"] for cause in causes)
    assert server.clinician_client.get(f"/v1/patients/{hook_client.patient_id}").status_code == 404


def test_an_unresponsive_server_times_out(hook_client, ehr, results):
    release_event = threading.Event()
    ehr.overrides["/fhir/Observation"] = lambda *original_response: (
        release_event.wait(30) and original_response
    )
    started = time.monotonic()
    response = hook_client.post_signed(
        SERVICE, build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization())
    )
    release_event.set()
    assert (response.status_code, "in time" in response.json()["detail"]) == (412, True)
    assert time.monotonic() - started < 20
