"""Runs evaluation jobs in worker processes, with results that do not depend on the worker count."""

from collections.abc import Callable, Sequence
from typing import Any

from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from nextmarker_training.reporting.progress import iter_with_progress


def run_in_parallel[T](
    description: str, function: Callable[..., T], jobs: Sequence[Sequence[Any]], workers: int | None
) -> list[T]:
    """Calls `function` with each job's arguments, and returns the results in the order of `jobs`."""
    parallel = Parallel(n_jobs=min(workers or cpu_count(), len(jobs)), return_as="generator")
    results = parallel(delayed(run_single_threaded)(function, *job) for job in jobs)
    return list(iter_with_progress(results, description, len(jobs)))


def run_single_threaded[T](function: Callable[..., T], *arguments: Any) -> T:
    # Multithreaded BLAS changes the summation order, so results would depend on `workers`.
    with threadpool_limits(1):
        return function(*arguments)
