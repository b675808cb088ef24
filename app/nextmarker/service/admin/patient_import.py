"""Imports a batch of existing patients, each in one transaction."""

from contextlib import suppress

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.erasures import has_tombstone
from nextmarker.db.repositories import reassessments as job_repository
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.errors import ConflictError, InputError
from nextmarker.service.assessments.saving import finish_patient_command
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ADMIN_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.import_rules import apply_import, iterate_problems
from nextmarker.service.records.import_schemas import (
    ImportBatch,
    ImportedPatient,
    ImportProblem,
    ImportResult,
    ImportResults,
)
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.lookup import find_patient, resolve_prognosis_model
from nextmarker.service.records.patient_record import PatientRecord, create_patient

# Each new patient postpones the assessment of all, so that it does not compete with the import.
REASSESSMENT_DELAY_SECONDS = 10.0
ERASED_MESSAGE = "Skipped: this patient was erased. To import them, register them first."


class _RollbackError(Exception):
    """Rolls a patient's transaction back without auditing a rejection."""


def import_patients(context: AppContext, principal: Principal, batch: ImportBatch) -> ImportResults:
    """A rejected patient is not stored, and does not affect the others."""
    action = "check-import" if batch.dry_run else "import-patients"
    with open_unit_of_work(context, principal, action, ADMIN_ROLES, writes=False) as unit_of_work:
        artifact = resolve_prognosis_model(unit_of_work, batch.model)
        unit_of_work.details = {"patients": len(batch.patients)}
    return ImportResults(
        [_import_patient(context, principal, batch, artifact, entry) for entry in batch.patients]
    )


def _import_patient(
    context: AppContext,
    principal: Principal,
    batch: ImportBatch,
    artifact: Artifact[PrognosisModel],
    entry: ImportedPatient,
) -> ImportResult:
    try:
        with (
            suppress(_RollbackError),
            open_unit_of_work(context, principal, "import-patient", ADMIN_ROLES) as unit_of_work,
        ):
            row = find_patient(unit_of_work, entry.id)
            if row is None and _is_erased(unit_of_work, entry):
                result = ImportResult("erased", [ImportProblem("id", ERASED_MESSAGE)])
            else:
                result = _write_patient(unit_of_work, batch.model, artifact, entry, row)
            if batch.dry_run or result.status in ("unchanged", "erased"):
                raise _RollbackError
            if result.status == "created":
                job_repository.restart_job(unit_of_work.connection, batch.model, REASSESSMENT_DELAY_SECONDS)
    except (InputError, ConflictError) as error:
        problems = list(iterate_problems(entry, artifact.model, context.get_today()))
        if not any(problem.message in str(error) for problem in problems):
            problems.append(ImportProblem(getattr(error, "field", None), str(error)))
        return ImportResult("rejected", problems)
    return result


def _is_erased(unit_of_work: UnitOfWork, entry: ImportedPatient) -> bool:
    patient_ids = [entry.id, *(identifier.id for identifier in entry.identifiers)]
    return has_tombstone(unit_of_work.connection, unit_of_work.principal.source, patient_ids)


def _write_patient(
    unit_of_work: UnitOfWork,
    reference: str,
    artifact: Artifact[PrognosisModel],
    entry: ImportedPatient,
    row: PatientRow | None,
) -> ImportResult:
    registration = Registration(
        birth_date=entry.birth_date,
        model=reference,
        name=entry.name,
        baseline_date=entry.baseline_date,
        covariates=entry.covariates,
    )
    new_row = None if row else create_patient(unit_of_work, entry.id, registration, artifact.model)
    record, is_new = PatientRecord(unit_of_work, entry.id, row or new_row), new_row is not None
    if any(other.is_merged and other.id == entry.id for other in record.patient.identifiers):
        # The merge decided which of this record's facts the surviving one has.
        return ImportResult("unchanged", [ImportProblem("id", "Skipped: merged into another record.")])
    if record.patient.model == reference:
        record.artifact = artifact  # Saves a query and a directory listing for each patient.
    if is_new:  # Saves three statements: it has no history, and its revision is already new.
        record.revisions, record.test_events, record.is_changed = [], [], True
    problems = apply_import(record, entry, is_new=is_new)
    if is_new:
        if not record.patient.identifiers:  # Adding one has already indexed the patient.
            record.update_search_index()
        return ImportResult("created", problems)
    if not record.is_changed:
        return ImportResult("unchanged", problems)
    finish_patient_command(record)  # Immediately, since the worklist may show its earlier advice.
    return ImportResult("updated", problems)
