"""The manual's own commands back up a running site, and restore it elsewhere."""

import itertools
import os
import random
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url

from nextmarker import artifacts
from nextmarker_store.store import BUNDLED, Store
from tests.support import traffic
from tests.support.database import find_postgres_bin_directory
from tests.support.samples import ROOT
from tests.support.server import Server
from tests.support.traffic import assert_success, post_visit


def run_manual(heading, directory, database):
    manual = (ROOT / "docs/how-to/backup.md").read_text()
    commands = re.search(rf"^### {heading}\n.*?^```sh\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[1]
    env = dict(os.environ)
    if database:
        url = make_url(database)
        env |= {
            "PGHOST": url.host,
            "PGPORT": str(url.port),
            "PGUSER": url.username,
            "PGDATABASE": url.database,
        }
        env["PATH"] = f"{find_postgres_bin_directory()}{os.pathsep}{env['PATH']}"
    subprocess.run(["sh", "-ec", commands], cwd=directory, env=env, check=True, umask=0o022)


def write_until_finished(client, started, finished):
    for number in itertools.count():
        assert_success(client.put(f"/v1/patients/busy-{number}", json=traffic.REGISTRATION))
        started.set()
        if finished.is_set():
            return


@pytest.mark.parametrize("kind", ["SQLite", "PostgreSQL"])
def test_a_restored_site_has_the_record_the_keys_and_the_active_model(kind, tmp_path, request):
    database = request.getfixturevalue("postgres").create_database() if kind == "PostgreSQL" else None
    rng, started, finished = random.Random(0), threading.Event(), threading.Event()
    with Server(tmp_path / "old", database=database) as old, ThreadPoolExecutor(1) as threads:
        key = old.create_key("admin")
        client = old.create_client(key=key)
        for template in ("demo-linear", "demo-quadratic"):
            document = Store(BUNDLED).get_document(
                template, artifacts.find_artifact(Store(BUNDLED), template).version
            )
            version = Store(old.store).put_document("local", document)
        assert_success(client.post("/v1/models/local/activation", json={"version": version}))
        assert_success(client.put("/v1/patients/p", json=traffic.REGISTRATION | {"model": "local"}))
        visit = traffic.generate_visit(rng, 0)
        answer = assert_success(post_visit(client, "p", visit, key="first"))
        record, trail = (
            assert_success(client.get("/v1/patients/p/export")),
            assert_success(client.get("/v1/audit?patient=p")),
        )

        writer_future = threads.submit(write_until_finished, client, started, finished)
        try:
            assert started.wait(60)
            run_manual(f"Back up {kind}", old.directory, database)
        finally:
            finished.set()
        writer_future.result()

    backup_paths = [old.directory / "backup", *(old.directory / "backup").iterdir()]
    assert [path.name for path in backup_paths if path.stat().st_mode & 0o077] == []

    restored = database and f"{database}_restored"
    shutil.copytree(old.directory / "backup", tmp_path / "new/backup")
    shutil.rmtree(old.directory)
    run_manual(f"Restore {kind}", tmp_path / "new", restored)
    with Server(tmp_path / "new", database=restored) as new:
        client = new.create_client(key=key)
        assert assert_success(client.get("/v1/audit?patient=p"))["items"][1:] == trail["items"]
        assert assert_success(client.get("/v1/patients/p/export")) == record
        assert assert_success(client.get(f"/v1/assessments/{answer['assessment']['id']}/replay"))["matches"]
        assert assert_success(post_visit(client, "p", visit, key="first")) == answer
        assert (
            assert_success(post_visit(client, "p", traffic.generate_visit(rng, 90)))["assessment"]["model"][
                "version"
            ]
            == version
        )
