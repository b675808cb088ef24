"""Signing in through the site's OpenID Connect provider."""

import asyncio
import logging
from typing import Any

from fastapi import FastAPI, Response

from nextmarker.errors import NotFoundError, UnauthenticatedError
from nextmarker.oauth.authorization_code import AuthorizationCodeFlow
from nextmarker.oauth.identity_provider import PEER_NAME, IdentityProvider
from nextmarker.service.auth.claims import build_principal
from nextmarker.service.auth.sessions import start_session
from nextmarker.web.common.authorization_flow import (
    delete_flow_cookie,
    guard_flow_step,
    read_flow_cookie,
    redirect_to_authorization,
)
from nextmarker.web.pages import cookies
from nextmarker.web.pages.routes.sign_in import get_redirect_path
from nextmarker.web.pages.routing import PageRequest, PublicRoute, create_page_router

logger = logging.getLogger(__name__)

router = create_page_router(PublicRoute)

CALLBACK_PATH = "/sso/callback"
# Browsers drop a cookie over 4096 bytes, and percent-encoding may triple the path.
MAX_PATH_LENGTH = 1000


def install_routes(app: FastAPI) -> None:
    settings = app.state.context.settings
    app.state.identity_provider = settings.oidc and IdentityProvider(settings.oidc, settings.base_url)
    app.include_router(router)


@router.get("/sso/start", name="start_single_sign_on")
async def start_single_sign_on(request: PageRequest, next: str = "") -> Response:
    provider = _get_provider(request)
    # The provider's session outlasts ours. On a shared computer, the next person could otherwise undo a
    # sign-out or an idle timeout with one click.
    has_signed_in = _get_marker_attributes(request)["key"] in request.cookies
    async with guard_flow_step(request, "sign-in", PEER_NAME):
        flow = AuthorizationCodeFlow(await provider.discover_server(), _get_redirect_uri(request))
        scope = provider.build_scope(flow.server)
        url = flow.build_authorization_url(scope, **({"prompt": "login"} if has_signed_in else {}))
    return redirect_to_authorization(
        request, flow, url, get_redirect_path(next if len(next) <= MAX_PATH_LENGTH else "")
    )


@router.get(CALLBACK_PATH, name="finish_single_sign_on")
async def finish_single_sign_on(
    request: PageRequest, state: str = "", code: str = "", iss: str | None = None
) -> Response:
    provider = _get_provider(request)
    async with guard_flow_step(request, "sign-in", PEER_NAME):
        code_verifier, path = read_flow_cookie(request, state)
        flow = AuthorizationCodeFlow(
            await provider.discover_server(), _get_redirect_uri(request), code_verifier
        )
        if state != flow.state or not code or iss not in (None, provider.settings.issuer):
            raise UnauthenticatedError(f"The {PEER_NAME} did not authorize this sign-in.")
        claims, grant = await provider.fetch_user_claims(flow, code)
        principal = build_principal(claims, provider.settings)
    if grant is None:
        logger.warning("The %s issued no refresh token, so the session cannot be extended.", PEER_NAME)
    previous_secret = cookies.get_session_secret(request)
    secret = await asyncio.to_thread(start_session, request.context, principal, previous_secret, grant)
    response = cookies.redirect_with_session(request, secret, get_redirect_path(path))
    response.set_cookie(value="1", **_get_marker_attributes(request))
    delete_flow_cookie(request, response, state)
    return response


def _get_provider(request: PageRequest) -> IdentityProvider:
    if request.app.state.identity_provider is None:
        raise NotFoundError("Single sign-on is not set up: the config has no [oidc].")
    return request.app.state.identity_provider


def _get_redirect_uri(request: PageRequest) -> str:
    return request.context.settings.base_url + CALLBACK_PATH


def _get_marker_attributes(request: PageRequest) -> dict[str, Any]:
    """For a cookie that records, until the browser closes, that single sign-on has been used in it."""
    attributes = cookies.get_cookie_attributes(request)
    return attributes | {"key": f"{attributes['key']}-sso"}
