"""A differential and a screening over HTTP, with 30 features and with 300."""

import statistics
import tempfile
import time
from collections.abc import Iterator

import httpx
import pandas as pd
from pydantic_core import to_json

from benchmarks.metric import Metric
from benchmarks.timings.tables import simulate_differential_table, simulate_screening_table
from nextmarker_training import fit_differential_model, fit_screening_model
from tests.support.server import Server

FEATURE_COUNTS = (30, 300)
ROW_COUNT, REQUEST_COUNT = 500, 100


def measure_median_milliseconds(client: httpx.Client, path: str, model: str, table: pd.DataFrame) -> float:
    durations = []
    for features in table.drop(columns="y").head(REQUEST_COUNT).to_dict("records"):
        body = to_json({"model": model, "features": features}, inf_nan_mode="null")
        start = time.perf_counter()
        client.post(path, content=body, headers={"Content-Type": "application/json"}).raise_for_status()
        durations.append(time.perf_counter() - start)
    return 1000 * statistics.median(durations)


def measure_metrics() -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as directory:
        server, tables = Server(directory, demo=False), {}
        for count in FEATURE_COUNTS:
            table = tables["differential", count] = simulate_differential_table(ROW_COUNT, count, 10)
            fit_differential_model(table, "y").save(server.store, f"differential-{count}")
            table = tables["screening", count] = simulate_screening_table(ROW_COUNT, count)
            fit_screening_model(table, "y", budget=1).save(server.store, f"screening-{count}")
        with server:
            client = server.create_client()
            for kind in ("differential", "screening"):
                small, large = (
                    measure_median_milliseconds(
                        client, f"/v1/{kind}s", f"{kind}-{count}", tables[kind, count]
                    )
                    for count in FEATURE_COUNTS
                )
                yield Metric(f"A {kind} with {FEATURE_COUNTS[0]} features", small, "ms")
                yield Metric(f"A {kind}, ten times the features", large / small, "×", upper_bound=12)
