"""The chain of authenticators that the API, the pages and the EHR routes run before they read a body."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from fastapi import Request

from nextmarker.errors import UnauthenticatedError, UnavailableError
from nextmarker.oauth.http_client import FetchError
from nextmarker.oauth.identity_provider import IdentityProvider
from nextmarker.service.auth.api_keys import KEY_PREFIX
from nextmarker.service.auth.claims import UnmappedUserError, build_principal
from nextmarker.service.core.principal import Principal, Roles
from nextmarker.service.core.unit_of_work import build_audit_row
from nextmarker.web.common.rejections import record_caller


class Authentication(NamedTuple):
    principal: Principal
    rate_limit_key: str | None
    consume_credential: Callable[[], Awaitable[None]] | None = None
    """Marks a single-use credential as used. It writes to the database, so it runs after the rate limit."""


type Authenticator = Callable[[Request], Awaitable[Authentication | None]]
"""Returns None for another type of credential, and raises UnauthenticatedError for an invalid one."""


def get_bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise UnauthenticatedError("Send the header `Authorization: Bearer KEY`.")
    return token.strip()


async def authenticate_api_key(request: Request) -> Authentication | None:
    token = get_bearer_token(request)
    if not token.startswith(KEY_PREFIX):
        return None
    principal = await request.app.state.context.authenticator.authenticate_cached(token)
    return Authentication(principal, principal.key_id)


async def authenticate_access_token(request: Request) -> Authentication | None:
    provider: IdentityProvider | None = request.app.state.identity_provider
    token = get_bearer_token(request)
    if provider is None or not provider.is_issuer_of(token):
        return None
    try:
        claims = await provider.verify_access_token(token)
    except FetchError as error:
        raise UnavailableError(str(error)) from None
    principal = build_principal(claims, provider.settings)
    return Authentication(principal, principal.name)


API_AUTHENTICATORS: tuple[Authenticator, ...] = (authenticate_api_key, authenticate_access_token)


async def authenticate_request(
    request: Request,
    action: str,
    roles: Roles,
    authenticators: Sequence[Authenticator] = API_AUTHENTICATORS,
) -> Principal:
    """Apply the first matching authenticator, the rate limit and the role check. Failures are audited."""
    try:
        for authenticate in authenticators:
            if authentication := await authenticate(request):
                break
        else:
            raise UnauthenticatedError("The key is unknown, or the token is not from the configured issuer.")
        request.app.state.rate_limit.consume_token(authentication.rate_limit_key)
        if authentication.consume_credential:
            await authentication.consume_credential()
    except (UnauthenticatedError, UnmappedUserError) as error:
        await audit_unauthenticated_request(request, action, error)
        raise
    record_caller(authentication.principal, action)
    authentication.principal.require_role(roles)
    return authentication.principal


async def audit_unauthenticated_request(
    request: Request, action: str, error: Exception | None = None
) -> None:
    """All unauthenticated requests share one rate limit, so that they cannot flood the audit log."""
    request.app.state.unauthenticated_limiter.consume_token("unauthenticated")
    row = build_audit_row(None, action, "unauthenticated") | {
        "details": {"address": request.client and request.client.host}
    }
    if isinstance(error, UnmappedUserError):
        row |= {"actor": error.actor, "outcome": "forbidden"}
    await request.app.state.context.commit_writer.commit_rows(row)
