"""A PostgreSQL connection with a client-side response timeout.

The kernel of a frozen server, or of one whose disk has stalled, still acknowledges every packet. So no TCP
timeout fires, and nor does any that the server itself would have to enforce.
"""

import math
from typing import Any

import psycopg


class TimeoutConnection(psycopg.Connection[Any]):
    response_timeout_seconds: float | None = None
    """The timeout of each round trip. None disables it."""
    ping_after = math.inf
    """In `time.monotonic` seconds."""

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        options.setdefault("timeout", self.response_timeout_seconds)
        try:
            return super().wait(gen, *arguments, **options)
        except psycopg.OperationalError as error:
            # Client-side error: the response may still arrive, so the connection cannot be reused.
            if error.sqlstate is None:
                self.close()
            raise
