"""Builds the assessment request that a patient's record implies as of today."""

import datetime as dt

from nextmarker.clinical.prognosis.request import MAX_MEASUREMENTS, AssessmentRequest, Result
from nextmarker.clinical.prognosis.timeline import (
    Calendar,
    add_years,
    build_timeline,
    check_horizon,
    compute_years_between,
)
from nextmarker.errors import InputError
from nextmarker.service.assessments.recommendations import (
    find_missed_date,
    find_overdue_review_date,
    find_work_up,
    is_confirmed_past_horizon,
)
from nextmarker.service.records.covariates import apply_covariate_changes, select_covariates
from nextmarker.service.records.input_schemas import WhatIf
from nextmarker.service.records.output_schemas import RecordedResult, list_dated_results
from nextmarker.service.records.patient_record import PatientRecord
from nextmarker.service.records.result_units import UNKNOWN_UNIT, has_unknown_unit

EMPTY_WHAT_IF = WhatIf()
REASON_BY_OUTCOME = {
    "dementia": "Dementia has been diagnosed, which ends the advice.",
    "no-dementia": "A final diagnosis without dementia is recorded, which ends the advice.",
    "no-mci": "The diagnosis of mild cognitive impairment no longer stands, which ends the advice.",
    "death": "The patient has died.",
    "replaced": "The EHR has replaced this record with another, which ends the advice.",
}


def build_record_request(
    record: PatientRecord, what_if: WhatIf = EMPTY_WHAT_IF
) -> tuple[AssessmentRequest, Calendar]:
    """Raises InputError, with a message for clinicians, if the record allows no assessment."""
    patient, model, today = record.patient, record.artifact.model, record.today
    if patient.outcome:
        raise InputError(REASON_BY_OUTCOME[patient.outcome.kind])
    results: dict[tuple[dt.date, str], Result] = {
        (day, result.marker): result for day, result in list_dated_results(record.visits)
    }
    results |= {(result.date or today, result.marker): result for result in what_if.measurements}
    confirmation_dates = [visit.undiagnosed_at for visit in record.visits if visit.undiagnosed_at]
    work_up, is_time_to_event = find_work_up(record, model), model.has_risk_curve
    last_contact_date = max([work_up.baseline, *confirmation_dates, *(day for day, _ in results)])
    as_of = risk_date = max(today, last_contact_date)
    if model.horizon is None or not is_confirmed_past_horizon(record, model):
        check_horizon(model, work_up.origin_date, as_of)
    elif is_time_to_event:
        as_of = min(as_of, max(work_up.last_day, add_years(work_up.baseline, model.max_time)))
    else:
        as_of = work_up.last_day  # The outcome is known, so the answer is final.
    if compute_years_between(patient.birth_date, as_of) > 200 or len(results) > MAX_MEASUREMENTS:
        raise InputError(
            f"An assessment covers at most {MAX_MEASUREMENTS} measurements, and 200 years of life."
        )

    covariates, left_out = select_covariates(
        model, apply_covariate_changes(model, patient.covariates, what_if.covariates or {})
    )
    dated_results = []
    for (day, marker), result in sorted(results.items()):
        if isinstance(result, RecordedResult) and has_unknown_unit(result, model):
            left_out.append(
                {"kind": "measurement", "reason": UNKNOWN_UNIT, "marker": marker, "date": str(day)}
            )
        else:
            dated_results.append((day, result))
    timeline = build_timeline(
        model,
        patient.birth_date,
        work_up.baseline,
        dated_results,
        confirmation_dates,
        model.horizon,
        work_up.origin_date if is_time_to_event else None,
    )
    missed_date = find_missed_date(record, what_if.excluded)
    is_overtaken = record.has_later_visit or what_if.measurements
    if missed_date and last_contact_date <= missed_date <= as_of and not is_overtaken:
        as_of = missed_date
    now = work_up.compute_time(as_of)
    request = AssessmentRequest(
        model=record.artifact.reference,
        age=timeline.age,
        measurements=timeline.measurements,
        undiagnosed_at=timeline.undiagnosed_at,
        earlier_confirmations=timeline.earlier_confirmations[-MAX_MEASUREMENTS:],
        now=min(now, model.max_time) if is_time_to_event else now,
        excluded=sorted(
            {*patient.excluded, *patient.pending, *patient.declined, *what_if.excluded}
            & model.marker_indices.keys()
        ),
        costs=what_if.costs,
        rule=what_if.rule,
        prior=what_if.prior,
        explain=True,
    )
    # Fields that stay unset are not logged.
    if is_time_to_event:
        request = request.model_copy(update={"covariates": covariates, "origin": work_up.origin})
    elif supposed := {name: value for name, value in (what_if.covariates or {}).items() if value is not None}:
        request = request.model_copy(update={"covariates": supposed})  # The answer lists them as left out.
    if what_if.horizons:
        request = request.model_copy(update={"horizons": what_if.horizons})
    return request, timeline.calendar.model_copy(
        update={
            "left_out": [*timeline.calendar.left_out, *left_out],
            "overdue_review_date": None if what_if.measurements else find_overdue_review_date(record),
            "risk_date": risk_date if is_time_to_event else None,
        }
    )
