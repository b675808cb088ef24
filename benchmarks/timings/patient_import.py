"""Importing 10,000 patients (or IMPORT_PATIENTS) with five visits each, beside other requests.

A client alternates between a stateless assessment, a patient's assessment, the worklist and a registration.
"""

import itertools
import os
import random
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from tests.support import traffic
from tests.support.clinic_export import build_import_command, generate_rows, write_export
from tests.support.server import Server
from tests.support.traffic import assert_success

PATIENT_COUNT = int(os.environ.get("IMPORT_PATIENTS", 10_000))
REQUEST_INTERVAL_SECONDS = 0.1


def measure_database(kind: str, url: str) -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as directory, Server(directory, database=url) as server:
        command = build_import_command(server, write_export(Path(directory), generate_rows(PATIENT_COUNT)))
        client, rng, latencies = server.create_client(), random.Random(0), []
        assert_success(client.put("/v1/patients/other", json=traffic.REGISTRATION))
        assert_success(traffic.post_visit(client, "other", traffic.generate_visit(rng, 390)))
        requests = itertools.cycle(
            (
                lambda: client.post("/v1/assessments", json=traffic.generate_request(rng)),
                lambda: client.get("/v1/patients/other/assessment"),
                lambda: client.get("/v1/worklist?limit=25"),
                lambda: client.put(f"/v1/patients/{uuid.uuid4()}", json=traffic.REGISTRATION),
            )
        )
        server_process = psutil.Process(server.process.pid)
        cpu_before, started = sum(server_process.cpu_times()[:2]), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            while process.poll() is None:
                latencies.append(1000 * next(requests)().raise_for_status().elapsed.total_seconds())
                time.sleep(REQUEST_INTERVAL_SECONDS)
            assert f"{PATIENT_COUNT:,} created" in process.communicate()[0]
        label = f"{kind}, {PATIENT_COUNT:,} patients"
        yield Metric(f"{label}: import", time.perf_counter() - started, "s", upper_bound=120)
        yield Metric(f"{label}: server CPU time", sum(server_process.cpu_times()[:2]) - cpu_before, "s")
        yield Metric(f"{label}: other requests, median", statistics.median(latencies), "ms")
        slowest = float(np.quantile(latencies, 0.99))
        yield Metric(f"{label}: other requests, 99th percentile", slowest, "ms", upper_bound=100)


def measure_metrics() -> Iterator[Metric]:
    with open_database_factories() as factories:
        for kind, new_database in factories.items():
            yield from measure_database(kind, new_database())
