"""Under overload, the service is fair and its memory is bounded."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from nextmarker.db.database import Database
from nextmarker.db.fair_semaphore import FairSemaphore
from nextmarker.errors import UnavailableError
from nextmarker.service.core.executor import MAX_QUEUE_SIZE, BoundedExecutor


def test_the_semaphore_admits_waiters_in_fifo_order():
    semaphore = FairSemaphore(1)
    assert semaphore.acquire(0)
    assert not semaphore.acquire(0.01)  # A waiter that timed out must not receive a permit later.
    with ThreadPoolExecutor(3) as threads:
        queue = []
        for _ in range(3):
            queue.append(threads.submit(semaphore.acquire, 30))
            while len(semaphore._waiting) < len(queue):
                time.sleep(0.001)
        while queue:
            semaphore.release()
            assert not semaphore.acquire(0)
            assert queue.pop(0).result()
            assert not any(future.done() for future in queue)
    semaphore.release()
    assert semaphore.acquire(0)


def test_the_executor_rejects_past_its_limit_and_recovers():
    released = threading.Event()
    with closing(BoundedExecutor()) as executor:
        try:
            futures = [executor.submit(released.wait) for _ in range(MAX_QUEUE_SIZE)]
            with pytest.raises(UnavailableError):
                executor.submit(released.wait)
        finally:
            released.set()
        assert all(future.result() for future in futures)
        assert executor.submit(lambda: 1).result() == 1


def test_sqlite_that_another_worker_keeps_busy_does_not_time_out(tmp_path):
    def write_continuously(other_connection):
        for _ in range(75):
            time.sleep(0.02)
            for statement in ("INSERT INTO work VALUES (1)", "COMMIT", "BEGIN IMMEDIATE"):
                other_connection.execute(statement)
        other_connection.commit()

    file = tmp_path / "busy.db"
    with closing(Database(f"sqlite:///{file}")) as database, ThreadPoolExecutor(1) as threads:
        with database.open_write_transaction() as connection:
            connection.exec_driver_sql("CREATE TABLE work (done)")
        with closing(
            sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        ) as other_connection:
            other_connection.execute("BEGIN IMMEDIATE")
            writer_future = threads.submit(write_continuously, other_connection)
            try:
                with database.open_write_transaction(lock_timeout_seconds=1) as connection:
                    connection.exec_driver_sql("INSERT INTO work VALUES (2)")
            finally:
                writer_future.result()
        with database.open_read_transaction() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM work").scalar() == 76
