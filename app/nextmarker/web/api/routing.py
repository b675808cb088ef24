"""Shared by all API routes: authentication, JSON bodies, list responses and documented errors."""

from codecs import BOM_UTF8
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Body, FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, TypeAdapter, with_config
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException

from nextmarker.clinical.common.values import ShortText
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.pagination import Page
from nextmarker.service.core.principal import Principal, Roles
from nextmarker.web.common import middleware, problems
from nextmarker.web.common.authentication import authenticate_request
from nextmarker.web.common.rejections import audit_raised_rejections

type Handler = Callable[[Request], Coroutine[Any, Any, Response]]

PATIENT_PATH = f"/v1/patients/{{patient_id:{middleware.SEGMENT}}}"
NO_STORE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
ERROR_DESCRIPTIONS = {
    400: "The request cannot be read.",
    401: "The key or access token is missing, unknown, expired or revoked.",
    403: "The key or access token has the wrong role.",
    404: "There is no such model, patient or entry.",
    409: "The request contradicts what is stored.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "A field is unknown or invalid. Nothing was stored.",
    429: "Too many requests.",
    503: "The database or the model is unavailable. No advice was given.",
}

PatientId = Annotated[
    ShortText,
    Path(description="The caller's own id, percent-encoded.", openapi_examples={"id": {"value": "p-001"}}),
]
Cursor = Annotated[int | None, Query(ge=0, lt=2**53, description="Set by the link in `next`.")]
Limit = Annotated[int, Query(ge=1, le=1000)]


class AuthenticatedRequest(Request):
    """A request that has passed authentication and the role check."""

    principal: Principal

    @property
    def context(self) -> AppContext:
        return self.app.state.context

    async def json(self) -> Any:
        """Accepts NaN and Infinity, so that the validation error can name their field."""
        try:
            return from_json((await self.body()).removeprefix(BOM_UTF8))
        except ValueError as error:
            raise HTTPException(422, f"The body is not JSON with at most 200 levels: {error}.") from None


@with_config(ConfigDict(defer_build=True))  # Only the OpenAPI document needs the schema.
@dataclass(frozen=True)
class Listing[T]:
    items: list[T]
    next: str | None = None


def create_authenticated_router(roles: Roles, tag: str) -> APIRouter:
    """Its routes check the credential and `roles` before the body. Endpoints take `AuthenticatedRequest`."""

    class AuthenticatedRoute(APIRoute):
        def get_route_handler(self) -> Handler:
            handle = _build_direct_handler(self.endpoint) or super().get_route_handler()
            action = self.name.replace("_", "-")
            parameter_names = {
                parameter.alias
                for dependant in (self.dependant, *self.dependant.dependencies)
                for parameter in dependant.query_params
            }

            async def handle_authenticated(base_request: Request) -> Response:
                request = AuthenticatedRequest(base_request.scope, base_request.receive)
                async with audit_raised_rejections(request):
                    request.principal = await authenticate_request(request, action, roles)
                    if request.scope["query_string"]:
                        _reject_unknown_parameters(request, parameter_names)
                    if self.body_field and "json" not in request.headers.get("content-type", "").lower():
                        raise HTTPException(
                            415, "Send JSON, with the header `Content-Type: application/json`."
                        )
                    return await handle(request)

            return handle_authenticated

        def __init__(self, *args: Any, **options: Any) -> None:
            options["openapi_extra"] = {"security": [{"key": []}], "x-roles": list(roles)}
            options["operation_id"] = options["name"]
            super().__init__(*args, **options)

    return APIRouter(
        route_class=AuthenticatedRoute, tags=[tag], responses=describe_error_responses(*ERROR_DESCRIPTIONS)
    )


def _reject_unknown_parameters(request: AuthenticatedRequest, parameter_names: set[str]) -> None:
    """Otherwise a misspelt filter would be ignored, and the response would list all patients."""
    if unknown_names := [name for name in request.query_params if name not in parameter_names]:
        raise RequestValidationError(
            [{"type": "extra_forbidden", "loc": ("query", name), "msg": ""} for name in unknown_names]
        )


def _build_direct_handler(endpoint: Callable[..., Any]) -> Handler | None:
    """For an async endpoint of a request and a body only. FastAPI's own handler would add 20% to its time."""
    hints = [hint for name, hint in get_type_hints(endpoint).items() if name != "return"]
    body = hints[1] if len(hints) == 2 and hints[0] is AuthenticatedRequest else None
    if not (iscoroutinefunction(endpoint) and isinstance(body, type) and issubclass(body, BaseModel)):
        return None

    async def handle_request(request: Request) -> Response:
        return await endpoint(request, problems.parse_body(body, await request.json()))

    return handle_request


def describe_error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": ERROR_DESCRIPTIONS[status], "content": content} for status in statuses}


def build_body_example(**body: Any) -> Any:
    return Body(openapi_examples={"demo": {"value": body}})


def send_json(content: str | bytes, status: int = 200) -> Response:
    return Response(content, status, NO_STORE_HEADERS, "application/json")


def build_json_response(result: object, status: int = 200) -> Response:
    """Skips FastAPI's response validation, since the use cases return validated values."""
    return send_json(to_json(result, inf_nan_mode="null"), status)


class CsvResponse(Response):
    media_type = "text/csv"


def build_csv_response(
    content: str | bytes, filename: str, headers: dict[str, str] | None = None
) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return CsvResponse(content, headers=NO_STORE_HEADERS | disposition | (headers or {}))


def build_page_response[T](request: AuthenticatedRequest, page: Page[T]) -> Response:
    if page.after is None:
        return build_json_response(Listing(page.items))
    base_url = request.context.settings.public_url or str(request.base_url).rstrip("/")
    query = request.url.include_query_params(after=page.after).query
    return build_json_response(
        Listing(page.items, f"{base_url}{request.scope['raw_path'].decode('latin-1')}?{query}")
    )


def extend_openapi_document(app: FastAPI) -> None:
    """Add the security scheme and the `Problem` schema, which the routes reference."""
    generate_document = app.openapi

    def generate_openapi() -> dict[str, Any]:
        document = generate_document()
        schema = TypeAdapter(problems.Problem).json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**schema.pop("$defs"), "Problem": schema}
        document["components"].setdefault("securitySchemes", {})["key"] = {"type": "http", "scheme": "bearer"}
        return document

    app.openapi = generate_openapi  # type: ignore[method-assign]
