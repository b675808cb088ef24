"""Keeps a patient's advised test or review up to date. The worklist lists these rows."""

import datetime as dt
from collections.abc import Collection
from dataclasses import replace

from nextmarker.clinical.prognosis.horizon import WorkUp, compute_horizon_end
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.result import Assessment
from nextmarker.clinical.prognosis.timeline import add_years, compute_years_between
from nextmarker.db.repositories import worklist as worklist_repository
from nextmarker.db.repositories.worklist import RecommendationRow
from nextmarker.service.core.silent_settings import load_latest_settings
from nextmarker.service.records.output_schemas import (
    Recommendation,
    get_last_confirmation_date,
    list_dated_results,
)
from nextmarker.service.records.patient_record import PatientRecord


def find_work_up(record: PatientRecord, model: PrognosisModel) -> WorkUp:
    """The current work-up. It starts at the baseline, or at the later confirmation that `model` selects."""
    baseline = record.patient.baseline_date or record.today
    dates_by_time = {
        compute_years_between(baseline, visit.undiagnosed_at): visit.undiagnosed_at
        for visit in record.visits
        if visit.undiagnosed_at and visit.undiagnosed_at > baseline
    }
    origin = model.find_origin(sorted(dates_by_time))
    return WorkUp(baseline, dates_by_time[origin] if origin else baseline, model.horizon)


def get_last_day(record: PatientRecord, model: PrognosisModel) -> dt.date:
    """The last day for which `model` can advise on this patient in the current work-up."""
    return compute_horizon_end(find_work_up(record, model).origin_date, model.horizon or model.max_time)


def is_confirmed_past_horizon(record: PatientRecord, model: PrognosisModel) -> bool:
    confirmation_date = get_last_confirmation_date(record.visits)
    return confirmation_date is not None and confirmation_date >= get_last_day(record, model)


def find_missed_date(record: PatientRecord, excluded: Collection[str]) -> dt.date | None:
    """The last visit at which the advised test was due, while a late patient is still nearest to it.

    Replanned a few days late, the test would conflict with the next visit's, or fall after the schedule's
    end. A patient who is always a little late would then never be tested.
    """
    patient, advised, schedule = record.patient, record.recommendation, record.artifact.model.schedule
    if advised is None or patient.pending or advised.planned_date >= record.today:
        return None
    if advised.marker in (None, *excluded, *patient.excluded, *patient.declined):
        return None
    origin_date, missed_date = find_work_up(record, record.artifact.model).origin_date, advised.planned_date
    # A later visit was missed too, even if nobody opened the record in time to plan for it.
    last_visit = compute_years_between(origin_date, record.today) // schedule.step * schedule.step
    if not schedule.has_ended(last_visit):
        missed_date = max(missed_date, add_years(origin_date, last_visit))
    return missed_date if compute_years_between(missed_date, record.today) < schedule.step / 2 else None


def find_overdue_review_date(record: PatientRecord) -> dt.date | None:
    """The date of an advised review that is overdue. Only a later visit completes it."""
    review = record.recommendation
    if review is None or review.marker or review.assessment_id is None or record.has_later_visit:
        return None
    return (
        review.due_date
        if (record.patient.baseline_date or record.today) <= review.due_date < record.today
        else None
    )


def update_recommendation(
    record: PatientRecord, assessment: Assessment | None, is_narrowed: bool = False
) -> None:
    """An assessment that `is_narrowed` to an EHR's markers replaces the advice only after a change.

    Otherwise the worklist would alternate between the full and the narrowed advice.
    """
    if record.is_silent:
        _update_silently(record)
        return
    previous = record.recommendation
    if previous and assessment and is_narrowed and not _have_inputs_changed(record):
        return
    current = _compute_recommendation(record, previous, assessment)
    if current == previous:
        return
    row = RecommendationRow(**vars(current)) if current else None
    worklist_repository.replace_recommendation(
        record.unit_of_work.connection, record.patient.source, record.number, row
    )
    record.recommendation = current


def _update_silently(record: PatientRecord) -> None:
    """Delete the entry, unless other replicas are live already: then a change makes it a review."""
    connection, patient, row = record.unit_of_work.connection, record.patient, None
    record.recommendation = None
    latest = load_latest_settings(connection, record.unit_of_work.context.settings.silent)
    if not (patient.outcome or latest.covers(patient.source, patient.model)):
        if not _have_inputs_changed(record):
            return
        row = worklist_repository.build_due_review(record.today)
    worklist_repository.replace_recommendation(connection, patient.source, record.number, row)


def _have_inputs_changed(record: PatientRecord) -> bool:
    return record.visits_changed or bool(record.changed_fields - {"name"})


def _compute_recommendation(
    record: PatientRecord, previous: Recommendation | None, assessment: Assessment | None
) -> Recommendation | None:
    model = record.find_model()
    if record.patient.outcome or (model and is_confirmed_past_horizon(record, model)):
        return None
    if model is None:
        return _compute_without_model(record, previous)
    last_day = get_last_day(record, model)
    if assessment is None:
        # The outcome is all that is left to establish. An entry that was already due stays as overdue.
        due_date = min(previous.due_date, last_day) if previous and record.today > last_day else last_day
        return _build_review(record, previous, due_date, last_day, None)
    if record.patient.pending:
        # `next` is only the fallback for an awaited result. This review catches one that never arrives.
        return _build_review(record, previous, last_day, last_day, None)
    if test := assessment["next"]:
        planned_date = dt.date.fromisoformat(test["date"])
        due_date = max(planned_date, record.today)
        advised = Recommendation(
            test["marker"],
            min(planned_date, record.today),
            due_date,
            planned_date,
            last_day,
            assessment["id"],
        )
        if previous and _is_same_test(record, previous, advised):
            return replace(
                advised, advised_date=previous.advised_date, due_date=min(due_date, previous.due_date)
            )
        if previous and planned_date <= record.today and not _have_inputs_changed(record):
            # Only the date or the model has changed, so the patient is as overdue as before.
            return replace(advised, due_date=min(due_date, previous.due_date))
        return advised
    if review_date := assessment.get("review_date"):
        return _build_review(record, previous, dt.date.fromisoformat(review_date), last_day, assessment["id"])
    return None


def _compute_without_model(record: PatientRecord, previous: Recommendation | None) -> Recommendation | None:
    """Keep `previous` while the model is unavailable, or advise a review if the record has invalidated it."""
    patient = record.patient
    is_withdrawn = (
        previous
        and previous.marker
        and (patient.pending or previous.marker in (*patient.excluded, *patient.declined))
    )
    if not (record.results_changed or is_withdrawn):
        return previous
    due_date = min(previous.due_date, record.today) if previous else record.today
    return _build_review(record, previous, due_date, previous.lapses_after if previous else due_date, None)


def _build_review(
    record: PatientRecord,
    previous: Recommendation | None,
    due_date: dt.date,
    last_day: dt.date,
    assessment_id: str | None,
) -> Recommendation:
    is_same = previous and previous.marker is None and previous.due_date == due_date
    advised_date = previous.advised_date if previous and is_same else record.today
    return Recommendation(None, advised_date, due_date, due_date, last_day, assessment_id)


def _is_same_test(record: PatientRecord, previous: Recommendation, advised: Recommendation) -> bool:
    """Whether `advised` repeats `previous`, and so keeps its dates."""
    if previous.marker != advised.marker:
        return False
    if not _have_inputs_changed(record):
        return True
    has_result = any(
        result.marker == advised.marker and day >= max(previous.due_date, previous.advised_date)
        for day, result in list_dated_results(record.visits)
    )
    return not has_result and (
        advised.planned_date <= record.today or advised.planned_date == previous.planned_date
    )
