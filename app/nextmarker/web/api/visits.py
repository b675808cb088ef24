"""Visits, and corrections to them."""

from functools import partial
from typing import Annotated

from fastapi import Header, Response
from fastapi.concurrency import run_in_threadpool

from nextmarker.clinical.common.values import ShortText
from nextmarker.service.core.principal import CLINICAL_ROLES
from nextmarker.service.patients import visits
from nextmarker.service.records.input_schemas import (
    MeasurementAmendment,
    Retraction,
    VisitAmendment,
    VisitEntry,
)
from nextmarker.service.records.output_schemas import AssessedVisit, Visit
from nextmarker.web.api.revisions import (
    PRECONDITION_FAILED,
    ExpectedRevision,
    build_etag_response,
    build_saved_response,
)
from nextmarker.web.api.routing import (
    PATIENT_PATH,
    AuthenticatedRequest,
    Listing,
    PatientId,
    build_body_example,
    create_authenticated_router,
)

clinical_router = create_authenticated_router(CLINICAL_ROLES, "Visits")
ROUTERS = (clinical_router,)

VISIT_PATH = PATIENT_PATH + "/visits/{visit_id}"
MEASUREMENT_PATH = PATIENT_PATH + "/measurements/{measurement_id}"
RetractionBody = Annotated[Retraction, build_body_example(reason="It belongs to another patient.")]


@clinical_router.post(
    f"{PATIENT_PATH}/visits",
    name="record_visit",
    response_model=AssessedVisit,
    status_code=201,
    responses=PRECONDITION_FAILED,
)
async def record_visit(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    body: Annotated[
        VisitEntry, build_body_example(date="2026-05-04", measurements=[{"marker": "mmse", "value": 26}])
    ],
    idempotency_key: Annotated[ShortText | None, Header(alias="Idempotency-Key")] = None,
) -> Response:
    """Store a visit, and assess the whole record as of today. A repeated key gets the first answer."""
    context = request.context
    command = partial(
        visits.record_visit,
        context,
        request.principal,
        patient_id,
        body,
        idempotency_key,
        expected_revision=revision,
    )
    # On PostgreSQL one patient's row lock would stall a shared transaction, and commits overlap anyway.
    saved = await (
        context.command_queue.run_command(command)
        if context.database.is_sqlite
        else run_in_threadpool(command)
    )
    return build_saved_response(saved, 201)


@clinical_router.get(f"{PATIENT_PATH}/visits", name="list_visits", response_model=Listing[Visit])
def list_visits(request: AuthenticatedRequest, patient_id: PatientId) -> Response:
    """As corrected, oldest first."""
    visit_list = visits.list_visits(request.context, request.principal, patient_id)
    return build_etag_response(Listing(visit_list.items), visit_list.revision)


@clinical_router.patch(
    VISIT_PATH, name="amend_visit", response_model=AssessedVisit, responses=PRECONDITION_FAILED
)
def amend_visit(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    visit_id: ShortText,
    amendment: Annotated[
        VisitAmendment, build_body_example(date="2026-05-03", reason="The date was mistyped.")
    ],
) -> Response:
    saved = visits.amend_visit(
        request.context, request.principal, patient_id, visit_id, amendment, expected_revision=revision
    )
    return build_saved_response(saved)


@clinical_router.post(
    f"{VISIT_PATH}/retraction",
    name="retract_visit",
    response_model=AssessedVisit,
    responses=PRECONDITION_FAILED,
)
def retract_visit(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    visit_id: ShortText,
    retraction: RetractionBody,
) -> Response:
    saved = visits.retract_visit(
        request.context,
        request.principal,
        patient_id,
        visit_id,
        retraction.reason,
        expected_revision=revision,
    )
    return build_saved_response(saved)


@clinical_router.patch(
    MEASUREMENT_PATH, name="amend_measurement", response_model=AssessedVisit, responses=PRECONDITION_FAILED
)
def amend_measurement(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    measurement_id: ShortText,
    amendment: Annotated[
        MeasurementAmendment, build_body_example(value=27, reason="The score was added up wrongly.")
    ],
) -> Response:
    saved = visits.amend_measurement(
        request.context, request.principal, patient_id, measurement_id, amendment, expected_revision=revision
    )
    return build_saved_response(saved)


@clinical_router.post(
    f"{MEASUREMENT_PATH}/retraction",
    name="retract_measurement",
    response_model=AssessedVisit,
    responses=PRECONDITION_FAILED,
)
def retract_measurement(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    measurement_id: ShortText,
    retraction: RetractionBody,
) -> Response:
    """A visit that is left with nothing is retracted too."""
    saved = visits.retract_measurement(
        request.context,
        request.principal,
        patient_id,
        measurement_id,
        retraction.reason,
        expected_revision=revision,
    )
    return build_saved_response(saved)
