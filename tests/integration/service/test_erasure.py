"""Nothing of an erased patient remains in SQLite's files, or is written later."""

import itertools
import random
import re
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from nextmarker.db.erasures import compute_bucket
from nextmarker.db.migrate import migrate_database
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.service.patients import privacy, registration
from nextmarker.service.records.input_schemas import PatientCorrection, Registration
from nextmarker.settings import Settings
from tests.support.application import start_application
from tests.support.records import ASSESSMENT_REQUEST, BIRTH_DATE, get_rejected_field, parse_response

REGISTRATION = {"birth_date": BIRTH_DATE, "model": "demo-linear"}
TOKEN = re.compile(rb"token-[0-9a-f]{12}")


def open_app_context(directory):
    context = AppContext(
        Settings(demo=True, database=f"sqlite:///{directory}/n.db", store=directory / "store")
    )
    migrate_database(context.database)
    return closing(context)


@contextmanager
def hold_snapshot(directory):
    with closing(sqlite3.connect(directory / "n.db", isolation_level=None)) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM patients").fetchall()
        yield connection


def find_tokens(directory):
    """In another process: closing a file in this one would release SQLite's locks on it."""
    content = subprocess.run(["cat", *directory.glob("n.db*")], capture_output=True, check=True).stdout
    return {token.decode() for token in TOKEN.findall(content)}


def wait_until(condition, timeout_seconds=10):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def create_patients(context, rng, patient_count):
    """Return each id with its tokens. Names of different lengths make SQLite rebalance its pages."""
    tokens_by_id = {}
    for _ in range(patient_count):
        tokens = [f"token-{rng.getrandbits(48):012x}" for _ in range(3)]
        tokens_by_id[tokens[0]] = set(tokens)
        registration.register_patient(
            context, CLI_PRINCIPAL, tokens[0], Registration(**REGISTRATION, name=tokens[1])
        )
    for patient_id in rng.sample(list(tokens_by_id), patient_count):
        name = " ".join(sorted(tokens_by_id[patient_id])) + "x" * rng.randrange(120)
        registration.correct_patient(
            context, CLI_PRINCIPAL, patient_id, PatientCorrection(name=name, reason="Typo.")
        )
    return tokens_by_id


def test_no_erased_id_or_name_remains_with_two_workers_and_a_long_read(tmp_path):
    rng = random.Random(0)
    with open_app_context(tmp_path) as first, open_app_context(tmp_path) as second:
        tokens_by_id = create_patients(first, rng, 500)
        erased_ids = rng.sample(list(tokens_by_id), 250)

        def erase_patients(patient_ids):
            for patient_id in patient_ids:
                privacy.erase_patient(rng.choice([first, second]), CLI_PRINCIPAL, patient_id)
                del tokens_by_id[patient_id]

        erase_patients(erased_ids[:200])
        assert find_tokens(tmp_path) == set().union(*tokens_by_id.values())
        with hold_snapshot(tmp_path) as reader:
            erase_patients(erased_ids[200:])
            assert reader.execute("SELECT count(*) FROM patients").fetchall() == [(300,)]
        wait_until(lambda: find_tokens(tmp_path) == set().union(*tokens_by_id.values()))
        with hold_snapshot(tmp_path) as reader:
            assert reader.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert {row[0] for row in reader.execute("SELECT id FROM patients")} == tokens_by_id.keys()


def test_a_pending_scrub_survives_a_restart(tmp_path):
    with open_app_context(tmp_path) as context:
        (patient_id,) = create_patients(context, random.Random(0), 1)
    with hold_snapshot(tmp_path) as reader:
        with open_app_context(tmp_path) as context:
            privacy.erase_patient(context, CLI_PRINCIPAL, patient_id)
        assert patient_id in find_tokens(tmp_path)
        with start_application(f"sqlite:///{tmp_path}/n.db", tmp_path / "store"):
            reader.rollback()
            wait_until(lambda: not find_tokens(tmp_path))


def test_scrubbing_in_batches_under_concurrent_writes_loses_no_row(tmp_path, monkeypatch):
    from nextmarker.db import sqlite_scrub

    monkeypatch.setattr(sqlite_scrub, "BATCH_DIRTY_PAGES", 2)
    rng, expected_rows, stopped = random.Random(0), {}, threading.Event()

    def change_rows(change_count):
        with context.database.open_write_transaction() as connection:
            for _ in range(change_count):
                # Some rows are long enough for overflow pages, whose bytes must not be taken for a header.
                key, value = rng.randrange(1500), rng.randbytes(rng.choice([20, 300, 300, 9000]))
                connection.exec_driver_sql("INSERT OR REPLACE INTO example VALUES (?, ?)", (key, value))
                expected_rows[key] = value

    def write_continuously():
        while not stopped.wait(0.002):
            change_rows(5)

    with open_app_context(tmp_path) as context, ThreadPoolExecutor(1) as threads:
        with context.database.open_write_transaction() as connection:
            connection.exec_driver_sql("CREATE TABLE example (key INTEGER PRIMARY KEY, value UNIQUE)")
        change_rows(2000)
        writing = threads.submit(write_continuously)
        try:
            wait_until(lambda: sqlite_scrub.scrub_database(tmp_path / "n.db", threading.Event()), 60)
        finally:
            stopped.set()
        writing.result()
        with hold_snapshot(tmp_path) as reader:
            assert reader.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert dict(reader.execute("SELECT * FROM example")) == expected_rows


@pytest.mark.parametrize("is_same_replica", [True, False])
def test_answers_queued_during_an_erasure_are_not_written(
    new_database, tmp_path, monkeypatch, is_same_replica
):
    url, released, queued = new_database(), threading.Event(), threading.Semaphore(0)
    # Another patient, whose id shares the erased one's lock.
    bucket = compute_bucket("local", "p")
    other_id = next(text for text in map(str, itertools.count()) if compute_bucket("local", text) == bucket)
    with start_application(url, tmp_path) as api, start_application(url, tmp_path) as replica:
        parse_response(api.put("/v1/patients/p", json=REGISTRATION), 201)
        commit_writer = api.app.state.context.commit_writer
        commit = commit_writer.commit_rows

        def count_commit(*arguments):
            queued.release()
            return commit(*arguments)

        monkeypatch.setattr(commit_writer, "commit_rows", count_commit)
        commit_writer._thread_pool.submit(released.wait, 60)
        with ThreadPoolExecutor(6) as threads:
            try:
                responses = [
                    threads.submit(
                        api.post, "/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": patient_id}
                    )
                    for patient_id in [other_id, *"ppppp"]
                ]
                assert all(queued.acquire(timeout=60) for _ in responses)
                assert (api if is_same_replica else replica).delete("/v1/patients/p").status_code == 204
            finally:
                released.set()
        assert [response.result().status_code for response in responses] == [200, *[409] * 5]
        get_rejected_field(api.get("/v1/patients/p/export"), 404)
        entries = parse_response(api.get("/v1/audit?action=assess&outcome=conflict"))["items"]
        assert [entry["patient"] for entry in entries] == [None] * 5
        # A request that follows the erasure is a new one.
        parse_response(api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": "p"}))
