"""A cohort's risks at a landmark as a table, with the validation that the server gives a request."""

from collections.abc import Iterator, Sequence

import numpy as np
lazy import pandas as pd

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request_reading import DEFAULT_HORIZONS, check_age
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.cohort import TIME_TOLERANCE, Cohort, SurvivalCohort
from nextmarker_training.prognosis.alignment import align_cohort_to_model
from nextmarker_training.prognosis.estimation.prediction import predict_landmark_risks

MAX_HORIZON_COUNT = 100


def build_risk_table(
    model: PrognosisModel,
    cohort: Cohort | SurvivalCohort,
    landmark: float,
    horizons: float | Sequence[float] | None,
) -> pd.DataFrame:
    """Columns: subject, years, event, competing. `attrs["notes"]` lists absent and unused inputs."""
    landmark = _parse_landmark(model, landmark)
    years = _resolve_horizons(model, landmark, horizons)
    event_times = cohort.onsets if isinstance(cohort, Cohort) else cohort.event_times
    is_at_risk = ~(event_times <= landmark)
    check_ages(model, cohort.take(is_at_risk))
    indices, event, competing = predict_landmark_risks(
        model, align_cohort_to_model(model, cohort), landmark, landmark + years, is_at_risk
    )
    table = pd.DataFrame(
        {
            "subject": np.repeat(cohort.subjects[indices], len(years)),
            "years": np.tile(years, len(indices)),
            "event": event.ravel(),
            "competing": competing.ravel(),
        }
    )
    table.attrs["notes"] = [*cohort.notes, *iter_input_notes(model, cohort)]
    return table


def iter_input_notes(model: PrognosisModel, cohort: Cohort | SurvivalCohort) -> Iterator[str]:
    marker_names = {marker.name for marker in cohort.markers}
    covariates = cohort.covariates if isinstance(cohort, SurvivalCohort) else ()
    present_names = marker_names | {covariate.name for covariate in covariates}
    model_names = [*model.marker_indices, *(covariate.name for covariate in model.covariates)]
    if absent_names := [name for name in model_names if name not in present_names]:
        yield f"These inputs of the model are missing for every subject: {', '.join(absent_names)}."
    if unknown_names := sorted(marker_names - model.marker_indices.keys()):
        yield f"The model does not know {', '.join(unknown_names)}, so those results are not used."


def _parse_years(values: object, field: str) -> Floats:
    array = np.atleast_1d(np.asarray(values, object))
    if array.ndim != 1 or not all(pd.api.types.is_number(value) for value in array):
        raise InputError(f"`{field}` must be numeric, in years.", field)
    return array.astype(float)


def _parse_landmark(model: PrognosisModel, landmark: float) -> float:
    times = _parse_years(landmark, "landmark")
    end_time = model.follow_up if model.has_risk_curve else model.horizon or model.max_time
    if len(times) != 1 or not 0 <= times[0] < end_time:
        raise InputError(
            f"`landmark` must be one time, at least 0 and under {end_time:.3g} years.", "landmark"
        )
    return float(times[0])


def _resolve_horizons(
    model: PrognosisModel, landmark: float, horizons: float | Sequence[float] | None
) -> Floats:
    years = None if horizons is None else _parse_years(horizons, "horizons")
    if not model.has_risk_curve:
        remaining = np.array([(model.horizon or np.nan) - landmark])
        if years is not None and not (len(years) == 1 and abs(years - remaining) <= TIME_TOLERANCE):
            raise InputError(
                f"The variant {model.variant} gives the risk only by its own horizon. Omit `horizons`, or "
                "use the variant joint.",
                "horizons",
            )
        return remaining
    max_years = model.follow_up - landmark
    if years is None:
        return np.array(
            [value for value in DEFAULT_HORIZONS if value <= max_years + 1e-9] or [max_years], float
        )
    if not (0 < len(years) <= MAX_HORIZON_COUNT and ((years > 0) & (years <= max_years + 1e-9)).all()):
        raise InputError(
            f"`horizons` must be 1 to {MAX_HORIZON_COUNT} positive times of at most {max_years:.3g} years: "
            f"the model's follow-up ends {model.follow_up:.3g} years after baseline.",
            "horizons",
        )
    return years


def check_ages(model: PrognosisModel, cohort: Cohort | SurvivalCohort) -> None:
    if model.age_range is None or np.isnan(cohort.ages).all():
        return
    for index in (np.nanargmin(cohort.ages), np.nanargmax(cohort.ages)):
        try:
            check_age(model.age_range, cohort.ages[index])
        except InputError as error:
            raise InputError(f"{cohort.title}, subject {cohort.subjects[index]}: {error}", "age") from None
