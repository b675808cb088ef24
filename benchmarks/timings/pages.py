"""A patient's page over HTTP, from the session cookie to the last byte."""

import datetime as dt
import statistics
import tempfile
import time

import numpy as np

from benchmarks.metric import Metric
from benchmarks.server import get_peak_megabytes
from tests.support.browser import Session
from tests.support.server import Server

# Each marker's mean and SD. Between the classes, so that a plan is often made and explained.
RESULTS = {"mmse": (26.5, 1), "ravlt": (33, 3), "spare_ad": (0.1, 0.2), "abeta42": (850, 50)}


def add_patient(api, path, measurements, rng):
    """Leaves out the last result, and returns it as the fields of a visit form."""
    baseline = dt.datetime.now().astimezone().date() - dt.timedelta(200)
    entry = {"birth_date": "1952-03-01", "model": "demo-joint", "baseline_date": str(baseline)}
    api.put(f"/v1{path}", json=entry).raise_for_status()
    days = np.linspace(0, 200, measurements // len(RESULTS)).astype(int).tolist()
    for day in days:
        results = [{"marker": name, "value": round(rng.normal(*RESULTS[name]), 1)} for name in RESULTS]
        visit = {"date": str(baseline + dt.timedelta(day)), "measurements": results}
        last = results.pop() if day == days[-1] else None
        api.post(f"/v1{path}/visits", json=visit).raise_for_status()
    return {"date": visit["date"], f"result.{last['marker']}": last["value"]}


def time_request(request, *arguments):
    start = time.perf_counter()
    request(*arguments).raise_for_status()
    return 1000 * (time.perf_counter() - start)


def measure_metrics():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:
        api, session = server.create_client(), Session(server, server.demo_key)
        session.get("/patients/demo-1")  # The first page compiles the templates.
        medians = {}
        for measurements, patients, goal in ((40, 15, 50), (400, 3, None)):
            save_times, render_times = [], []
            for number in range(patients):
                path = f"/patients/{measurements}-{number}"
                form = add_patient(api, path, measurements, rng)
                save_times.append(time_request(session.submit_form, f"{path}/visits", form))
                render_times += [time_request(session.get, path) for _ in range(5)]
            medians[measurements] = statistics.median(render_times)
            yield Metric(
                f"patient page, {measurements} measurements", medians[measurements], "ms", upper_bound=goal
            )
            yield Metric(
                f"record a visit and show that page, {measurements}", statistics.median(save_times), "ms"
            )
        yield Metric(
            "patient page, ten times the measurements", medians[400] / medians[40], "×", upper_bound=12
        )
        yield Metric("start page", statistics.median(time_request(session.get, "/") for _ in range(20)), "ms")
        yield Metric("the server's peak memory", get_peak_megabytes(server.process.pid), "MB")
