"""Commands that share one SQLite transaction keep their own outcomes, and none is answered early."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy.exc import IntegrityError

from nextmarker.db.database import Database
from nextmarker.errors import InputError, UnavailableError
from nextmarker.service.core import command_queue


class Site:
    def __init__(self, path):
        self.path, self.database = path, Database(f"sqlite:///{path}")
        self.queue = command_queue.CommandQueue(self.database)
        with self.database.open_write_transaction() as connection:
            connection.exec_driver_sql("CREATE TABLE items (name TEXT)")

    def read_committed_names(self):
        with closing(sqlite3.connect(self.path)) as connection:
            return [name for (name,) in connection.execute("SELECT name FROM items")]

    def build_command(self, name, finish=lambda connection: None):
        def insert_item():
            with self.database.open_write_transaction() as connection:
                connection.exec_driver_sql("INSERT INTO items VALUES (?)", (name,))
                return finish(connection)

        return insert_item

    def run_group(self, *commands):
        """Each command's result or exception."""

        async def run_commands():
            self.tasks = [asyncio.create_task(self.queue.run_command(command)) for command in commands]
            return await asyncio.gather(*self.tasks, return_exceptions=True)

        return asyncio.run(run_commands())


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(command_queue, "MAX_GROUP_SECONDS", 60)
    site = Site(tmp_path / "site.db")
    yield site
    site.queue.close()
    site.database.close()


def reject_command(_connection):
    raise InputError("Rejected.")


def test_a_rejection_undoes_only_its_own_writes_and_results_wait_for_the_commit(site):
    first, rejected, last = site.run_group(
        site.build_command("first"),
        site.build_command("rejected", reject_command),
        site.build_command("last", lambda _: (site.tasks[0].done(), site.read_committed_names())),
    )
    assert last == (False, [])
    assert first is None
    assert isinstance(rejected, InputError)
    assert site.read_committed_names() == ["first", "last"]


def test_a_violated_constraint_fails_only_its_own_command(site):
    def insert_duplicate(connection):
        connection.exec_driver_sql("INSERT INTO items (rowid) VALUES (1)")

    commands = site.build_command("first"), site.build_command("second", insert_duplicate)
    _, error, _ = site.run_group(*commands, site.build_command("last"))
    assert isinstance(error, IntegrityError)
    assert site.read_committed_names() == ["first", "last"]


def fill_database(connection):
    connection.exec_driver_sql("PRAGMA max_page_count = 5")
    connection.exec_driver_sql("INSERT INTO items VALUES (zeroblob(1000000))")


@pytest.mark.parametrize("fail", [fill_database, lambda connection: connection.exec_driver_sql("ROLLBACK")])
def test_a_lost_transaction_fails_every_command_in_it(site, fail):
    errors = site.run_group(site.build_command("first"), site.build_command("second", fail))
    assert list(map(type, errors)) == [UnavailableError] * 2
    assert site.read_committed_names() == []
    assert site.run_group(site.build_command("later")) == [None]
    assert site.read_committed_names() == ["later"]
