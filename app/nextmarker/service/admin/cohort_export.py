"""The site's own patients as a plain cohort, for validation or a refit."""

import csv
import datetime as dt
import io
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal

from nextmarker.clinical.common.values import escape_formula
from nextmarker.clinical.prognosis.horizon import compute_horizon_end, compute_model_time
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.timeline import (
    build_timeline,
    convert_to_model_unit,
)
from nextmarker.errors import InputError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ADMIN_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.cohort import (
    DEFAULT_WINDOW_YEARS,
    OnsetDetection,
    derive_time_to_event,
    infer_detection,
    iterate_records,
)
from nextmarker.service.records.lookup import resolve_prognosis_model
from nextmarker.service.records.output_schemas import (
    Patient,
    Visit,
    get_last_confirmation_date,
    list_dated_results,
)
from nextmarker.service.records.result_units import has_unknown_unit

TWO_CLASS_COLUMNS = ("subject", "outcome", "age", "time", "marker", "value", "onset")
TIME_TO_EVENT_COLUMNS = (
    "subject",
    "event_time",
    "status",
    "last_confirmed",
    "age",
    "time",
    "marker",
    "value",
)

Layout = Literal["two-class", "time-to-event"]
type Row = tuple[float | str | None, ...]


@dataclass(frozen=True)
class CohortExport:
    csv: str
    subjects: int
    left_out: dict[str, int]
    detection: OnsetDetection | None


def export_cohort(
    context: AppContext,
    principal: Principal,
    reference: str,
    horizon: float | None = None,
    *,
    layout: Layout | None = None,
    window: float | None = None,
    detection: OnsetDetection | None = None,
) -> CohortExport:
    """The patients on any version of this model. Subjects are numbered, and carry no id or date.

    `layout` defaults to the one that the model was fitted on, unless another parameter implies it.
    """
    today, left_out = context.get_today(), Counter[str]()
    subjects: list[tuple[dict[str, float | str], list[Row]]] = []
    with open_unit_of_work(context, principal, "export-cohort", ADMIN_ROLES, writes=False) as unit_of_work:
        artifact = resolve_prognosis_model(unit_of_work, reference)
        model, has_censoring_options = artifact.model, bool(window or detection)
        is_time_to_event = has_censoring_options or (model.has_risk_curve and horizon is None)
        layout = layout or ("time-to-event" if is_time_to_event else "two-class")
        if layout == "time-to-event":
            if horizon is not None:
                raise InputError("`horizon` applies only to the layout two-class.", "horizon")
            window = window or DEFAULT_WINDOW_YEARS
            detection = detection or infer_detection(iterate_records(unit_of_work, artifact.name))
            build_rows = partial(_build_time_to_event_rows, model, today, window, detection)
        elif has_censoring_options:
            raise InputError("`window` and `detection` apply only to the layout time-to-event.", "layout")
        elif horizon := horizon or model.horizon:
            build_rows = partial(_build_two_class_rows, model, today, horizon)
        else:
            raise InputError("This model declares no horizon, so give one in years.", "horizon")
        for patient, visits in iterate_records(unit_of_work, artifact.name):
            rows = build_rows(patient, visits)
            if isinstance(rows, str):
                left_out[rows] += 1
            else:
                subjects.append((patient.covariates if layout == "time-to-event" else {}, rows))
        unit_of_work.details = {
            "model": artifact.reference,
            "subjects": len(subjects),
            "left_out": dict(left_out),
        }
    columns = TIME_TO_EVENT_COLUMNS if layout == "time-to-event" else TWO_CLASS_COLUMNS
    return CohortExport(_format_csv(columns, subjects), len(subjects), dict(left_out), detection)


def _format_csv(columns: tuple[str, ...], subjects: list[tuple[dict[str, float | str], list[Row]]]) -> str:
    names = sorted({name for covariates, _ in subjects for name in covariates})
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow((*columns, *map(escape_formula, names)))
    for number, (covariates, rows) in enumerate(subjects, 1):
        cells = [
            escape_formula(cell) if isinstance(cell, str) else cell for cell in map(covariates.get, names)
        ]
        writer.writerows((number, *row, *cells) for row in rows)
    return file.getvalue()


def _build_time_to_event_rows(
    model: PrognosisModel,
    today: dt.date,
    window: float,
    detection: OnsetDetection,
    patient: Patient,
    visits: list[Visit],
) -> list[Row] | str:
    """A patient's rows, or a code for why there are none. A patient without a result has one row."""
    outcome = derive_time_to_event(patient, visits, today, detection, window)
    if isinstance(outcome, str):
        return outcome
    followed_visits = [visit for visit in visits if visit.date <= outcome.end_date]
    age, results = _list_results(model, patient, patient.baseline_date or today, followed_visits, None)
    subject_cells = outcome.event_time, outcome.status, outcome.last_confirmed, age
    return [(*subject_cells, *result) for result in results or [(None, None, None)]]


def _build_two_class_rows(
    model: PrognosisModel, today: dt.date, horizon: float, patient: Patient, visits: list[Visit]
) -> list[Row] | str:
    """A patient's rows, or a code for why there are none."""
    baseline, outcome = patient.baseline_date, patient.outcome
    if outcome and outcome.kind == "replaced":
        return "replaced"
    if baseline is None:
        return "no-measurements"
    last_day = compute_horizon_end(baseline, horizon)
    # Converters are known sooner than stable patients, so including them early would inflate the risk.
    if today < last_day:
        return "horizon-not-passed"
    onset_date = outcome.date if outcome and outcome.kind == "dementia" else None
    if onset_date and onset_date <= baseline:
        return "dementia-at-baseline"
    onset = (
        compute_model_time(baseline, onset_date, horizon) if onset_date and onset_date <= last_day else None
    )
    # The day on which MCI was found to be withdrawn says nothing of dementia.
    closing_date = outcome.date if outcome and outcome.kind != "no-mci" else baseline
    if onset is None and max(get_last_confirmation_date(visits) or baseline, closing_date) < last_day:
        return "died-before-horizon" if outcome and outcome.kind == "death" else "outcome-unknown"
    age, results = _list_results(model, patient, baseline, visits, horizon)
    return [(int(onset is not None), age, *result, onset) for result in results] or "no-measurements"


def _list_results(
    model: PrognosisModel, patient: Patient, baseline: dt.date, visits: list[Visit], horizon: float | None
) -> tuple[float, list[Row]]:
    """The age at baseline, and the time, marker and value of each result that `model` can use."""
    results = [
        (day, result) for day, result in list_dated_results(visits) if not has_unknown_unit(result, model)
    ]
    timeline = build_timeline(model, patient.birth_date, baseline, results, horizon=horizon)
    return timeline.age, [
        (result.time, escape_formula(result.marker), convert_to_model_unit(model, result))
        for result in timeline.measurements
    ]
