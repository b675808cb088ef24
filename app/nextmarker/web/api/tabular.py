"""Differential diagnosis and screening. Both are logged, read and replayed like any assessment."""

import asyncio
from typing import Annotated

from fastapi import Response

from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.differential.diagnosis import Differential
from nextmarker.clinical.screening import Screening
from nextmarker.service.assessments.from_request import answer_request
from nextmarker.service.assessments.tabular import check_continuation
from nextmarker.service.core.principal import CLINICAL_ROLES
from nextmarker.web.api.routing import (
    AuthenticatedRequest,
    build_body_example,
    create_authenticated_router,
    send_json,
)

clinical_router = create_authenticated_router(CLINICAL_ROLES, "Differential diagnosis and screening")
ROUTERS = (clinical_router,)

DIFFERENTIAL_EXAMPLE = build_body_example(
    model="demo-differential", features={"mmse": 24, "ravlt_recall": 3, "apoe": "E3/E4"}
)
SCREENING_EXAMPLE = build_body_example(
    model="demo-screening", features={"age": 74, "apoe4": 1, "cfi_participant": 3}
)


@clinical_router.post("/v1/differentials", name="diagnose", response_model=Differential)
async def create_differential(
    request: AuthenticatedRequest, body: Annotated[FeatureRequest, DIFFERENTIAL_EXAMPLE]
) -> Response:
    """Each class's score, the probability that the top one is right, and which further tests are advised."""
    return await _answer_features(request, "differential", body)


@clinical_router.post("/v1/screenings", name="screen", response_model=Screening)
async def create_screening(
    request: AuthenticatedRequest, body: Annotated[FeatureRequest, SCREENING_EXAMPLE]
) -> Response:
    """The estimated measurement, its 95% interval, and the probability that it is positive."""
    return await _answer_features(request, "screening", body)


async def _answer_features(request: AuthenticatedRequest, kind: str, body: FeatureRequest) -> Response:
    if body.continues is not None:
        await asyncio.to_thread(check_continuation, request.context, request.principal, kind, body)
    return send_json((await answer_request(request.context, request.principal, kind, body)).json)
