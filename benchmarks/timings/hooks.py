"""A signed CDS Hooks call and the FHIR operation, one at a time, for patients who all differ."""

import json
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.metric import Metric
from benchmarks.server import get_peak_megabytes
from tests.support.database import Postgres, find_postgres_bin_directory
from tests.support.ehr import (
    LOINC,
    FakeEhr,
    build_bundle,
    build_concept,
    build_condition,
    build_hook_request,
    build_observation,
    build_patient,
    format_days_ago,
)
from tests.support.server import Server

SERVICE, OPERATION = "/cds-services/nextmarker-prognosis", "/fhir/$prognosis"
VALUE_RANGES = {"mmse": (24, 29), "ravlt": (28, 42), "spare_ad": (-0.5, 1)}
GOAL_MS = 100


def generate_resources(patient_id: str, observation_count: int, result_count: int) -> list[dict[str, Any]]:
    """`result_count` of the Observations are the model's markers, each on its own day if possible."""
    rng = random.Random(patient_id)
    resources = [
        build_patient(patient_id, birthDate=format_days_ago(rng.randrange(65 * 365, 85 * 365))),
        build_condition(patient_id, recordedDate=format_days_ago(500)),
    ]
    days = rng.sample(range(500), min(result_count, 500))
    for number in range(observation_count):
        marker = rng.choice(list(VALUE_RANGES))
        value = {"value": round(rng.uniform(*VALUE_RANGES[marker]), 1), "unit": "{score}", "code": "{score}"}
        observation = build_observation(
            patient_id, marker, valueQuantity=value, category=[build_concept(("urn:category", "survey"))]
        )
        observation["effectiveDateTime"] = observation["issued"] = (
            f"{format_days_ago(days[number % len(days)])}T00:00:00Z"
        )
        resources.append(
            observation
            if number < result_count
            else observation | {"code": build_concept((LOINC, f"{number}-0"))}
        )
    return resources


def time_requests(server: Server, ehr: FakeEhr, path: str, bodies: list[str]) -> list[float]:
    client, milliseconds = server.create_client(None), []
    for body in bodies:
        headers = {"Authorization": f"Bearer {ehr.sign_token(server.url + path)}"}
        started = time.perf_counter()
        response = client.post(path, content=body, headers=headers)
        milliseconds.append(1000 * (time.perf_counter() - started))
        if not response.raise_for_status().json().get("cards" if path == SERVICE else "entry"):
            raise RuntimeError("The call gave no advice.")
    return milliseconds


def generate_hook_requests(name: str, count: int, observation_count: int, result_count: int) -> list[str]:
    patient_ids = [f"{name}-{number}" for number in range(count)]
    return [
        json.dumps(
            build_hook_request(patient_id, generate_resources(patient_id, observation_count, result_count))
        )
        for patient_id in patient_ids
    ]


def compute_95th_percentile(values: list[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def measure_database(kind: str, url: str | None, directory: Path) -> Iterator[Metric]:
    with (
        FakeEhr() as ehr,
        Server(directory, database=url, config=f'time_zone = "UTC"\n{ehr.build_config()}') as server,
    ):
        time_requests(server, ehr, SERVICE, generate_hook_requests("warm", 2, 10, 10))
        medians = []
        for observation_count, result_count, count in ((500, 12, 60), (5000, 120, 6), (500, 500, 20)):
            bodies = generate_hook_requests(
                f"{observation_count}-{result_count}", count, observation_count, result_count
            )
            size = f"{kind}, {observation_count} Observations, {result_count} of them markers"
            goal = GOAL_MS if observation_count == 500 else None
            first, repeated = (time_requests(server, ehr, SERVICE, bodies) for _ in range(2))
            yield Metric(
                f"{size}: a first call, 95th percentile",
                compute_95th_percentile(first),
                "ms",
                upper_bound=goal,
            )
            yield Metric(
                f"{size}: a repeat, 95th percentile",
                compute_95th_percentile(repeated),
                "ms",
                upper_bound=goal,
            )
            medians.append(statistics.median(first))
        yield Metric(
            f"{kind}, ten times the Observations", medians[1] / medians[0], "times as long", upper_bound=12
        )
        bundles = [
            json.dumps(build_bundle(generate_resources(f"bundle-{n}", 500, 12), "collection"))
            for n in range(20)
        ]
        operation = compute_95th_percentile(time_requests(server, ehr, OPERATION, bundles))
        yield Metric(f"{kind}, $prognosis on 500 Observations, 95th percentile", operation, "ms")
        yield Metric(f"{kind}, the server's peak memory", get_peak_megabytes(server.process.pid), "MB")


def measure_metrics() -> Iterator[Metric]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield from measure_database("SQLite", None, directory / "sqlite")
        if find_postgres_bin_directory():
            url = stack.enter_context(Postgres()).create_database()
            yield from measure_database("PostgreSQL", url, directory / "postgresql")
