"""Mixed load on a server of each database at once, for ten minutes or for SOAK_SECONDS.

Growth is the last tenth of the run against the third, by which time caches and pools have filled.
"""

import os
import random
import statistics
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from tests.support import ehr, traffic
from tests.support.server import Server

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
USERS = 8
SAMPLES = 200


class UnexpectedResponseError(Exception):
    pass


class User:
    """Each method is one scenario."""

    def __init__(self, server: Server, seed: int) -> None:
        key = server.create_key("admin")
        self.client, self.rng = server.create_client(key=key), random.Random(seed)
        self.client.post("/sign-in", data={"key": key})
        self.requests, self.errors = 0, Counter[str]()

    def send_request(
        self, method: str, path: str, body: object = None, expected: int = 200, **headers: str
    ) -> Any:
        self.requests += 1
        response = self.client.request(method, path, json=body, headers=headers)
        if response.status_code != expected:
            raise UnexpectedResponseError(f"{response.status_code} {response.text[:200]}")
        return response

    def run_scenarios(self, finished: threading.Event) -> None:
        scenarios = (
            self.request_assessment,
            self.create_record,
            self.read_listings,
            self.request_tabular_models,
            self.call_hook,
            self.send_invalid_requests,
        )
        while not finished.is_set():
            (scenario,) = self.rng.choices(scenarios, weights=(20, 1, 1, 1, 2, 1))
            try:
                scenario()
            except (UnexpectedResponseError, httpx.TransportError) as error:
                self.errors[f"{scenario.__name__}: {error!r}"] += 1

    def request_assessment(self) -> None:
        rule = self.rng.choice(("exhaustive", "exhaustive", "greedy", "prospective", "lookahead"))
        request_body = traffic.generate_request(self.rng, rule=rule, explain=self.rng.random() < 0.1)
        self.send_request("POST", "/v1/assessments", request_body)

    def create_record(self) -> None:
        patient = f"/v1/patients/{uuid.uuid4()}"
        self.send_request("PUT", patient, traffic.REGISTRATION, 201)
        for day in (0, self.rng.randrange(100, 400)):
            visit = traffic.generate_visit(self.rng, day)
            for _ in range(2):
                answer = self.send_request(
                    "POST", f"{patient}/visits", visit, 201, **{"Idempotency-Key": str(day)}
                ).json()
        result, assessment_path = (
            answer["visit"]["measurements"][0]["id"],
            f"/v1/assessments/{answer['assessment']['id']}",
        )
        self.send_request("PATCH", f"{patient}/measurements/{result}", {"value": 23, "reason": "Rescored."})
        self.send_request("POST", f"{assessment_path}/feedback", {"response": "accepted"}, 201)
        self.send_request("POST", f"{patient}/what-if", {"excluded": ["abeta42"]})
        for path in (f"{patient}/assessment", f"{patient}/export", f"{assessment_path}/replay"):
            self.send_request("GET", path)
        for page in ("/", patient.removeprefix("/v1")):
            self.send_request("GET", page)
        if self.rng.random() < 0.2:
            self.send_request("DELETE", patient, expected=204)

    def read_listings(self) -> None:
        for path in (
            "/v1/patients?search=a",
            "/v1/worklist",
            "/v1/audit",
            "/v1/models",
            "/metrics",
            "/readyz",
        ):
            self.send_request("GET", path)

    def request_tabular_models(self) -> None:
        features = {"mmse": self.rng.randint(15, 30)}
        self.send_request("POST", "/v1/differentials", {"model": "demo-differential", "features": features})
        self.send_request(
            "POST",
            "/v1/screenings",
            {"model": "demo-screening", "features": {"age": self.rng.uniform(65, 85)}},
        )

    def call_hook(self) -> None:
        patient_id = str(uuid.uuid4())
        resources = [
            ehr.build_patient(patient_id),
            ehr.build_condition(patient_id),
            ehr.build_observation(patient_id, value=self.rng.randint(22, 30)),
        ]
        self.send_request(
            "POST", "/cds-services/nextmarker-prognosis", ehr.build_hook_request(patient_id, resources)
        )

    def send_invalid_requests(self) -> None:
        """Unique names expose a cache or a metric label with unbounded cardinality."""
        unique_name = uuid.uuid4().hex
        self.send_request("GET", f"/{unique_name}", expected=404)
        self.send_request("GET", "/v1/models", expected=401, Authorization=f"Bearer {unique_name}")
        self.send_request(
            "POST", "/v1/assessments", traffic.generate_request(self.rng, model=unique_name), 404
        )
        self.send_request(
            "POST", "/v1/assessments", traffic.generate_request(self.rng, **{unique_name: 1}), 422
        )


def compute_growth(samples: list[float]) -> float:
    tenth = len(samples) // 10
    return statistics.median(samples[-tenth:]) - statistics.median(samples[2 * tenth : 3 * tenth])


def run_soak_test(kind: str, server: Server) -> list[Metric]:
    process, finished = psutil.Process(server.process.pid), threading.Event()
    users, megabytes, file_counts = [User(server, seed) for seed in range(USERS)], [], []
    with ThreadPoolExecutor(USERS) as threads:
        futures = [threads.submit(user.run_scenarios, finished) for user in users]
        try:
            for _ in range(SAMPLES):
                time.sleep(SECONDS / SAMPLES)
                megabytes.append(process.memory_info().rss / 2**20)
                file_counts.append(process.num_fds())
        finally:
            finished.set()
    for thread in futures:
        thread.result()
    errors = sum((user.errors for user in users), Counter[str]())
    return [
        Metric(f"{kind}: in {SECONDS:g} s", sum(user.requests for user in users), "requests"),
        Metric(f"{kind}: unexpected answers", errors.total(), "", upper_bound=0),
        *(Metric(f"{kind}: {error}", count, "times") for error, count in errors.most_common(5)),
        Metric(f"{kind}: errors in the process log", server.log.count('"level":"error"'), "", upper_bound=0),
        Metric(f"{kind}: peak memory", max(megabytes), "MB"),
        Metric(f"{kind}: growth in memory", compute_growth(megabytes), "MB", upper_bound=2),
        Metric(f"{kind}: growth in open files", compute_growth(file_counts), ""),
    ]


def measure_metrics() -> Iterator[Metric]:
    with (
        tempfile.TemporaryDirectory() as directory,
        open_database_factories() as factories,
        ExitStack() as stack,
    ):
        servers = {
            kind: stack.enter_context(Server(Path(directory) / kind, database=new_database()))
            for kind, new_database in factories.items()
        }
        for metrics in traffic.run_concurrently(lambda item: run_soak_test(*item), servers.items()):
            yield from metrics
