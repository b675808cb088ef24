"""The dated state of each test, and the worklist's tests and reviews."""

import pytest

from tests.support.in_process import get_date
from tests.support.records import get_rejected_field, parse_response

HORIZON_DAY = 1096  # 2024-03-01


@pytest.fixture
def patient(service):
    """On day 0, with one result and an advised test."""
    registered = service.register_patient(baseline_date=get_date(0))
    registered.first_visit = registered.add_visit(0, mmse=26)
    return registered


@pytest.fixture
def stable_patient(service):
    """On day 0, with results that need no further test."""
    registered = service.register_patient(baseline_date=get_date(0))
    parse_response(
        registered.send_request("PUT", "/tests", excluded=["mmse", "ravlt", "spare_ad", "abeta42"])
    )
    registered.add_visit(0, mmse=30, ravlt=55)
    return registered


def order_mri(patient):
    parse_response(patient.send_request("PUT", "/tests", pending=["spare_ad"]))


def test_an_old_result_does_not_end_an_order_and_a_recent_one_does(service, patient):
    service.set_day(730)
    order_mri(patient)
    patient.add_visit(1, spare_ad=0.1)
    assert patient.read_resource()["pending"] == ["spare_ad"]
    assert patient.read_states()["spare_ad"] == ("ordered", get_date(730))
    patient.add_visit(725, spare_ad=0.2)
    assert patient.read_states()["spare_ad"] == ("done", get_date(725))


def test_a_result_that_was_known_does_not_end_a_repeat_order(patient):
    parse_response(patient.send_request("PUT", "/tests/mmse", state="ordered"))
    parse_response(
        patient.correct_patient(patient.first_visit, measurements=[{"marker": "mmse", "value": 25}])
    )
    assert patient.read_states()["mmse"] == ("ordered", get_date(0))


def test_a_result_added_by_a_correction_ends_the_order(patient):
    order_mri(patient)
    results = [{"marker": "mmse", "value": 26}, {"marker": "spare_ad", "value": 0.1}]
    parse_response(patient.correct_patient(patient.first_visit, measurements=results))
    assert patient.read_resource()["pending"] == []


def test_withdrawing_a_result_restores_its_order(service, patient):
    order_mri(patient)
    service.set_day(10)
    parse_response(patient.retract_visit(patient.add_visit(10, spare_ad=0.1)))
    assert patient.read_resource()["pending"] == ["spare_ad"]
    assert patient.read_states()["spare_ad"] == ("ordered", get_date(0))


def test_no_fallback_is_on_the_worklist_while_a_result_is_awaited(service, patient):
    advised = service.read_worklist()
    order_mri(patient)
    for day in (0, 600):
        service.set_day(day)
        assert service.read_worklist(due_by=get_date(HORIZON_DAY - 1)) == {}
        assert "advised" not in [state for state, _ in patient.read_states().values()]
    assert service.read_worklist() == {"p": ("review", None, get_date(HORIZON_DAY))}
    service.set_day(0)
    parse_response(patient.send_request("PUT", "/tests", pending=[]))
    assert service.read_worklist() == advised


def test_a_decline_changes_the_advice_and_outlasts_a_correction(service, patient):
    first = patient.assess_record()
    marker = first["next"]["marker"]
    parse_response(patient.send_feedback(first, "declined"), 201)
    for value in (26, 25):
        parse_response(
            patient.correct_patient(patient.first_visit, measurements=[{"marker": "mmse", "value": value}])
        )
        assert marker not in [option["marker"] for option in patient.assess_record()["options"]]
        assert service.read_worklist()["p"][1] != marker
        assert patient.read_states()[marker] == ("declined", get_date(0))


def test_undoing_a_decline_restores_the_overdue_date(service, patient):
    first, advised = patient.assess_record(), service.read_worklist()
    service.set_day(20)
    for response in ("declined", "accepted"):
        parse_response(patient.send_feedback(first, response), 201)
    assert service.read_worklist() == advised


def test_feedback_on_a_test_that_has_since_been_done_changes_no_state(service, patient):
    first = patient.assess_record()
    service.set_day(10)
    patient.add_visit(
        10, **{first["next"]["marker"]: {"spare_ad": 0.1, "abeta42": 900}.get(first["next"]["marker"], 27)}
    )
    parse_response(patient.send_feedback(first, "declined"), 201)
    assert patient.read_resource()["declined"] == []
    assert len(patient.read_resource("/feedback")["items"]) == 1


def test_a_small_correction_keeps_a_test_overdue(service, patient):
    advised = service.read_worklist()
    service.set_day(20)
    parse_response(
        patient.correct_patient(patient.first_visit, measurements=[{"marker": "mmse", "value": 26.1}])
    )
    assert service.read_worklist(due_by=None) == advised != {}


def test_an_invalid_state_is_rejected(patient):
    assert get_rejected_field(patient.send_request("PUT", "/tests/pet", state="ordered")) == "marker"
    assert (
        get_rejected_field(patient.send_request("PUT", "/tests/mmse", state="ordered", date=get_date(1)))
        == "date"
    )
    assert (
        get_rejected_field(patient.send_request("PUT", "/tests", pending=["mmse"], declined=["mmse"]))
        == "declined.0"
    )


def test_opening_the_record_does_not_postpone_a_review(service, stable_patient):
    review_date = stable_patient.assess_record()["review_date"]
    assert review_date == get_date(365)
    for day in (100, 400, 401, 900):
        service.set_day(day)
        parse_response(stable_patient.correct_patient(name=f"Name {day}"))
        assessment = stable_patient.assess_record()
        assert assessment["review_date"] == review_date
        assert service.read_worklist() == {"p": ("review", None, review_date)}
    assert parse_response(service.api.get(f"/v1/assessments/{assessment['id']}/replay"))["matches"]
    stable_patient.add_visit(900, confirmed=True)
    assert service.read_worklist() == {"p": ("review", None, get_date(HORIZON_DAY))}


@pytest.mark.parametrize("fixture_name", ["patient", "stable_patient"])
@pytest.mark.parametrize("confirmation_day", [HORIZON_DAY, HORIZON_DAY + 200, HORIZON_DAY + 4000])
def test_an_open_entry_is_a_review_past_the_horizon_until_a_confirmation_settles_it(
    service, request, fixture_name, confirmation_day
):
    patient = request.getfixturevalue(fixture_name)
    due_date = service.read_worklist()["p"][2]
    service.set_day(confirmation_day + 30)
    assert service.read_worklist() == {"p": ("review", None, due_date)}
    assert "horizon" in patient.read_resource("/assessment")["reason"]
    assert service.read_worklist() == {"p": ("review", None, due_date)}

    visit = patient.add_visit(confirmation_day, confirmed=True, mmse=20)
    assessment = patient.assess_record()
    assert (assessment["basis"], assessment["probability"], assessment["next"]) == ("confirmed", 0, None)
    assert assessment["explanation"]["contributions"][-1]["date"] == get_date(confirmation_day)
    assert service.read_worklist() == {}
    assert parse_response(service.api.get(f"/v1/assessments/{assessment['id']}/replay"))["matches"]
    parse_response(patient.retract_visit(visit))
    assert service.read_worklist()["p"][0] == "review"
