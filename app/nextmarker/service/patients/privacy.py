"""Erasure of one person's data."""

from contextlib import suppress

from sqlalchemy import Connection

from nextmarker.db.erasures import compute_bucket, insert_tombstones, lock_bucket, record_cutoffs
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories import identifiers as identifier_repository
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.errors import NotFoundError, UnavailableError
from nextmarker.service.assessments.merge_erasure import erase_merged_values
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ADMIN_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.lookup import (
    UNKNOWN_PATIENT_MESSAGE,
    find_answer_scope,
)

# Covers the answers that are requested between the erasure's last statement and its response.
CUTOFF_MARGIN_SECONDS = 5.0
# The scrub of a larger SQLite file finishes in the background.
SCRUB_WAIT_SECONDS = 2.0


def erase_patient(context: AppContext, principal: Principal, patient_id: str) -> None:
    """Deletes the record, those merged into it, and every answer filed under any of their ids."""
    with open_unit_of_work(context, principal, "erase-patient", ADMIN_ROLES) as unit_of_work:
        scope = find_answer_scope(unit_of_work, patient_id)
        connection, source, patient_ids = unit_of_work.connection, scope.source, list(scope.thresholds)
        for bucket in sorted({compute_bucket(source, other_id) for other_id in patient_ids}):
            lock_bucket(connection, bucket)
        answer_count = assessment_repository.delete_assessments(connection, scope)
        if unit_of_work.patient_number is not None:
            answer_count += erase_merged_values(connection, source, patient_ids)
            answer_count += _erase_answers_of_removed_identifiers(connection, source, patient_ids)
            patient_repository.delete_patients(connection, source, patient_ids)
            # Not without a record: that id may be mistyped, and belong to a future patient.
            insert_tombstones(connection, source, patient_ids)
        elif not answer_count:
            raise NotFoundError(UNKNOWN_PATIENT_MESSAGE)
        unit_of_work.details = {"assessments": answer_count}
        record_cutoffs(connection, source, patient_ids, CUTOFF_MARGIN_SECONDS)
        context.scrubber.record_request(connection)
    context.scrubber.trigger_scrub(SCRUB_WAIT_SECONDS)
    # Requests that arrive after the response are new. If this write fails, the margin expires anyway.
    with suppress(UnavailableError), context.database.open_write_transaction() as connection:
        record_cutoffs(connection, source, patient_ids)


def _erase_answers_of_removed_identifiers(connection: Connection, source: str, patient_ids: list[str]) -> int:
    """Earlier and later answers under a removed identifier stay, since they may be another person's."""
    numbers = identifier_repository.list_record_numbers(connection, source, patient_ids)
    return sum(
        assessment_repository.delete_assessments(
            connection, AnswerScope(source, {row.id: row.last_earlier_answer}), row.last_answer
        )
        for row in identifier_repository.list_removed_identifiers(connection, numbers)
    )
