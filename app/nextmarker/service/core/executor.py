"""Runs CPU-bound tasks off the event loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from nextmarker.errors import UnavailableError

# A task stays queued after its client disconnects, so the connection limit does not bound the queue.
MAX_QUEUE_SIZE = 1000
QUEUE_FULL_MESSAGE = f"The computation queue is at its limit of {MAX_QUEUE_SIZE}. Try again shortly."


class BoundedExecutor:
    """Uses one thread: under the GIL, more threads add no throughput and starve the event loop."""

    def __init__(self) -> None:
        self._thread_pool = ThreadPoolExecutor(1, "bounded-executor")
        self._capacity = threading.Semaphore(MAX_QUEUE_SIZE)

    def submit[T](self, task: Callable[[], T]) -> Future[T]:
        if not self._capacity.acquire(blocking=False):
            raise UnavailableError(QUEUE_FULL_MESSAGE)
        future = self._thread_pool.submit(task)
        future.add_done_callback(lambda _: self._capacity.release())
        return future

    def close(self) -> None:
        self._thread_pool.shutdown(cancel_futures=True)
