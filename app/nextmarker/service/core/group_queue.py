"""A queue that is drained in groups, so that concurrent writes share one transaction and one fsync."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from nextmarker.db.database import Database

# The time after which a group takes no further entry. It bounds the wait of every other request.
MAX_GROUP_SECONDS = 0.02
# Enough to send a group's responses, and to parse the requests that have arrived since.
LOOP_ITERATIONS_BETWEEN_GROUPS = 4


class GroupQueue[Entry](ABC):
    """Not thread-safe: use it from the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread_pool = ThreadPoolExecutor(1, type(self).__name__)
        self._queue: deque[Entry] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._thread_pool.shutdown()

    def _enqueue(self, entry: Entry) -> None:
        self._queue.append(entry)
        if self._drain_task is None:
            self._drain_task = asyncio.create_task(self._drain_queue())

    async def _drain_queue(self) -> None:
        try:
            while self._queue:
                await self._commit_group()
                # Taking turns with the event loop is a quarter faster than contending with it for the GIL.
                for _ in range(LOOP_ITERATIONS_BETWEEN_GROUPS):
                    await asyncio.sleep(0)
        finally:
            self._drain_task = None

    @abstractmethod
    async def _commit_group(self) -> None:
        """Take at least one entry from the queue, and resolve each that is taken."""
