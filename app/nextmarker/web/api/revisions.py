"""A record's revision over HTTP: `ETag` on responses, and `If-Match` on writes (RFC 9110, 13.1.1)."""

import re
from dataclasses import fields
from typing import Annotated, Any

from fastapi import Depends, Header, Response

from nextmarker.errors import InputError
from nextmarker.service.records.output_schemas import SavedPatient, SavedVisit
from nextmarker.web.api.routing import build_json_response
from nextmarker.web.common import problems

ENTITY_TAG = re.compile(r'(W/)?"([^"]*)"')
PRECONDITION_FAILED: dict[int | str, dict[str, Any]] = {
    412: {
        "description": "The record has changed since the `ETag` in `If-Match`. Nothing was stored.",
        "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
}


async def parse_if_match(
    header: Annotated[
        str | None, Header(alias="If-Match", description="The `ETag` of the patient's record as it was read.")
    ] = None,
) -> str | None:
    """The expected revision. A weak tag counts too, since a proxy that compresses responses weakens tags."""
    if header is None or header.strip() == "*":
        return None
    if tag := ENTITY_TAG.fullmatch(header.strip()):
        return tag[2]
    raise InputError("Send one ETag exactly as it was received, with its double quotes.", "If-Match")


ExpectedRevision = Annotated[str | None, Depends(parse_if_match)]


def build_etag_response(body: object, revision: str | None, status: int = 200) -> Response:
    response = build_json_response(body, status)
    if revision is not None:
        response.headers["ETag"] = f'"{revision}"'
    return response


def build_saved_response(saved: SavedPatient | SavedVisit, status: int = 200) -> Response:
    """The body omits `changed` and `revision`, so that a repeated Idempotency-Key gets the same bytes."""
    names = [field.name for field in fields(saved) if field.name not in ("changed", "revision")]
    return build_etag_response({name: getattr(saved, name) for name in names}, saved.revision, status)
