"""Absence from a search retracts nothing. An explicit status or a 410 does."""

import threading

import pytest

from tests.support.ehr import ALZHEIMERS, ICD_10_CM, build_condition, build_status, format_days_ago
from tests.system.ehr.hook_client import SERVICE, extract_card

UNLISTED = "no longer lists"
ERROR = {"resourceType": "OperationOutcome"}


def view_with_server(hook_client, *resources):
    return extract_card(
        hook_client.post_signed(
            SERVICE, hook_client.build_request(*resources) | hook_client.ehr.build_fhir_authorization()
        )
    )


def stub_read(ehr, resource, status_code, body=ERROR):
    ehr.overrides[f"/fhir/{resource['resourceType']}/{resource['id']}"] = lambda *_: (status_code, body, {})


def test_unlisted_result_still_counts_and_card_warns(hook_client):
    first, second = hook_client.build_result(value=27), hook_client.build_result(value=24, days_ago=9)
    full_card = hook_client.send_patient_view(first, second)
    partial_card = hook_client.send_patient_view(first)
    assert hook_client.list_recorded_results() == [
        (format_days_ago(200), "mmse", 27),
        (format_days_ago(9), "mmse", 24),
    ]
    assert (
        hook_client.get_assessment(partial_card)["probability"]
        == hook_client.get_assessment(full_card)["probability"]
    )
    assert partial_card["indicator"] == "warning"
    assert f"{UNLISTED} MMSE 24 of {format_days_ago(9)}" in partial_card["detail"]
    assert hook_client.send_patient_view(first, second) == full_card


@pytest.mark.parametrize(
    ("status_code", "changes", "expected_values"),
    [
        (410, None, []),
        (200, {"status": "entered-in-error"}, []),
        (200, {"status": "corrected", "valueQuantity": {"value": 21}}, [21]),
        (200, {}, [26]),
        (200, {"id": "another", "status": "entered-in-error"}, [26]),
        (404, None, [26]),
        (403, None, [26]),
        (500, None, [26]),
    ],
)
def test_unlisted_result_is_read_by_id(hook_client, ehr, status_code, changes, expected_values):
    result = hook_client.build_result()
    view_with_server(hook_client, result)
    assert not any(path.startswith("/fhir") for path, _ in ehr.requests)
    stub_read(ehr, result, status_code, ERROR if changes is None else result | changes)
    card = view_with_server(hook_client)
    assert [value for *_, value in hook_client.list_recorded_results()] == expected_values
    assert (UNLISTED in card["detail"]) == (expected_values != [])


def test_read_timeout_keeps_result_and_card(hook_client, ehr):
    result, release_event = hook_client.build_result(), threading.Event()
    hook_client.send_patient_view(result)
    ehr.overrides[f"/fhir/Observation/{result['id']}"] = lambda *fake_response: (
        release_event.wait(30) and fake_response
    )
    card = view_with_server(hook_client)
    release_event.set()
    assert UNLISTED in card["detail"]
    assert len(hook_client.list_recorded_results()) == 1


def test_superseded_result_does_not_return_when_its_correction_is_unlisted(hook_client):
    original, correction = (
        hook_client.build_result(value=25),
        hook_client.build_result(value=22, status="corrected"),
    )
    hook_client.send_patient_view(original)
    hook_client.send_patient_view(correction)
    assert "Conflict: it gives 25" in hook_client.send_patient_view(original)["detail"]
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 22)]
    hook_client.send_patient_view(original, correction | {"status": "entered-in-error"})
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 25)]


@pytest.mark.parametrize("observation_id", [None, "reissued"])
def test_result_without_stable_id_is_withdrawn_by_status_only(hook_client, observation_id):
    hook_client.send_patient_view(hook_client.build_result(id=observation_id and "original"))
    assert (
        UNLISTED not in hook_client.send_patient_view(hook_client.build_result(id=observation_id))["detail"]
    )
    assert UNLISTED in hook_client.send_patient_view()["detail"]
    hook_client.send_patient_view(hook_client.build_result(id=observation_id, status="entered-in-error"))
    assert hook_client.list_recorded_results() == []


def test_unlisted_mci_keeps_card_and_baseline(hook_client, patient_id, on_worklist):
    result = hook_client.build_result()
    hook_client.send_patient_view(result)
    person, _ = hook_client.person
    for conditions in ([], [build_condition(patient_id, recordedDate=format_days_ago(20))]):
        hook_client.person = [person, *conditions]
        assert f"{UNLISTED} the diagnosis" in hook_client.send_patient_view(result)["detail"]
        assert (hook_client.call_api()["outcome"], hook_client.call_api()["baseline_date"]) == (
            None,
            format_days_ago(200),
        )
    assert on_worklist()


@pytest.mark.parametrize(
    ("status_code", "changes", "is_withdrawn"),
    [(404, {}, False), (410, {}, True), (200, {"verificationStatus": build_status("refuted")}, True)],
)
@pytest.mark.parametrize("diagnosis", ["mci", "dementia"])
def test_unlisted_diagnosis_is_read_by_id(
    hook_client, ehr, patient_id, diagnosis, status_code, changes, is_withdrawn
):
    hook_client.send_patient_view()
    if diagnosis == "mci":
        unlisted, expected = hook_client.person.pop(), "no-mci" if is_withdrawn else None
    else:
        unlisted, expected = build_condition(patient_id, ALZHEIMERS), None if is_withdrawn else "dementia"
        hook_client.send_patient_view(unlisted)
    stub_read(ehr, unlisted, status_code, unlisted | changes)
    card = view_with_server(hook_client)
    outcome = hook_client.call_api()["outcome"]
    assert (outcome and outcome["kind"], card is None) == (expected, expected is not None)


def test_unlisted_f067_does_not_turn_its_disease_into_dementia(hook_client, patient_id):
    hook_client.person[1] = build_condition(patient_id, (ICD_10_CM, "G30.9"))
    assert hook_client.send_patient_view(build_condition(patient_id, (ICD_10_CM, "F06.71")))
    assert UNLISTED in hook_client.send_patient_view()["detail"]
    assert hook_client.call_api()["outcome"] is None
