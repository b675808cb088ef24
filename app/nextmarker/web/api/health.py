"""Liveness, readiness and metrics."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from nextmarker.errors import UnavailableError
from nextmarker.service.admin.monitoring_metrics import read_samples
from nextmarker.service.core.principal import AUDIT_ROLES
from nextmarker.web.api.routing import (
    AuthenticatedRequest,
    create_authenticated_router,
    describe_error_responses,
)
from nextmarker.web.common import metrics

public_router, audit_router = ROUTERS = (
    APIRouter(tags=["Operations"]),
    create_authenticated_router(AUDIT_ROLES, "Operations"),
)


@public_router.get("/healthz", name="check_alive")
async def check_alive() -> dict[str, str]:
    """Liveness of the process. The database is not checked."""
    return {"status": "ok"}


@public_router.get("/readyz", name="check_ready", responses=describe_error_responses(503))
def check_ready(request: Request) -> dict[str, str]:
    """Readiness: the database accepts writes, so answers can be logged."""
    request.app.state.context.check_ready()
    return {"status": "ready"}


@audit_router.get("/metrics", name="read_metrics", response_class=PlainTextResponse)
def read_metrics(request: AuthenticatedRequest) -> Response:
    """In the text format of Prometheus. The monitoring gauges cover the caller's source."""
    content = metrics.render_metrics()
    # The request metrics matter most during a database outage.
    with suppress(UnavailableError):
        content += metrics.render_gauges(read_samples(request.context, request.principal))
    return Response(content, media_type="text/plain; version=0.0.4")
