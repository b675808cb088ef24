"""The browser's side of an authorization code flow, for SMART launch and single sign-on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from nextmarker.errors import ForbiddenError, UnauthenticatedError
from nextmarker.oauth.authorization_code import AuthorizationCodeFlow
from nextmarker.oauth.http_client import FetchError
from nextmarker.web.common.authentication import audit_unauthenticated_request
from nextmarker.web.common.problems import get_status_code

COOKIE_TTL_SECONDS = 600
# Longer than `fetch_seconds`: a flow makes several requests, and no EHR timer applies to it.
TIMEOUT_SECONDS = 15


def redirect_to_authorization(request: Request, flow: AuthorizationCodeFlow, url: str, data: str) -> Response:
    """Store the flow's `code_verifier` and `data` in a cookie until the callback."""
    response = RedirectResponse(url, 303, {"Cache-Control": "no-store"})
    value = quote(f"{flow.code_verifier} {data}", safe="")
    response.set_cookie(
        value=value, max_age=COOKIE_TTL_SECONDS, **_get_cookie_attributes(request, flow.state)
    )
    return response


def read_flow_cookie(request: Request, state: str) -> tuple[str, str]:
    """Return the `code_verifier` and `data` that `redirect_to_authorization` stored."""
    value = unquote(request.cookies.get(_get_cookie_attributes(request, state)["key"], ""))
    code_verifier, _, data = value.partition(" ")
    if not code_verifier or not value.isascii():
        raise UnauthenticatedError("This sign-in has expired or began in another browser. Start it again.")
    return code_verifier, data


def delete_flow_cookie(request: Request, response: Response, state: str) -> None:
    response.delete_cookie(**_get_cookie_attributes(request, state))


@asynccontextmanager
async def guard_flow_step(request: Request, action: str, peer_name: str) -> AsyncIterator[None]:
    """Apply the rate limit and the timeout, audit a rejection, and convert errors to HTTP statuses."""
    # The step needs no credential, and may send requests to the authorization server.
    request.app.state.unauthenticated_limiter.consume_token("authorization flows")
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except (UnauthenticatedError, ForbiddenError) as error:
        await audit_unauthenticated_request(request, action, error)
        # An UnauthenticatedError would redirect to the sign-in form, and its message would be lost.
        raise HTTPException(get_status_code(error), str(error)) from None
    except FetchError as error:
        raise HTTPException(502, str(error)) from None
    except TimeoutError:
        raise HTTPException(
            504, f"The {peer_name} did not answer within {TIMEOUT_SECONDS} seconds."
        ) from None


def _get_cookie_attributes(request: Request, state: str) -> dict[str, Any]:
    """The name includes `state`, so that one browser can run several flows concurrently."""
    is_secure = request.app.state.context.settings.base_url.startswith("https:")
    name = f"{'__Host-' if is_secure else ''}nextmarker-flow-{state[:12]}"
    return {"key": name, "secure": is_secure, "httponly": True, "samesite": "lax"}
