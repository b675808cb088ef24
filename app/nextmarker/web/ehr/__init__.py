"""CDS Hooks, FHIR and SMART launch. They describe themselves by their own standards, not in OpenAPI."""

from collections.abc import AsyncIterator

from fastapi import Depends, FastAPI, Request

from nextmarker.fhir.tokens import TokenVerifier
from nextmarker.oauth.http_client import AllowListedClient
from nextmarker.web.common.rejections import audit_raised_rejections
from nextmarker.web.ehr import hooks, launch, operation


async def _audit_rejections(request: Request) -> AsyncIterator[None]:
    async with audit_raised_rejections(request):
        yield


def install_routes(app: FastAPI) -> None:
    app.state.ehr_verifier = TokenVerifier(
        app.state.context.settings.ehr, AllowListedClient(app.state.context.settings.ehr.ca_file)
    )
    for module in (hooks, operation, launch):
        app.include_router(module.router, include_in_schema=False, dependencies=[Depends(_audit_rejections)])
