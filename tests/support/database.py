"""Real databases for tests: SQLite files, and a temporary PostgreSQL cluster."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_postgres_bin_directory():
    """The directory that holds initdb, or None."""
    on_path = shutil.which("initdb")
    paths = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return paths[-1].parent if paths else None


class Postgres:
    """A cluster of its own on a loopback port. Use it in a `with`; `stop` and `start` make an outage."""

    def __init__(self, *, fsync=True):
        self.fsync = fsync
        self.programs = find_postgres_bin_directory()
        self.port = find_free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="nextmarker-postgres-"))
        if self.user:
            shutil.chown(self.directory, self.user)
        self.run_program(
            "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        if (self.directory / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory} -c fsync={self.fsync}"
        self.run_program("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self, mode="fast"):
        self.run_program("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    def create_database(self):
        """The URL of a new, empty database."""
        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://postgres@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def run_program(self, program, *arguments):
        result = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.directory,
            user=self.user,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="session")
def postgres():
    if find_postgres_bin_directory() is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "PostgreSQL's initdb is not installed."
        )
    # No test simulates a power loss, and syncing hundreds of new databases takes minutes.
    with Postgres(fsync=False) as cluster:
        yield cluster


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    """A function that returns the URL of an empty database. Its tests run on both kinds."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").create_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/nextmarker.db"
