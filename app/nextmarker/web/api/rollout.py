"""Routes for putting a model into service: the preview, the reassessment's progress and monitoring."""

from typing import Annotated

from fastapi import Query, Response

from nextmarker.clinical.common.values import ShortText
from nextmarker.service.admin import activation_preview, monitoring, reassessment
from nextmarker.service.admin.activation_preview import DEFAULT_SAMPLE_SIZE, MAX_SAMPLE_SIZE
from nextmarker.service.core.principal import ADMIN_ROLES, AUDIT_ROLES
from nextmarker.service.records.input_schemas import IsoDate
from nextmarker.web.api.routing import AuthenticatedRequest, build_json_response, create_authenticated_router

audit_router, admin_router = ROUTERS = (
    create_authenticated_router(AUDIT_ROLES, "Models"),
    create_authenticated_router(ADMIN_ROLES, "Models"),
)


@admin_router.get(
    "/v1/models/{name}/preview",
    name="preview_activation",
    response_model=activation_preview.ActivationPreview,
)
def preview_activation(
    request: AuthenticatedRequest,
    name: ShortText,
    version: ShortText,
    sample: Annotated[
        int, Query(ge=1, le=MAX_SAMPLE_SIZE, description="The maximum number of patients to compare.")
    ] = DEFAULT_SAMPLE_SIZE,
) -> Response:
    """How many risks, decisions and next tests would change if `version` were activated."""
    return build_json_response(
        activation_preview.preview_activation(request.context, request.principal, name, version, sample)
    )


@audit_router.get(
    "/v1/models/{name}/reassessment",
    name="read_reassessment",
    response_model=reassessment.ReassessmentProgress,
)
def read_reassessment(request: AuthenticatedRequest, name: ShortText) -> Response:
    """The progress of the latest background reassessment of the model's patients."""
    return build_json_response(reassessment.read_progress(request.context, request.principal, name))


@audit_router.get(
    "/v1/models/{name}/monitoring", name="read_monitoring", response_model=monitoring.Monitoring
)
def read_monitoring(
    request: AuthenticatedRequest,
    name: ShortText,
    since: Annotated[IsoDate | None, Query(description="The earliest baseline date to include.")] = None,
) -> Response:
    """Marker drift, responses to advice, calibration and discrimination, for `name` or `name@version`."""
    return build_json_response(monitoring.read_monitoring(request.context, request.principal, name, since))
