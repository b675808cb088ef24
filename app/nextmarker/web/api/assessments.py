"""Routes for stateless assessments and the assessment log."""

from typing import Annotated, Any

from fastapi import Response

from nextmarker.clinical.common.values import ShortText
from nextmarker.clinical.prognosis.request import AssessmentRequest
from nextmarker.clinical.prognosis.result import Assessment
from nextmarker.service.assessments import feedback, history, replay
from nextmarker.service.assessments.from_request import answer_request
from nextmarker.service.core.principal import ALL_ROLES, CLINICAL_ROLES
from nextmarker.service.records.input_schemas import FeedbackEntry
from nextmarker.web.api.revisions import PRECONDITION_FAILED, ExpectedRevision
from nextmarker.web.api.routing import (
    AuthenticatedRequest,
    build_body_example,
    build_json_response,
    create_authenticated_router,
    send_json,
)

clinical_router, any_role_router = ROUTERS = (
    create_authenticated_router(CLINICAL_ROLES, "Assessments"),
    create_authenticated_router(ALL_ROLES, "Assessments"),
)

REQUEST_EXAMPLE = build_body_example(
    model="demo-joint", age=74.2, measurements=[{"marker": "mmse", "time": 0, "value": 26}]
)


@clinical_router.post("/v1/assessments", name="assess", response_model=Assessment)
async def create_assessment(
    request: AuthenticatedRequest, body: Annotated[AssessmentRequest, REQUEST_EXAMPLE]
) -> Response:
    """The evidence, the decision and the next test. The answer is logged before it is sent."""
    logged_answer = await answer_request(request.context, request.principal, "prognosis", body)
    return send_json(logged_answer.json)


@any_role_router.get(
    "/v1/assessments/{assessment_id}", name="read_assessment", response_model=Assessment | dict[str, Any]
)
def read_assessment(request: AuthenticatedRequest, assessment_id: ShortText) -> Response:
    """A logged answer of any kind of model, exactly as it was sent."""
    return send_json(history.read_assessment(request.context, request.principal, assessment_id))


@any_role_router.get(
    "/v1/assessments/{assessment_id}/replay", name="replay_assessment", response_model=replay.Replay
)
def replay_assessment(request: AuthenticatedRequest, assessment_id: ShortText) -> Response:
    """Recompute an answer from its logged inputs, model version and costs, and compare the two."""
    return build_json_response(replay.replay_assessment(request.context, request.principal, assessment_id))


@clinical_router.post(
    "/v1/assessments/{assessment_id}/feedback",
    name="record_feedback",
    response_model=history.Feedback,
    status_code=201,
    responses=PRECONDITION_FAILED,
)
def record_feedback(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    assessment_id: ShortText,
    body: Annotated[
        FeedbackEntry, build_body_example(response="declined", reason="The patient has a pacemaker.")
    ],
) -> Response:
    """What the clinician did with a recommendation. A declined test is no longer advised."""
    saved = feedback.record_feedback(
        request.context, request.principal, assessment_id, body, expected_revision=revision
    )
    return build_json_response({name: value for name, value in vars(saved).items() if name != "changed"}, 201)
