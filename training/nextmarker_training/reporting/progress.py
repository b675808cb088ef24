"""Progress bars. They are off by default, so that the Python API prints nothing."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import track

_is_enabled = ContextVar("is_progress_enabled", default=False)


def enable_progress() -> AbstractContextManager[object]:
    return _is_enabled.set(True)


def iter_with_progress[T](steps: Iterable[T], description: str, total: int) -> Iterable[T]:
    """Yields `steps`, with a progress bar on standard error inside `enable_progress`."""
    if not _is_enabled.get():
        return steps
    return track(steps, description, total=total, console=Console(stderr=True), refresh_per_second=4)
