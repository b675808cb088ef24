"""The time, memory and output of one `nextmarker-train` command."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.metric import Metric

SAMPLING_SECONDS = 0.1
# A child's peak memory starts from its parent's, so the parent is a bare interpreter.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    """Peak resident memory of the command and its workers combined."""
    output: str


def compare_sizes(name: str, small: Usage, large: Usage) -> Iterator[Metric]:
    """`large` is the same command as `small` on ten times the input."""
    yield Metric(f"{name}, ten times the size", large.seconds / small.seconds, "×", upper_bound=12)
    yield Metric(f"{name}, ten times the size: peak memory", large.megabytes, "MB")


def run_train(*arguments: object, environment: dict[str, str] | None = None) -> Usage:
    program = Path(sys.executable).with_name("nextmarker-train")
    command = [sys.executable, "-c", LAUNCHER, *map(str, (program, *arguments))]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        launcher, peak_total_bytes = psutil.Popen(command, stdout=stdout, stderr=stderr, env=environment), 0
        # The system records the peak of the largest process only, so their sum is sampled.
        while launcher.poll() is None:
            with suppress(psutil.NoSuchProcess):
                children = launcher.children(recursive=True)
                peak_total_bytes = max(peak_total_bytes, sum(child.memory_info().rss for child in children))
            time.sleep(SAMPLING_SECONDS)
        if launcher.returncode:
            stderr.seek(0)
            raise RuntimeError(stderr.read())
        stdout.seek(0)
        *output, usage_line = stdout.readlines()
    seconds, peak_process_bytes = map(float, usage_line.split())
    peak_process_bytes *= 1 if sys.platform == "darwin" else 1024
    return Usage(seconds, max(peak_process_bytes, peak_total_bytes) / 1e6, "".join(output))
