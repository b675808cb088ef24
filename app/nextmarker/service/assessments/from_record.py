"""Assessments of a patient's record."""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from pydantic_core import from_json

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.result import Assessment
from nextmarker.clinical.prognosis.timeline import (
    Calendar,
)
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories.assessments import AnswerScope, Purpose
from nextmarker.errors import InputError, NextmarkerError
from nextmarker.service.assessments.comparison import is_same_advice
from nextmarker.service.assessments.from_request import SILENT_REASON, compute_answer, serialize_inputs
from nextmarker.service.assessments.history import (
    Feedback,
    LogEntry,
    parse_log_entry,
    query_feedback,
)
from nextmarker.service.assessments.recommendations import (
    update_recommendation,
)
from nextmarker.service.assessments.record_request import build_record_request
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.covariates import apply_covariate_changes
from nextmarker.service.records.input_schemas import WhatIf
from nextmarker.service.records.output_schemas import (
    Assessed,
    AssessedPatient,
    Contradiction,
    FollowUp,
    TestState,
    Visit,
)
from nextmarker.service.records.patient_record import PatientRecord
from nextmarker.service.records.record_checks import check_results

TABULAR_KINDS = ("differential", "screening")
MAX_TABULAR_ANSWERS = 100


@dataclass(frozen=True)
class RecordAssessment(Assessed):
    request: AssessmentRequest | None = None
    """The input of `assessment`."""


@dataclass(frozen=True)
class PatientOverview(AssessedPatient):
    """All that a patient's page shows. `artifact` is None where the patient's model is out of service."""

    visits: list[Visit]
    feedback: list[Feedback]
    artifact: Artifact[PrognosisModel] | None
    today: dt.date
    tests: dict[str, TestState]
    follow_up: FollowUp | None
    contradictions: list[Contradiction]
    current_feedback: Feedback | None
    """The last feedback, if it responded to the same advice as `assessment` gives."""
    request: AssessmentRequest | None
    tabular_answers: list[LogEntry]
    """The latest differentials and screenings since the registration, newest first."""
    is_silent: bool = False


def assess_patient_record(
    context: AppContext, principal: Principal, patient_id: str, what_if: WhatIf | None = None
) -> PatientOverview:
    """The record with today's assessment. A what-if is logged as such, and changes nothing else."""
    with open_unit_of_work(
        context, principal, "read-current-assessment" if what_if is None else "what-if", CLINICAL_ROLES
    ) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        assessed = assess_record(record) if what_if is None else _assess_what_if(record, what_if)
        feedback = query_feedback(unit_of_work, record.answer_scope)
        tabular_rows = assessment_repository.list_assessments(
            unit_of_work.connection,
            record.answer_scope,
            purposes=["request"],
            kinds=TABULAR_KINDS,
            limit=MAX_TABULAR_ANSWERS,
        )
        return PatientOverview(
            assessed.assessment,
            assessed.reason,
            record.patient,
            record.visits,
            feedback,
            record.artifact if record.find_model() else None,
            record.today,
            record.test_states,
            record.follow_up,
            record.contradictions,
            _find_current_feedback(record, assessed.assessment, feedback),
            assessed.request,
            list(map(parse_log_entry, tabular_rows)),
            is_silent=record.is_silent,
        )


def _find_current_feedback(
    record: PatientRecord, assessment: Assessment | None, feedback: list[Feedback]
) -> Feedback | None:
    if not (assessment and feedback):
        return None
    last = feedback[-1]
    if last.assessment_id == assessment["id"]:
        return last
    row = assessment_repository.find_assessment(
        record.unit_of_work.connection, record.patient.source, last.assessment_id
    )
    return (
        last
        if row and row.kind == "prognosis" and is_same_advice(from_json(row.answer), assessment)
        else None
    )


def assess_record(record: PatientRecord, markers: Collection[str] | None = None) -> RecordAssessment:
    """Assess the record as of today, log that, and bring the worklist up to date.

    `markers` limits the candidate tests for this call. The same inputs get the same assessment.
    """
    purpose: Purpose = "record"
    if model_error := _get_model_error(record):
        update_recommendation(record, None)
        return RecordAssessment(None, model_error)
    try:
        policy = record.unit_of_work.context.model_registry.get_policy(record.artifact.name)
        available = tuple(record.artifact.model.marker_indices) if policy.markers is None else policy.markers
        if markers is not None and not set(available) <= set(markers):
            narrowed = tuple(marker for marker in available if marker in markers)
            policy, purpose = policy.model_copy(update={"markers": narrowed}), "ehr"
        request, calendar = build_record_request(record)
        assessed = _find_or_log_assessment(record, purpose, request, policy, calendar)
    except InputError as error:
        assessed = RecordAssessment(None, str(error))
    update_recommendation(record, assessed.assessment, is_narrowed=purpose == "ehr")
    return assessed


def _get_model_error(record: PatientRecord) -> str | None:
    """A model that is missing or damaged must not prevent reading the record or recording an outcome."""
    try:
        _ = record.artifact
    except NextmarkerError as error:
        return f"The patient's model is out of service. {error}"
    return None


def _assess_what_if(record: PatientRecord, what_if: WhatIf) -> RecordAssessment:
    check_results(record.artifact.model, what_if.measurements)
    result_keys = [(result.date or record.today, result.marker) for result in what_if.measurements]
    for index, result_key in enumerate(result_keys):
        if result_key in result_keys[:index]:
            raise InputError("A date has one result for each marker.", f"measurements.{index}.marker")
    for index, marker in enumerate(what_if.excluded):
        record.artifact.model.get_marker_index(marker, f"excluded.{index}")
    apply_covariate_changes(record.artifact.model, record.patient.covariates, what_if.covariates or {})
    try:
        request, calendar = build_record_request(record, what_if)
    except InputError as error:
        return RecordAssessment(None, str(error))
    policy = record.unit_of_work.context.model_registry.get_policy(record.artifact.name)
    return _find_or_log_assessment(record, "what-if", request, policy, calendar)


def _find_or_log_assessment(
    record: PatientRecord,
    purpose: Purpose,
    request: AssessmentRequest,
    policy: SitePolicy,
    calendar: Calendar,
) -> RecordAssessment:
    if record.is_silent:
        purpose = "silent"
    inputs = record, purpose, request, policy, calendar
    assessment = _find_reusable_assessment(*inputs) or _log_assessment(*inputs)
    if record.is_silent:
        return RecordAssessment(None, SILENT_REASON)
    return RecordAssessment(assessment, None, request)


def _find_reusable_assessment(
    record: PatientRecord,
    purpose: Purpose,
    request: AssessmentRequest,
    policy: SitePolicy,
    calendar: Calendar,
) -> Assessment | None:
    if record.results_changed:
        return None
    scope = AnswerScope(record.patient.source, {record.patient.id: 0})
    rows = assessment_repository.list_assessments(
        record.unit_of_work.connection, scope, purposes=[purpose], limit=1
    )
    last = rows[0] if rows else None
    inputs = serialize_inputs(record.artifact, request, policy, calendar)
    if last is None or any(getattr(last, name) != value for name, value in inputs.items()):
        return None
    record.unit_of_work.assessment_number = last.number
    return from_json(last.answer)


def _log_assessment(
    record: PatientRecord,
    purpose: Purpose,
    request: AssessmentRequest,
    policy: SitePolicy,
    calendar: Calendar,
) -> Assessment:
    unit_of_work = record.unit_of_work
    logged = compute_answer(
        unit_of_work.principal, record.patient.id, purpose, record.artifact, request, policy, calendar
    )
    numbers = assessment_repository.insert_assessments(unit_of_work.connection, [logged.row])
    unit_of_work.assessment_number = numbers[logged.row["id"]]
    return cast(Assessment, logged.answer)
