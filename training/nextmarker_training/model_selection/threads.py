"""Runs folds in threads, for work that releases the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from joblib import cpu_count

# Each thread holds one fold's model in memory.
MAX_THREAD_COUNT = 4


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results are in the order of `items`."""
    with ThreadPoolExecutor(min(cpu_count(), MAX_THREAD_COUNT)) as executor:
        return list(executor.map(function, items))
