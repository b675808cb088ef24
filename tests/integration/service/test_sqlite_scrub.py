"""Zeroing unallocated space never changes what SQLite reads."""

import random
import sqlite3
import threading
from contextlib import closing

import pytest

from nextmarker.db import sqlite_scrub
from nextmarker.db.sqlite_pages import PageFile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "example.db"


def create_database(path, page_size=4096):
    connection, rng = sqlite3.connect(path, isolation_level=None), random.Random(0)
    connection.executescript(
        f"PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
        "CREATE TABLE facts (name PRIMARY KEY, value);"
        "CREATE TABLE example (key INTEGER PRIMARY KEY, value UNIQUE); BEGIN"
    )
    rows = [(rng.randrange(5000), rng.randbytes(rng.choice([20, 300, 900]))) for _ in range(8000)]
    connection.executemany("INSERT OR REPLACE INTO example VALUES (?, ?)", rows)
    connection.commit()
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return closing(connection)


def read_checked_rows(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return connection.execute("SELECT * FROM example").fetchall()


def list_dirty_pages(path):
    return [number for chunk in PageFile(path).scan_chunks() for number in chunk]


@pytest.mark.parametrize("page_size", [512, 4096, 65_536])
def test_each_page_size_is_scrubbed(path, page_size):
    with create_database(path, page_size):
        expected_rows = read_checked_rows(path)
        assert list_dirty_pages(path)
        assert sqlite_scrub.scrub_database(path, threading.Event())
        assert not list_dirty_pages(path)
        assert read_checked_rows(path) == expected_rows


def test_enabling_auto_vacuum_during_the_scan_corrupts_nothing(path, monkeypatch):
    with create_database(path, 2048) as connection:
        expected_rows, execute_with_retry = read_checked_rows(path), sqlite_scrub.execute_with_retry

        def vacuum_and_execute(*arguments):
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
            execute_with_retry(*arguments)

        monkeypatch.setattr(sqlite_scrub, "execute_with_retry", vacuum_and_execute)
        is_done = sqlite_scrub.scrub_database(path, threading.Event())
        assert read_checked_rows(path) == expected_rows
        assert not is_done
        assert sqlite_scrub.scrub_database(path, threading.Event())
        assert read_checked_rows(path) == expected_rows


def test_a_page_with_a_damaged_header_is_not_written(path):
    with create_database(path):
        page_number = list_dirty_pages(path)[-1]
    content, offset = bytearray(path.read_bytes()), (page_number - 1) * 4096
    content[offset + 5 : offset + 7] = (4096).to_bytes(2)  # The start of the cell content.
    path.write_bytes(content)
    PageFile(path).zero_stale_regions([page_number])
    assert path.read_bytes() == content


def test_one_scrub_runs_at_a_time(path, monkeypatch):
    monkeypatch.setattr(sqlite_scrub, "LOCK_TIMEOUT_SECONDS", 0.01)
    with sqlite_scrub.acquire_scrub_lock(path) as first, sqlite_scrub.acquire_scrub_lock(path) as second:
        assert (first, second) == (True, False)
    with sqlite_scrub.acquire_scrub_lock(path) as third:
        assert third
