"""The pages under a joint model: covariates, risks over time and a later origin."""

import re

import pytest

from tests.support.browser import parse_form
from tests.system.pages.records import (
    TODAY,
    add_patient,
    extract_field_errors,
    extract_text,
    format_day,
    format_days_ago,
)


@pytest.fixture
def path(api):
    visits = [(100, {"mmse": 27, "ravlt": 33})]
    fields = {"baseline_date": format_days_ago(100), "covariates": {"sex": "female"}}
    return add_patient(api, visits=visits, model="demo-joint", **fields)


def read_answer(api, path):
    return api.get(f"/v1{path}/assessment").json()["assessment"]


def read_covariates(api, path):
    return api.get(f"/v1{path}").json()["covariates"]


@pytest.mark.parametrize("page", ["", "/summary"])
def test_the_page_shows_the_apis_risks_and_the_missing_covariates(api, session, path, page):
    text, answer = extract_text(session.get(path + page)), read_answer(api, path)
    assert len(answer["risks"]) >= 3
    for risk in answer["risks"]:
        event, lower, upper, competing = (
            round(100 * risk[name]) for name in ("event", "lower", "upper", "competing")
        )
        assert f"{format_day(risk['date'])} {event} {lower} to {upper} {competing}" in text
    assert f"By {format_day(answer['horizon_date'])}" in text
    assert re.search(
        r"Also uses: Sex female \. Not known, so typical values are assumed: .*ducation.*APOE", text
    )


def test_the_curve_ends_at_the_last_risk(api, session, path):
    chart = re.search(r'class="plot risk".*?</div>', session.get(path).text, re.DOTALL)[0]
    axis_maximum = float(re.findall(r'class="y"[^>]*>(\d+)', chart)[-1])
    last_y = float(re.search(r'class="mean event" points="[^"]*,([\d.]+)"', chart)[1])
    expected = 100 * read_answer(api, path)["risks"][-1]["event"]
    assert axis_maximum * (1 - last_y / 100) == pytest.approx(expected, abs=0.1)


def test_registration_stores_only_the_selected_models_covariates(api, session):
    page = session.get("/new-patient")
    fields = {"id": "p", "birth_date": "1950-01-01", "covariates.demo-joint.sex": "male"}
    rejected = session.submit_from(page, "/new-patient", fields | {"covariates.demo-joint.education": "99"})
    assert list(extract_field_errors(rejected)) == ["covariates.demo-joint.education"]
    session.submit_from(rejected, "/new-patient", {"covariates.demo-joint.education": "12,5"})
    assert read_covariates(api, "/patients/p") == {"sex": "male", "education": 12.5}
    session.submit_from(page, "/new-patient", fields | {"id": "q", "model": "demo-auto"})
    assert read_covariates(api, "/patients/q") == {}


def test_the_details_form_sets_and_removes_covariates(api, session, path):
    edits = {"covariates.sex": "", "covariates.education": "16", "details_reason": "From the letter"}
    session.submit_from(session.get(f"{path}/record"), f"{path}/details", edits).raise_for_status()
    assert read_covariates(api, path) == {"education": 16}
    assert re.search("from Sex: female to .*ducation: 16", extract_text(session.get(f"{path}/record")))


def test_a_what_if_changes_covariates_without_storing_them(api, session, path):
    action, edits = f"{path}/what-if", {"covariates.sex": "", "covariates.education": "8"}
    page = session.submit_from(session.get(action), action, edits)
    assert edits.items() <= parse_form(page, action).items()
    answer = api.get(f"/v1/assessments/{page.url.path.rpartition('/')[2]}").json()
    assert {"sex", "education"} & answer["covariates"]["used"].keys() == {"education"}
    assert read_covariates(api, path) == {"sex": "female"}


def test_a_confirmation_after_the_schedule_starts_a_new_work_up(api, session):
    path = add_patient(
        api, visits=[(900, {"mmse": 27})], model="demo-joint", baseline_date=format_days_ago(900)
    )
    assert "confirms no dementia starts a new work-up" in extract_text(session.get(path))
    text = extract_text(session.submit_form(f"{path}/visits", {"date": TODAY, "undiagnosed": "yes"}))
    assert f"A new work-up began on {format_day(TODAY)}" in text
    assert re.search(rf"Dementia by \w+ {int(TODAY[:4]) + 3}", text)


def test_a_death_after_a_diagnosis_keeps_the_diagnosis(api, session, path):
    session.submit_form(f"{path}/outcome", {"kind": "dementia", "date": format_days_ago(9)})
    edits = {"death_date": TODAY, "details_reason": "From the GP"}
    page = session.submit_from(session.get(f"{path}/record"), f"{path}/details", edits)
    assert f"Died {format_day(TODAY)}" in extract_text(page)
    assert api.get(f"/v1{path}").json()["outcome"]["kind"] == "dementia"
