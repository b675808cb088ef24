"""While the database cannot log, no advice is returned, and requests fail quickly."""

import random
import resource
import sqlite3
import time
from contextlib import closing, contextmanager

import psutil
import psycopg
import pytest

from tests.support import traffic
from tests.support.database import Postgres
from tests.support.server import Server
from tests.support.traffic import assert_success, fetch_all_items, post_visit, run_concurrently

MAX_RESPONSE_SECONDS = 8
"""Seconds, on a machine that is busy with other tests."""
CONCURRENT_REQUESTS = 16
"""Of each kind of request: more in all than the server has threads."""


@contextmanager
def stop_database(server, cluster):
    cluster.stop("immediate")
    try:
        yield
    finally:
        cluster.start()


@contextmanager
def suspend_database(server, cluster):
    """Its kernel still acknowledges every packet, so no TCP timeout can tell."""
    postmaster = psutil.Process(int((cluster.directory / "data/postmaster.pid").read_text().split()[0]))
    postmaster.suspend()
    processes = postmaster.children()
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in (*processes, postmaster):
            process.resume()


@contextmanager
def lock_tables(server, cluster):
    with psycopg.connect(server.database) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        connection.execute(f"LOCK {', '.join(name for (name,) in tables)}")
        yield


@contextmanager
def reject_log_inserts(server, cluster):
    """What a full disk does to an insert. A row that is only updated still finds room in its page."""
    with psycopg.connect(server.database, autocommit=True) as connection:
        connection.execute(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            "CREATE TRIGGER no_room BEFORE INSERT ON audit EXECUTE FUNCTION no_room()"
        )
        yield
        connection.execute("DROP FUNCTION no_room CASCADE")


@contextmanager
def lock_database_file(server, cluster):
    with closing(sqlite3.connect(server.directory / "nextmarker.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def set_file_size_limit(server, cluster):
    """The kernel rejects the server's writes, those to its process log included."""
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="module")
def cluster(postgres):
    """Not the shared one, whose other users must see no outage."""
    with Postgres() as dedicated_cluster:
        yield dedicated_cluster


@pytest.mark.parametrize("outage", [lock_database_file, set_file_size_limit])
def test_sqlite(tmp_path, outage):
    with Server(tmp_path) as server:
        assert_recovers_after_outage(server, outage(server, None))


@pytest.mark.parametrize("outage", [stop_database, suspend_database, lock_tables, reject_log_inserts])
def test_postgresql(tmp_path, cluster, outage):
    with Server(tmp_path, database=cluster.create_database()) as server:
        assert_recovers_after_outage(server, outage(server, cluster))


def assert_recovers_after_outage(server, outage):
    rng, client = random.Random(0), server.create_client("admin")
    client.timeout = 3 * MAX_RESPONSE_SECONDS
    assert_success(client.put("/v1/patients/p", json=traffic.REGISTRATION))
    before, outage_responses = traffic.generate_visit(rng, 0), traffic.generate_visit(rng, 30)
    first = assert_success(post_visit(client, "p", before))
    requests = [
        lambda: post_visit(client, "p", outage_responses, key="retried"),
        lambda: client.post("/v1/assessments", json=traffic.generate_request(rng, rule="exhaustive")),
        lambda: client.post("/v1/assessments", json=traffic.generate_request(rng)),
        lambda: client.get("/v1/patients/p/assessment"),
        lambda: client.get(f"/v1/assessments/{first['assessment']['id']}"),
        lambda: client.get("/v1/worklist"),
    ]

    with outage:
        for concurrent_requests in (requests * CONCURRENT_REQUESTS, [lambda: client.get("/readyz")]):
            for response in run_concurrently(lambda send: send(), concurrent_requests):
                assert (response.status_code, response.headers.get("retry-after")) == (503, "1")
                assert response.json().keys() == {"type", "title", "status", "detail"}
                assert response.elapsed.total_seconds() < MAX_RESPONSE_SECONDS
        assert client.get("/healthz").status_code == 200

    deadline = time.monotonic() + MAX_RESPONSE_SECONDS
    while client.get("/readyz").status_code != 200:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert assert_success(client.get("/v1/patients/p/visits"))["items"] == [first["visit"]]
    assert len(fetch_all_items(client, "/v1/patients/p/assessments")) == 1
    assert all(response.is_success for response in run_concurrently(lambda send: send(), requests * 2))
    assert len(assert_success(client.get("/v1/patients/p/visits"))["items"]) == 2
