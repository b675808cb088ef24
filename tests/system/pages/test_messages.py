"""A message reports what happened, once."""

import pytest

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

RECORDED = "The visit is recorded"


def test_a_message_is_shown_once_and_only_for_its_patient(api, session):
    path, other_path = add_patient(api), add_patient(api, "other")
    fields = {"token": session.token, "date": TODAY, "result.mmse": "26"}
    location = session.client.post(f"{path}/visits", data=fields, follow_redirects=False).headers["location"]
    urls = [other_path, location, location, f"{path}?done=visit"]
    assert [RECORDED in session.get(url).text for url in urls] == [False, True, False, False]


def test_a_form_sent_twice_says_so(api, session):
    path = add_patient(api)
    page = session.get(path)
    first, second = (session.submit_from(page, f"{path}/visits", {"result.mmse": "26"}) for _ in range(2))
    assert (RECORDED in first.text, RECORDED in second.text) == (True, False)
    assert "had already been sent" in second.text


@pytest.mark.parametrize(
    ("change", "message", "values"),
    [({"withdraw": "yes"}, "has been withdrawn", []), ({"result.mmse": "25"}, "has been corrected", [25])],
)
def test_a_resubmitted_form_reports_what_became_of_its_visit(api, session, change, message, values):
    path = add_patient(api)
    page = session.get(path)
    session.submit_from(page, f"{path}/visits", {"result.mmse": "26"})
    visit_path = get_visit_path(api, path)
    session.submit_from(session.get(visit_path), visit_path, change | {"reason": "Mistake"})
    rejected = session.submit_from(page, f"{path}/visits", {"result.mmse": "26"})
    assert message in extract_text(rejected)
    assert RECORDED not in rejected.text
    assert [value for _, _, value in list_stored_results(api, path)] == values


@pytest.mark.parametrize(
    ("action", "edits"),
    [
        ("tests", {"tests_reason": "A note on its own"}),
        ("details", {"details_reason": "No change"}),
        ("details", {"baseline_date": "", "details_reason": "It is inferred already"}),
        ("outcome", {"outcome_reason": "No change"}),
        ("visit", {"result.mmse": "27,0", "reason": "No change"}),
    ],
)
def test_a_save_that_changes_nothing_reports_no_success(api, session, action, edits):
    path = add_patient(api, visits=UNCERTAIN, baseline_date=None)
    session.submit_form(f"{path}/outcome", {"kind": "no-mci", "date": TODAY}).raise_for_status()
    page_path, action = (
        (get_visit_path(api, path),) * 2 if action == "visit" else (f"{path}/record", f"{path}/{action}")
    )
    revisions = api.get(f"/v1{path}/revisions").raise_for_status().json()
    page = session.submit_from(session.get(page_path), action, edits)
    assert "Nothing was saved" in page.text
    assert all(f'value="{value}"' in page.text for value in edits.values())
    assert api.get(f"/v1{path}/revisions").json() == revisions


def test_a_cleared_baseline_is_inferred_from_the_first_visit(api, session):
    path = add_patient(api, visits=[(300, {"mmse": 27})])
    edits = {"baseline_date": "", "details_reason": "Not known"}
    assert "is saved" in session.submit_from(session.get(f"{path}/record"), f"{path}/details", edits).text
    assert api.get(f"/v1{path}").json()["baseline_date"] == format_days_ago(300)


def test_saving_a_name_leaves_the_baseline_inferred(api, session):
    path = add_patient(api, visits=[(300, {"mmse": 27})], baseline_date=None)
    edits = {"name": "Jo Doe", "details_reason": "Was missing"}
    session.submit_from(session.get(f"{path}/record"), f"{path}/details", edits).raise_for_status()
    session.submit_form(
        f"{path}/visits", {"date": format_days_ago(400), "result.mmse": "28"}
    ).raise_for_status()
    assert api.get(f"/v1{path}").json()["baseline_date"] == format_days_ago(400)


@pytest.mark.parametrize(
    ("kind", "action", "fields", "field_name"),
    [
        ("death", "visits", {"date": TODAY, "result.mmse": "26"}, "date"),
        ("dementia", "visits", {"date": TODAY, "undiagnosed": "yes"}, "undiagnosed"),
        (None, "outcome", {"kind": "death", "date": format_days_ago(800)}, "date"),
        (
            "death",
            "details",
            {"birth_date": "1950-01-01", "baseline_date": TODAY, "details_reason": "Typo"},
            "baseline_date",
        ),
    ],
)
def test_a_contradiction_is_shown_at_its_field(api, session, kind, action, fields, field_name):
    path = add_patient(api, visits=UNCERTAIN)
    if kind:
        session.submit_form(f"{path}/outcome", {"kind": kind, "date": format_days_ago(30)}).raise_for_status()
    revisions = api.get(f"/v1{path}/revisions").raise_for_status().json()
    assert list(extract_field_errors(session.submit_form(f"{path}/{action}", fields))) == [field_name]
    assert api.get(f"/v1{path}/revisions").json() == revisions
