"""States in which a true figure, shown bare, would give a clinician the wrong idea."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.browser import get_hidden_field, parse_form
from tests.system.pages.records import (
    UNCERTAIN,
    add_patient,
    extract_field_errors,
    extract_text,
    format_day,
    format_days_ago,
)


def submit_response(session, path, response, reason=""):
    fields = {"assessment": get_hidden_field(session.get(path), "assessment"), "response": response}
    return session.submit_form(f"{path}/response", fields | {"reason": reason})


@pytest.mark.parametrize("page", ["", "/summary"])
def test_the_figure_says_how_old_its_evidence_is(api, session, page):
    path = add_patient(api, model="demo-auto")
    assert "Rests on no result." in extract_text(session.get(path + page))
    add_patient(api, visits=[(700, {"mmse": 30, "ravlt": 48})], model="demo-auto")
    text = extract_text(session.get(path + page))
    assert f"Rests on 2 results, the latest from {format_day(format_days_ago(700))}." in text
    assert "Includes the chance that dementia has already begun." in text
    session.submit_form(f"{path}/visits", {"date": format_days_ago(30), "undiagnosed": "yes"})
    assert f"Counts the patient as free of dementia on {format_day(format_days_ago(30))}." in extract_text(
        session.get(path + page)
    )


def test_advice_kept_from_the_baseline_says_that_dementia_may_have_begun(server, source, api, session):
    path = add_patient(api, visits=[(30, {"mmse": 26})], baseline_date=format_days_ago(30))
    with closing(sqlite3.connect(server.directory / "nextmarker.db")) as database, database:
        database.execute(
            "UPDATE recommendations SET planned_date = ? WHERE source = ?", [format_days_ago(30), source]
        )
    assert "Includes the chance that dementia has already begun." in extract_text(session.get(path))


@pytest.mark.parametrize("results", [{"mmse": 27, "ravlt": 34}, {"mmse": 29, "ravlt": 42}])
def test_the_end_of_the_schedule_is_no_verdict_on_testing(api, session, results):
    text = extract_text(
        session.get(add_patient(api, visits=[(735, results)], baseline_date=format_days_ago(735)))
    )
    assert (
        f"The model's schedule ended on {format_day(format_days_ago(5))}. That does not make a test useless"
        in text
    )
    assert "No further test is recommended" not in text


def test_a_response_is_not_shown_beside_other_advice(api, session):
    path = add_patient(api, visits=[(300, {"mmse": 30, "ravlt": 50}), (10, {"mmse": 17})])
    assert re.search("is likely.* Accepted by", extract_text(submit_response(session, path, "accepted")))
    visit_page = session.get(f"{path}/visits/{api.get(f'/v1{path}/visits').json()['items'][-1]['id']}")
    fields = {
        "withdraw": "yes",
        "reason": "Wrong patient",
        "revision": get_hidden_field(visit_page, "revision"),
    }
    text = extract_text(session.submit_form(visit_page.url, fields))
    assert "is unlikely" in text
    assert "Accepted by" not in text


def test_the_summary_says_that_its_advice_was_accepted(api, session):
    path = add_patient(api, visits=UNCERTAIN)
    submit_response(session, path, "accepted", "Booked")
    session.submit_form(
        f"{path}/tests", {"test.abeta42": "excluded"}
    )  # A new assessment, with the same advice.
    assert re.search(
        "Next: MMSE.* Accepted by Dr Test .* Booked", extract_text(session.get(f"{path}/summary"))
    )


def test_results_that_end_the_testing_are_no_cut_offs(api, session):
    text = extract_text(session.get(add_patient(api, visits=UNCERTAIN)))
    assert re.search("What would end the testing MMSE .* not diagnostic cut-offs", text)


def test_a_test_that_does_not_pay_has_no_date(api, session):
    text = extract_text(session.get(add_patient(api, visits=[(725, {"mmse": 30, "ravlt": 55})])))
    assert "CSF Aβ42 Not worth its cost alone −" in text


def test_the_models_span_is_put_in_plain_words(api, session):
    expected_text = "The model covers only the first 3 years after MCI is diagnosed."
    response = session.submit_form(
        f"{add_patient(api)}/what-if", {"date": format_days_ago(-400), "result.mmse": "26"}
    )
    assert extract_field_errors(response) == {"date": expected_text}
    text = extract_text(session.get(add_patient(api, "q", baseline_date=format_days_ago(1200))))
    assert expected_text in text
    assert not re.search("horizon|baseline", text)


@pytest.mark.parametrize("page", ["", "/summary"])
def test_a_bound_is_never_shown_as_a_plain_value(api, session, page):
    path = add_patient(api)
    session.submit_form(f"{path}/visits", {"date": format_days_ago(0), "result.abeta42": ">1700"})
    assert set(re.findall("(.)1700", extract_text(session.get(path + page)))) == {">"}


@pytest.mark.parametrize(
    ("text", "message"), [(">30", "cannot be above 30"), ("<0", "cannot be below 0"), ("27/28", "out of 30")]
)
def test_an_impossible_score_is_rejected(api, session, text, message):
    page = session.submit_form(
        f"{add_patient(api)}/visits", {"date": format_days_ago(0), "result.mmse": text}
    )
    assert message in extract_field_errors(page)["result.mmse"]


def test_an_outdated_what_if_keeps_its_inputs_and_withholds_its_answer(api, session):
    path, edits = (
        add_patient(api, visits=UNCERTAIN),
        {"result.mmse": "21", "without.ravlt": "yes", "false_negative": "3"},
    )
    url = session.submit_form(f"{path}/what-if", edits).url
    assert "is likely" in extract_text(session.get(url))
    assert session.get(str(url).replace(path, add_patient(api, "other"))).status_code == 404
    session.submit_form(f"{path}/visits", {"date": format_days_ago(9), "result.spare_ad": "0"})
    page = session.get(url)
    assert "This what-if is out of date" in page.text
    assert edits.items() <= parse_form(page, f"{path}/what-if").items()


def test_the_handout_marks_as_many_people_as_the_risk(api, session):
    assert "No results yet" in extract_text(session.get(f"{add_patient(api)}/handout"))
    path = add_patient(api, "q", visits=UNCERTAIN)
    page = session.get(f"{path}/handout")
    count = round(100 * api.get(f"/v1{path}/assessment").json()["assessment"]["probability"])
    array = re.search(r'aria-label="100 people.*?</svg>', page.text, re.DOTALL)[0]
    assert (array.count("<use"), array.count("filled")) == (100, count)
    assert re.search(
        rf"Synthetic.* About {count} will have developed dementia by .* About {100 - count} will not.* MMSE",
        extract_text(page),
    )


def test_a_finding_is_rejected_by_its_label(session):
    rejected = session.submit_form("/differential", {"features.ravlt_recall": "16"})
    assert extract_field_errors(rejected) == {
        "features.ravlt_recall": "RAVLT delayed recall must be from 0 to 15."
    }


def test_a_differential_from_few_findings_says_so(session):
    text = extract_text(session.submit_form("/differential", {"features.mmse": "30"}))
    assert "This rests on only 1 of the model's 13 findings." in text
    assert "knows no diagnosis but these" in text
    findings = {"mmse": 24, "ravlt_learning": 25, "ravlt_recall": 3, "fazekas": 1, "npi": 4, "abeta42": 600}
    fields = {f"features.{name}": value for name, value in (findings | {"animal_fluency": 14}).items()}
    assert "rests on only" not in extract_text(
        session.submit_form("/differential", fields).raise_for_status()
    )
