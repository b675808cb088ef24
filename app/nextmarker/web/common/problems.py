"""Error responses as RFC 9457 problem documents, which name a field and never repeat its value.

Under /fhir, whose clients expect it, the same error is an OperationOutcome.
"""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NotRequired

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope
from typing_extensions import TypedDict

from nextmarker import errors
from nextmarker.fhir.capabilities import BASE_PATH, FHIR_JSON, build_operation_outcome

MEDIA_TYPE = "application/problem+json"
MAX_FIELD_ERRORS = 20
STATUS_BY_ERROR = {
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.StaleRevisionError: 412,  # Before its base class.
    errors.ConflictError: 409,
    errors.InputError: 422,
    errors.UnavailableError: 503,
}
HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
# Replaces the pydantic messages that refer to Python types.
MESSAGE_BY_ERROR_TYPE = {
    "extra_forbidden": "Unknown field",
    "string_pattern_mismatch": "Text must have no control characters",
    **dict.fromkeys(("model_type", "model_attributes_type", "dict_type"), "Input should be a JSON object"),
}
FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,49}")


class Fault(TypedDict):
    """`field` is a dotted path, such as `measurements.0.value`."""

    field: str
    message: str


class Problem(TypedDict):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: str
    errors: NotRequired[list[Fault]]


def build_problem_response(
    scope: Scope,
    status: int,
    detail: str,
    field_errors: Sequence[Fault] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    headers = {**HEADERS_BY_STATUS.get(status, {}), **(headers or {})}
    if f"{scope['path']}/".startswith(f"{BASE_PATH}/"):
        return Response(to_json(build_operation_outcome(status, detail)), status, headers, FHIR_JSON)
    document = Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail)
    if field_errors:
        document["errors"] = list(field_errors)
    return Response(to_json(document), status, headers, MEDIA_TYPE)


def get_status_code(error: errors.NextmarkerError) -> int:
    return next(status for error_type, status in STATUS_BY_ERROR.items() if isinstance(error, error_type))


def parse_body[M: BaseModel](schema: type[M], body: Any) -> M:
    """Validate `body` against `schema`, and raise the same error as FastAPI's own body validation."""
    try:
        return schema.model_validate(body)
    except ValidationError as error:
        field_errors = [
            field_error | {"loc": ("body", *field_error["loc"])} for field_error in error.errors()
        ]
        raise RequestValidationError(field_errors) from None


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(errors.NextmarkerError)
    async def handle_application_error(request: Request, error: errors.NextmarkerError) -> Response:
        if isinstance(error, errors.InputError) and error.field:
            return _build_validation_response(request, [Fault(field=error.field, message=str(error))])
        return build_problem_response(request.scope, get_status_code(error), str(error))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        return _build_validation_response(
            request,
            [_build_field_error(error_details) for error_details in error.errors()[:MAX_FIELD_ERRORS]],
        )

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        if error.status_code == 405 and request.scope["path"].startswith("/v1/"):
            return build_problem_response(
                request.scope, 405, error.detail, headers={"Allow": _get_allowed_methods(request)}
            )
        return build_problem_response(request.scope, error.status_code, error.detail, headers=error.headers)


def _get_allowed_methods(request: Request) -> str:
    """Starlette's `Allow` header lists only the methods of the first route that matches the path."""
    methods = [
        method
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        if any(
            route.matches({**request.scope, "method": method})[0] is Match.FULL
            for route in request.app.routes
        )
    ]
    return ", ".join(methods).replace("GET", "GET, HEAD")


def _build_validation_response(request: Request, field_errors: list[Fault]) -> Response:
    detail = " ".join(f"{field_error['field']}: {field_error['message']}" for field_error in field_errors)
    return build_problem_response(request.scope, 422, detail, field_errors)


def _build_field_error(error_details: dict[str, Any]) -> Fault:
    location, *path = error_details["loc"]
    if error_details["type"] == "extra_forbidden" and not FIELD_NAME.fullmatch(str(path[-1])):
        path[-1] = "?"  # Not an identifier, so the key may be patient data.
    message = (
        MESSAGE_BY_ERROR_TYPE.get(error_details["type"], error_details["msg"])
        .removeprefix("Value error, ")
        .rstrip(".")
    )
    return Fault(field=".".join(str(segment)[:100] for segment in path) or location, message=f"{message}.")
