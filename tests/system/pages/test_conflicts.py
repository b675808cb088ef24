"""Two tabs on one record: the older one never overwrites what the newer one saved."""

import pytest

from tests.support.browser import parse_form
from tests.system.pages.records import (
    TODAY,
    UNCERTAIN,
    add_patient,
    extract_field_errors,
    extract_text,
    format_days_ago,
    get_visit_path,
    list_stored_results,
)


@pytest.fixture
def path(api):
    return add_patient(api, visits=UNCERTAIN, name="Jo Doe", birth_date="1951-03-01")


@pytest.mark.parametrize("edits", [{}, {"test.ravlt": "pending", "tests_reason": "Booked"}])
def test_saving_tests_keeps_one_ruled_out_in_another_tab(api, session, path, edits):
    page, action = session.get(f"{path}/record"), f"{path}/tests"
    session.submit_from(page, action, {"test.spare_ad": "excluded"})
    conflict = session.submit_from(page, action, edits)
    assert conflict.status_code == 409
    assert "MRI atrophy (SPARE-AD) was changed from On offer to Ruled out" in extract_text(conflict)
    assert edits.items() <= parse_form(conflict, action).items()
    assert api.get(f"/v1{path}").json()["pending"] == []
    session.submit_from(conflict, action)
    patient = api.get(f"/v1{path}").json()
    assert (patient["excluded"], patient["pending"]) == (["spare_ad"], ["ravlt"] if edits else [])


def test_saving_details_keeps_a_birth_date_corrected_in_another_tab(api, session, path):
    page, action = session.get(f"{path}/record"), f"{path}/details"
    session.submit_from(page, action, {"birth_date": "1950-03-01", "details_reason": "Typo"})
    conflict = session.submit_from(page, action, {"name": "Jo Roe", "details_reason": "Married"})
    assert "Date of birth was changed from 1 Mar 1951 to 1 Mar 1950" in extract_text(conflict)
    assert "The correction is saved" in extract_text(session.submit_from(conflict, action))
    patient = api.get(f"/v1{path}").json()
    assert (patient["name"], patient["birth_date"]) == ("Jo Roe", "1950-03-01")


def test_each_further_change_is_a_new_conflict(api, session, path):
    page, action = session.get(f"{path}/record"), f"{path}/details"
    for previous_name, name in [("Jo Doe", "Jo Roe"), ("Jo Roe", "Jo Poe")]:
        api.patch(f"/v1{path}", json={"name": name, "reason": "Typo"}).raise_for_status()
        page = session.submit_from(page, action, {"name": "Jo Moe", "details_reason": "Married"})
        assert f"Name was changed from {previous_name} to {name}" in extract_text(page)
        assert api.get(f"/v1{path}").json()["name"] == name
    session.submit_from(page, action)
    assert api.get(f"/v1{path}").json()["name"] == "Jo Moe"


def test_a_change_to_another_part_of_the_record_is_no_conflict(session, path):
    page = session.get(f"{path}/record")
    session.submit_from(page, f"{path}/tests", {"test.spare_ad": "excluded"})
    saved = session.submit_from(page, f"{path}/details", {"name": "Jo Roe", "details_reason": "Married"})
    assert "The correction is saved" in extract_text(saved)


def test_a_second_correction_keeps_the_result_that_the_first_added(api, session, path):
    action = get_visit_path(api, path)
    page = session.get(action)
    session.submit_from(page, action, {"result.spare_ad": "0.5", "undiagnosed": "yes", "reason": "Came late"})
    conflict = session.submit_from(page, action, {"result.mmse": "26", "reason": "Typo"})
    assert "MRI atrophy (SPARE-AD) was changed from empty to 0.5" in extract_text(conflict)
    session.submit_from(conflict, action)
    assert list_stored_results(api, path) == [
        ("mmse", None, 26),
        ("ravlt", None, 34),
        ("spare_ad", None, 0.5),
    ]
    assert api.get(f"/v1{path}/visits").json()["items"][0]["undiagnosed_at"] is not None


def test_a_second_correction_does_not_restore_a_withdrawn_result(api, session, path):
    action = get_visit_path(api, path)
    page = session.get(action)
    session.submit_from(page, action, {"result.ravlt": "", "reason": "Wrong patient"})
    session.submit_from(session.submit_from(page, action, {"result.mmse": "26", "reason": "Typo"}), action)
    assert list_stored_results(api, path) == [("mmse", None, 26)]


def test_a_correction_of_a_withdrawn_visit_keeps_what_was_typed(api, session, path):
    action = get_visit_path(api, path)
    page = session.get(action)
    session.submit_from(page, action, {"withdraw": "yes", "reason": "Wrong patient"})
    conflict = session.submit_from(page, action, {"result.mmse": "26", "reason": "Typo"})
    assert "this visit has been withdrawn" in extract_text(conflict)
    assert (conflict.status_code, list_stored_results(api, path)) == (409, [])
    assert parse_form(conflict, f"{path}/visits")["result.mmse"] == "26"


def test_an_outcome_from_an_older_tab_needs_a_reason_and_is_not_mixed(api, session, path):
    page, action = session.get(f"{path}/record"), f"{path}/outcome"
    session.submit_from(
        page, action, {"kind": "dementia", "date": format_days_ago(9), "diagnosis": "Alzheimer"}
    )
    conflict = session.submit_from(page, action, {"kind": "death", "date": TODAY})
    assert "Outcome was changed from empty to Dementia diagnosed" in extract_text(conflict)
    assert list(extract_field_errors(session.submit_from(conflict, action))) == ["outcome_reason"]
    session.submit_from(conflict, action, {"outcome_reason": "Wrong patient"})
    assert api.get(f"/v1{path}").json()["outcome"] == {"kind": "death", "date": TODAY, "diagnosis": None}


def test_accept_in_an_older_tab_does_not_undo_a_decline(api, session, path):
    page, action = session.get(path), f"{path}/response"
    session.submit_from(page, action, {"response": "declined", "reason": "Too tired"})
    conflict = session.submit_from(page, action, {"response": "accepted"})
    assert conflict.status_code == 409
    assert "Your response was not recorded" in extract_text(conflict)
    assert [entry["response"] for entry in api.get(f"/v1{path}/feedback").json()["items"]] == ["declined"]


@pytest.mark.parametrize(
    ("action", "edits"), [("visits", {"result.mmse": "21"}), ("outcome", {"kind": "death", "date": TODAY})]
)
def test_decline_in_an_older_tab_says_that_the_advice_changed(api, session, path, action, edits):
    page = session.get(path)
    session.submit_form(f"{path}/{action}", {"date": TODAY} | edits).raise_for_status()
    conflict = session.submit_from(page, f"{path}/response", {"response": "declined", "reason": "Too tired"})
    assert "the advice changed after you opened this page. It was: “Not enough evidence" in extract_text(
        conflict
    )
    assert api.get(f"/v1{path}/feedback").json()["items"] == []


def test_a_value_typed_beside_another_unit_is_queried(api, session, path):
    """The edit to the hidden field stands for a form that an earlier model version rendered."""
    edits = {"result.abeta42": "700", "unit.abeta42": "ng/mL"}
    page = session.submit_from(session.get(path), f"{path}/visits", edits)
    assert "The unit changed from ng/mL to pg/mL" in extract_field_errors(page)["result.abeta42"]
    assert len(list_stored_results(api, path)) == 2


def test_a_result_for_a_marker_that_the_model_lacks_is_not_dropped(api, session, path):
    page = session.submit_from(
        session.get(path), f"{path}/visits", {"result.mmse": "26", "result.tau": "300"}
    )
    assert list(extract_field_errors(page)) == ["result.tau"]
    assert len(list_stored_results(api, path)) == 2
