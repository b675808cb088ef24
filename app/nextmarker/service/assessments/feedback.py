"""Recording what a clinician did with a recommendation."""

from dataclasses import dataclass

from pydantic_core import from_json

from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories.assessments import AssessmentRow, FeedbackRow
from nextmarker.errors import ConflictError, StaleRevisionError
from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.assessments.history import Feedback, get_logged_row
from nextmarker.service.assessments.saving import record_unchanged
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.input_schemas import FeedbackEntry
from nextmarker.service.records.output_schemas import list_dated_results
from nextmarker.service.records.patient_record import PatientRecord
from nextmarker.service.records.stored_record import STALE_REVISION

ORDERED_FROM_CARD = "Reported as ordered on a card in the EHR."


@dataclass(frozen=True)
class SavedFeedback(Feedback):
    """`changed` is false if the command stored nothing."""

    changed: bool


def record_feedback(
    context: AppContext,
    principal: Principal,
    assessment_id: str,
    entry: FeedbackEntry,
    *,
    expected_revision: str | None = None,
    is_ordered: bool = False,
) -> SavedFeedback:
    """A repeat of the last response adds nothing. Declining a record's test takes it out of the advice.

    `is_ordered` is for a response that also says that the test was ordered.
    """
    with open_unit_of_work(context, principal, "record-feedback", CLINICAL_ROLES) as unit_of_work:
        row = get_logged_row(unit_of_work, assessment_id)
        if row.purpose == "what-if":
            raise ConflictError("A what-if is not a recommendation, so it cannot be accepted or declined.")
        has_record = unit_of_work.patient_number is not None
        record = PatientRecord(unit_of_work, row.patient_id) if row.patient_id and has_record else None
        if record:
            record.check_revision(expected_revision)
        elif expected_revision is not None:
            raise StaleRevisionError(STALE_REVISION)
        marker = (from_json(row.answer).get("next") or {}).get("marker")
        last = assessment_repository.find_last_feedback(unit_of_work.connection, row.number)
        is_repeat = last and (last.response, last.reason) == (entry.response, entry.reason)
        if record and marker and row.purpose != "request":
            if not is_ordered:
                is_state_changed = _apply_response(record, row, marker, entry)
            else:
                # An EHR may send feedback again, and that must not restore an order cancelled since.
                is_state_changed = not is_repeat and _apply_order(record, row, marker)
            if is_state_changed:
                assess_record(record)
                unit_of_work.assessment_number = row.number
        if last and is_repeat and not (record and record.is_changed):
            record_unchanged(unit_of_work)
            return SavedFeedback(*last, changed=False)
        new_row = FeedbackRow(
            assessment_id, context.get_current_time(), principal.name, marker, entry.response, entry.reason
        )
        assessment_repository.insert_feedback(unit_of_work.connection, row.number, new_row)
        if record:
            record.renew_revision()
        return SavedFeedback(*new_row, changed=True)


def _apply_response(record: PatientRecord, row: AssessmentRow, marker: str, entry: FeedbackEntry) -> bool:
    """Return whether the test's state changed. It does not if the test was ordered or done since `row`."""
    if entry.response == "accepted":
        return marker in record.patient.declined and record.set_test_state(
            marker, "cancelled", reason=entry.reason
        )
    if marker in record.patient.pending or _has_later_result(record, row, marker):
        return False
    return record.set_test_state(marker, "declined", reason=entry.reason)


def _apply_order(record: PatientRecord, row: AssessmentRow, marker: str) -> bool:
    return not _has_later_result(record, row, marker) and record.set_test_state(
        marker, "ordered", reason=ORDERED_FROM_CARD
    )


def _has_later_result(record: PatientRecord, row: AssessmentRow, marker: str) -> bool:
    """Whether the record has a result of `marker` dated after all that the assessment in `row` had."""
    calendar, measurements = from_json(row.calendar or "{}"), from_json(row.request)["measurements"]
    assessed_dates = [
        *(
            day
            for day, result in zip(calendar["dates"], measurements, strict=True)
            if result["marker"] == marker
        ),
        *(unused["date"] for unused in calendar["left_out"] if unused.get("marker") == marker),
    ]
    last_date = max(assessed_dates, default="")
    return any(
        result.marker == marker and str(day) > last_date for day, result in list_dated_results(record.visits)
    )
