"""SMART App Launch from a card: a practitioner signs in through their EHR, for one patient."""

import asyncio

from fastapi import Request, Response

from nextmarker.errors import ForbiddenError, InputError, UnauthenticatedError
from nextmarker.fhir import smart
from nextmarker.oauth.authorization_code import AuthorizationCodeFlow, generate_code_verifier
from nextmarker.service.auth.sessions import start_session
from nextmarker.service.core.principal import Principal
from nextmarker.web.common.authorization_flow import (
    delete_flow_cookie,
    guard_flow_step,
    read_flow_cookie,
    redirect_to_authorization,
)
from nextmarker.web.pages import cookies
from nextmarker.web.pages.routing import PublicRoute, create_page_router

CALLBACK_PATH = "/smart/callback"

router = create_page_router(PublicRoute)


@router.get("/smart/launch", name="begin_launch")
async def start_launch(request: Request, iss: str = "", launch: str = "") -> Response:
    async with guard_flow_step(request, "smart-launch", "EHR"):
        _, flow = await _create_flow(request, iss.rstrip("/"), generate_code_verifier())
        if not launch:
            raise InputError("The EHR sent no launch parameter. Open nextmarker from a patient's chart.")
        url = smart.build_launch_url(flow, launch)
    return redirect_to_authorization(request, flow, url, flow.server.base_url)


@router.get(CALLBACK_PATH, name="finish_launch")
async def finish_launch(request: Request, state: str = "", code: str = "") -> Response:
    async with guard_flow_step(request, "smart-launch", "EHR"):
        code_verifier, fhir_url = read_flow_cookie(request, state)
        source, flow = await _create_flow(request, fhir_url, code_verifier)
        if state != flow.state or not code:
            raise UnauthenticatedError("The EHR did not authorize this launch.")
        result = await smart.complete_launch(flow, code)
    principal = Principal(result.user, "clinician", source, only_patient=result.patient_id)
    secret = await asyncio.to_thread(
        start_session, request.app.state.context, principal, cookies.get_session_secret(request)
    )
    response = cookies.redirect_with_session(request, secret, cookies.get_patient_path(result.patient_id))
    delete_flow_cookie(request, response, state)
    return response


async def _create_flow(
    request: Request, fhir_url: str, code_verifier: str
) -> tuple[str, AuthorizationCodeFlow]:
    """Return the source that `fhir_url` belongs to, and a flow with its authorization server."""
    settings, metadata_cache = (
        request.app.state.context.settings,
        request.app.state.ehr_verifier.metadata_cache,
    )
    for source, ehr in settings.ehr.sources.items():
        if ehr.smart and fhir_url in ehr.fhir_servers:
            server = await smart.discover_authorization_server(fhir_url, ehr.smart, metadata_cache)
            return source, AuthorizationCodeFlow(server, settings.base_url + CALLBACK_PATH, code_verifier)
    raise ForbiddenError("That EHR is not set up for SMART launch in nextmarker's config.")
