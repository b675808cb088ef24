"""The audit log's page and its CSV download."""

import datetime as dt
from urllib.parse import urlencode

from fastapi import Response

from nextmarker.service.admin.audit import AuditFilter, export_audit, read_audit
from nextmarker.service.core.audit_actions import ACTION_DESCRIPTIONS
from nextmarker.service.core.principal import AUDIT_ROLES
from nextmarker.service.core.unit_of_work import AuditOutcome
from nextmarker.web.api.routing import Cursor, build_csv_response
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, create_page_router

(router,) = ROUTERS = (create_page_router(),)

ROWS_PER_PAGE = 50
PERIOD_DAYS = (7, 30)
OUTCOME_LABELS: dict[AuditOutcome, str] = {
    "allowed": "Allowed",
    "forbidden": "Refused",
    "unauthenticated": "Not signed in",
    "not-found": "Not found",
    "conflict": "Conflict",
    "invalid": "Invalid entry",
}


@router.get("/audit", name="show_audit")
def show_audit(request: PageRequest, after: Cursor = None) -> Response:
    form, filters, entries = request.form_data, _read_filters(request), None
    if not form.errors:
        with form.capture_errors():
            entries = read_audit(request.context, request.principal, filters, after, ROWS_PER_PAGE)

    def build_query(**overrides: object) -> str:
        return urlencode({name: value for name, value in (vars(filters) | overrides).items() if value})

    today = request.context.get_today()
    return render_page(
        request,
        "audit.html",
        form=form,
        entries=entries,
        build_query=build_query,
        period_starts={days: today - dt.timedelta(days) for days in PERIOD_DAYS},
        action_labels=dict(sorted(ACTION_DESCRIPTIONS.items(), key=lambda item: item[1])),
        outcome_labels=OUTCOME_LABELS,
    )


@router.get("/audit/export", name="download_audit")
def download_audit(request: PageRequest) -> Response:
    filters = _read_filters(request)
    if request.form_data.errors:
        return show_audit(request)
    return build_csv_response(export_audit(request.context, request.principal, filters), "audit.csv")


def _read_filters(request: PageRequest) -> AuditFilter:
    request.principal.require_role(AUDIT_ROLES)
    form = request.form_data
    return AuditFilter(
        patient=form.read_text("patient"),
        person=form.read_text("person"),
        action=form.read_text("action"),
        outcome=form.read_choice("outcome", OUTCOME_LABELS),
        since=form.read_date("since"),
        until=form.read_date("until"),
    )
