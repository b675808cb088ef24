import asyncio
import time

import pytest

from nextmarker.service.core.cache import TTL_SECONDS, AsyncTtlCache


def test_requests_share_a_load_until_it_is_stale():
    calls = []

    def load(name):
        calls.append(name)
        return len(calls)

    async def get_values():
        cache = AsyncTtlCache(load)
        concurrent_results = await asyncio.gather(*(cache.get("key") for _ in range(30)))
        await asyncio.sleep(TTL_SECONDS)
        return concurrent_results, await cache.get("key")

    assert asyncio.run(get_values()) == ([1] * 30, 2)


def test_a_failure_is_not_cached():
    entries = {}

    async def get_values():
        cache = AsyncTtlCache(entries.__getitem__)
        with pytest.raises(KeyError):
            await cache.get("new")
        entries["new"] = "holder"
        return await cache.get("new")

    assert asyncio.run(get_values()) == "holder"


def test_a_slow_load_does_not_extend_the_ttl():
    keys = {"key": "valid"}

    def load(name):
        value = keys[name]
        keys[name] = "revoked"
        time.sleep(TTL_SECONDS)
        return value

    async def get_values():
        cache = AsyncTtlCache(load)
        return await cache.get("key"), await cache.get("key")

    assert asyncio.run(get_values()) == ("valid", "revoked")


def test_cancelling_one_caller_does_not_cancel_the_shared_load():
    async def get_values():
        cache = AsyncTtlCache(lambda name: time.sleep(0.05) or name)
        cancelled, remaining = (asyncio.create_task(cache.get("key")) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await remaining

    assert asyncio.run(get_values()) == "key"
