"""The session cookie and the CSRF token."""

import hmac
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse


def get_patient_path(patient_id: str) -> str:
    return f"/patients/{quote(patient_id, safe='')}"


def get_session_secret(request: Request) -> str | None:
    return request.cookies.get(get_cookie_attributes(request)["key"])


def derive_csrf_token(secret: str) -> str:
    """An HMAC of the session secret, so the token needs no storage."""
    return hmac.new(secret.encode(), b"form", "sha256").hexdigest()


def redirect_with_session(request: Request, secret: str, path: str) -> Response:
    """Redirect to `path` and set the session cookie to `secret`, from `start_session`."""
    response = RedirectResponse(path, 303, {"Cache-Control": "no-store"})
    response.set_cookie(value=secret, **get_cookie_attributes(request))
    return response


def redirect_without_session(request: Request, path: str) -> Response:
    response = RedirectResponse(path, 303)
    response.delete_cookie(**get_cookie_attributes(request))
    return response


def get_cookie_attributes(request: Request) -> dict[str, Any]:
    secure = request.url.scheme == "https" or request.app.state.context.settings.base_url.startswith("https:")
    # SameSite=Strict would omit the cookie on a link from a CDS Hooks card.
    return {
        "key": "__Host-nextmarker" if secure else "nextmarker",
        "secure": secure,
        "httponly": True,
        "samesite": "lax",
    }
