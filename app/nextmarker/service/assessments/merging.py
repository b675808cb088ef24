"""Merges a duplicate record into the surviving one, and undoes that, each in the caller's transaction.

Visits and test events move with all their revisions, so a later correction returns with them. The duplicate's
own row stays unchanged.
"""

import datetime as dt
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories import identifiers as identifier_repository
from nextmarker.db.repositories import patient_changes as change_repository
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.repositories import search as search_repository
from nextmarker.db.repositories import worklist as worklist_repository
from nextmarker.db.repositories.audit import INSERT_AUDIT
from nextmarker.db.repositories.identifiers import MergeRow
from nextmarker.db.repositories.sessions import delete_patient_sessions
from nextmarker.db.repositories.worklist import RecommendationRow
from nextmarker.errors import ConflictError, InputError, NotFoundError
from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.core.unit_of_work import build_audit_row
from nextmarker.service.records.contradictions import find_contradictions
from nextmarker.service.records.identifiers import check_identifier_count
from nextmarker.service.records.merge_rules import (
    MergeConflict,
    combine_details,
    find_repeated_results,
    revert_details,
)
from nextmarker.service.records.output_schemas import Identifier, RecordedResult
from nextmarker.service.records.patient_record import MAX_REVISIONS, PatientRecord

MERGED_REASON = "Merged with a duplicate record."
UNMERGED_REASON = "The merge with another record was undone."


@dataclass(frozen=True)
class Merge:
    """In each of the `conflicts`, the surviving record's value stands."""

    duplicate: str
    merged_at: dt.datetime
    merged_by: str
    reason: str
    conflicts: list[MergeConflict]
    undone_at: dt.datetime | None


class LogPosition(BaseModel):
    """The highest numbers among a record's logged answers and among its `patient_changes`."""

    answer_number: int
    change_number: int


class MergeChanges(BaseModel):
    """The value of `patient_merges.changes`."""

    ids: list[str]
    visit_ids: list[str]
    test_event_numbers: list[int]
    dropped_results: dict[str, list[RecordedResult]]
    """By visit id: the duplicate's results of a marker and date that the survivor had too."""
    before: dict[str, Any]
    after: dict[str, Any]
    recommendation: RecommendationRow | None
    start_position: LogPosition
    end_position: LogPosition | None = None
    """The survivor's rows between both positions may have the duplicate's values. See `merge_erasure`."""


def parse_merge(row: MergeRow) -> Merge:
    conflicts = [MergeConflict(**values) for values in row.conflicts]
    return Merge(row.duplicate_id, row.merged_at, row.merged_by, row.reason, conflicts, row.undone_at)


def merge_records(
    survivor: PatientRecord, duplicate: PatientRecord, reason: str, allow_contradictions: bool = False
) -> Merge:
    """Unless `allow_contradictions`, raises ConflictError if the records disagree on any fact."""
    if survivor.number == duplicate.number:
        raise ConflictError("Both ids identify the same record.")
    if len(survivor.revisions) + len(duplicate.revisions) > MAX_REVISIONS:
        raise InputError(f"A record holds at most {MAX_REVISIONS} visits and corrections.")
    check_identifier_count(len(survivor.patient.identifiers) + len(duplicate.patient.list_ids()))
    before, after, conflicts = combine_details(survivor.patient, duplicate.patient)
    dropped_results, result_conflicts = find_repeated_results(survivor.visits, duplicate.visits)
    conflicts += result_conflicts + _find_new_contradictions(survivor, duplicate, after)
    if conflicts and not allow_contradictions:
        fields = ", ".join(dict.fromkeys(conflict.field for conflict in conflicts))
        raise ConflictError(
            f"The records disagree on: {fields}. Correct them first, or set `allow_conflicts` to keep the "
            "surviving record's values."
        )

    unit_of_work, source = survivor.unit_of_work, survivor.patient.source
    connection = unit_of_work.connection
    changes = MergeChanges(
        ids=duplicate.patient.list_ids(),
        visit_ids=list(dict.fromkeys(visit.id for visit in duplicate.revisions)),
        test_event_numbers=identifier_repository.list_test_event_numbers(connection, duplicate.number),
        dropped_results=dropped_results,
        before=to_jsonable_python(before),
        after=to_jsonable_python(after),
        recommendation=worklist_repository.find_recommendation(connection, duplicate.number),
        start_position=_find_log_position(survivor),
    )
    for visit in duplicate.visits:
        if visit.id in dropped_results:
            results = [result for result in visit.measurements if result not in dropped_results[visit.id]]
            duplicate.replace_results(visit, results, MERGED_REASON)
    identifier_repository.move_history(
        connection, duplicate.number, survivor.number, changes.visit_ids, changes.test_event_numbers
    )
    worklist_repository.replace_recommendation(connection, source, duplicate.number, None)
    search_repository.delete_terms(connection, duplicate.number)
    patient_repository.update_patient(connection, duplicate.number, merged_into=survivor.number)

    duplicate_id, thresholds = duplicate.patient.id, duplicate.answer_scope.thresholds
    identifier_repository.move_identifiers(connection, source, changes.ids, survivor.number)
    identifier_repository.insert_identifier(
        connection, source, duplicate_id, survivor.number, thresholds[duplicate_id]
    )
    merged_identifiers = [Identifier(duplicate_id), *duplicate.patient.identifiers]
    identifiers = survivor.patient.identifiers + [
        replace(other, is_merged=True) for other in merged_identifiers
    ]
    survivor.reload_history(MERGED_REASON)
    survivor.update_patient(MERGED_REASON, allow_contradictions=True, identifiers=identifiers, **after)

    merge = Merge(
        duplicate_id,
        unit_of_work.context.get_current_time(),
        unit_of_work.principal.name,
        reason,
        conflicts,
        None,
    )
    identifier_repository.insert_merge(
        connection,
        patient_number=survivor.number,
        duplicate_number=duplicate.number,
        duplicate_id=duplicate_id,
        merged_at=merge.merged_at,
        merged_by=merge.merged_by,
        reason=reason,
        conflicts=to_jsonable_python(conflicts),
        changes=changes.model_dump(mode="json"),
    )
    _finish_command("merge-patients", survivor, duplicate)
    return merge


def unmerge_records(survivor: PatientRecord, duplicate_id: str, reason: str) -> Merge:
    """Whatever was added to the record after the merge stays with `survivor`."""
    unit_of_work, source = survivor.unit_of_work, survivor.patient.source
    connection = unit_of_work.connection
    rows = identifier_repository.list_merges(connection, survivor.number)
    row = next((row for row in rows if row.duplicate_id == duplicate_id and row.undone_at is None), None)
    if row is None:
        raise NotFoundError("No record with that primary id is merged directly into this one.")
    changes = MergeChanges(**row.changes)
    duplicate = PatientRecord(
        unit_of_work, duplicate_id, patient_repository.load_merged_patient(connection, source, duplicate_id)
    )

    identifier_repository.move_history(
        connection, survivor.number, duplicate.number, changes.visit_ids, changes.test_event_numbers
    )
    identifier_repository.delete_identifier(connection, source, duplicate_id)
    identifier_repository.move_identifiers(connection, source, changes.ids, duplicate.number)
    survivor.reload_history(UNMERGED_REASON)
    survivor.update_patient(
        f"{UNMERGED_REASON} {reason}",
        allow_contradictions=True,
        identifiers=[other for other in survivor.patient.identifiers if other.id not in changes.ids],
        **revert_details(survivor.patient, changes.before, changes.after),
    )

    patient_repository.update_patient(connection, duplicate.number, merged_into=None)
    worklist_repository.replace_recommendation(connection, source, duplicate.number, changes.recommendation)
    latest_revisions = {visit.id: visit for visit in duplicate.revisions}
    for visit_id, dropped_results in changes.dropped_results.items():
        visit = latest_revisions[visit_id]
        if not visit.retracted or visit.reason == MERGED_REASON:
            markers = {result.marker for result in visit.measurements}
            restored = [result for result in dropped_results if result.marker not in markers]
            duplicate.replace_results(visit, visit.measurements + restored, UNMERGED_REASON)
    duplicate.reload_history(UNMERGED_REASON)
    duplicate.update_search_index()
    assess_record(duplicate)

    undone_at = unit_of_work.context.get_current_time()
    changes.end_position = _find_log_position(survivor)
    identifier_repository.update_merge(
        connection, row.number, undone_at=undone_at, changes=changes.model_dump(mode="json")
    )
    _finish_command("unmerge-patients", survivor, duplicate)
    # A session launched under the duplicate's id is bound to the survivor, who may be another person.
    delete_patient_sessions(connection, survivor.number)
    return parse_merge(row._replace(undone_at=undone_at))


def _find_log_position(record: PatientRecord) -> LogPosition:
    connection = record.unit_of_work.connection
    return LogPosition(
        answer_number=assessment_repository.find_last_number(connection, record.answer_scope) or 0,
        change_number=change_repository.find_last_number(connection, record.number) or 0,
    )


def _find_new_contradictions(
    survivor: PatientRecord, duplicate: PatientRecord, details: dict[str, Any]
) -> list[MergeConflict]:
    patient = replace(survivor.patient, **details)
    if "baseline_date" in details:
        patient = replace(patient, baseline_is_inferred=False)
    tolerated = {*survivor.contradictions, *duplicate.contradictions}
    contradictions = find_contradictions(patient, survivor.visits + duplicate.visits)
    kinds = dict.fromkeys(
        contradiction.kind for contradiction in contradictions if contradiction not in tolerated
    )
    return [MergeConflict(kind) for kind in kinds]


def _finish_command(action: str, survivor: PatientRecord, duplicate: PatientRecord) -> None:
    """Reassess `survivor`, and give each record's audit trail one entry for `action`."""
    unit_of_work = survivor.unit_of_work
    unit_of_work.patient_number, unit_of_work.assessment_number = survivor.number, None
    assess_record(survivor)
    details = {"survivor_number": survivor.number, "duplicate_number": duplicate.number}
    numbers = [duplicate.number]
    if unit_of_work.action == action:
        unit_of_work.details = details
    else:
        numbers.append(survivor.number)
    row = build_audit_row(unit_of_work.principal, action, "allowed") | {"details": details}
    unit_of_work.connection.execute(INSERT_AUDIT, [row | {"patient_number": number} for number in numbers])
