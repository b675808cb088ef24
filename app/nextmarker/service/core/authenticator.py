"""Resolves an API key to its principal."""

import hashlib
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, or_, select

from nextmarker.db.database import Database
from nextmarker.db.tables.site import api_keys
from nextmarker.errors import UnauthenticatedError
from nextmarker.service.core.cache import AsyncTtlCache
from nextmarker.service.core.principal import Principal


def hash_secret(secret: str) -> str:
    """A secret has 256 random bits, so an unsalted SHA-256 is sufficient."""
    return hashlib.sha256(secret.encode()).hexdigest()


class ApiKeyAuthenticator:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache = AsyncTtlCache(
            lambda secret_hash: self._query_principal(api_keys.c.secret_hash == secret_hash)
        )

    def authenticate_key(self, key: str) -> Principal:
        return self._query_principal(api_keys.c.secret_hash == hash_secret(key))

    async def authenticate_cached(self, key: str) -> Principal:
        """Non-blocking `authenticate_key`, cached for `TTL_SECONDS`."""
        return await self._cache.get(hash_secret(key))

    def get_principal(self, key_id: str) -> Principal:
        """Look up by `key_id`, for a session that is valid only while its key is."""
        return self._query_principal(api_keys.c.id == key_id)

    def _query_principal(self, condition: ColumnElement[bool]) -> Principal:
        is_unexpired = or_(api_keys.c.expires_at.is_(None), api_keys.c.expires_at > datetime.now(UTC))
        with self._database.open_read_transaction() as connection:
            key = connection.execute(
                select(api_keys).where(condition, is_unexpired, api_keys.c.revoked_at.is_(None))
            ).first()
        if key is None:
            raise UnauthenticatedError("The key is unknown, expired or revoked.")
        return Principal(key.name, key.role, key.source, key.id)
