"""Group commit for commands on SQLite: concurrent ones share a thread, a transaction and its fsync."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, override

from sqlalchemy.exc import OperationalError

from nextmarker.errors import UnavailableError
from nextmarker.service.core.executor import MAX_QUEUE_SIZE, QUEUE_FULL_MESSAGE
from nextmarker.service.core.group_queue import MAX_GROUP_SECONDS, GroupQueue


class PendingCommand(NamedTuple):
    run: Callable[[], Any]
    future: asyncio.Future[Any]


class CommandQueue(GroupQueue[PendingCommand]):
    """A command must have no effect outside the database, since its group may still fail to commit."""

    async def run_command[T](self, command: Callable[[], T]) -> T:
        """Return the result of `command`, or raise its exception, once its group is durable."""
        if len(self._queue) >= MAX_QUEUE_SIZE:
            raise UnavailableError(QUEUE_FULL_MESSAGE)
        future = asyncio.Future[T]()
        self._enqueue(PendingCommand(partial(copy_context().run, command), future))
        return await asyncio.shield(future)

    @override
    async def _commit_group(self) -> None:
        group: list[PendingCommand] = []
        try:
            resolvers = await asyncio.wrap_future(self._thread_pool.submit(self._run_group, group))
        except Exception as error:
            # Queued commands would each wait for the same timeout.
            resolvers = [partial(future.set_exception, error) for _, future in (*group, *self._queue)]
            self._queue.clear()
        for resolve_future in resolvers:
            resolve_future()

    def _run_group(self, group: list[PendingCommand]) -> list[Callable[[], None]]:
        """Moves commands from the queue to `group`, and returns the calls that resolve their futures."""
        resolvers: list[Callable[[], None]] = []
        with self._database.open_shared_transaction():
            deadline = time.monotonic() + MAX_GROUP_SECONDS
            while self._queue and not (group and time.monotonic() > deadline):
                group.append(command := self._queue.popleft())
                try:
                    resolvers.append(partial(command.future.set_result, command.run()))
                except OperationalError, sqlite3.OperationalError:  # It is the database that has failed.
                    raise
                except Exception as error:
                    resolvers.append(partial(command.future.set_exception, error))
        return resolvers
