"""The autoescaping Jinja environment, its filters, and the response headers of every page."""

import datetime as dt
import math
import re
import secrets
from http import HTTPStatus
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urlencode

from dateutil.relativedelta import relativedelta
from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from nextmarker.artifacts import ModelReference, parse_reference
from nextmarker.clinical.common.frequencies import format_frequency, format_per_hundred
from nextmarker.service.core.principal import AUDIT_ROLES, CLINICAL_ROLES
from nextmarker.web.pages.cookies import get_patient_path
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.navigation import get_page_url

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
ERROR_TITLES = {
    403: "Not allowed",
    404: "Not found",
    422: "That cannot be done",
    500: "Something went wrong",
    503: "Out of service",
}


def format_date(value: dt.date | str) -> str:
    """`1 Mar 1952`: the month name makes the field order unambiguous in every locale."""
    date = dt.date.fromisoformat(value[:10]) if isinstance(value, str) else value
    return f"{date.day}\N{NO-BREAK SPACE}{date:%b}\N{NO-BREAK SPACE}{date.year}"


def format_number(value: float, digits: int = 6) -> str:
    """Round to `digits` significant digits, keeping every digit of the integer part."""
    integer_digits = math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:z.{max(digits, integer_digits)}g}".replace("-", "−")


def format_signed(value: float, decimal_places: int = 1, *, keep_sign: bool = False) -> str:
    """With `keep_sign`, a value that would round to 0 gets up to four decimal places."""
    while keep_sign and value and not round(value, decimal_places) and decimal_places < 4:
        decimal_places += 1
    return f"{value:+z.{decimal_places}f}".replace("-", "−")


def format_json_value(value: Any) -> str:
    """Format a JSON value as plain text, without brackets or quotes."""
    if isinstance(value, dict):
        return "; ".join(
            f"{name.replace('_', ' ')}: {format_json_value(item)}" for name, item in value.items()
        )
    if isinstance(value, list):
        return ", ".join(map(format_json_value, value))
    return format_number(value, 3) if isinstance(value, float) else "none" if value is None else str(value)


TEMPLATES = Environment(
    loader=PackageLoader("nextmarker.web.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(
    format_date=format_date,
    format_number=format_number,
    format_result=lambda step: (step.get("comparator") or "") + format_number(step["value"]),
    format_signed=format_signed,
    format_json_value=format_json_value,
    format_per_hundred=format_per_hundred,
    format_frequency=format_frequency,
    patient_path=get_patient_path,
    quote_segment=lambda text: quote(text, safe="@"),
    element_id=lambda name: "field-" + re.sub(r"[^a-z0-9_]", lambda match: f"-{ord(match[0]):x}-", name),
    count_years_until=lambda start, end: relativedelta(end, start).years,
)
TEMPLATES.globals.update(
    release=version("nextmarker"),
    CLINICAL_ROLES=CLINICAL_ROLES,
    AUDIT_ROLES=AUDIT_ROLES,
    ModelReference=ModelReference,
    parse_reference=parse_reference,
    generate_idempotency_key=secrets.token_urlsafe,
)


def render_page(request: Request, template: str, status: int | None = None, **context: Any) -> Response:
    """`status` defaults to 409 if a `Form` in `context` has conflicts, 422 if it has errors, else 200."""
    app_context = request.app.state.context
    forms = [value for value in context.values() if isinstance(value, Form)]
    has_errors = any(form.errors for form in forms)
    if status is None:
        status = 409 if any(form.conflicts for form in forms) else 422 if has_errors else 200

    def format_timestamp(timestamp: dt.datetime) -> str:
        local_time = timestamp.astimezone(app_context.settings.time_zone)
        return f"{format_date(local_time)}, {local_time:%H:%M}"

    html = TEMPLATES.get_template(template).render(
        {"page_url": get_page_url(request) if request.method == "POST" else None} | context,
        user=getattr(request.state, "principal", None),
        csrf_token=getattr(request.state, "csrf_token", None),
        demo=app_context.settings.demo,
        today=app_context.get_today(),
        format_timestamp=format_timestamp,
        get_local_date=lambda timestamp: timestamp.astimezone(app_context.settings.time_zone).date(),
        has_errors=has_errors,
    )
    return HTMLResponse(html, status, HEADERS | _build_idle_headers(request))


def _build_idle_headers(request: Request) -> dict[str, str]:
    """Takes a signed-in page off an unattended screen. The target does not extend the session."""
    if not hasattr(request.state, "principal"):
        return {}
    idle_seconds = math.ceil(request.app.state.context.settings.session_idle_minutes * 60)
    query = urlencode({"ended": "idle", "next": get_page_url(request)})
    return {"Refresh": f"{idle_seconds}; url=/sign-in?{query}"}


def render_error_page(request: Request, status: int, message: str) -> Response:
    title = ERROR_TITLES.get(status) or HTTPStatus(status).phrase.capitalize()
    return render_page(request, "error.html", status, title=title, message=message)
