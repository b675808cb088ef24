"""Prometheus metrics, aggregated over the worker processes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Histogram, Metric, generate_latest, multiprocess

from nextmarker.db.repositories.monitoring import Sample
from nextmarker.service.admin.monitoring_metrics import METRIC_DESCRIPTIONS

REQUEST_DURATION = Histogram(
    "nextmarker_request_duration_seconds",
    "Time to answer a request. Its count is the number of requests.",
    ("method", "route", "status"),
    buckets=(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
_get_series = cache(REQUEST_DURATION.labels)


def observe_request(method: str, route: str, status: int, seconds: float) -> None:
    _get_series(method, route, status).observe(seconds)


def render_metrics() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


@dataclass(frozen=True)
class SampleCollector:
    samples: list[Sample]

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for metric, labels, value in self.samples:
            name = f"nextmarker_{metric}"
            family = families.setdefault(name, Metric(name, METRIC_DESCRIPTIONS[metric], "gauge"))
            family.add_sample(name, labels, value)
        return families.values()


def render_gauges(samples: list[Sample]) -> bytes:
    return generate_latest(SampleCollector(samples))
