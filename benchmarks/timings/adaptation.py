"""The commands that bring a model to a new site, on the synthetic clinic, start-up included."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.metric import Metric
from benchmarks.process import Usage, compare_sizes, run_train
from nextmarker_training.demo.clinic import write_clinic

SUBJECT_COUNT = 300


def run_commands(directory: Path, subject_count: int) -> dict[str, Usage]:
    cohort, study = write_clinic(directory / str(subject_count), subject_count, seed=subject_count)
    options = ("--study", study, "--model", "parent", "--store", directory / "store")
    return {
        "init": run_train("init", cohort),
        "recalibrate": run_train("recalibrate", cohort, *options, "--name", "local"),
        "validate --no-sweep": run_train(
            "validate", cohort, *options, "--no-sweep", "--out", directory / "out"
        ),
    }


def measure_metrics() -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        cohort, study = write_clinic(directory, 800, seed=0)
        run_train("fit", cohort, "--study", study, "--name", "parent", "--store", directory / "store")
        small, large = (run_commands(directory, SUBJECT_COUNT * factor) for factor in (1, 10))
        for command, usage in small.items():
            yield Metric(f"{command}, {SUBJECT_COUNT} subjects", usage.seconds, "s")
            yield from compare_sizes(command, usage, large[command])
