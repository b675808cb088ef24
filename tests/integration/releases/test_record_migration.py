"""What the migration derives from release 0.1.0's records. See `write_records` in capture.py."""

from contextlib import closing

import pytest
from sqlalchemy import select

from nextmarker.db.database import Database
from nextmarker.db.tables.patients import visits


@pytest.fixture
def read(clients):
    return lambda path: clients["local"].get(f"/v1/{path}").raise_for_status().json()


FIRST, SECOND = ("pg/mL", "Elecsys"), ("ng/mL", "Lumipulse")


@pytest.mark.parametrize(
    ("patient_id", "expected_units"),
    [
        ("first-version", [FIRST]),
        ("both-versions", [FIRST, SECOND]),
        ("second-version", [SECOND]),
        ("after-rollback", [FIRST]),
        ("pinned-version", [FIRST]),
        ("explicit-unit", [("ng/L", "Elecsys")]),
    ],
)
def test_a_result_gets_the_unit_and_assay_of_the_version_at_its_entry(read, patient_id, expected_units):
    results = [
        result for visit in read(f"patients/{patient_id}/visits")["items"] for result in visit["measurements"]
    ]
    assert [
        (result["unit"], result["assay"]) for result in results if result["marker"] == "abeta42"
    ] == expected_units


def test_the_units_are_stored_so_that_old_versions_can_leave_the_store(clients, database_url):
    with closing(Database(database_url)) as database, database.open_read_transaction() as connection:
        rows = connection.execute(select(visits)).all()
    results = [result for row in rows for result in row.measurements]
    assert not any(row.lacks_units for row in rows)
    assert {result["unit"] for result in results if result["marker"] == "mmse"} == {"points"}


@pytest.mark.parametrize("patient_id", ["inferred-baseline", "inferred-out-of-order", "first-visit-moved"])
def test_an_inferred_baseline_moves_to_the_earliest_visit(read, patient_id):
    patient, first_visit = read(f"patients/{patient_id}"), read(f"patients/{patient_id}/visits")["items"][0]
    assert (patient["baseline_date"], patient["baseline_is_inferred"]) == (first_visit["date"], True)


@pytest.mark.parametrize(
    "patient_id", ["given-baseline", "given-baseline-at-first-visit", "baseline-given-on-repeat", "corrected"]
)
def test_a_given_baseline_stays_given(read, expected, patient_id):
    patient, old = (
        read(f"patients/{patient_id}"),
        expected["responses"]["local"][f"/v1/patients/{patient_id}"],
    )
    assert (patient["baseline_date"], patient["baseline_is_inferred"]) == (old["baseline_date"], False)


def test_orders_and_declines_become_dated_states(read, expected):
    def read_states(patient_id):
        tests = read(f"patients/{patient_id}/assessment")["tests"]
        return {test["state"]: (test["marker"], test["date"], test["reason"]) for test in tests}

    kinds = {entry["patient"]["id"]: entry["kind"] for entry in read("worklist?due_by=2999-01-01")["items"]}
    assert (kinds["pending-and-excluded"], kinds["declined"], kinds["accepted"]) == (
        "review",
        "review",
        "test",
    )
    assert read_states("pending-and-excluded")["ordered"] == ("spare_ad", expected["date"], "Anticoagulated.")
    (response,) = read("patients/declined/feedback")["items"]
    assert read_states("declined")["declined"] == (response["marker"], expected["date"], response["reason"])


def test_a_contradictory_record_opens_and_lists_its_contradiction(read):
    listed = read("patients/contradictory/assessment")["contradictions"]
    assert [contradiction["kind"] for contradiction in listed] == ["visit-after-death"]
