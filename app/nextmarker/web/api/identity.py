"""A patient's further ids, and merges of duplicate records."""

from typing import Annotated

from fastapi import Path, Response

from nextmarker.clinical.common.values import ShortText
from nextmarker.service.assessments.merging import Merge
from nextmarker.service.core.principal import CLINICAL_ROLES
from nextmarker.service.patients import identity
from nextmarker.service.records.input_schemas import IdentifierEntry, MergeEntry, Retraction
from nextmarker.service.records.output_schemas import Patient
from nextmarker.web.api.revisions import PRECONDITION_FAILED, ExpectedRevision, build_etag_response
from nextmarker.web.api.routing import (
    PATIENT_PATH,
    AuthenticatedRequest,
    Listing,
    PatientId,
    build_body_example,
    build_json_response,
    create_authenticated_router,
)
from nextmarker.web.common.middleware import SEGMENT

clinical_router = create_authenticated_router(CLINICAL_ROLES, "Identifiers and merges")
ROUTERS = (clinical_router,)

IDENTIFIER_PATH = f"{PATIENT_PATH}/identifiers/{{other_id:{SEGMENT}}}"
MERGES_PATH = f"{PATIENT_PATH}/merges"
OtherId = Annotated[
    ShortText, Path(description="Percent-encoded.", openapi_examples={"id": {"value": "mrn-4711"}})
]
DuplicateId = Annotated[
    ShortText,
    Path(description="The merged record's primary id.", openapi_examples={"id": {"value": "p-002"}}),
]


@clinical_router.put(
    IDENTIFIER_PATH, name="add_identifier", response_model=Patient, responses=PRECONDITION_FAILED
)
def add_identifier(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    other_id: OtherId,
    body: Annotated[IdentifierEntry, build_body_example(system="Record number")],
) -> Response:
    """Make `other_id` reach the same record, wherever a patient's id is accepted."""
    patient = identity.add_patient_identifier(
        request.context, request.principal, patient_id, other_id, body.system, expected_revision=revision
    )
    return build_etag_response(patient, patient.revision)


@clinical_router.delete(
    IDENTIFIER_PATH, name="remove_identifier", response_model=Patient, responses=PRECONDITION_FAILED
)
def remove_identifier(
    request: AuthenticatedRequest, revision: ExpectedRevision, patient_id: PatientId, other_id: OtherId
) -> Response:
    patient = identity.remove_patient_identifier(
        request.context, request.principal, patient_id, other_id, expected_revision=revision
    )
    return build_etag_response(patient, patient.revision)


@clinical_router.post(MERGES_PATH, name="merge_patients", response_model=Merge, responses=PRECONDITION_FAILED)
def merge_patients(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    body: Annotated[MergeEntry, build_body_example(duplicate="p-002", reason="Registered twice.")],
) -> Response:
    """Merge the record `duplicate` into this one, with its ids. A repeat changes nothing."""
    merge, patient = identity.merge_patients(
        request.context, request.principal, patient_id, body, expected_revision=revision
    )
    return build_etag_response(merge, patient.revision)


@clinical_router.get(MERGES_PATH, name="list_merges", response_model=Listing[Merge])
def list_merges(request: AuthenticatedRequest, patient_id: PatientId) -> Response:
    """The merges into this record, oldest first, with those that were undone."""
    return build_json_response(Listing(identity.list_merges(request.context, request.principal, patient_id)))


@clinical_router.post(
    f"{MERGES_PATH}/{{duplicate_id:{SEGMENT}}}/reversal",
    name="unmerge_patients",
    response_model=Merge,
    responses=PRECONDITION_FAILED,
)
def unmerge_patients(
    request: AuthenticatedRequest,
    revision: ExpectedRevision,
    patient_id: PatientId,
    duplicate_id: DuplicateId,
    body: Annotated[Retraction, build_body_example(reason="They are two people.")],
) -> Response:
    """Restore the merged record with its own visits. What was added after the merge stays in this one."""
    merge, patient = identity.unmerge_patients(
        request.context, request.principal, patient_id, duplicate_id, body.reason, expected_revision=revision
    )
    return build_etag_response(merge, patient.revision)
