"""A FIFO semaphore."""

import threading
from collections import deque


class FairSemaphore:
    """A semaphore that passes a released slot to the longest-waiting thread.

    With `threading.Semaphore`, a new thread can take the slot first, which starves the woken thread.
    """

    def __init__(self, slot_count: int) -> None:
        self._free_count, self._lock = slot_count, threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    def acquire(self, timeout: float) -> bool:
        with self._lock:
            if self._free_count:
                self._free_count -= 1
                return True
            granted = threading.Event()
            self._waiting.append(granted)
        granted.wait(timeout)
        with self._lock:
            if not granted.is_set():
                self._waiting.remove(granted)
            return granted.is_set()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free_count += 1
