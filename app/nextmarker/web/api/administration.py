"""Routes for models, API keys and the cohort export."""

from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import AwareDatetime, Field

from nextmarker.clinical.common.values import FrozenModel, ShortText
from nextmarker.service.admin import cohort_export, models
from nextmarker.service.auth import api_keys
from nextmarker.service.core.principal import ADMIN_ROLES, ALL_ROLES
from nextmarker.service.records.cohort import OnsetDetection
from nextmarker.web.api.routing import (
    AuthenticatedRequest,
    CsvResponse,
    Listing,
    build_body_example,
    build_csv_response,
    build_json_response,
    create_authenticated_router,
)

any_role_router, admin_router = ROUTERS = (
    create_authenticated_router(ALL_ROLES, "Models"),
    create_authenticated_router(ADMIN_ROLES, "Administration"),
)


class Activation(FrozenModel):
    version: ShortText


class Expiry(FrozenModel):
    expires_at: Annotated[AwareDatetime, Field(gt="2000-01-01T00:00:00Z", lt="3000-01-01T00:00:00Z")]


@any_role_router.get("/v1/models", name="list_models", response_model=Listing[dict[str, Any]])
def list_models(request: AuthenticatedRequest) -> Response:
    """The card of every version. `active` marks the one that `name` without a version resolves to."""
    return build_json_response(Listing(models.list_models(request.context, request.principal)))


@any_role_router.get("/v1/models/{name}", name="read_model", response_model=dict[str, Any])
def read_model(request: AuthenticatedRequest, name: ShortText) -> Response:
    """The card of `name@version`, or of the active version of `name`."""
    return build_json_response(models.read_model(request.context, request.principal, name))


@admin_router.post("/v1/models/{name}/activation", name="activate_model", response_model=dict[str, Any])
def activate_model(request: AuthenticatedRequest, name: ShortText, activation: Activation) -> Response:
    """Set the active version. Every replica uses it by the time this returns."""
    return build_json_response(
        models.activate_model(request.context, request.principal, name, activation.version)
    )


@admin_router.post("/v1/models/{name}/rollback", name="roll_back_model", response_model=dict[str, Any])
def roll_back_model(request: AuthenticatedRequest, name: ShortText) -> Response:
    """Undo the last activation."""
    return build_json_response(models.roll_back_model(request.context, request.principal, name))


@admin_router.get("/v1/keys", name="list_keys", response_model=Listing[api_keys.Key])
def list_keys(request: AuthenticatedRequest) -> Response:
    return build_json_response(Listing(api_keys.list_keys(request.context, request.principal)))


@admin_router.patch("/v1/keys/{key_id}", name="expire_key", response_model=api_keys.Key)
def expire_key(
    request: AuthenticatedRequest,
    key_id: ShortText,
    expiry: Annotated[Expiry, build_body_example(expires_at="2030-01-01T00:00:00Z")],
) -> Response:
    return build_json_response(
        api_keys.expire_key(request.context, request.principal, key_id, expiry.expires_at)
    )


@admin_router.delete("/v1/keys/{key_id}", name="revoke_key", response_model=api_keys.Key)
def revoke_key(request: AuthenticatedRequest, key_id: ShortText) -> Response:
    """No replica accepts the key once this returns."""
    return build_json_response(api_keys.revoke_key(request.context, request.principal, key_id))


@admin_router.get("/v1/cohort", name="export_cohort", response_class=CsvResponse)
def export_cohort(
    request: AuthenticatedRequest,
    model: ShortText,
    horizon: Annotated[float | None, Query(gt=0, le=200)] = None,
    layout: cohort_export.Layout | None = None,
    window: Annotated[float | None, Query(gt=0, le=200)] = None,
    detection: OnsetDetection | None = None,
) -> Response:
    """The patients on `model` as a plain cohort, by default in the `layout` that it was fitted on.

    `two-class` has those whose `horizon` has passed. `time-to-event` follows each patient for `window` years
    (1.5) after their last confirmation. `detection` says when the site learns of dementia. By default
    it is inferred from the records, and the header `Nextmarker-Detection` has the one that was used.

    The headers `Nextmarker-Subjects` and `Nextmarker-Left-Out` count the included and omitted patients.
    """
    export = cohort_export.export_cohort(
        request.context, request.principal, model, horizon, layout=layout, window=window, detection=detection
    )
    headers = {
        "Nextmarker-Subjects": str(export.subjects),
        "Nextmarker-Left-Out": ", ".join(f"{reason}={count}" for reason, count in export.left_out.items()),
    }
    if export.detection:
        headers["Nextmarker-Detection"] = export.detection
    return build_csv_response(export.csv, "cohort.csv", headers)
