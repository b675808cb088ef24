"""Temporary databases, for each installed backend."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tests.support.database import Postgres, find_postgres_bin_directory


@contextmanager
def open_database_factories() -> Iterator[dict[str, Callable[[], str]]]:
    """For each backend, a function that returns the URL of an empty database."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        factories = {"SQLite": lambda: f"sqlite:///{directory}/{uuid.uuid4().hex}.db"}
        if find_postgres_bin_directory():
            factories["PostgreSQL"] = stack.enter_context(Postgres()).create_database
        yield factories
