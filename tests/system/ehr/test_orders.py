"""Orders and card feedback move a test's state, which the card, the API and the worklist all read."""

from datetime import date

import pytest

from tests.support.ehr import CODES, build_bundle, build_resource, build_subject_and_code, format_days_ago
from tests.system.ehr.hook_client import SERVICE, extract_card


def build_order(hook_client, marker="spare_ad", **changes):
    defaults = build_subject_and_code(hook_client.patient_id, CODES[marker]) | {
        "status": "active",
        "authoredOn": format_days_ago(5),
    }
    return build_resource("ServiceRequest", defaults, changes)


def get_state(hook_client, marker="spare_ad"):
    tests = hook_client.call_api("/assessment")["tests"]
    return next(((test["state"], test["date"]) for test in tests if test["marker"] == marker), (None, None))


def test_order_is_awaited_until_its_result_arrives(hook_client):
    mmse, order = hook_client.build_result(), build_order(hook_client)
    assert hook_client.send_patient_view(mmse, order) is None
    revision = hook_client.call_api()["revision"]
    assert hook_client.send_patient_view(mmse, order) is None
    assert (get_state(hook_client), hook_client.call_api()["revision"]) == (
        ("ordered", format_days_ago(5)),
        revision,
    )
    assert hook_client.call_api("/assessment")["follow_up"]["kind"] == "review"
    answer = hook_client.post_signed(
        "/fhir/$prognosis", build_bundle([*hook_client.person, mmse, order], "collection")
    ).json()
    assert [entry["resource"]["resourceType"] for entry in answer["entry"]] == ["RiskAssessment"]
    assert hook_client.send_patient_view(mmse, order, hook_client.build_result("spare_ad", 0.5, days_ago=1))
    assert get_state(hook_client) == ("done", format_days_ago(1))


@pytest.mark.parametrize(
    ("changes", "is_awaited"),
    [
        ({"status": "revoked"}, False),
        ({"status": "entered-in-error"}, False),
        ({"status": "completed"}, True),
    ],
)
@pytest.mark.parametrize("order_id", ["order-1", None])
def test_order_is_cancelled_by_an_explicit_status(hook_client, order_id, changes, is_awaited):
    order = build_order(hook_client, id=order_id)
    hook_client.send_patient_view(order)
    card = hook_client.send_patient_view(order | changes)
    assert hook_client.call_api()["pending"] == (["spare_ad"] if is_awaited else [])
    assert ("suggestions" in card) != is_awaited


def test_unlisted_order_stays_until_the_server_reports_it_deleted(hook_client, ehr):
    order = build_order(hook_client)
    hook_client.send_patient_view(order)
    card = hook_client.send_patient_view()
    assert "lists no open order" in card["detail"]
    assert f"ordered on {format_days_ago(5)}" in card["detail"]
    assert "suggestions" not in card
    ehr.overrides[f"/fhir/ServiceRequest/{order['id']}"] = lambda *_: (410, {}, {})
    assert "suggestions" in extract_card(
        hook_client.post_signed(SERVICE, hook_client.build_request() | ehr.build_fhir_authorization())
    )
    assert hook_client.call_api()["pending"] == []


def test_clinician_cancellation_stands_and_a_draft_changes_nothing(hook_client):
    order = build_order(hook_client)
    hook_client.send_patient_view(order)
    hook_client.call_api("/tests", "PUT", pending=[])
    hook_client.send_patient_view()
    hook_client.send_patient_view(order, build_order(hook_client, "ravlt", status="draft"))
    assert hook_client.call_api()["pending"] == []


@pytest.mark.parametrize(
    ("outcome", "details", "expected_state"),
    [
        ("accepted", {"acceptedSuggestions": [{"id": "order"}]}, "ordered"),
        ("overridden", {"overrideReason": {"reason": {"code": "already-done"}}}, "ordered"),
        ("overridden", {"overrideReason": {"reason": {"code": "patient-declined"}}}, "declined"),
    ],
)
def test_feedback_moves_the_state(hook_client, outcome, details, expected_state):
    result = hook_client.build_result()
    card = hook_client.send_patient_view(result)
    marker = hook_client.get_assessment(card)["next"]["marker"]
    hook_client.send_feedback(card, outcome, **details)
    assert get_state(hook_client, marker) == (expected_state, format_days_ago(0))
    assert hook_client.call_api("/assessment")["follow_up"]["marker"] != marker
    assert hook_client.send_patient_view(result) is None


def test_repeated_feedback_does_not_restore_a_cancelled_order(hook_client):
    card = hook_client.send_patient_view(hook_client.build_result())
    for _ in range(2):
        hook_client.send_feedback(
            card, "accepted", acceptedSuggestions=[{"id": card["suggestions"][0]["uuid"]}]
        )
        pending = hook_client.call_api()["pending"]
        hook_client.call_api("/tests", "PUT", pending=[])
    assert pending == []


def test_card_gives_the_onset_risk_before_a_later_test(hook_client):
    card = hook_client.send_patient_view(hook_client.defer_next_test())
    onset_risk = hook_client.get_assessment(card)["next"]["onset_risk"]
    assert f"dementia starts before this test is {round(100 * onset_risk)} in 100" in card["detail"]


def test_card_gives_the_worklists_review_date(hook_client):
    results = [("mmse", 30), ("ravlt", 65), ("spare_ad", -2)]
    card = hook_client.send_patient_view(
        *(hook_client.build_result(marker, value, days_ago=1) for marker, value in results)
    )
    review_date = hook_client.get_assessment(card)["review_date"]
    assert hook_client.call_api("/assessment")["follow_up"] == {
        "kind": "review",
        "marker": None,
        "due_date": review_date,
    }
    day = date.fromisoformat(review_date)
    assert f"**Review:** {day.day} {day:%B %Y}" in card["detail"]


def test_card_gives_the_models_notices(hook_client):
    card = hook_client.send_patient_view(hook_client.build_result())
    notices = hook_client.get_assessment(card)["notices"]
    assert notices
    assert all(notice["message"] in card["detail"] for notice in notices)
