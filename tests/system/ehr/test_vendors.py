"""Behaviour that Epic and Oracle Health document. docs/reference/ehr.md names the sources."""

import pytest

from tests.support.ehr import build_hook_request
from tests.system.ehr.hook_client import SERVICE, extract_card

EPIC_EXTENSION = {"extension": {"com.epic.cdshooks.request.fhir-version": "R4"}}


def test_epic_partial_record_notice_is_shown_without_raising_the_indicator(hook_client):
    coding = {"system": "urn:oid:1.2.840.114350.1.13.99.1.7.2.657369", "code": "4119"}
    issue = {"severity": "warning", "code": "processing", "details": {"coding": [coding]}}
    call = hook_client.build_request(hook_client.build_result())
    notice = {"resource": {"resourceType": "OperationOutcome", "issue": [issue]}}
    call["prefetch"]["observations"]["entry"].append(notice)
    card = extract_card(hook_client.post_signed(SERVICE, call))
    assert (card["indicator"], "may not be the whole record" in card["detail"]) == ("info", True)


def test_epic_topic_code_changes_only_with_the_advice(hook_client):
    result = hook_client.build_result()
    card = hook_client.send_patient_view(result)
    assert card["selectionBehavior"] == "any"
    topic = card["source"]["topic"]
    assert topic["code"].isalnum()
    assert len(topic["code"]) <= 100
    assert hook_client.send_patient_view(result)["source"]["topic"] == topic
    assert (
        hook_client.send_patient_view(result, hook_client.build_result(days_ago=3))["source"]["topic"]["code"]
        != topic["code"]
    )


def test_epic_gets_an_order_only_when_the_test_is_due(hook_client):
    assert "suggestions" in extract_card(
        hook_client.post_signed(SERVICE, hook_client.build_request() | EPIC_EXTENSION)
    )
    result = hook_client.defer_next_test()
    assert "suggestions" in hook_client.send_patient_view(result)
    card = extract_card(hook_client.post_signed(SERVICE, hook_client.build_request(result) | EPIC_EXTENSION))
    assert ("suggestions" in card, "Next test" in card["detail"]) == (False, True)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ({"reason": {"code": "patient-declined"}}, "The patient declines: Abroad"),
        (
            {"extension": {"com.epic.cdshooks.feedback.overrideReason.reasonDisplay": "Later"}},
            "Later: Abroad",
        ),
    ],
)
def test_epic_feedback_batch_with_plural_key_and_service_audience(hook_client, server, ehr, reason, expected):
    card = hook_client.send_patient_view(hook_client.build_result())
    override = {
        "card": card["uuid"],
        "outcome": "overridden",
        "overrideReasons": reason | {"userComment": "Abroad"},
    }
    batch = [{"card": f"another-service-{index}", "outcome": "accepted"} for index in range(300)]
    headers = {"Authorization": f"Bearer {ehr.sign_token(server.url + SERVICE)}"}
    response = server.anonymous.post(
        f"{SERVICE}/feedback", json={"feedback": [*batch, override]}, headers=headers
    )
    assert response.status_code == 200
    assert [feedback["reason"] for feedback in hook_client.call_api("/feedback")["items"]] == [expected]


@pytest.mark.parametrize(("issuer_is_configured", "expected_status"), [(True, 200), (False, 502)])
def test_oracle_smart_configuration_without_issuer(
    hook_client, server, ehr, untrusted_ehr, issuer_is_configured, expected_status
):
    hook_client.send_patient_view()
    ehr.overrides["/fhir/.well-known/smart-configuration"] = lambda code, body, headers: (
        code,
        {name: value for name, value in body.items() if name != "issuer"},
        headers,
    )
    ehr.id_claims = {"iss": f"{ehr.url if issuer_is_configured else untrusted_ehr.url}/tenants/1/oidc/"}
    page = server.create_client(None).get(
        "/smart/launch", params=ehr.build_launch_query(hook_client.patient_id), follow_redirects=True
    )
    assert page.status_code == expected_status


def test_oracle_order_search_without_status_parameter(hook_client, ehr):
    def reject_status_parameter(*fake_response):
        last_search = [path for path, _ in ehr.requests if path.startswith("/fhir/ServiceRequest")][-1]
        return (400, {"resourceType": "OperationOutcome"}, {}) if "status=" in last_search else fake_response

    ehr.overrides["/fhir/ServiceRequest"] = reject_status_parameter
    ehr.resources = [*hook_client.person, hook_client.build_result()]
    call = build_hook_request(hook_client.patient_id, **ehr.build_fhir_authorization())
    card = extract_card(hook_client.post_signed(SERVICE, call))
    assert "could not be read" not in card["detail"]
    order = card["suggestions"][0]["actions"][0]["resource"]
    ehr.resources.append(order | {"id": "order-1", "status": "active", "intent": "order"})
    assert extract_card(hook_client.post_signed(SERVICE, call)) is None
