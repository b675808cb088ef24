"""`nextmarker-train evaluate` from start to report, beside one glmmTMB fit to the same file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.glmmtmb import time_glmmtmb, write_cohort_file
from benchmarks.metric import Metric
from benchmarks.process import run_train
from nextmarker_training.demo.clinic import write_clinic

PUBLISHED = ("linear", "linear-constant", "quadratic")


def measure_metrics() -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        base_cohort, large_cohort, output_options = (
            write_cohort_file(directory),
            write_cohort_file(directory, copies=10),
            ("--out", directory / "out"),
        )
        reference_seconds = time_glmmtmb(base_cohort)
        yield Metric("glmmTMB, one fit to 612 subjects", reference_seconds, "s")
        default = run_train("evaluate", base_cohort, *output_options)
        yield Metric("evaluate with its defaults", default.seconds, "s")
        yield Metric(
            "evaluate with its defaults: as long as",
            default.seconds / reference_seconds,
            "glmmTMB fits",
            upper_bound=5,
        )
        clinic, study = write_clinic(directory, 612, seed=612)
        joint = run_train("evaluate", clinic, "--study", study, *output_options)
        yield Metric("evaluate with its defaults, a joint study of 612 subjects", joint.seconds, "s")
        yield Metric("joint: as long as", joint.seconds / reference_seconds, "glmmTMB fits", upper_bound=5)
        small, large, auto = (
            run_train("evaluate", cohort, *output_options, "--variant", variant, "--no-sweep")
            for cohort, variant in ((base_cohort, "linear"), (large_cohort, "linear"), (base_cohort, "auto"))
        )
        for variant, usage in (("linear", small), ("auto", auto)):
            yield Metric(f"{variant}, 20 folds at the default costs, with the report", usage.seconds, "s")
            yield Metric(
                f"{variant}: as long as", usage.seconds / reference_seconds, "glmmTMB fits", upper_bound=3
            )
        yield Metric("linear, 612 subjects: peak memory", small.megabytes, "MB")
        yield Metric(
            "linear, 6,120 subjects takes", large.seconds / small.seconds, "times as long", upper_bound=12
        )
        yield Metric("linear, 6,120 subjects: peak memory", large.megabytes, "MB")

        sweep = run_train(
            "evaluate",
            base_cohort,
            *output_options,
            *(part for variant in PUBLISHED for part in ("--variant", variant)),
        )
        yield Metric(
            "The three published variants over the whole cost sweep", sweep.seconds, "s", upper_bound=120
        )

        store = ("--store", directory / "store")
        run_train("fit", base_cohort, "--name", "timed", "--variant", "linear", *store)
        validation = run_train(
            "validate", base_cohort, "--model", "timed", *store, *output_options, "--no-sweep"
        )
        yield Metric("validate, 612 subjects at the default costs, with the report", validation.seconds, "s")
