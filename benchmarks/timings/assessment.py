"""The computation of one assessment, without HTTP or the log."""

import statistics
import time

import numpy as np

from benchmarks.metric import Metric
from benchmarks.timings.throughput import JOINT_NAME, generate_assessment_requests
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.case import build_case
from nextmarker.clinical.prognosis.request import (
    MAX_CANDIDATES,
    MAX_MEASUREMENTS,
    AssessmentRequest,
    SitePolicy,
)
from tests.support import generated
from tests.support.models import load_bundled_model


def generate_requests(model, measurement_count, candidate_count, count, **fields):
    """Patients who all differ, each near enough to the threshold that a plan is made and explained."""
    rng = np.random.default_rng(0)
    names = list(model.marker_indices)
    for _ in range(count):
        tests = generated.build_visit_grid(np.linspace(0, 0.5, measurement_count // 4))
        candidate_tests = generated.build_visit_grid(np.linspace(0.5, 3.5, candidate_count // 4))
        means = model.untempered.compute_means(74, tests).mean(axis=0)
        values = means + 0.3 * model.untempered.noise_sd[0, tests.markers] * rng.normal(size=len(means))
        results = [
            {
                "marker": names[marker],
                "time": float(test_time),
                "value": model.invert_transform(marker, float(value)),
            }
            for marker, test_time, value in zip(*tests, values, strict=True)
        ]
        candidates = [
            {"marker": names[marker], "time": float(test_time)}
            for marker, test_time in zip(*candidate_tests, strict=True)
        ]
        request = {"model": "any", "age": 74, "measurements": results, "candidates": candidates, **fields}
        # The prior that cancels the evidence: in a quadratic model, many low-noise results are evidence too.
        balanced = assess_patient(
            model, AssessmentRequest(**request | {"rule": "forced", "prior": 0.5}), SitePolicy()
        )
        yield AssessmentRequest(**request, prior=min(max(1 - balanced["probability"], 1e-300), 1 - 1e-15))


def time_calls(function, arguments):
    """The median time of `function` over `arguments`, in milliseconds."""
    times = []
    for argument in arguments:
        start = time.perf_counter()
        function(argument)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def measure_median_milliseconds(model, batch):
    return time_calls(lambda request: assess_patient(model, request, SitePolicy()), batch)


def measure_joint_metrics():
    model = load_bundled_model(JOINT_NAME)
    bodies = [body for _, body in generate_assessment_requests("lookahead", 40, model_name=JOINT_NAME)]
    requests = [AssessmentRequest(**body) for body in bodies]

    def predict_risks(case):
        end_times = case.patient.now + np.array(case.horizons)
        model.predict_risk_curve(case.patient, end_times, intervals=False)

    cases = [build_case(model, request, SitePolicy()) for request in requests]
    yield Metric(f"{JOINT_NAME}: risk curve", time_calls(predict_risks, cases), "ms", upper_bound=1)
    explained = [AssessmentRequest(**body, explain=True) for body in bodies]
    for label, batch, goal in (("", requests, 10), (", explained", explained, None)):
        milliseconds = measure_median_milliseconds(model, batch)
        yield Metric(f"{JOINT_NAME}: lookahead, 20 candidates{label}", milliseconds, "ms", upper_bound=goal)


def measure_metrics():
    yield from measure_joint_metrics()
    low_costs = {"delay_per_year": 0, "markers": dict.fromkeys(load_bundled_model().marker_indices, 0.001)}
    for name in ("demo-auto", "demo-quadratic"):
        model = load_bundled_model(name)
        for label, sizes, fields, goal in [
            ("exhaustive, 28 candidates", (8, 28), {"rule": "exhaustive"}, None),
            ("lookahead, 28 candidates", (8, 28), {}, 10),
            ("lookahead, 28 candidates, explained", (8, 28), {"explain": True}, None),
            ("lookahead, 280 candidates", (80, 280), {}, None),
        ]:
            batch = list(generate_requests(model, *sizes, 40, **fields))
            yield Metric(
                f"{name}: {label}", measure_median_milliseconds(model, batch), "ms", upper_bound=goal
            )
        slowest = max(
            measure_median_milliseconds(
                model,
                generate_requests(
                    model, measurement_count, MAX_CANDIDATES, 3, rule=rule, explain=True, costs=low_costs
                ),
            )
            for rule in ("lookahead", "prospective", "exhaustive")
            for measurement_count in (8, MAX_MEASUREMENTS)
        )
        yield Metric(f"{name}: the largest request, explained, slowest rule", slowest, "ms", upper_bound=1000)
