"""The page, the summary and the worklist agree on each test's state and on the next step."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.browser import parse_form
from tests.system.pages.records import (
    TODAY,
    UNCERTAIN,
    add_patient,
    extract_text,
    format_day,
    format_days_ago,
    get_visit_path,
)

on_page_and_summary = pytest.mark.parametrize("page", ["", "/summary"])


def get_worklist(api):
    return api.get("/v1/worklist", params={"due_by": format_days_ago(-2000)}).json()["items"]


def get_answer(api, path):
    return api.get(f"/v1{path}/assessments").json()["items"][0]["answer"]


def set_test_state(session, path, marker, state):
    return session.submit_from(session.get(f"{path}/record"), f"{path}/tests", {f"test.{marker}": state})


@on_page_and_summary
def test_a_declined_test_leaves_the_headline_and_outlasts_a_correction(api, session, page):
    path = add_patient(api, visits=UNCERTAIN)
    session.submit_from(
        session.get(path), f"{path}/response", {"response": "declined", "reason": "Too tired"}
    )
    visit_path = get_visit_path(api, path)
    session.submit_from(session.get(visit_path), visit_path, {"result.ravlt": "33", "reason": "Typo"})
    text = extract_text(session.get(path + page))
    assert f"Declined: MMSE , {format_day(TODAY)}: Too tired" in text
    assert "Next: MMSE" not in text
    assert "mmse" not in [entry["marker"] for entry in get_worklist(api)]


def test_a_decline_can_be_undone(api, session):
    path = add_patient(api, visits=UNCERTAIN)
    session.submit_from(
        session.get(path), f"{path}/response", {"response": "declined", "reason": "Too tired"}
    )
    assert parse_form(session.get(f"{path}/record"), f"{path}/tests")["test.mmse"] == "declined"
    text = extract_text(set_test_state(session, path, "mmse", "offered"))
    assert "Next: MMSE" in text
    assert "Declined" not in text
    assert [entry["marker"] for entry in get_worklist(api)] == ["mmse"]
    assert re.search(
        "Declined from MMSE to none .* Declined from none to MMSE",
        extract_text(session.get(f"{path}/record")),
    )


def test_an_order_ends_only_with_its_own_result(api, session):
    path, waiting = add_patient(api, visits=[*UNCERTAIN, (0, {"ravlt": 34})]), "Waiting for MRI"
    assert waiting in extract_text(set_test_state(session, path, "spare_ad", "pending"))
    visit_path = get_visit_path(api, path)
    assert waiting in extract_text(
        session.submit_form(f"{path}/visits", {"date": format_days_ago(720), "result.spare_ad": "0"})
    )
    for value, is_waiting in [("0.5", False), ("", True)]:
        edits = {"result.spare_ad": value, "reason": "From the report"}
        page = session.submit_from(session.get(visit_path), visit_path, edits).raise_for_status()
        assert (waiting in extract_text(page)) == is_waiting


def test_the_fallback_of_an_ordered_test_is_no_advice(api, session):
    path = add_patient(api, visits=UNCERTAIN)
    page = set_test_state(session, path, "mmse", "pending")
    assert "Waiting for MMSE. If no result comes: " in extract_text(page)
    assert "Accept" not in extract_text(page)
    assert "Nothing is due" in extract_text(session.get("/"))


@on_page_and_summary
def test_a_stable_patient_has_the_worklists_review_date(api, session, page):
    path = add_patient(
        api, visits=[(350, {"mmse": 30, "ravlt": 58, "spare_ad": -2})], baseline_date=format_days_ago(700)
    )
    (entry,) = get_worklist(api)
    assert (entry["kind"], entry["due_date"]) == ("review", format_days_ago(-15))
    assert f"Review on {format_day(entry['due_date'])}" in extract_text(session.get(path + page))
    assert f"Review {format_day(entry['due_date'])}" in extract_text(session.get("/"))


@on_page_and_summary
def test_a_later_test_comes_with_its_onset_risk(api, session, page):
    path = add_patient(
        api, visits=[(100, {"mmse": 28, "ravlt": 34})], model="demo-auto", baseline_date=format_days_ago(100)
    )
    next_test = get_answer(api, path)["next"]
    assert next_test["date"] > TODAY
    expected = f"dementia starts before this test is {100 * next_test['onset_risk']:.0f} in 100"
    assert expected in extract_text(session.get(path + page))


def test_the_evidence_has_a_step_for_every_confirmation(api, session):
    path, rows = add_patient(api, visits=UNCERTAIN, model="demo-auto"), []
    for days in (400, 200, 30):
        text = extract_text(
            session.submit_form(f"{path}/visits", {"date": format_days_ago(days), "undiagnosed": "yes"})
        )
        risk = round(100 * get_answer(api, path)["probability"])
        rows.append(
            rf"{format_day(format_days_ago(days))} Confirmed free of dementia \S+ towards stable {risk} "
        )
        assert [row for row in rows if not re.search(row, text)] == []
    assert f"Counts the patient as free of dementia on {format_day(format_days_ago(30))}." in text


@on_page_and_summary
def test_a_confirmation_after_the_horizon_settles_the_question(api, session, page):
    path = add_patient(
        api, visits=[(1100, {"mmse": 22})], model="demo-auto", baseline_date=format_days_ago(1100)
    )
    session.submit_form(f"{path}/visits", {"date": TODAY, "undiagnosed": "yes"}).raise_for_status()
    text = extract_text(session.get(path + page))
    assert "is ruled out: the patient was confirmed free of dementia" in text
    assert "people like this" not in text
    assert get_worklist(api) == []


@pytest.mark.parametrize("page", ["", "/record", "/summary"])
def test_a_stored_contradiction_is_listed(server, source, api, session, page):
    path, outcome = (
        add_patient(api, visits=[(10, {"mmse": 27})]),
        {"kind": "death", "date": format_days_ago(30)},
    )
    with closing(sqlite3.connect(server.directory / "nextmarker.db")) as database, database:
        database.execute(
            "UPDATE patients SET outcome = ?, death_date = ? WHERE source = ?",
            [json.dumps(outcome), outcome["date"], source],
        )
    assert "A visit is dated after the patient's death." in extract_text(session.get(path + page))


def test_a_review_past_the_horizon_says_how_to_close_it(api, session):
    path = add_patient(api, visits=[(1200, {"mmse": 27})], baseline_date=format_days_ago(1200))
    text, (entry,) = extract_text(session.get(path)), get_worklist(api)
    assert f"Review now : it was due on {format_day(entry['due_date'])}. To close the review" in text
