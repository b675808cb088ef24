"""Routes for the audit log."""

from typing import Annotated

from fastapi import Depends, Query, Response

from nextmarker.clinical.common.values import ShortText
from nextmarker.service.admin import audit
from nextmarker.service.core.pagination import PAGE_SIZE
from nextmarker.service.core.principal import AUDIT_ROLES
from nextmarker.service.core.unit_of_work import AuditOutcome
from nextmarker.service.records.input_schemas import IsoDate
from nextmarker.web.api.routing import (
    AuthenticatedRequest,
    CsvResponse,
    Cursor,
    Limit,
    Listing,
    build_csv_response,
    build_page_response,
    create_authenticated_router,
)

(router,) = ROUTERS = (create_authenticated_router(AUDIT_ROLES, "Administration"),)

Person = Annotated[ShortText | None, Query(description="Part of an actor's name, or a key id.")]
LocalDate = Annotated[IsoDate | None, Query(description="Inclusive, in the site's time zone.")]


async def read_filter(
    patient: ShortText | None = None,
    actor: ShortText | None = None,
    person: Person = None,
    action: ShortText | None = None,
    outcome: AuditOutcome | None = None,
    since: LocalDate = None,
    until: LocalDate = None,
) -> audit.AuditFilter:
    return audit.AuditFilter(patient, actor, person, action, outcome, since, until)


Filter = Annotated[audit.AuditFilter, Depends(read_filter)]


@router.get("/v1/audit", name="read_audit", response_model=Listing[audit.AuditEntry])
def read_audit(
    request: AuthenticatedRequest, filters: Filter, after: Cursor = None, limit: Limit = PAGE_SIZE
) -> Response:
    """Reads, writes and rejected requests, newest first."""
    page = audit.read_audit(request.context, request.principal, filters, after, limit)
    return build_page_response(request, page)


@router.get("/v1/audit/export", name="export_audit", response_class=CsvResponse)
def export_audit(request: AuthenticatedRequest, filters: Filter) -> Response:
    """The matching entries of the caller's source and of unauthenticated requests, as CSV."""
    return build_csv_response(audit.export_audit(request.context, request.principal, filters), "audit.csv")
