"""Validation of the dates and results that enter a record."""

import datetime as dt
from collections.abc import Sequence

from dateutil.relativedelta import relativedelta

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import Result
from nextmarker.clinical.prognosis.timeline import convert_to_model_unit
from nextmarker.errors import ConflictError, InputError
from nextmarker.service.records.output_schemas import Patient, Visit

MIN_AGE, MAX_AGE = 18, 120


def check_dates(today: dt.date, birth_date: dt.date, /, **dates: dt.date | None) -> None:
    """The keys of `dates` are the field names for the error."""
    for field, day in dates.items():
        if day and day > today:
            raise InputError("The date is in the future.", field)
        if day and day < birth_date:
            raise InputError("The date is before the patient's birth.", field)


def check_birth_date(birth_date: dt.date, baseline_date: dt.date | None, today: dt.date) -> None:
    """The maximum applies at the baseline, so that a patient who died long ago can be registered."""
    if birth_date > today - relativedelta(years=MIN_AGE) or (
        birth_date <= (baseline_date or today) - relativedelta(years=MAX_AGE + 1)
    ):
        raise InputError(
            f"The birth date must give an age from {MIN_AGE} to {MAX_AGE}. Check the year.", "birth_date"
        )


def check_details(patient: Patient, visits: list[Visit], today: dt.date) -> None:
    if visits and visits[0].date < patient.birth_date:
        raise InputError("The patient has a visit before that birth date.", "birth_date")
    check_dates(today, patient.birth_date, birth_date=patient.birth_date, baseline_date=patient.baseline_date)
    if patient.outcome:
        check_dates(today, patient.birth_date, **{"outcome.date": patient.outcome.date})
    check_dates(today, patient.birth_date, death_date=patient.death_date)


def check_result(model: PrognosisModel, result: Result) -> None:
    """Validates a new result. A stored bound is not checked again, so that it keeps counting."""
    convert_to_model_unit(model, result)
    model.markers_by_name[result.marker].check_bound(result.value, result.comparator)


def check_results(model: PrognosisModel, results: Sequence[Result], accepted: Sequence[Result] = ()) -> None:
    """The results in `accepted` are already stored, and stay valid even if the model has changed."""
    for index, result in enumerate(results):
        try:
            if result not in accepted:
                check_result(model, result)
        except InputError as error:
            raise InputError(str(error), f"measurements.{index}.{error.field}") from None


def check_visit_dates(visit: Visit, birth_date: dt.date, today: dt.date) -> None:
    if not (visit.measurements or visit.undiagnosed_at):
        raise InputError("A visit needs a measurement, or a date in undiagnosed_at.", "measurements")
    check_dates(today, birth_date, date=visit.date, undiagnosed_at=visit.undiagnosed_at)
    if visit.undiagnosed_at and visit.undiagnosed_at > visit.date:
        raise InputError("A visit cannot confirm anything about a later date.", "undiagnosed_at")


def check_duplicates(visit: Visit, stored: set[tuple[dt.date, str]], model: PrognosisModel | None) -> None:
    """`stored` has the date and marker of each result of the other visits."""
    markers = [result.marker for result in visit.measurements]
    for index, marker in enumerate(markers):
        if marker in markers[:index]:
            raise InputError("A visit has one result for each marker.", f"measurements.{index}.marker")
        if (visit.date, marker) in stored:
            definition = model.markers_by_name.get(marker) if model else None
            title = definition.title if definition else marker
            raise ConflictError(f"{title} is already recorded for that date. Correct that result instead.")
