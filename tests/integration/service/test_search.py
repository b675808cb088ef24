"""Searching for patients, and the warnings on registering a likely duplicate."""

import pytest

from nextmarker.db.repositories import search as search_repository
from tests.support.in_process import Service
from tests.support.records import get_rejected_field, parse_response

PATIENTS = {
    "19": ("Zoë Müller", "1949-11-23"),
    "MRN-000419": ("Åse Sørensen", "1952-03-01"),
    "p-19": ("Seán O\u2019Brien", "1952-01-03"),
    "1952": ("May van der Berg", "1938-03-19"),
    "a19b": ("Lee Smith-Jones", "1960-05-07"),
    "190": ("Ann Leeson", "1952-05-30"),
    "ru": ("Иван Петров", "1941-12-31"),
    "100%": (None, "1944-08-08"),
}
EXPECTED_IDS = {
    "19": ["19", "a19b", "p-19", "190", "1952"],
    "mrn-000419": ["MRN-000419"],
    "MRN000": ["MRN-000419"],
    "419": ["MRN-000419"],
    "100%": ["100%"],
    "%": [],
    "_": [],
    "sorensen": ["MRN-000419"],
    "Soerensen, Aase": ["MRN-000419"],
    "SØR": ["MRN-000419"],
    "O'Brien": ["p-19"],
    "obrien sean": ["p-19"],
    "brien": ["p-19"],
    "mueller": ["19"],
    "Mu\u0308ller\u00a0zoe": ["19"],
    "vanderberg": ["1952"],
    "jones": ["a19b"],
    "smith-jo": ["a19b"],
    "lee": ["a19b", "190"],
    "петров": ["ru"],
    "ivan": ["ru"],
    "1952": ["1952", "190", "p-19", "MRN-000419"],
    "1952-03-01": ["MRN-000419"],
    "1952-03": ["MRN-000419"],
    "3/1952": ["MRN-000419"],
    "1.3.1952": ["p-19", "MRN-000419"],
    "23/11/49": ["19"],
    "11/23/1949": ["19"],
    "23. 11. 1949": ["19"],
    "23.11.": ["19"],
    "19491123": ["19"],
    "231149": ["19"],
    "1 Mar 1952": ["MRN-000419"],
    "March 1st, 1952": ["MRN-000419"],
    "01MAR52": ["MRN-000419"],
    "1-Mar-1952": ["MRN-000419"],
    "1 march": ["MRN-000419", "1952"],
    "may": ["1952", "190", "a19b"],
    "may 1960": ["a19b"],
    "sorensen 1/3/1952": ["MRN-000419"],
    "1952 leeson": ["190"],
    "sorensen 1953": [],
}


def register_patient(service, patient_id, name, birth_date):
    body = {"name": name, "birth_date": birth_date, "model": "demo-linear"}
    return service.api.put(f"/v1/patients/{patient_id.replace('%', '%25')}", json=body)


def search_ids(service, search, limit=100):
    page = parse_response(service.api.get("/v1/patients", params={"search": search, "limit": limit}))
    items = page["items"]
    while page["next"]:
        page = parse_response(service.api.get(page["next"]))
        items += page["items"]
    return [patient["id"] for patient in items]


@pytest.fixture(scope="module")
def clinic(app):
    service = Service(app, "search")
    for patient_id, details in PATIENTS.items():
        parse_response(register_patient(service, patient_id, *details), 201)
    return service


@pytest.mark.parametrize(
    "max_candidate_count", [search_repository.MAX_CANDIDATE_COUNT, 0], ids=["index", "scan"]
)
def test_a_search_finds_the_person_meant_first(clinic, service, monkeypatch, max_candidate_count):
    monkeypatch.setattr(search_repository, "MAX_CANDIDATE_COUNT", max_candidate_count)
    assert {search: search_ids(clinic, search) for search in EXPECTED_IDS} == EXPECTED_IDS
    assert search_ids(service, "19") == []


def test_pages_continue_across_ranks(clinic):
    for search in ("19", "1952", "may", ""):
        assert (
            search_ids(clinic, search, limit=1)
            == search_ids(clinic, search, limit=2)
            == search_ids(clinic, search)
        )
    assert search_ids(clinic, "") == list(reversed(PATIENTS))


def test_a_correction_updates_the_index(service):
    patient = service.register_patient(name="Ann Old")
    parse_response(patient.correct_patient(name="Ann New", birth_date="1950-02-02"))
    searches = ("old", "1947", "new", "2.2.1950")
    assert [search_ids(service, search) for search in searches] == [[], [], ["p"], ["p"]]


def test_a_likely_duplicate_is_registered_with_a_warning(service):
    def list_warnings(*details):
        warnings = register_patient(service, *details).json()["warnings"]
        return [(warning["kind"], warning["patient"]["id"]) for warning in warnings]

    assert list_warnings("ab1", "Åse Sørensen", "1952-03-01") == []
    assert list_warnings("ab1", "Åse Sørensen", "1952-03-01") == []
    assert list_warnings("b", "Åse Sørensen", "1952-03-02") == []
    assert list_warnings("twin", "Liv Sørensen", "1952-03-01") == []
    assert list_warnings("c", "SOERENSEN, Aase Marie", "1952-03-01") == [("same-name-and-birth-date", "ab1")]
    assert list_warnings("AB\u200b1", None, "1940-01-01") == [("similar-id", "ab1")]


@pytest.mark.parametrize("birth_date", ["1752-03-01", "1852-03-01", "2020-03-01"])
def test_an_implausible_birth_date_is_rejected(service, birth_date):
    patient = service.register_patient()
    for response in (
        register_patient(service, "q", None, birth_date),
        patient.correct_patient(birth_date=birth_date),
    ):
        assert get_rejected_field(response) == "birth_date"
        assert "year" in response.text
