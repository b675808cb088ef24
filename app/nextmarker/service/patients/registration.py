"""Registering, finding and correcting patients."""

from dataclasses import dataclass
from typing import Any

from nextmarker.errors import ConflictError, InputError, StaleRevisionError
from nextmarker.service.assessments.saving import finish_patient_command, record_unchanged
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.pagination import PAGE_SIZE, Page
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.patients.search import DuplicateWarning, query_duplicates, search_patients
from nextmarker.service.records.covariates import apply_covariate_changes
from nextmarker.service.records.input_schemas import (
    Availability,
    Outcome,
    PatientCorrection,
    Registration,
    TestStateEntry,
)
from nextmarker.service.records.lookup import find_patient
from nextmarker.service.records.output_schemas import Patient, Revisions, SavedPatient
from nextmarker.service.records.patient_record import (
    PatientRecord,
    create_patient_if_absent,
)
from nextmarker.service.records.stored_record import STALE_REVISION


@dataclass(frozen=True)
class RegisteredPatient(Patient):
    warnings: list[DuplicateWarning]
    """For a new patient, those already registered who may be the same person."""


def register_patient(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    entry: Registration,
    new_only: bool = False,
    *,
    expected_revision: str | None = None,
) -> tuple[RegisteredPatient, bool]:
    """Also returns whether the patient is new. A repeat changes no date that was set explicitly."""
    with open_unit_of_work(context, principal, "register-patient", CLINICAL_ROLES) as unit_of_work:
        if expected_revision is not None and find_patient(unit_of_work, patient_id) is None:
            raise StaleRevisionError(STALE_REVISION)
        created = create_patient_if_absent(unit_of_work, patient_id, entry)
        record = PatientRecord(unit_of_work, patient_id)
        if created:
            warnings = query_duplicates(unit_of_work, patient_id, entry)
            return RegisteredPatient(**vars(record.patient), warnings=warnings), True
        if new_only:
            raise ConflictError("A patient with that id is already registered.")
        record.check_revision(expected_revision)
        patient, values = record.patient, entry.model_dump(exclude={"covariates"}, exclude_none=True)
        for field in ("birth_date",) if patient.baseline_is_inferred else ("birth_date", "baseline_date"):
            if field in values and getattr(patient, field) != values[field]:
                raise ConflictError(
                    f"This patient has another {field}. It changes only by a correction, with a reason."
                )
        record.update_patient(None, **values)
        covariates = apply_covariate_changes(record.find_model(), patient.covariates, entry.covariates or {})
        if not patient.covariates.items() <= covariates.items():
            raise ConflictError(
                "This patient has other covariates. They change only by a correction, with a reason."
            )
        record.update_patient(None, covariates=covariates)
        if not record.is_changed:
            record_unchanged(unit_of_work)
        else:
            unit_of_work.action = "correct-patient"
            finish_patient_command(record)
        return RegisteredPatient(**vars(record.patient), warnings=[]), False


def read_patient(context: AppContext, principal: Principal, patient_id: str) -> Patient:
    with open_unit_of_work(context, principal, "read-patient", CLINICAL_ROLES, writes=False) as unit_of_work:
        return PatientRecord(unit_of_work, patient_id).patient


def list_patients(
    context: AppContext,
    principal: Principal,
    search: str = "",
    after: int | None = None,
    limit: int = PAGE_SIZE,
) -> Page[Patient]:
    """Newest first, or with `search` the best matches first."""
    with open_unit_of_work(context, principal, "list-patients", CLINICAL_ROLES, writes=False) as unit_of_work:
        principal.require_patient(None)
        return search_patients(unit_of_work.connection, principal.source, search, after, limit)


def correct_patient(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    correction: PatientCorrection,
    *,
    expected_revision: str | None = None,
) -> SavedPatient:
    values = {
        name: getattr(correction, name) for name in correction.model_fields_set - {"reason", "covariates"}
    }
    if correction.birth_date is None:
        values.pop("birth_date", None)
    with open_unit_of_work(context, principal, "correct-patient", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        if "covariates" in correction.model_fields_set:
            changes = (
                dict.fromkeys(record.patient.covariates)
                if correction.covariates is None
                else correction.covariates
            )
            values["covariates"] = apply_covariate_changes(
                record.find_model(), record.patient.covariates, changes
            )
        record.update_patient(correction.reason, **values)
        return finish_patient_command(record)


def set_availability(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    entry: Availability,
    *,
    expected_revision: str | None = None,
) -> SavedPatient:
    """A marker that leaves `pending` or `declined` is cancelled."""
    markers_by_field = entry.model_dump(exclude={"reason"}, exclude_none=True)
    for index, marker in enumerate(entry.declined or ()):
        if marker in (entry.pending or ()):
            raise InputError("A test cannot be both pending and declined.", f"declined.{index}")
    with open_unit_of_work(context, principal, "set-tests", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        for name, markers in markers_by_field.items():
            for index, marker in enumerate(markers):
                if marker not in getattr(record.patient, name):
                    record.artifact.model.get_marker_index(marker, f"{name}.{index}")
        if entry.excluded is not None:
            record.update_patient(entry.reason, excluded=sorted(set(entry.excluded)))
        for marker in entry.pending or ():
            record.set_test_state(marker, "ordered", reason=entry.reason)
        for marker in entry.declined or ():
            record.set_test_state(marker, "declined", reason=entry.reason)
        for name in markers_by_field.keys() - {"excluded"}:
            for marker in sorted(set(getattr(record.patient, name)) - set(markers_by_field[name])):
                record.set_test_state(marker, "cancelled", reason=entry.reason)
        return finish_patient_command(record)


def set_test_state(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    marker: str,
    entry: TestStateEntry,
    *,
    expected_revision: str | None = None,
) -> SavedPatient:
    with open_unit_of_work(context, principal, "set-tests", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        if marker not in record.test_states:
            record.artifact.model.get_marker_index(marker, "marker")
        record.set_test_state(marker, entry.state, entry.date, entry.reason)
        return finish_patient_command(record)


def record_outcome(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    outcome: Outcome,
    *,
    expected_revision: str | None = None,
) -> SavedPatient:
    with open_unit_of_work(context, principal, "record-outcome", CLINICAL_ROLES) as unit_of_work:
        record = PatientRecord(unit_of_work, patient_id)
        record.check_revision(expected_revision)
        record.update_patient(None, **_combine_outcomes(record.patient, outcome))
        return finish_patient_command(record)


def _combine_outcomes(patient: Patient, outcome: Outcome) -> dict[str, Any]:
    """The fields that record `outcome`. A diagnosis and a death are both kept, in either order of entry."""
    stored = patient.outcome
    if stored is None or stored == outcome:
        return {"outcome": outcome}
    if outcome.kind == "death" and stored.kind != "death" and patient.death_date in (None, outcome.date):
        return {"death_date": outcome.date}
    if stored.kind == "death" and outcome.kind == "dementia":
        return {"outcome": outcome, "death_date": stored.date}
    raise ConflictError("This patient has another outcome. It changes only by a correction, with a reason.")


def read_revisions(context: AppContext, principal: Principal, patient_id: str) -> Revisions:
    with open_unit_of_work(
        context, principal, "read-revisions", CLINICAL_ROLES, writes=False
    ) as unit_of_work:
        return PatientRecord(unit_of_work, patient_id).read_revisions()
