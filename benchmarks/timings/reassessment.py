"""Reassessing 10,000 patients (or REASSESSMENT_PATIENTS) with five visits each, beside other requests.

A client alternates between a stateless assessment, a patient's assessment, the worklist and a new visit.
"""

import itertools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from benchmarks.timings.throughput import SimulatedPatient
from nextmarker.artifacts import save_artifact
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.output_schemas import RecordedResult
from nextmarker.service.records.patient_record import PatientRecord, create_patient_if_absent
from nextmarker.settings import Settings
from nextmarker_store.store import Store
from tests.support import traffic
from tests.support.models import load_bundled_model
from tests.support.server import Server
from tests.support.traffic import assert_success

PATIENT_COUNT = int(os.environ.get("REASSESSMENT_PATIENTS", 10_000))
VISIT_DAYS = (0, 90, 180, 270, 360)
MODEL_PATH = "/v1/models/clinic"
REQUEST_INTERVAL_SECONDS = 0.1


def populate_database(server: Server) -> None:
    """Without assessments, which the first activation then adds."""
    rng, today = np.random.default_rng(0), datetime.now(UTC).date()
    with closing(AppContext(Settings(demo=True, database=server.database, store=server.store))) as context:
        for batch in itertools.batched(range(PATIENT_COUNT), 100, strict=False):
            with open_unit_of_work(context, CLI_PRINCIPAL, "register-patient", ("admin",)) as unit_of_work:
                for number in batch:
                    patient, baseline = SimulatedPatient(rng), today - timedelta(int(rng.integers(370, 720)))
                    birth_date = baseline - timedelta(round(patient.age * 365.25))
                    entry = Registration(birth_date=birth_date, model="clinic")
                    create_patient_if_absent(unit_of_work, str(number), entry)
                    PatientRecord(unit_of_work, str(number)).add_visits(
                        {
                            baseline + timedelta(day): [
                                RecordedResult(**result, id=f"{day}-{result['marker']}")
                                for result in patient.draw_results(day / 365.25)[: 2 if day else 3]
                            ]
                            for day in VISIT_DAYS
                        }
                    )


def time_activation(client, version: str) -> tuple[float, list[float]]:
    """The seconds until the reassessment ends, and the milliseconds of each concurrent request."""
    rng, latencies = random.Random(version), []
    new_visits = iter(rng.sample(range(PATIENT_COUNT), PATIENT_COUNT))
    visit_date = str(datetime.now(UTC).date() - timedelta(int(version.partition("-")[0])))
    requests = itertools.cycle(
        (
            lambda: client.post("/v1/assessments", json=traffic.generate_request(rng, model="clinic")),
            lambda: client.get(f"/v1/patients/{rng.randrange(PATIENT_COUNT)}/assessment"),
            lambda: client.get("/v1/worklist?limit=25"),
            lambda: traffic.post_visit(
                client, next(new_visits), {"date": visit_date, "measurements": traffic.generate_results(rng)}
            ),
        )
    )
    started = time.perf_counter()
    assert_success(client.post(f"{MODEL_PATH}/activation", json={"version": version}))
    while assert_success(client.get(f"{MODEL_PATH}/reassessment"))["state"] == "running":
        for send_request in itertools.islice(requests, 8):
            latencies.append(1000 * send_request().raise_for_status().elapsed.total_seconds())
            time.sleep(REQUEST_INTERVAL_SECONDS)
    return time.perf_counter() - started, latencies


def measure_database(kind: str, url: str) -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as directory, Server(directory, database=url) as server:
        names = ("demo-linear", "demo-auto", "demo-joint")
        first, *versions = (
            save_artifact(Store(server.store), "clinic", load_bundled_model(name)) for name in names
        )
        populate_database(server)
        client, process = server.create_client("admin"), psutil.Process(server.process.pid)
        label = f"{kind}, {PATIENT_COUNT:,} patients"
        for name, version in zip(names[1:], versions, strict=True):
            cpu_before = sum(process.cpu_times()[:2])
            seconds, latencies = time_activation(client, version)
            cpu_seconds, slowest = sum(process.cpu_times()[:2]) - cpu_before, np.quantile(latencies, 0.99)
            yield Metric(f"{label}, {name}: reassessment", seconds, "s", upper_bound=120)
            yield Metric(f"{label}, {name}: its processor time", cpu_seconds, "s")
            yield Metric(f"{label}, {name}: other requests, median", statistics.median(latencies), "ms")
            yield Metric(f"{label}, {name}: other requests, 99th percentile", slowest, "ms", upper_bound=100)
        for name, path in (("preview", f"preview?version={first}"), ("monitoring", "monitoring")):
            response = client.get(f"{MODEL_PATH}/{path}").raise_for_status()
            yield Metric(f"{label}: {name}", response.elapsed.total_seconds(), "s")


def measure_metrics() -> Iterator[Metric]:
    with open_database_factories() as factories:
        for kind, new_database in factories.items():
            yield from measure_database(kind, new_database())
