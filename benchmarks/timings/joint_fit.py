"""`nextmarker-train fit --variant joint`, beside one glmmTMB fit of the two-class model."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.glmmtmb import time_glmmtmb
from benchmarks.metric import Metric
from benchmarks.process import Usage, run_train
from benchmarks.timings.fit import get_estimation_seconds
from nextmarker_training.demo.synthetic_clinic import (
    STUDY_FILE,
    convert_to_two_class_cohort,
    simulate_cohort,
    simulate_patients,
)

COVARIATES = ("--covariates", "sex,education,apoe4")


def write_cohort(directory: Path, subject_count: int) -> tuple[Path, Path]:
    """The synthetic clinic with 4 markers: with event times, and as the subjects whose class is known."""
    patients = simulate_patients(subject_count, subject_count, mortality=True)
    table = simulate_cohort(patients, subject_count, study_years=9, entry_years=4, dropout_rate=0.08)
    paths = directory / f"events-{subject_count}.csv", directory / f"classes-{subject_count}.csv"
    table.drop(columns="last_confirmed").to_csv(paths[0], index=False)
    classes = convert_to_two_class_cohort(table)
    # glmmTMB does not standardize, and fails to converge on markers of such different sizes.
    classes.loc[classes["marker"] == "abeta42", "value"] /= 100
    classes.to_csv(paths[1], index=False)
    return paths


def run_fit(cohort: Path, *options: str) -> Usage:
    """The run with the median duration of three."""
    arguments = ("--study", STUDY_FILE, "--name", "timed", "--store", cohort.parent / "store", "--json")
    return sorted(run_train("fit", cohort, "--variant", "joint", *arguments, *options) for _ in range(3))[1]


def measure_metrics() -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as name:
        events, classes = write_cohort(Path(name), 612)
        reference_seconds, seconds = time_glmmtmb(classes), get_estimation_seconds(run_fit(events))
        yield Metric("glmmTMB, 612 subjects", reference_seconds, "s")
        yield Metric("joint, 612 subjects: estimation", seconds, "s")
        yield Metric(
            "joint, 612 subjects: estimation", seconds / reference_seconds, "glmmTMB fits", upper_bound=0.2
        )

        events, classes = write_cohort(Path(name), 800)
        reference_seconds, base = time_glmmtmb(classes), run_fit(events, *COVARIATES)
        label = "joint, 800 subjects and 3 covariates: whole command"
        yield Metric("glmmTMB, those of 800 subjects whose class is known", reference_seconds, "s")
        yield Metric(label, base.seconds, "s")
        yield Metric(label, base.seconds / reference_seconds, "glmmTMB fits", upper_bound=0.6)

        large = run_fit(write_cohort(Path(name), 8000)[0], *COVARIATES)
        for stage, growth in (
            ("estimation", get_estimation_seconds(large) / get_estimation_seconds(base)),
            ("whole command", large.seconds / base.seconds),
        ):
            yield Metric(f"joint, 8,000 subjects: {stage} takes", growth, "times as long", upper_bound=12)
        yield Metric("joint, 8,000 subjects: peak memory", large.megabytes, "MB", upper_bound=1000)
