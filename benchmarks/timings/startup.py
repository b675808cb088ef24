"""From typing a command to its first use. Each figure is the median of five runs."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from benchmarks.release import extract_release
from tests.support.server import Server

RUNS = 5


def time_help(program: str) -> float:
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name(program), "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def time_until_ready(directory: Path, database: str, env: dict[str, str] | None = None) -> float:
    """Until /readyz answers 200."""
    started = time.perf_counter()
    with Server(directory, database=database, env=env):
        return time.perf_counter() - started


def measure_metrics() -> Iterator[Metric]:
    for program in ("nextmarker", "nextmarker-train"):
        seconds = statistics.median(time_help(program) for _ in range(RUNS))
        yield Metric(f"{program} --help", seconds, "s", upper_bound=0.3)
    with tempfile.TemporaryDirectory() as temporary_directory, open_database_factories() as factories:
        directory = Path(temporary_directory)
        release_env = extract_release(directory / "release")
        subprocess.run([sys.executable, "-m", "compileall", "-q", directory / "release"], check=True)
        for kind, new_database in factories.items():
            databases = [(new_database(), new_database()) for _ in range(RUNS)]
            for state in ("on an empty database", "again"):
                times = [
                    (
                        time_until_ready(directory / f"{kind}-{run}", url),
                        time_until_ready(directory / f"{kind}-{run}-release", release_url, release_env),
                    )
                    for run, (url, release_url) in enumerate(databases)
                ]
                seconds, release_seconds = map(statistics.median, zip(*times, strict=True))
                yield Metric(f"{kind}: serve --demo is ready {state}", seconds, "s")
                yield Metric(f"{kind}: the same in 0.1.0", release_seconds, "s")
                yield Metric(
                    f"{kind}: {state}, against 0.1.0", seconds / release_seconds, "×", upper_bound=0.5
                )
