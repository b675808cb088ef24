"""`nextmarker-train fit`, beside one glmmTMB fit of the same model to the same file."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.glmmtmb import parse_output, run_glmmtmb, write_cohort_file
from benchmarks.metric import Metric
from benchmarks.process import Usage, run_train
from benchmarks.studies.populations import Population, write_plain


def run_fit(cohort: Path, variant: str) -> Usage:
    store = cohort.parent / "store"
    return run_train("fit", cohort, "--name", "timed", "--variant", variant, "--store", store, "--json")


def get_estimation_seconds(run: Usage) -> float:
    return float(json.loads(run.output)["fit_seconds"])


def measure_metrics() -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        base_cohort, large_cohort = write_cohort_file(directory), write_cohort_file(directory, copies=10)
        reference = {name: numbers[0] for name, numbers in parse_output(run_glmmtmb(base_cohort)).items()}
        yield Metric("glmmTMB, 612 subjects", reference["seconds"], "s")
        for variant, goal in (("linear", 50), ("auto", 1)):
            runs = [run_fit(base_cohort, variant) for _ in range(3)]
            _, median, _ = sorted(runs, key=get_estimation_seconds)
            seconds = get_estimation_seconds(median)
            yield Metric(f"{variant}, 612 subjects: estimation", seconds, "s")
            yield Metric(
                f"{variant}: as fast as glmmTMB", reference["seconds"] / seconds, "times", lower_bound=goal
            )
            if variant == "linear":
                difference = abs(
                    reference["log_likelihood"] - json.loads(median.output)["reml_log_likelihood"]
                )
                yield Metric(
                    "linear: log-likelihood's distance from glmmTMB's", difference, "", upper_bound=0.01
                )
            command_seconds = statistics.median(run.seconds for run in runs)
            yield Metric(f"{variant}, 612 subjects: whole command", command_seconds, "s")
            yield Metric(
                f"{variant}, 612 subjects: whole command takes",
                command_seconds / reference["seconds"],
                "glmmTMB fits",
                upper_bound=0.15,
            )
            large = run_fit(large_cohort, variant)
            growth = get_estimation_seconds(large) / seconds
            yield Metric(
                f"{variant}, 6,120 subjects: estimation takes", growth, "times as long", upper_bound=12
            )
            yield from _iter_command_metrics(f"{variant}, 6,120 subjects", large)
        wide = write_plain(
            Population(subjects=612, pure_noise=16).simulate_cohort(seed=0), directory / "wide.csv"
        )
        yield from _iter_command_metrics("linear, 612 subjects and 20 markers", run_fit(wide, "linear"))


def _iter_command_metrics(label: str, run: Usage) -> Iterator[Metric]:
    yield Metric(f"{label}: whole command", run.seconds, "s")
    yield Metric(f"{label}: peak memory", run.megabytes, "MB", upper_bound=500)
