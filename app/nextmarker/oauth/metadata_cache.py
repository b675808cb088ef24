"""A cache of an issuer's published documents: JWK Sets, which follow key rotation, and discovery."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from nextmarker.errors import UnavailableError
from nextmarker.json_elements import get_list, get_text
from nextmarker.oauth.http_client import AllowListedClient, FetchError
from nextmarker.oauth.jwt_verification import Jwk

TTL_SECONDS = 300
# The minimum interval between fetches, so that tokens with unknown key ids cannot flood the issuer.
RETRY_SECONDS = 5
# While the issuer is unreachable, a cached document stays valid up to this age.
MAX_STALE_SECONDS = 3600


@dataclass
class _CacheEntry:
    document: dict[str, Any] = field(default_factory=dict)
    fetched_at: float = -math.inf
    attempted_at: float = -math.inf
    last_error: str = ""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class MetadataCache:
    """Callers must have checked each `url` against the allow list."""

    def __init__(self, client: AllowListedClient, timeout_seconds: float) -> None:
        self.client, self.timeout_seconds = client, timeout_seconds
        self._entries: defaultdict[str, _CacheEntry] = defaultdict(_CacheEntry)

    async def fetch_keys(self, url: str, key_id: str) -> list[Jwk]:
        """An unknown `key_id` forces a fetch."""
        cached_keys = get_list(self._entries[url].document, "keys")
        has_key = not key_id or any(get_text(key, "kid") == key_id for key in cached_keys)
        return get_list(await self.fetch_document(url, "public keys", refresh=not has_key), "keys")

    async def fetch_document(self, url: str, description: str, *, refresh: bool = False) -> dict[str, Any]:
        entry, peer = self._entries[url], f"The {self.client.peer_name}"
        if not refresh and time.monotonic() - entry.fetched_at < TTL_SECONDS:
            return entry.document
        async with entry.lock:
            if time.monotonic() - entry.attempted_at > RETRY_SECONDS:
                try:
                    async with asyncio.timeout(self.timeout_seconds):
                        entry.document = await self.client.fetch_json(url, [url])
                    entry.fetched_at = time.monotonic()
                except FetchError as error:
                    entry.last_error = str(error)
                except TimeoutError:
                    entry.last_error = f"{peer} did not answer within {self.timeout_seconds:g} seconds."
                entry.attempted_at = time.monotonic()
        if time.monotonic() - entry.fetched_at > MAX_STALE_SECONDS:
            raise UnavailableError(f"{peer}'s {description} could not be fetched. {entry.last_error}")
        return entry.document
