"""One worker under wrk beside a bare echo: default settings, a key, and durable answers."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.metric import Metric
from benchmarks.server import LoadResult, get_peak_megabytes, run_echo_server, run_wrk
from nextmarker.artifacts import find_artifact
from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.common.values import DAYS_IN_YEAR
from nextmarker_store.store import BUNDLED, Store
from tests.support.database import Postgres, find_postgres_bin_directory
from tests.support.records import format_days_ago
from tests.support.server import Server

SECONDS = 3
NAME = "demo-linear"
JOINT_NAME = "demo-joint"
MODEL = find_artifact(Store(BUNDLED), NAME).model
ASSESSMENTS = 6000
PATIENTS = 400
RUNS = 5
# Shares of the echo's rate.
VISIT_GOALS = {"SQLite": 0.07, "PostgreSQL": 0.045}


class SimulatedPatient:
    """Drawn from the demo model, so that a patient's results are correlated."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.age, outcome = rng, rng.uniform(60, 88), rng.integers(2)
        factor, effects = (
            np.array(MODEL.parameters.random_factor),
            np.array(MODEL.parameters.effects[outcome]),
        )
        random_effects = (factor @ rng.standard_normal(factor.shape[1])).reshape(-1, 2)
        self.level, self.slope = (
            effects[:, :2] @ (1, self.age) + random_effects[:, 0],
            effects[:, 2] + random_effects[:, 1],
        )
        self.noise = MODEL.parameters.noise_sd[outcome]

    def draw_results(self, time: float) -> list[dict[str, object]]:
        modelled = self.rng.normal(self.level + self.slope * time, self.noise).tolist()
        values = (MODEL.invert_transform(*pair) for pair in enumerate(modelled))
        return [
            {"marker": marker.name, "value": round(clip_to_range(marker, value), 2)}
            for marker, value in zip(MODEL.markers, values, strict=True)
        ]


def clip_to_range(marker: Marker, value: float) -> float:
    value = value if marker.minimum is None else max(value, marker.minimum)
    return value if marker.maximum is None else min(value, marker.maximum)


class NoisyPatient(SimulatedPatient):
    """With four times the noise, so that nearly every one triggers the outlier search."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.noise = [4 * noise for noise in self.noise]


def generate_assessment_requests(
    rule: str,
    count: int,
    size: int = 1,
    kind: type[SimulatedPatient] = SimulatedPatient,
    model_name: str = NAME,
    seed: int = 0,
) -> list[tuple[str, object]]:
    """8 measurements and 20 candidates, times `size`. No two patients share an age or a visit's time."""
    rng, bodies = np.random.default_rng(count + seed), []
    for _ in range(count):
        patient, past_times = kind(rng), np.linspace(0, rng.uniform(0.3, 0.7), 2 * size).tolist()
        future_times = [past_times[-1] + 0.5 * visit / size for visit in range(5 * size)]
        bodies.append(
            {
                "model": model_name,
                "age": patient.age,
                "rule": rule,
                "measurements": [
                    result | {"time": at} for at in past_times for result in patient.draw_results(at)
                ],
                "candidates": [
                    {"marker": marker, "time": at} for at in future_times for marker in MODEL.marker_indices
                ],
            }
        )
    return [("/v1/assessments", body) for body in bodies]


def prepare_second_visits(
    server: Server, count: int, seed: int = 0, model_name: str = NAME
) -> list[tuple[str, object]]:
    """Gives each patient a first visit, and returns later ones. The first `count` bring them to 8 results."""
    rng, client, later_visits = np.random.default_rng(seed), server.create_client(), {}
    for number in range(count):
        patient, path, baseline_days_ago = (
            SimulatedPatient(rng),
            f"/v1/patients/{model_name}-{seed}-{number}",
            int(rng.integers(120, 240)),
        )
        birth_date = format_days_ago(baseline_days_ago + round(patient.age * DAYS_IN_YEAR))
        client.put(path, json={"birth_date": birth_date, "model": model_name}).raise_for_status()
        first = {"date": format_days_ago(baseline_days_ago), "measurements": patient.draw_results(0)}
        client.post(f"{path}/visits", json=first).raise_for_status()
        for visit_index in range(10):
            results = patient.draw_results((baseline_days_ago - 10 + visit_index) / DAYS_IN_YEAR)
            later_visits[visit_index, number] = (
                f"{path}/visits",
                {"date": format_days_ago(10 - visit_index), "measurements": results},
            )
    return [later_visits[key] for key in sorted(later_visits)]


def measure_metrics() -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        url, pid = stack.enter_context(run_echo_server())
        bodies = generate_assessment_requests("exhaustive", ASSESSMENTS // 10)
        echo_rates: list[float] = []

        def measure_echo_rate() -> float:
            echo_rates.append(run_wrk(url, pid, "none", bodies, 1, directory).per_second)
            return echo_rates[-1]

        measure_echo_rate()  # A cold echo would flatter the first share.
        databases = {"SQLite": None}
        if find_postgres_bin_directory():
            databases["PostgreSQL"] = stack.enter_context(Postgres()).create_database()
        for name, database in databases.items():
            with Server(directory / name, database=database) as server:
                yield from measure_under_load(server, name, measure_echo_rate)
        yield Metric("bare FastAPI echo, median", statistics.median(echo_rates), "requests/s")


def measure_under_load(server: Server, name: str, measure_echo_rate: Callable[[], float]) -> Iterator[Metric]:
    cpu_ms: dict[str, float] = {}

    def run_load(requests: list[tuple[str, object]]) -> LoadResult:
        try:
            return run_wrk(
                server.url, server.process.pid, server.demo_key, requests, SECONDS, server.directory
            )
        except RuntimeError as error:
            error.add_note("\n".join(line for line in server.log.splitlines() if '"status":2' not in line))
            raise

    def compare_with_echo(
        label: str, generate_requests: Callable[..., list[tuple[str, object]]], goal: float | None
    ) -> Iterator[Metric]:
        """Medians. Each run has new patients, and follows one of the echo, since a machine's speed drifts."""
        loads, shares = [], []
        for seed in range(RUNS):
            requests, echo_rate = generate_requests(seed=seed), measure_echo_rate()
            loads.append(run_load(requests))
            shares.append(loads[-1].per_second / echo_rate)
        cpu_ms[label] = statistics.median(load.cpu_ms for load in loads)
        yield Metric(f"{name}: {label}", statistics.median(load.per_second for load in loads), "requests/s")
        yield Metric(f"{name}: {label}, processor time", cpu_ms[label], "ms")
        yield Metric(f"{name}: {label}, share of the echo", statistics.median(shares), "", lower_bound=goal)

    exhaustive = partial(generate_assessment_requests, "exhaustive", ASSESSMENTS)
    lookahead = partial(generate_assessment_requests, "lookahead", ASSESSMENTS // 2)
    for label, generate_requests, goal in (
        ("exhaustive", exhaustive, 0.3),
        ("exhaustive, erratic results", partial(exhaustive, kind=NoisyPatient), 0.2),
        ("lookahead", lookahead, 0.1),
        ("lookahead, joint model", partial(lookahead, model_name=JOINT_NAME), 0.1),
    ):
        yield from compare_with_echo(label, generate_requests, goal if name == "SQLite" else None)
    visits = partial(prepare_second_visits, server, PATIENTS)
    yield from compare_with_echo("posting a visit", visits, VISIT_GOALS[name])
    yield from compare_with_echo("posting a visit, joint model", partial(visits, model_name=JOINT_NAME), None)

    client, latencies = server.create_client(None), []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_load, lookahead())
        while not future.done():
            latencies.append(client.get("/healthz").raise_for_status().elapsed.total_seconds() * 1000)
            time.sleep(0.02)
    future.result()
    yield Metric(
        f"{name}: /healthz under look-ahead load, 99th percentile",
        statistics.quantiles(latencies, n=100, method="inclusive")[-1],
        "ms",
        upper_bound=100,
    )
    for rule in ("exhaustive", "lookahead") if name == "SQLite" else ():
        slowdown = run_load(generate_assessment_requests(rule, 1000, size=10)).cpu_ms / cpu_ms[rule]
        yield Metric(
            f"{rule} with 80 measurements and 200 candidates", slowdown, "times as long", upper_bound=12
        )
    yield Metric(f"{name}: peak memory", get_peak_megabytes(server.process.pid), "MB")
