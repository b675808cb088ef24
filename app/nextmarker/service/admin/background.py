"""The threads in each worker process that run reassessments and refresh the monitoring metrics."""

import logging
import threading
from collections.abc import Callable

from nextmarker.errors import UnavailableError
from nextmarker.service.admin.monitoring_metrics import refresh_next_snapshot
from nextmarker.service.admin.reassessment import run_next_batch
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.ids import generate_id

logger = logging.getLogger(__name__)

REASSESSMENT_POLL_SECONDS = 1.0
MONITORING_POLL_SECONDS = 60.0
RETRY_SECONDS = 5.0
# Other processes poll for SQLite's write lock every millisecond, and need a gap between batches.
STEP_PAUSE_SECONDS = 0.002
JOIN_TIMEOUT_SECONDS = 1.0


class BackgroundRunner:
    def __init__(self, context: AppContext) -> None:
        self._context, self._worker_id = context, generate_id()
        self._stopped, self._is_reassessing = threading.Event(), False
        self._threads = [
            threading.Thread(target=self._run_steps, args=arguments, name=name, daemon=True)
            for name, arguments in {
                "reassessment": (self._run_reassessment_step, REASSESSMENT_POLL_SECONDS),
                "monitoring": (self._run_monitoring_step, MONITORING_POLL_SECONDS),
            }.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """A step that outlasts the timeout is abandoned, and its transaction rolls back."""
        self._stopped.set()
        for thread in self._threads:
            thread.join(JOIN_TIMEOUT_SECONDS)

    def _run_reassessment_step(self) -> bool:
        has_work = False
        try:
            has_work = run_next_batch(self._context, self._worker_id)
        finally:
            self._is_reassessing = has_work
        return has_work

    def _run_monitoring_step(self) -> bool:
        """Waits for a reassessment: with two threads computing, requests would rarely get the GIL."""
        return not self._is_reassessing and refresh_next_snapshot(self._context)

    def _run_steps(self, run_step: Callable[[], bool], poll_seconds: float) -> None:
        """`run_step` returns whether it found work."""
        delay_seconds = poll_seconds
        while not self._stopped.wait(delay_seconds):
            try:
                delay_seconds = STEP_PAUSE_SECONDS if run_step() else poll_seconds
            except Exception as error:
                if not isinstance(error, UnavailableError):  # The database layer logs its own failures.
                    logger.exception("A background job failed, and will be retried.")
                delay_seconds = max(RETRY_SECONDS, poll_seconds)
