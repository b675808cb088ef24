"""Every row and model that release 0.1.0 stored is read back after the migrations."""

from contextlib import closing

import pytest
from sqlalchemy import MetaData, select

from nextmarker.db.database import Database
from nextmarker.db.migrate import migrate_database
from tests.integration.releases.restore import restore_database

# A migration may fill these where the release stored null.
BACKFILLED_FIELDS = {"unit", "assay"}
# The migration moves their inferred baselines. test_record_migration.py checks them.
REINFERRED_IDS = ("first-visit-moved", "inferred-out-of-order")


def find_losses(old, new, path=()):
    """The paths of the values in `old` that `new` lacks or has changed. `new` may have further fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name not in new:
                yield (*path, name)
            elif name == "notes":  # A model's card appends notices to the stored notes.
                yield from find_losses(value, new[name][: len(value)], (*path, name))
            elif value is not None or name not in BACKFILLED_FIELDS:
                yield from find_losses(value, new[name], (*path, name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from find_losses(*pair, (*path, index))
    elif old != new:
        yield (*path, old, new)


def revert_baselines(new, old):
    """`new` without the baselines that the migration inferred again."""
    if isinstance(new, list) and isinstance(old, list):
        retained = [item for item in new if not (isinstance(item, dict) and item.get("actor") == "upgrade")]
        return (
            list(map(revert_baselines, retained, old, strict=True)) if len(retained) == len(old) else retained
        )
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    if new.get("id") in REINFERRED_IDS:
        return new | {"baseline_date": old.get("baseline_date")}
    return {name: revert_baselines(value, old.get(name)) for name, value in new.items()}


def test_every_record_reads_back(clients, expected):
    for source, responses in expected["responses"].items():
        for path, old in responses.items():
            if path.startswith("/v1/patients") and not path.endswith("/assessment"):
                url = f"{path}?full=true" if path.endswith("/export") else path
                new = clients[source].get(url).raise_for_status().json()
                assert list(find_losses(old, revert_baselines(new, old))) == [], path


def test_stored_patients_are_indexed_and_keep_their_deaths(clients):
    patients = clients["local"].get("/v1/patients").json()["items"]
    for patient in patients:
        matches = clients["local"].get(
            "/v1/patients", params={"search": f"{patient['id']} {patient['birth_date']}"}
        )
        assert patient in matches.json()["items"]
    deaths = [patient for patient in patients if patient["outcome"] and patient["outcome"]["kind"] == "death"]
    assert deaths
    assert all(patient["death_date"] == patient["outcome"]["date"] for patient in deaths)


def test_every_logged_answer_keeps_its_bytes(clients, expected):
    for source, answers in expected["answers"].items():
        assert answers
        for answer_id, old in answers.items():
            assert clients[source].get(f"/v1/assessments/{answer_id}").text == old


@pytest.mark.parametrize(
    "path", ["/v1/models", "/v1/keys", "/v1/audit?limit=1000", "/v1/worklist?due_by=2999-01-01"]
)
def test_every_list_keeps_its_items(clients, expected, path):
    items, next_page = [], path
    while next_page:
        page = clients["local"].get(next_page).raise_for_status().json()
        items, next_page = items + page["items"], page["next"]
    old_items = expected["responses"]["local"][path]["items"]
    if path.startswith("/v1/worklist"):  # The fallback for an awaited result has become a review.
        old_items = [old for old in old_items if not old["patient"]["pending"]]
    if path == "/v1/models":  # Bundled models are not stored by users, and gain validations and versions.
        old_items = [
            {
                name: value
                for name, value in old.items()
                if name not in ("validation", "validations", "active")
            }
            if old["name"].startswith("demo-")
            else old
            for old in old_items
        ]
    assert old_items
    assert [
        old for old in old_items if all(any(find_losses(old, revert_baselines(new, old))) for new in items)
    ] == []


def test_the_cohort_export_is_unchanged(clients, expected):
    path = "/v1/cohort?model=auto"
    assert clients["local"].get(path).text == expected["responses"]["local"][path]


def test_a_receipt_returns_the_first_response(clients, expected):
    path = "/v1/patients/given-baseline/visits"
    visit = expected["responses"]["local"][path]["items"][0]
    results = [{"marker": "mmse", "value": 27}, {"marker": "ravlt", "value": 33}]
    body, headers = {"date": visit["date"], "measurements": results}, {"Idempotency-Key": "first-visit"}
    repeated = clients["local"].post(path, json=body, headers=headers).raise_for_status().json()
    assert repeated["visit"]["id"] == visit["id"]
    assert repeated["assessment"]["id"] in expected["answers"]["local"]


def test_rows_without_a_route_are_unchanged(new_database):
    with closing(Database(restore_database(new_database()))) as database:
        released = MetaData()
        released.reflect(database.engine)

        def read_rows(table_name):
            with database.open_read_transaction() as connection:
                return sorted(map(repr, connection.execute(select(released.tables[table_name]))))

        assert [name for name in released.tables if not read_rows(name)] == []
        table_names = ("sessions", "sign_in_links", "spent_tokens", "ehr_imports", "receipts", "api_keys")
        before = {name: read_rows(name) for name in table_names}
        migrate_database(database)
        assert {name: read_rows(name) for name in table_names} == before
