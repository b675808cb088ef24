"""Removes an erased duplicate's values from the records that it was once merged into."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection

from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories import identifiers as identifier_repository
from nextmarker.db.repositories import patient_changes as change_repository
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.db.repositories.patient_changes import ChangeRow
from nextmarker.service.assessments.merging import MergeChanges

# These follow from the visits and test events of both records.
DERIVED_FIELDS = frozenset({"baseline_date", "pending", "declined"})


def erase_merged_values(connection: Connection, source: str, erased_ids: Collection[str]) -> int:
    """Call it before the records are deleted. Returns the count of deleted answers."""
    answer_count = 0
    numbers = identifier_repository.list_record_numbers(connection, source, erased_ids)
    while numbers:
        for survivor_number, row in identifier_repository.list_undone_merges(connection, numbers.pop()):
            changes = MergeChanges(**row.changes)
            if set(changes.ids).isdisjoint(erased_ids):
                continue
            identifier_repository.delete_merge(connection, row.number)
            answer_count += _erase_from_survivor(connection, source, survivor_number, changes)
            numbers.append(survivor_number)  # It may have been merged onward while it had the values.
    return answer_count


def _erase_from_survivor(connection: Connection, source: str, number: int, changes: MergeChanges) -> int:
    start, end = changes.start_position, changes.end_position
    assert end is not None
    survivor_id = patient_repository.find_id(connection, number) or ""
    # A concurrent visit could take an answer that is deleted below as the base of its delta.
    patient_repository.find_patient(connection, source, survivor_id, for_update=True)
    for row in change_repository.list_changes(connection, number, start.change_number, end.change_number):
        before, after = _remove_values(row.before, changes), _remove_values(row.after, changes)
        change_repository.replace_values(connection, ChangeRow(row.number, before, after))
    for merge in identifier_repository.list_merges(connection, number):
        other = MergeChanges(**merge.changes)
        if start.change_number < other.start_position.change_number < end.change_number:
            other.before, other.after = (_remove_items(item, changes) for item in (other.before, other.after))
            identifier_repository.update_merge(
                connection, merge.number, changes=other.model_dump(mode="json")
            )
    scope = AnswerScope(source, {survivor_id: start.answer_number})
    return assessment_repository.delete_record_assessments(connection, scope, end.answer_number)


def _remove_values(values: dict[str, Any], changes: MergeChanges) -> dict[str, Any]:
    """`values` without the fields that the merge filled or that derive from the duplicate's history."""
    fields = (changes.before.keys() - {"covariates", "excluded"}) | DERIVED_FIELDS
    if "death_date" in fields:
        fields |= {"outcome"}  # A death is also stored as the outcome.
    if "baseline_date" in changes.before:
        fields |= {"baseline_is_inferred"}
    return _remove_items({name: value for name, value in values.items() if name not in fields}, changes)


def _remove_items(values: dict[str, Any], changes: MergeChanges) -> dict[str, Any]:
    """`values` without the covariates and exclusions that the merge added."""
    remaining = dict(values)
    if "covariates" in values and "covariates" in changes.before:
        added = changes.after["covariates"].items() - changes.before["covariates"].items()
        remaining["covariates"] = dict(item for item in values["covariates"].items() if item not in added)
    if "excluded" in values and "excluded" in changes.before:
        added_markers = set(changes.after["excluded"]) - set(changes.before["excluded"])
        remaining["excluded"] = [marker for marker in values["excluded"] if marker not in added_markers]
    return remaining
