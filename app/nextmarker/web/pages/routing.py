"""Route classes for pages: session authentication, CSRF checks and error pages."""

import asyncio
import hmac
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from nextmarker.clinical.common.values import ShortText
from nextmarker.errors import ForbiddenError, NextmarkerError, UnauthenticatedError, UnavailableError
from nextmarker.service.auth.revalidation import revalidate_session
from nextmarker.service.auth.sessions import resume_session
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ALL_ROLES, CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import defer_read_audits, flush_read_audits
from nextmarker.web.common import middleware
from nextmarker.web.common.authentication import (
    Authentication,
    audit_unauthenticated_request,
    authenticate_request,
)
from nextmarker.web.common.problems import get_status_code
from nextmarker.web.common.rejections import audit_response_status, record_subject
from nextmarker.web.pages import cookies
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.navigation import find_form_page, get_page_url
from nextmarker.web.pages.rendering import render_error_page

logger = logging.getLogger(__name__)

PATIENT_PATH = f"/patients/{{patient_id:{middleware.SEGMENT}}}"
MAX_FORM_FIELDS = 2000
CSRF_MESSAGE = "That form is from another site or an earlier sign-in, so nothing was saved. Reload its page."
NOT_FOUND_MESSAGE = "That address leads to no page."
SERVER_ERROR_MESSAGE = (
    "The service failed. Check whether your last entry was saved, and tell your administrator."
)
API_PATH_PREFIXES = ("/v1/", *middleware.BUNDLE_PATHS)

PatientId = Annotated[ShortText, Path()]


class PageRequest(Request):
    """`form_data` holds the POST body, or else the query parameters. The use cases check roles."""

    form_data: Form
    action: str

    @property
    def context(self) -> AppContext:
        return self.app.state.context

    @property
    def principal(self) -> Principal:
        return self.state.principal

    def require_clinical_role(self, *, of_any_patient: bool = False) -> None:
        """Check the role for a page that renders without calling a use case."""
        self.principal.require_role(CLINICAL_ROLES)
        if of_any_patient:
            self.principal.require_patient(None)


async def authenticate_session(request: Request) -> Authentication:
    """Also sets the principal and the CSRF token in `request.state`, for the page's navigation and forms."""
    context, secret = request.app.state.context, cookies.get_session_secret(request) or ""
    principal, needs_revalidation = await asyncio.to_thread(resume_session, context, secret)
    if needs_revalidation:
        await revalidate_session(context, request.app.state.identity_provider, secret)
        principal, _ = await asyncio.to_thread(resume_session, context, secret)
    request.state.principal, request.state.csrf_token = principal, cookies.derive_csrf_token(secret)
    return Authentication(principal, principal.key_id or "practitioners")


class PublicRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_route = super().get_route_handler()

        async def handle_audited(base_request: Request) -> Response:
            request = PageRequest(base_request.scope, base_request.receive)
            request.action = self.name.replace("_", "-")
            record_subject(request.path_params)
            defer_read_audits()
            response = await handle_page(request)
            try:
                await audit_response_status(request, response.status_code)
                await asyncio.to_thread(flush_read_audits, request.context)
            except UnavailableError as error:
                return render_error_page(request, get_status_code(error), str(error))
            return response

        async def handle_page(request: PageRequest) -> Response:
            try:
                await self.prepare_request(request)
                return await handle_route(request)
            except UnauthenticatedError:
                return _redirect_to_sign_in(request)
            except NextmarkerError as error:
                return render_error_page(request, get_status_code(error), str(error))
            except RequestValidationError:
                return render_error_page(request, 404, NOT_FOUND_MESSAGE)
            except HTTPException as error:
                return render_error_page(request, error.status_code, error.detail)
            except ClientDisconnect:
                raise
            except Exception:
                logger.exception("A page failed.")
                return render_error_page(request, 500, SERVER_ERROR_MESSAGE)

        return handle_audited

    async def prepare_request(self, request: PageRequest) -> None:
        if request.method != "POST":
            request.form_data = Form(request.query_params)
            return
        # This also covers the sign-in form, which has no session to take a token from.
        origin, public_host = (
            request.headers.get("origin"),
            urlsplit(request.context.settings.base_url).netloc,
        )
        if origin and origin.partition("://")[2] not in (request.url.netloc, public_host):
            await self.reject_form(request)
        submitted = await request.form(max_files=0, max_fields=MAX_FORM_FIELDS)
        request.form_data = Form({name: str(value) for name, value in submitted.items()})

    async def reject_form(self, request: PageRequest) -> None:
        await audit_unauthenticated_request(request, request.action)
        raise ForbiddenError(CSRF_MESSAGE)


class SignedInRoute(PublicRoute):
    async def prepare_request(self, request: PageRequest) -> None:
        await authenticate_request(request, request.action, ALL_ROLES, (authenticate_session,))
        await super().prepare_request(request)
        record_subject(request.form_data.values)
        submitted_token = request.form_data.values.get("token", "")
        if request.method == "POST" and not hmac.compare_digest(
            submitted_token.encode(), request.state.csrf_token.encode()
        ):
            await self.reject_form(request)

    async def reject_form(self, request: PageRequest) -> None:
        raise ForbiddenError(CSRF_MESSAGE)


def create_page_router(route_class: type[APIRoute] = SignedInRoute) -> APIRouter:
    """Its endpoints take a `PageRequest`."""
    return APIRouter(route_class=route_class, include_in_schema=False)


def install_error_pages(app: FastAPI) -> None:
    """An unmatched URL gets an HTML page if the client accepts HTML, else a problem document."""
    default_handler: Callable[..., Any] = app.exception_handlers[HTTPException]

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        accepts_html = "text/html" in request.headers.get("accept", "")
        if (
            error.status_code in (404, 405)
            and accepts_html
            and not request.url.path.startswith(API_PATH_PREFIXES)
        ):
            page_path = find_form_page(request.scope["raw_path"].decode("latin-1"))
            if page_path and request.method == "GET":
                return build_redirect(page_path)
            if cookies.get_session_secret(request):
                with suppress(NextmarkerError):  # The session only adds the navigation to the page.
                    await authenticate_session(request)
            return render_error_page(request, 404, NOT_FOUND_MESSAGE)
        return await default_handler(request, error)


def build_redirect(path: str, **query: str) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


def _redirect_to_sign_in(request: PageRequest) -> Response:
    page_url = get_page_url(request)
    query = {} if page_url == "/" else {"next": page_url}
    if cookies.get_session_secret(request):
        query["ended"] = "unsaved" if request.method == "POST" else "session"
    return build_redirect("/sign-in", **query)
