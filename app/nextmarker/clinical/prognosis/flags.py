"""Flags: warnings about inputs that were used."""

import math

from nextmarker.clinical.prognosis.case import AssessmentCase
from nextmarker.clinical.prognosis.request import AssessmentRequest
from nextmarker.clinical.prognosis.result import Flag
from nextmarker.stats.decision.prediction import Prediction

BOUND_MESSAGE = "The result is a bound, and was used as if it were the value."
UNLIKELY_VALUE_MESSAGE = "This result is unlike those of either class. Check it for a typing or unit error."
UNLIKELY_PATIENT_MESSAGE = (
    "Taken together, these results are unlike either class, so the probability may mislead."
)


def find_flags(case: AssessmentCase, request: AssessmentRequest, prediction: Prediction) -> list[Flag]:
    model, measurements = case.model, request.measurements

    def add_measurement_fields(index: int, flag: Flag) -> Flag:
        return {
            **flag,
            "marker": measurements[index].marker,
            "time": measurements[index].time,
            "index": index,
        }

    flags = [
        add_measurement_fields(index, {"kind": "bound", "message": BOUND_MESSAGE})
        for index in case.measurement_indices
        if measurements[index].comparator
    ]
    outliers = model.find_outliers(case.patient, prediction)
    for index in outliers.indices:
        flag: Flag = {"kind": "unlikely-value", "message": UNLIKELY_VALUE_MESSAGE}
        flags.append(add_measurement_fields(case.measurement_indices[index], flag))
    if outliers.is_patient_outlier:
        flags.append({"kind": "unlikely-patient", "message": UNLIKELY_PATIENT_MESSAGE})
    min_age, max_age = model.age_range or (0, math.inf)
    if request.age is not None and not min_age <= request.age <= max_age:
        message = (
            f"The model's cohort was aged {min_age:.0f} to {max_age:.0f}, and this patient is outside that."
        )
        flags.append({"kind": "age-outside-cohort", "message": message})
    if model.horizon is not None and case.patient.now > request.origin + model.horizon:
        start = "the start of this work-up" if request.origin else "baseline"
        message = f"The probability covers the {model.horizon:g} years after {start}, and they have passed."
        flags.append({"kind": "past-horizon", "message": message})
    return flags
