"""The registration form's duplicate warnings and date checks, and the search."""

import pytest

from tests.system.pages.records import add_patient, extract_field_errors, extract_text, format_days_ago

ACTION = "/new-patient"


def list_patient_ids(api):
    return sorted(patient["id"] for patient in api.get("/v1/patients").json()["items"])


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "other", "name": "jo sorensen", "birth_date": "1951-03-01"},
        {"id": "AB1", "birth_date": "1940-01-01"},
    ],
)
def test_a_possible_duplicate_needs_a_confirmation(api, session, fields):
    add_patient(api, "ab1", name="Jo Sørensen", birth_date="1951-03-01")
    page = session.submit_from(session.get(ACTION), ACTION, fields)
    assert 'href="/patients/ab1"' in page.text
    assert list(extract_field_errors(session.submit_from(page, ACTION))) == ["distinct.ab1"]
    assert list_patient_ids(api) == ["ab1"]
    session.submit_from(page, ACTION, {"distinct.ab1": "yes"}).raise_for_status()
    assert list_patient_ids(api) == sorted(["ab1", fields["id"]])


def test_a_repeated_submission_opens_the_patient(session):
    page, fields = session.get(ACTION), {"id": "p", "name": "Jo Doe", "birth_date": "1951-03-01"}
    texts = [extract_text(session.submit_from(page, ACTION, fields)) for _ in range(2)]
    assert ["already registered, with the same details" in text for text in texts] == [False, True]


@pytest.mark.parametrize(
    ("birth_date", "expected"),
    [("1752-03-01", "year 1752"), ("1852-03-01", "120"), (format_days_ago(700), "18")],
)
def test_an_implausible_birth_date_names_its_cause(session, birth_date, expected):
    page = session.submit_from(session.get(ACTION), ACTION, {"id": "p", "birth_date": birth_date})
    assert expected in extract_field_errors(page)["birth_date"]


@pytest.mark.parametrize(
    "search", ["19", "sorensen", "o'brien", "1 Mar 1951", "1\N{NO-BREAK SPACE}March 1951 jo"]
)
def test_the_search_lists_the_intended_patient_first(api, session, search):
    add_patient(api, "19", name="Jo Sørensen O’Brien", birth_date="1951-03-01")
    add_patient(api, "other", name="Al Roe", birth_date="1949-05-06")
    assert "Clear Jo Sørensen" in extract_text(session.get("/", params={"search": search}))
