"""A replica is killed during a reassessment, and another finishes it."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

from sqlalchemy import select

from nextmarker.artifacts import save_artifact
from nextmarker.db.database import Database
from nextmarker.db.tables.jobs import reassessments
from nextmarker.db.tables.log import assessments
from nextmarker_store.store import Store
from tests.support import traffic
from tests.support.models import load_bundled_model
from tests.support.server import Server
from tests.support.traffic import assert_success, fetch_all_items

PATIENT_COUNT = 60


def wait_for_progress(client, is_reached):
    deadline = time.monotonic() + 120
    while not is_reached(progress := assert_success(client.get("/v1/models/clinic/reassessment"))):
        assert time.monotonic() < deadline, progress
        time.sleep(0.005)


def test_every_patient_is_reassessed_exactly_once(tmp_path, postgres):
    rng, url = random.Random(0), postgres.create_database()
    with closing(Database(url)) as database:
        with Server(tmp_path, database=url) as first:
            names, client = ("demo-linear", "demo-auto"), first.create_client("admin")
            _, version = (
                save_artifact(Store(first.store), "clinic", load_bundled_model(name)) for name in names
            )
            for number in range(PATIENT_COUNT):
                assert_success(
                    client.put(f"/v1/patients/{number}", json=traffic.REGISTRATION | {"model": "clinic"})
                )
                assert_success(traffic.post_visit(client, number, traffic.generate_visit(rng, 390)))
            with ThreadPoolExecutor(1) as pool:  # The job may start before the activation's response.
                pool.submit(client.post, "/v1/models/clinic/activation", json={"version": version})
                wait_for_progress(client, lambda progress: progress["reassessed"])
                first.kill()
        with database.open_write_transaction() as connection:
            assert connection.scalar(select(reassessments.c.finished_at)) is None
            connection.execute(
                reassessments.update().values(lease_expires_at=datetime.now(UTC))
            )  # Saves 10 s.
        with Server(tmp_path, database=url) as second:
            client = second.create_client("admin")
            wait_for_progress(client, lambda progress: progress["state"] == "finished")
            assert len(fetch_all_items(client, "/v1/audit", action="reassess-patients")) == 1
        with database.open_read_transaction() as connection:
            query = select(assessments.c.patient_id).where(assessments.c.model == f"clinic@{version}")
            assert Counter(connection.scalars(query)) == dict.fromkeys(map(str, range(PATIENT_COUNT)), 1)
