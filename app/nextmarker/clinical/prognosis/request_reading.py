"""Validates a request's results, times and candidates against a model, and converts them to arrays."""

from dataclasses import replace

import numpy as np

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, Candidate, Measurement
from nextmarker.clinical.prognosis.result import LeftOut
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, MarkerTimes

AGE_TOLERANCE_YEARS = 10.0
DEFAULT_HORIZONS = (1.0, 2.0, 3.0, 5.0)
UNREPEATED_MARKER_MESSAGE = (
    "The model was fitted on one result of this marker per person, so it cannot value a second."
)


def check_age(age_range: tuple[float, float], age: float) -> None:
    min_age, max_age = age_range
    if not min_age - AGE_TOLERANCE_YEARS <= age <= max_age + AGE_TOLERANCE_YEARS:
        raise InputError(
            f"The age is over {AGE_TOLERANCE_YEARS:g} years outside the cohort's, "
            f"{min_age:.0f} to {max_age:.0f}.",
            "age",
        )


def read_covariates(
    model: PrognosisModel, request: AssessmentRequest, left_out: list[LeftOut]
) -> dict[str, float | str]:
    """The validated values that the model uses, with age."""
    values: dict[str, float | str] = {}
    if request.age is None and not model.has_risk_curve:
        raise InputError("This model requires `age`.", "age")
    if request.age is not None and model.age_range is not None:
        check_age(model.age_range, request.age)
        values["age"] = request.age
    covariates = {covariate.name: covariate for covariate in model.covariates}
    for name, value in request.covariates.items():
        if name == "age":
            raise InputError("Send the age in `age`, not in `covariates`.", "covariates.age")
        if name in covariates:
            values |= {} if value is None else {name: covariates[name].parse_value(value)}
        elif covariates:
            raise InputError(f"Unknown covariate. This model has: {', '.join(covariates)}.", "covariates")
        elif value is not None:
            left_out.append(
                {"kind": "covariate", "covariate": name, "reason": "This model has no covariates."}
            )
    return values


def read_horizons(model: PrognosisModel, request: AssessmentRequest, now: float) -> list[float]:
    """Also validates `origin`."""
    if not model.has_risk_curve:
        if request.origin or request.horizons is not None:
            field = "origin" if request.origin else "horizons"
            raise InputError(f"`{field}` requires a `joint` model; this one is `{model.variant}`.", field)
        return []
    limit = f"must end within the cohort's follow-up, {model.follow_up:.3g} years from baseline."
    if request.origin > (request.undiagnosed_at or 0.0):
        raise InputError("`origin` must be at most `undiagnosed_at`.", "origin")
    if not model.supports_time(request.origin + (model.horizon or 0.0)):
        raise InputError(f"The horizon, {model.horizon:g} years from `origin`, {limit}", "origin")
    if request.horizons is None:
        return [years for years in DEFAULT_HORIZONS if model.supports_time(now + years)]
    for index, years in enumerate(request.horizons):
        if not model.supports_time(now + years):
            raise InputError(f"Each of `horizons` counts from `now`, and {limit}", f"horizons.{index}")
    return request.horizons


def _check_time(model: PrognosisModel, time: float, field: str) -> None:
    if time > model.max_time:
        raise InputError(
            f"Expected at most {model.max_time:.1f} years since baseline: the model's cohort was followed "
            f"for {model.follow_up:.1f}.",
            field,
        )


def _read_tests(model: PrognosisModel, tests: list[Measurement] | list[Candidate], field: str) -> MarkerTimes:
    marker_indices = model.marker_indices
    markers, times = [marker_indices.get(test.marker, -1) for test in tests], [test.time for test in tests]
    if -1 in markers:
        raise model.build_unknown_marker_error(f"{field}.{markers.index(-1)}.marker")
    if times:
        _check_time(model, max(times), f"{field}.{times.index(max(times))}.time")
    return MarkerTimes(np.array(markers, np.intp), np.array(times))


def read_results(
    model: PrognosisModel, measurements: list[Measurement], left_out: list[LeftOut]
) -> tuple[list[int], MarkerTimes, Floats]:
    """The indices of the measurements that are used, their tests, and their values on the modelled scale."""
    tests, values = _read_tests(model, measurements, "measurements"), np.empty(len(measurements))
    for index, (marker_index, result) in enumerate(zip(tests.markers.tolist(), measurements, strict=True)):
        try:
            value = model.markers[marker_index].validate_value(result.value, result.unit, result.assay)
        except InputError as error:
            raise InputError(str(error), f"measurements.{index}.{error.field}") from None
        values[index] = model.transform_value(marker_index, value)

    indices = list(range(len(values)))
    for name in model.unrepeated:
        results = sorted(
            (measurements[index].time, index) for index in indices if measurements[index].marker == name
        )
        for time, index in results[1:]:
            indices.remove(index)
            left_out.append(
                {
                    "kind": "measurement",
                    "marker": name,
                    "time": time,
                    "index": index,
                    "reason": UNREPEATED_MARKER_MESSAGE,
                }
            )
    return (indices, tests.take(indices), values[indices]) if model.unrepeated else (indices, tests, values)


def read_reference_times(model: PrognosisModel, request: AssessmentRequest) -> tuple[float, float]:
    """`now`, and the time of the last result or confirmation."""
    last_result = max([measurement.time for measurement in request.measurements], default=0.0)
    confirmed_at = request.undiagnosed_at or 0.0
    _check_time(model, request.now or 0.0, "now")
    _check_time(model, confirmed_at, "undiagnosed_at")
    last_contact = max(last_result, confirmed_at)
    now = last_contact if request.now is None else request.now
    if now < last_result:
        raise InputError("`now` must be at least the largest `measurements[].time`.", "now")
    if now < confirmed_at:
        raise InputError("`undiagnosed_at` must be at most `now`.", "undiagnosed_at")
    return now, last_contact


def read_confirmations(
    model: PrognosisModel, patient: PatientData, request: AssessmentRequest, left_out: list[LeftOut]
) -> list[float]:
    """The times of the confirmations that the model uses, in ascending order."""
    latest, earlier = request.undiagnosed_at, request.earlier_confirmations
    if earlier and (latest is None or max(earlier) > latest):
        raise InputError("`earlier_confirmations` must be at most `undiagnosed_at`.", "earlier_confirmations")
    if latest is None:
        return []
    # Being at risk at a later origin is part of the prior.
    times = sorted(time for time in {*earlier, latest} if time >= patient.origin)
    if model.onset_source != "cohort":
        times = [time for time in times if model.is_settled(replace(patient, confirmed_at=time))]
    if not times:
        reason = "This model has no onset times, so it cannot use a confirmation."
        left_out.append({"kind": "confirmation", "time": latest, "reason": reason})
    return times


def read_candidates(
    model: PrognosisModel, candidates: list[Candidate], patient: PatientData, left_out: list[LeftOut]
) -> MarkerTimes:
    tests = _read_tests(model, candidates, "candidates")
    exhausted = {name for name in model.unrepeated if model.marker_indices[name] in patient.tests.markers}
    if not exhausted and min(tests.times.tolist(), default=patient.now) >= patient.now:
        return tests
    kept_indices = []
    for index, test in enumerate(candidates):
        if test.time >= patient.now and test.marker not in exhausted:
            kept_indices.append(index)
        else:
            reason = UNREPEATED_MARKER_MESSAGE if test.marker in exhausted else "Its time is before `now`."
            left_out.append(
                {
                    "kind": "candidate",
                    "marker": test.marker,
                    "time": test.time,
                    "index": index,
                    "reason": reason,
                }
            )
    return tests.take(kept_indices)
