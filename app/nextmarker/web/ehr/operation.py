"""The FHIR R4 interface: the `$prognosis` operation and its metadata."""

import asyncio

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from nextmarker.fhir.bundles import unpack_bundle
from nextmarker.fhir.capabilities import (
    BASE_PATH,
    FHIR_JSON,
    OPERATION,
    build_capability_statement,
    build_operation_definition,
    build_operation_outcome,
)
from nextmarker.fhir.elements import Resource
from nextmarker.fhir.patient_data import Ineligible
from nextmarker.fhir.resources import build_response_bundle
from nextmarker.json_elements import get_element, get_list, get_text
from nextmarker.service.ehr.advice import assess_ehr_patient
from nextmarker.web.api.routing import NO_STORE_HEADERS
from nextmarker.web.ehr.authentication import authenticate_ehr_request, read_json_body

router = APIRouter(prefix=BASE_PATH)


def _build_fhir_response(resource: Resource, status: int = 200) -> Response:
    return Response(to_json(resource), status, NO_STORE_HEADERS, FHIR_JSON)


def _get_base_url(request: Request) -> str:
    return request.app.state.context.settings.base_url + router.prefix


@router.get("/metadata", name="describe_server")
async def describe_server(request: Request) -> Response:
    return _build_fhir_response(build_capability_statement(_get_base_url(request)))


@router.get(f"/OperationDefinition/{OPERATION}", name="describe_operation")
async def describe_operation(request: Request) -> Response:
    return _build_fhir_response(build_operation_definition(_get_base_url(request)))


@router.post(f"/${OPERATION}", name="give_prognosis")
async def run_prognosis_operation(request: Request) -> Response:
    principal = await authenticate_ehr_request(request, "fhir-prognosis")
    body = await read_json_body(request)
    if get_text(body, "resourceType") == "Parameters":
        body = next(
            (
                get_element(parameter, "resource")
                for parameter in get_list(body, "parameter")
                if get_text(parameter, "name") == "record"
            ),
            None,
        )
    advice = await asyncio.to_thread(
        assess_ehr_patient, request.app.state.context, principal, unpack_bundle(body)
    )
    if isinstance(advice, Ineligible):
        return _build_fhir_response(build_operation_outcome(422, advice.reason, "business-rule"), 422)
    return _build_fhir_response(build_response_bundle(advice))
