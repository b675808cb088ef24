"""A short-lived cache of database lookups, so that a worker does not query on every request."""

import asyncio
import time
from collections.abc import Callable

TTL_SECONDS = 0.5


class AsyncTtlCache[T]:
    """Not thread-safe: use it from the event loop. Concurrent requests for a `key` share one `load` call.

    Failures are not cached, so the size is bounded by the number of existing keys.
    """

    def __init__(self, load: Callable[[str], T]) -> None:
        self._load = load
        self._entries: dict[str, tuple[float, asyncio.Future[T]]] = {}

    async def get(self, key: str) -> T:
        if key not in self._entries or self._entries[key][0] <= time.monotonic():
            expires_at = time.monotonic() + TTL_SECONDS
            future = asyncio.get_running_loop().run_in_executor(None, self._load, key)
            self._entries[key] = expires_at, future
        try:
            return await asyncio.shield(self._entries[key][1])
        except Exception:
            self._entries.pop(key, None)
            raise


def wait_for_replicas() -> None:
    """Call after a commit. Returns when every cache entry loaded before it has expired, on all replicas."""
    time.sleep(TTL_SECONDS)
