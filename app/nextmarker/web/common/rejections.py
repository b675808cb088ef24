"""Audits the rejections that occur outside a use case: a wrong role, an invalid body, a form with errors."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException

from nextmarker.errors import NextmarkerError
from nextmarker.service.core.principal import Principal
from nextmarker.service.core.request_context import get_request_context
from nextmarker.service.core.unit_of_work import AuditOutcome, audit_rejection
from nextmarker.web.common.problems import get_status_code

OUTCOME_BY_STATUS: dict[int, AuditOutcome] = {
    403: "forbidden",
    404: "not-found",
    409: "conflict",
    412: "conflict",
    **dict.fromkeys((400, 413, 415, 422), "invalid"),
}


def record_caller(principal: Principal, action: str) -> None:
    context = get_request_context()
    context.principal, context.action = principal, action


def record_subject(fields: Any) -> None:
    """Record the patient or assessment id in path parameters, a form or a JSON body, unless one is set."""
    if not isinstance(fields, Mapping):
        return
    context, hook_context = get_request_context(), fields.get("context")
    hook_patient_id = hook_context.get("patientId") if isinstance(hook_context, Mapping) else None
    patient_id = fields.get("patient_id") or fields.get("patient") or hook_patient_id
    if context.patient_id is None and context.assessment_id is None:
        context.patient_id, context.assessment_id = (
            _parse_id(patient_id),
            _parse_id(fields.get("assessment_id")),
        )


async def audit_response_status(request: Request, status: int) -> None:
    """Write one entry if `status` rejects an authenticated request that is forbidden or names a patient."""
    context, outcome = get_request_context(), OUTCOME_BY_STATUS.get(status)
    if outcome is None or context.principal is None or context.is_rejection_audited:
        return
    if outcome == "forbidden" or context.patient_id or context.assessment_id:
        await asyncio.to_thread(
            audit_rejection, request.app.state.context, context.principal, context.action, outcome
        )


@asynccontextmanager
async def audit_raised_rejections(request: Request) -> AsyncIterator[None]:
    """Audit an exception that rejects a request to a JSON route, and re-raise it."""
    record_subject(request.path_params)
    try:
        yield
    except (NextmarkerError, RequestValidationError, HTTPException) as error:
        status = (
            get_status_code(error)
            if isinstance(error, NextmarkerError)
            else getattr(error, "status_code", 422)
        )
        context = get_request_context()
        # The body may name the patient. After a 413 it cannot be read again.
        if (
            status in OUTCOME_BY_STATUS.keys() - {413}
            and context.principal
            and not (context.patient_id or context.assessment_id)
        ):
            with suppress(ValueError, HTTPException):
                record_subject(from_json((await request.body()).removeprefix(BOM_UTF8)))
        await audit_response_status(request, status)
        raise


def _parse_id(value: Any) -> str | None:
    """PostgreSQL cannot compare text that holds a NUL, and no stored id holds one."""
    return value if isinstance(value, str) and value and "\x00" not in value else None
