"""Use cases on a patient's further ids, and on merges of duplicate records."""

from collections.abc import Iterator
from contextlib import contextmanager

from nextmarker.db.repositories import identifiers as identifier_repository
from nextmarker.errors import ConflictError, NotFoundError
from nextmarker.service.assessments.merging import Merge, merge_records, parse_merge, unmerge_records
from nextmarker.service.assessments.saving import record_unchanged
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.identifiers import add_identifier, remove_identifier
from nextmarker.service.records.input_schemas import MergeEntry
from nextmarker.service.records.lookup import find_patient
from nextmarker.service.records.output_schemas import Patient
from nextmarker.service.records.patient_record import PatientRecord


@contextmanager
def _open_record(
    context: AppContext, principal: Principal, action: str, patient_id: str
) -> Iterator[PatientRecord]:
    """Rejects a sign-in that is limited to one patient, since these commands would widen its access."""
    with open_unit_of_work(context, principal, action, CLINICAL_ROLES) as unit_of_work:
        principal.require_patient(None)
        record = PatientRecord(unit_of_work, patient_id)
        yield record
        if not record.is_changed:
            record_unchanged(unit_of_work)


def add_patient_identifier(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    other_id: str,
    system: str | None = None,
    *,
    expected_revision: str | None = None,
) -> Patient:
    with _open_record(context, principal, "add-identifier", patient_id) as record:
        record.check_revision(expected_revision)
        add_identifier(record, other_id, system)
        return record.patient


def remove_patient_identifier(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    other_id: str,
    *,
    expected_revision: str | None = None,
) -> Patient:
    with _open_record(context, principal, "remove-identifier", patient_id) as record:
        record.check_revision(expected_revision)
        remove_identifier(record, other_id)
        return record.patient


def merge_patients(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    entry: MergeEntry,
    *,
    expected_revision: str | None = None,
) -> tuple[Merge, Patient]:
    """`patient_id` survives. A repeat changes nothing, and returns the first merge."""
    with _open_record(context, principal, "merge-patients", patient_id) as survivor:
        unit_of_work = survivor.unit_of_work
        if entry.duplicate in survivor.patient.list_ids():
            for row in identifier_repository.list_merges(unit_of_work.connection, survivor.number):
                if row.undone_at is None and entry.duplicate in row.changes["ids"]:
                    return parse_merge(row), survivor.patient
            raise ConflictError("Both ids identify the same record.")
        survivor.check_revision(expected_revision)  # Not before: a retry has the old revision.
        duplicate_row = find_patient(unit_of_work, entry.duplicate)
        unit_of_work.patient_number = survivor.number
        if duplicate_row is None:
            raise NotFoundError("No patient has the id in `duplicate`.")
        duplicate = PatientRecord(unit_of_work, entry.duplicate, duplicate_row)
        return merge_records(survivor, duplicate, entry.reason, entry.allow_conflicts), survivor.patient


def unmerge_patients(
    context: AppContext,
    principal: Principal,
    patient_id: str,
    duplicate_id: str,
    reason: str,
    *,
    expected_revision: str | None = None,
) -> tuple[Merge, Patient]:
    with _open_record(context, principal, "unmerge-patients", patient_id) as survivor:
        survivor.check_revision(expected_revision)
        return unmerge_records(survivor, duplicate_id, reason), survivor.patient


def list_merges(context: AppContext, principal: Principal, patient_id: str) -> list[Merge]:
    """Oldest first, with those that were undone."""
    with open_unit_of_work(context, principal, "list-merges", CLINICAL_ROLES, writes=False) as unit_of_work:
        number = PatientRecord(unit_of_work, patient_id).number
        return list(map(parse_merge, identifier_repository.list_merges(unit_of_work.connection, number)))
