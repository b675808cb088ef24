"""Authentication of an EHR's requests, by its signed JWT or by an API key."""

import asyncio
from codecs import BOM_UTF8
from typing import Any

from fastapi import Request
from pydantic_core import from_json

from nextmarker.errors import InputError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.ehr.advice import consume_token
from nextmarker.web.common.authentication import (
    Authentication,
    authenticate_api_key,
    authenticate_request,
    get_bearer_token,
)
from nextmarker.web.common.rejections import record_subject


async def authenticate_ehr_token(request: Request) -> Authentication:
    context: AppContext = request.app.state.context
    # The expected audience comes from the config, since the client controls the Host header.
    call = await request.app.state.ehr_verifier.verify_call(
        get_bearer_token(request), context.settings.base_url + request.scope["path"]
    )
    principal = Principal(f"EHR {call.source}", "clinician", call.source)
    return Authentication(principal, principal.name, lambda: asyncio.to_thread(consume_token, context, call))


async def authenticate_ehr_request(request: Request, action: str) -> Principal:
    return await authenticate_request(
        request, action, CLINICAL_ROLES, (authenticate_api_key, authenticate_ehr_token)
    )


async def read_json_body(request: Request) -> Any:
    try:
        body = from_json((await request.body()).removeprefix(BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.") from None
    record_subject(body)
    return body
