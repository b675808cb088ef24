"""The bytes that one patient's log and export take, after 40 visits and after 400."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sqlalchemy import func, select

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from benchmarks.timings.pages import RESULTS
from nextmarker.db.tables.log import assessments
from tests.support.in_process import Service, serve_in_process

VISIT_COUNTS = (40, 400)
RESULTS_PER_VISIT = 2
MODEL_NAMES = {"SQLite": "demo-joint", "PostgreSQL": "demo-auto"}


def measure_patient(service: Service, model_name: str, visit_count: int) -> dict[tuple[str, str], float]:
    """Values by name and unit."""
    rng, patient = np.random.default_rng(0), service.register_patient(model=model_name)
    for day in np.linspace(0, 800, visit_count).astype(int).tolist():
        service.set_day(day)
        names = rng.choice(list(RESULTS), RESULTS_PER_VISIT, replace=False).tolist()
        patient.add_visit(day, **{name: round(rng.normal(*RESULTS[name]), 1) for name in names})
    columns = assessments.c["request", "policy", "calendar", "answer", "delta"]
    query = select(*(func.sum(func.length(column)) for column in columns))
    with service.context.database.open_read_transaction() as connection:
        sizes = connection.execute(query.where(assessments.c.source == service.source)).one()
    started = time.perf_counter()
    export = service.api.get(f"{patient.path}/export").raise_for_status()
    return {
        ("export time", "ms"): 1000 * (time.perf_counter() - started),
        ("export", "kB"): len(export.content) / 1000,
        ("logged requests and answers", "kB"): sum(filter(None, sizes)) / 1000,
    }


def measure_metrics() -> Iterator[Metric]:
    with open_database_factories() as factories, tempfile.TemporaryDirectory() as directory:
        for kind, new_database in factories.items():
            with serve_in_process(new_database(), Path(directory)) as app:
                small, large = (
                    measure_patient(Service(app, f"site-{count}"), MODEL_NAMES[kind], count)
                    for count in VISIT_COUNTS
                )
            for name, unit in small:
                label = f"{kind}, {MODEL_NAMES[kind]}: {name}"
                for count, values in zip(VISIT_COUNTS, (small, large), strict=True):
                    yield Metric(f"{label}, {count} visits", values[name, unit], unit)
                ratio = large[name, unit] / small[name, unit]
                yield Metric(f"{label}, ten times the visits", ratio, "×", upper_bound=12)
