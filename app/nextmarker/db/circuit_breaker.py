"""After a database error, queued requests fail immediately instead of each waiting for a timeout."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nextmarker.db.fair_semaphore import FairSemaphore
from nextmarker.errors import UnavailableError

logger = logging.getLogger(__name__)

UNAVAILABLE_MESSAGE = "The database is down, locked or full. Try again shortly."
QUEUE_TIMEOUT_SECONDS = 10.0
HALF_OPEN_SECONDS = 1.0
DISK_FULL_SECONDS = 5.0


class CircuitBreaker:
    """A failure rejects all queued requests. For `HALF_OPEN_SECONDS`, one request at a time is admitted."""

    def __init__(self) -> None:
        self._failed_at = self._half_open_until = self._full_until = -math.inf
        self._probe_lock = threading.Lock()

    @contextmanager
    def acquire_slot(self, semaphore: FairSemaphore) -> Iterator[None]:
        arrived_at = time.monotonic()
        is_half_open = arrived_at < self._half_open_until
        if is_half_open and not self._probe_lock.acquire(blocking=False):
            raise UnavailableError(UNAVAILABLE_MESSAGE)
        is_admitted = semaphore.acquire(timeout=QUEUE_TIMEOUT_SECONDS)
        try:
            if not is_admitted:
                logger.error(
                    "A request timed out after %g seconds in the database queue.", QUEUE_TIMEOUT_SECONDS
                )
                raise UnavailableError("The database is too busy. Try again shortly.")
            if self._failed_at > arrived_at:
                raise UnavailableError(UNAVAILABLE_MESSAGE)
            yield
        finally:
            if is_admitted:
                semaphore.release()
            if is_half_open:
                self._probe_lock.release()

    def record_failure(self, is_full: bool) -> None:
        self._failed_at = time.monotonic()
        self._half_open_until = self._failed_at + HALF_OPEN_SECONDS
        if is_full:
            self._full_until = self._failed_at + DISK_FULL_SECONDS

    def record_successful_write(self) -> None:
        """Only a write closes the breaker: reads succeed on a database that is locked or full."""
        self._half_open_until = -math.inf

    def check_disk_space(self) -> None:
        """On a full disk a small write may still fit into a page, when answers no longer do."""
        if time.monotonic() < self._full_until:
            raise UnavailableError(UNAVAILABLE_MESSAGE)
