"""The server is killed repeatedly while clients write, and retry as an EHR would."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support import traffic
from tests.support.server import Server
from tests.support.traffic import assert_success, fetch_all_items, post_visit

KILL_COUNT = 20
WRITER_COUNT = 3
VISITS_PER_PATIENT = 4


class Clients:
    def __init__(self, client):
        self.client = client
        self.visits, self.answers = {}, []
        self.interrupted_count = 0
        self.acknowledged, self.finished = threading.Event(), threading.Event()

    def send_with_retry(self, send, *arguments, **options):
        deadline = time.monotonic() + 150
        while time.monotonic() < deadline:
            try:
                return assert_success(send(*arguments, **options))
            except httpx.TransportError as error:
                self.interrupted_count += not isinstance(error, httpx.ConnectError)
                time.sleep(0.1)
        raise AssertionError("The server did not restart within 150 seconds.")

    def write_visits(self, writer):
        rng = random.Random(writer)
        for number in itertools.count():
            if self.finished.is_set():
                return
            patient = f"{writer}-{number}"
            self.send_with_retry(self.client.put, f"/v1/patients/{patient}", json=traffic.REGISTRATION)
            self.visits[patient] = []
            for day in range(VISITS_PER_PATIENT):
                body = traffic.generate_visit(rng, day)
                answer = self.send_with_retry(post_visit, self.client, patient, body, key=body["date"])
                self.visits[patient].append((body, answer))
                self.acknowledged.set()

    def request_assessments(self):
        rng = random.Random(0)
        while not self.finished.wait(0.01):
            body = traffic.generate_request(rng, rule="exhaustive")
            self.answers.append(self.send_with_retry(self.client.post, "/v1/assessments", json=body))


def test_every_acknowledged_visit_survives_once_and_whole(tmp_path, new_database):
    rng = random.Random(0)
    with Server(tmp_path, database=new_database()) as server, ThreadPoolExecutor(WRITER_COUNT + 1) as threads:
        client = server.create_client("admin")
        clients = Clients(client)
        futures = [threads.submit(clients.write_visits, writer) for writer in range(WRITER_COUNT)]
        futures.append(threads.submit(clients.request_assessments))
        try:
            for _ in range(KILL_COUNT):
                clients.acknowledged.clear()
                assert clients.acknowledged.wait(60), server.log
                time.sleep(rng.uniform(0, 0.15))
                server.kill()
                server.start()
        finally:
            clients.finished.set()
        for future in futures:
            future.result()
        assert (
            clients.interrupted_count >= KILL_COUNT
        )  # Otherwise the kills interrupted no request, and the test is vacuous.

        for patient, posted in clients.visits.items():
            for body, answer in posted:
                assert assert_success(post_visit(client, patient, body, key=body["date"])) == answer
            stored = assert_success(client.get(f"/v1/patients/{patient}/revisions"))["visits"]
            assert stored == [answer["visit"] for _, answer in posted]
            assert [[item["value"] for item in visit["measurements"]] for visit in stored] == [
                [item["value"] for item in body["measurements"]] for body, _ in posted
            ]
            history = fetch_all_items(client, f"/v1/patients/{patient}/assessments")[::-1]
            assert [entry["answer"] for entry in history] == [answer["assessment"] for _, answer in posted]
        audited = [
            item
            for item in fetch_all_items(client, "/v1/audit", action="record-visit")
            if not item["details"]
        ]
        assert len(audited) == VISITS_PER_PATIENT * len(clients.visits)
        logged = {item["assessment"] for item in fetch_all_items(client, "/v1/audit", action="assess")}
        assert set() < {answer["id"] for answer in clients.answers} <= logged
