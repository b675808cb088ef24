"""Revalidates a single sign-on session by redeeming its refresh token, which a disabled account cannot do."""

import asyncio
import base64
import hmac
import logging
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Executable
lazy from cryptography.fernet import Fernet

from nextmarker.db.tables.sessions import sessions
from nextmarker.errors import UnauthenticatedError, UnavailableError
from nextmarker.oauth.http_client import FetchError
from nextmarker.oauth.identity_provider import FETCH_TIMEOUT_SECONDS, Grant, IdentityProvider
from nextmarker.service.auth.claims import UnmappedUserError, build_principal
from nextmarker.service.core.authenticator import hash_secret
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import Principal

logger = logging.getLogger(__name__)

REVALIDATION_INTERVAL = timedelta(minutes=5)
RETRY_INTERVAL = timedelta(minutes=1)
# Applies while the provider is unreachable, and where it issues no refresh token.
MAX_UNVALIDATED_DURATION = timedelta(minutes=30)
REJECTION_STATUS_CODES = (400, 401, 403)


def build_validated_columns(secret: str, principal: Principal, grant: Grant | None) -> dict[str, Any]:
    """The `sessions` columns for a `principal` whom the provider has just confirmed."""
    now = datetime.now(UTC)
    return {
        "practitioner": principal.name,
        "role": principal.role,
        "source": principal.source,
        "encrypted_grant": grant and _create_cipher(secret).encrypt(to_json(vars(grant))).decode(),
        "validated_at": now,
        "revalidate_at": grant and now + REVALIDATION_INTERVAL,
    }


async def revalidate_session(context: AppContext, provider: IdentityProvider, secret: str) -> None:
    """Update the session's role and source, or delete it if the provider or `[oidc]` rejects the account."""
    is_session, now = sessions.c.secret_hash == hash_secret(secret), datetime.now(UTC)
    # Only one request wins this update. A provider that rotates refresh tokens revokes one that is reused.
    lease = sessions.update().where(is_session, sessions.c.revalidate_at <= now)
    encrypted_grant = await _execute_statement(
        context, lease.values(revalidate_at=now + RETRY_INTERVAL).returning(sessions.c.encrypted_grant)
    )
    if encrypted_grant is None:
        return
    statement: Executable = sessions.delete().where(is_session)
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
            claims, grant = await provider.refresh_user_claims(
                Grant(**from_json(_create_cipher(secret).decrypt(encrypted_grant)))
            )
        columns = build_validated_columns(secret, build_principal(claims, provider.settings), grant)
        statement = sessions.update().where(is_session).values(columns)
    except UnauthenticatedError, UnmappedUserError:
        pass
    except (FetchError, UnavailableError, TimeoutError) as error:
        if not (isinstance(error, FetchError) and error.status_code in REJECTION_STATUS_CODES):
            logger.warning("A session could not be revalidated: %r", error)
            return
    await _execute_statement(context, statement)


async def _execute_statement(context: AppContext, statement: Executable) -> Any:
    """Return the first value that `statement` returns, if any."""

    def run_transaction() -> Any:
        with context.database.open_write_transaction() as connection:
            result = connection.execute(statement)
            return result.scalar() if result.returns_rows else None

    return await asyncio.to_thread(run_transaction)


def _create_cipher(secret: str) -> Fernet:
    """Keyed with the cookie's secret, so that neither the database nor a backup yields a refresh token."""
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret.encode(), b"grant", "sha256")))
