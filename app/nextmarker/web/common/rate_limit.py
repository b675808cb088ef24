"""Request rate limiting, per worker process."""

import time

from starlette.exceptions import HTTPException

BURST_SECONDS = 10


class RateLimiter:
    """A token bucket per `key`. The set of keys must be bounded, as API key ids are."""

    def __init__(self, per_second: float) -> None:
        self._seconds_per_token = 1 / per_second
        self._full_at: dict[str, float] = {}

    def consume_token(self, key: str) -> None:
        now = time.monotonic()
        full_at = max(self._full_at.get(key, now), now)
        if full_at - now >= BURST_SECONDS:
            raise HTTPException(429, "Too many requests. Retry after the time in `Retry-After`.")
        self._full_at[key] = full_at + self._seconds_per_token
