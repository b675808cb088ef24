"""Patients, their assessments, and the worklist."""

from typing import Annotated

from fastapi import Path, Query, Response
from fastapi.responses import StreamingResponse

from nextmarker.clinical.common.values import MarkerName, ShortText
from nextmarker.service.assessments import from_record, history, worklist
from nextmarker.service.core.pagination import PAGE_SIZE
from nextmarker.service.core.principal import ADMIN_ROLES, CLINICAL_ROLES
from nextmarker.service.patients import export, privacy, registration
from nextmarker.service.records.input_schemas import (
    Availability,
    IsoDate,
    Outcome,
    PatientCorrection,
    Registration,
    TestStateEntry,
    WhatIf,
)
from nextmarker.service.records.output_schemas import (
    Assessed,
    AssessedPatient,
    AssessedRecord,
    Patient,
    Revisions,
)
from nextmarker.web.api.revisions import (
    PRECONDITION_FAILED,
    ExpectedRevision,
    build_etag_response,
    build_saved_response,
)
from nextmarker.web.api.routing import (
    NO_STORE_HEADERS,
    PATIENT_PATH,
    AuthenticatedRequest,
    Cursor,
    Limit,
    Listing,
    PatientId,
    build_body_example,
    build_json_response,
    build_page_response,
    create_authenticated_router,
)

clinical_router, admin_router = ROUTERS = (
    create_authenticated_router(CLINICAL_ROLES, "Patients"),
    create_authenticated_router(ADMIN_ROLES, "Patients"),
)


@clinical_router.put(
    PATIENT_PATH,
    name="register_patient",
    response_model=registration.RegisteredPatient,
    status_code=201,
    responses={200: {"model": registration.RegisteredPatient}, **PRECONDITION_FAILED},
)
def register_patient(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    body: Annotated[Registration, build_body_example(birth_date="1952-03-01", model="demo-joint")],
) -> Response:
    """201 for a new patient. 200 for an existing one, whose name or model may change, but no set date."""
    patient, created = registration.register_patient(
        request.context, request.principal, patient_id, body, expected_revision=revision
    )
    return build_etag_response(patient, patient.revision, 201 if created else 200)


@clinical_router.get(PATIENT_PATH, name="read_patient", response_model=Patient)
def read_patient(request: AuthenticatedRequest, patient_id: PatientId) -> Response:
    patient = registration.read_patient(request.context, request.principal, patient_id)
    return build_etag_response(patient, patient.revision)


@clinical_router.get("/v1/patients", name="list_patients", response_model=Listing[Patient])
def list_patients(
    request: AuthenticatedRequest,
    search: Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")] = "",
    after: Cursor = None,
    limit: Limit = PAGE_SIZE,
) -> Response:
    """Newest first. `search` takes an id, beginnings of names and a birth date, and ranks the matches."""
    return build_page_response(
        request, registration.list_patients(request.context, request.principal, search, after, limit)
    )


@clinical_router.get("/v1/worklist", name="read_worklist", response_model=Listing[worklist.WorklistEntry])
def read_worklist(
    request: AuthenticatedRequest,
    due_by: IsoDate | None = None,
    after: ShortText | None = None,
    limit: Limit = PAGE_SIZE,
) -> Response:
    """Advised tests and reviews that are due by today, or by `due_by`. The longest overdue come first.

    The header `Nextmarker-Reassessing` counts the patients who may be missing until a reassessment ends.
    """
    page = worklist.read_worklist(request.context, request.principal, due_by, after, limit)
    response = build_page_response(request, page)
    response.headers["Nextmarker-Reassessing"] = str(page.reassessing_count)
    return response


@clinical_router.get(
    f"{PATIENT_PATH}/assessment", name="read_current_assessment", response_model=AssessedRecord
)
def read_current_assessment(request: AuthenticatedRequest, patient_id: PatientId) -> Response:
    """The whole record as of today, or of a visit just missed. The same inputs get the same assessment."""
    overview = from_record.assess_patient_record(request.context, request.principal, patient_id)
    assessed = AssessedRecord(
        overview.assessment,
        overview.reason,
        list(overview.tests.values()),
        overview.follow_up,
        overview.contradictions,
    )
    return build_etag_response(assessed, overview.patient.revision)


@clinical_router.get(
    f"{PATIENT_PATH}/assessments", name="list_assessments", response_model=Listing[history.LogEntry]
)
def list_assessments(
    request: AuthenticatedRequest,
    patient_id: PatientId,
    after: Cursor = None,
    limit: Limit = PAGE_SIZE,
    before_registration: bool = False,
) -> Response:
    """The history, newest first, each answer with the inputs that it had.

    Answers that were filed under the id before the registration are listed only with `before_registration`.
    """
    page = history.list_history(
        request.context, request.principal, patient_id, after, limit, before_registration=before_registration
    )
    return build_page_response(request, page)


@clinical_router.post(f"{PATIENT_PATH}/what-if", name="what_if", response_model=Assessed)
def assess_what_if(
    request: AuthenticatedRequest,
    patient_id: PatientId,
    what_if: Annotated[WhatIf, build_body_example(excluded=["abeta42"], costs={"false_negative": 300})],
) -> Response:
    """Try results, exclusions or costs. It is logged, and stays out of the history and the worklist."""
    overview = from_record.assess_patient_record(request.context, request.principal, patient_id, what_if)
    return build_json_response(Assessed(overview.assessment, overview.reason))


@clinical_router.patch(
    PATIENT_PATH, name="correct_patient", response_model=AssessedPatient, responses=PRECONDITION_FAILED
)
def correct_patient(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    correction: Annotated[
        PatientCorrection, build_body_example(name="A. Example", reason="The name was missing.")
    ],
) -> Response:
    """Correct the name, birth date, baseline or outcome. The old values are kept."""
    saved = registration.correct_patient(
        request.context, request.principal, patient_id, correction, expected_revision=revision
    )
    return build_saved_response(saved)


@clinical_router.put(
    f"{PATIENT_PATH}/tests", name="set_tests", response_model=AssessedPatient, responses=PRECONDITION_FAILED
)
def set_tests(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    body: Annotated[Availability, build_body_example(excluded=["abeta42"], pending=[])],
) -> Response:
    """The patient's excluded, pending and declined tests. None of them is offered."""
    saved = registration.set_availability(
        request.context, request.principal, patient_id, body, expected_revision=revision
    )
    return build_saved_response(saved)


@clinical_router.put(
    PATIENT_PATH + "/tests/{marker}",
    name="set_test_state",
    response_model=AssessedPatient,
    responses=PRECONDITION_FAILED,
)
def set_test_state(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    marker: Annotated[MarkerName, Path(openapi_examples={"marker": {"value": "spare_ad"}})],
    body: Annotated[TestStateEntry, build_body_example(state="ordered")],
) -> Response:
    """Order or decline one test, or cancel either."""
    saved = registration.set_test_state(
        request.context, request.principal, patient_id, marker, body, expected_revision=revision
    )
    return build_saved_response(saved)


@clinical_router.put(
    f"{PATIENT_PATH}/outcome",
    name="record_outcome",
    response_model=AssessedPatient,
    responses=PRECONDITION_FAILED,
)
def record_outcome(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    outcome: Annotated[Outcome, build_body_example(kind="dementia", date="2026-09-01")],
) -> Response:
    """The final diagnosis or death, which ends the advice."""
    saved = registration.record_outcome(
        request.context, request.principal, patient_id, outcome, expected_revision=revision
    )
    return build_saved_response(saved)


@clinical_router.get(
    f"{PATIENT_PATH}/feedback", name="list_feedback", response_model=Listing[history.Feedback]
)
def list_feedback(request: AuthenticatedRequest, patient_id: PatientId) -> Response:
    """What clinicians did with this patient's recommendations, oldest first."""
    return build_json_response(Listing(history.list_feedback(request.context, request.principal, patient_id)))


@clinical_router.get(f"{PATIENT_PATH}/revisions", name="read_revisions", response_model=Revisions)
def read_revisions(request: AuthenticatedRequest, patient_id: PatientId) -> Response:
    """Every state that the record has had, with who changed it and why."""
    revisions = registration.read_revisions(request.context, request.principal, patient_id)
    return build_etag_response(revisions, revisions.revision)


@clinical_router.get(f"{PATIENT_PATH}/export", name="export_patient", response_model=export.PatientExport)
def export_patient(request: AuthenticatedRequest, patient_id: PatientId, full: bool = False) -> Response:
    """Everything that is stored about one person. Only with `full` does each assessment repeat the record."""
    chunks = export.export_patient(request.context, request.principal, patient_id, full=full)
    return StreamingResponse(chunks, headers=NO_STORE_HEADERS, media_type="application/json")


@admin_router.delete(PATIENT_PATH, name="erase_patient", status_code=204)
def erase_patient(request: AuthenticatedRequest, patient_id: PatientId) -> None:
    """Remove the record and every answer filed under the id, permanently."""
    privacy.erase_patient(request.context, request.principal, patient_id)
