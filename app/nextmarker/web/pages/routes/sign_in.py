"""Signing in by key or by one-time link, and signing out."""

import asyncio
import re
from collections.abc import Callable

from fastapi import Response

from nextmarker.errors import UnauthenticatedError
from nextmarker.service.auth import sessions
from nextmarker.service.core.principal import Principal
from nextmarker.web.common.authentication import audit_unauthenticated_request
from nextmarker.web.pages import cookies
from nextmarker.web.pages.forms import NON_FIELD_ERROR, Form
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, PublicRoute, create_page_router

(router,) = ROUTERS = (create_page_router(PublicRoute),)

# A browser reads //host and /\host as another site.
LOCAL_PATH = re.compile(r"/(?!/)[\w%@.~/?&=+*-]*", re.ASCII)
SESSION_END_MESSAGES = {
    "session": "Your session has ended. Sign in again.",
    "unsaved": "Your session had ended, so that form was not saved. Sign in, and enter it again.",
    "idle": "The page was closed, since it had not been used for a while.",
    "sign-out": "You have signed out.",
}


@router.get("/sign-in", name="show_sign_in")
def show_sign_in(request: PageRequest) -> Response:
    notice = SESSION_END_MESSAGES.get(request.form_data.values.get("ended", ""))
    return _render_sign_in_page(request, Form({"next": _get_next_path(request)}), notice)


@router.post("/sign-in", name="sign_in")
async def sign_in(request: PageRequest) -> Response:
    key = request.form_data.values.get("key", "").strip()
    return await _start_session(request, lambda: request.context.authenticator.authenticate_key(key), "key")


@router.get("/sign-in/{link}", name="follow_link")
async def show_sign_in_link(request: PageRequest, link: str) -> Response:
    """Only a POST redeems the link, or a mail scanner would sign in. The demo's link is never mailed."""
    if request.context.settings.demo:
        return await redeem_sign_in_link(request, link)
    return render_page(request, "sign_in_link.html")


@router.post("/sign-in/{link}", name="follow_link")
async def redeem_sign_in_link(request: PageRequest, link: str) -> Response:
    return await _start_session(request, lambda: sessions.redeem_link(request.context, link), NON_FIELD_ERROR)


@router.post("/sign-out", name="sign_out")
def sign_out(request: PageRequest) -> Response:
    """Takes no form token, since an older tab holds an earlier session's. The Origin check prevents CSRF."""
    sessions.end_session(request.context, cookies.get_session_secret(request) or "")
    return cookies.redirect_without_session(request, "/sign-in?ended=sign-out")


async def _start_session(request: PageRequest, identify: Callable[[], Principal], field: str) -> Response:
    previous_secret = cookies.get_session_secret(request)
    try:
        secret = await asyncio.to_thread(
            lambda: sessions.start_session(request.context, identify(), previous_secret)
        )
    except UnauthenticatedError as error:
        await audit_unauthenticated_request(request, "sign-in")
        form = Form({"next": _get_next_path(request)})  # Without the key, which no page may hold.
        form.add_error(field, str(error))
        return _render_sign_in_page(request, form, None, 401)
    return cookies.redirect_with_session(request, secret, _get_next_path(request))


def get_redirect_path(path: str) -> str:
    return path if LOCAL_PATH.fullmatch(path) else "/"


def _get_next_path(request: PageRequest) -> str:
    return get_redirect_path(request.form_data.values.get("next", ""))


def _render_sign_in_page(request: PageRequest, form: Form, notice: str | None, status: int = 200) -> Response:
    oidc = request.context.settings.oidc
    return render_page(
        request,
        "sign_in.html",
        status,
        form=form,
        notice=notice,
        provider_label=oidc and oidc.label,
        was_idle=request.query_params.get("ended") == "idle",
    )
