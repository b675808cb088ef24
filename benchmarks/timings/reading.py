"""`nextmarker-train cohort` on synthetic files, start-up included."""

import gzip
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.metric import Metric
from benchmarks.process import run_train
from nextmarker_training.io.writing import write_table

ADNIMERGE_STUDY = Path(__file__).parents[2] / "examples" / "adnimerge.toml"
VISITS = 6
LARGE_ROW_COUNT = 1_000_000
MEMORY_CAP_BYTES = 400_000_000
GZIP_EXPANDED_MEGABYTES = 10_000


def simulate_wide_export(subjects: int) -> pd.DataFrame:
    """Yearly visits in ADNIMERGE's layout."""
    rng = np.random.default_rng(subjects)
    subject_index, visit = np.divmod(np.arange(subjects * VISITS), VISITS)
    days = (
        rng.integers(3000, size=subjects)[subject_index]
        + 365 * visit
        + rng.integers(30, size=len(subject_index))
    )
    amyloid = rng.lognormal(6.8, 0.4, len(subject_index)).round(1)
    return pd.DataFrame(
        {
            "RID": subject_index,
            "EXAMDATE": np.datetime64("2006-01-01") + days,
            "AGE": rng.uniform(55, 90, subjects).round(1)[subject_index],
            "PTGENDER": rng.choice(["Female", "Male"], subjects)[subject_index],
            "APOE4": rng.integers(3, size=subjects)[subject_index],
            "DX": np.where(visit >= rng.integers(1, 12, subjects)[subject_index], "Dementia", "MCI"),
            "MMSE": rng.integers(18, 31, len(subject_index)),
            "RAVLT_immediate": rng.integers(10, 60, len(subject_index)),
            "Hippocampus": rng.uniform(4000, 9000, len(subject_index)).round(),
            "ABETA": np.where(visit % 2, "", np.where(amyloid > 1700, ">1700", amyloid.astype(str))),
        }
    )


def simulate_plain_cohort(subjects: int) -> pd.DataFrame:
    """24 measurements a subject. Nearly every value is distinct, which is the reader's slowest case."""
    rng = np.random.default_rng(subjects)
    subject_index, marker = np.divmod(np.arange(subjects * VISITS * 4), VISITS * 4)
    return pd.DataFrame(
        {
            "subject": subject_index,
            "outcome": rng.integers(2, size=subjects)[subject_index],
            "age": rng.uniform(55, 90, subjects).round(1)[subject_index],
            "time": np.repeat(rng.uniform(0, 6, subjects * VISITS).round(6), 4),
            "marker": np.array(["mmse", "ravlt", "spare_ad", "abeta42"])[marker % 4],
            "value": rng.normal(30, 5, len(subject_index)).round(6),
        }
    )


def measure_metrics() -> Iterator[Metric]:
    yield from measure_scaling()
    yield from measure_large_tables()
    yield measure_expansion_limit()


def measure_large_tables(row_count: int = LARGE_ROW_COUNT) -> Iterator[Metric]:
    table = simulate_plain_cohort(-(-row_count // (VISITS * 4)))[:row_count]
    table = table.rename(columns={"outcome": "status"}).assign(event_time=6.5)
    with tempfile.TemporaryDirectory() as directory:
        for kind, name in (("CSV", "cohort.csv"), ("Parquet", "cohort.parquet")):
            path = Path(directory) / name
            table.to_parquet(path) if kind == "Parquet" else write_table(path, table)
            seconds, megabytes, _ = run_train("cohort", path)
            yield Metric(f"Read {row_count:,} rows of {kind}", seconds, "s", upper_bound=4)
            yield Metric(f"Read {row_count:,} rows of {kind}: peak memory", megabytes, "MB", upper_bound=500)


def measure_expansion_limit() -> Metric:
    """The cap on the data segment is below the expansion limit, so a reader that buffers the text fails."""
    member = gzip.compress(b"1,0,70,0,mmse,28\n" * (10**7 // 17))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "cohort.csv.gz"
        path.write_bytes(member * (GZIP_EXPANDED_MEGABYTES // 10))
        start = time.perf_counter()
        process = subprocess.run(
            [Path(sys.executable).with_name("nextmarker-train"), "cohort", path],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2),
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
    if process.returncode != 2 or "expands to more than" not in process.stderr:
        raise RuntimeError(f"Expected a rejection; got exit status {process.returncode}: {process.stderr}")
    name = (
        f"Reject a gzip of {GZIP_EXPANDED_MEGABYTES // 1000} GB under a cap of {MEMORY_CAP_BYTES // 10**6} MB"
    )
    return Metric(name, seconds, "s", upper_bound=4)


def measure_scaling() -> Iterator[Metric]:
    cases = [
        ("plain CSV", simulate_plain_cohort, "cohort.csv", 10_000, ()),
        ("raw CSV", simulate_wide_export, "export.csv", 10_000, ("--study", ADNIMERGE_STUDY)),
        ("raw xlsx", simulate_wide_export, "export.xlsx", 600, ("--study", ADNIMERGE_STUDY)),
    ]
    with tempfile.TemporaryDirectory() as directory:
        for kind, simulate, name, base_size, options in cases:
            path, seconds = Path(directory) / name, []
            for subjects in (base_size, 10 * base_size):
                write_table(path, simulate(subjects))
                elapsed_seconds, megabytes, _ = run_train("cohort", path, *options)
                seconds.append(elapsed_seconds)
                yield Metric(f"Read a {kind}, {subjects:,} subjects", elapsed_seconds, "s")
                yield Metric(f"Read a {kind}, {subjects:,} subjects: peak memory", megabytes, "MB")
            yield Metric(
                f"Read a {kind}: ten times the subjects", seconds[1] / seconds[0], "×", upper_bound=12
            )
