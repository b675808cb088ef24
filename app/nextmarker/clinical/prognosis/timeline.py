"""Converts a dated record to years since baseline, and an answer's times back to dates."""

import datetime as dt
import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from dateutil.relativedelta import relativedelta

from nextmarker.clinical.common.values import DAYS_IN_YEAR, FrozenModel
from nextmarker.clinical.prognosis.horizon import WorkUp, compute_horizon_end
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import Measurement, Result
from nextmarker.clinical.prognosis.result import Findings, LeftOut
from nextmarker.errors import InputError

WORKUP_WINDOW = relativedelta(months=3)
RESULT_FIELDS = set(Result.model_fields)


def compute_years_between(start: dt.date, end: dt.date) -> float:
    return (end - start).days / DAYS_IN_YEAR


def add_years(start: dt.date, years: float) -> dt.date:
    return start + dt.timedelta(days=round(years * DAYS_IN_YEAR))


def convert_to_model_unit(model: PrognosisModel, result: Result) -> float:
    """The error's field is `marker`, `value`, `unit` or `assay`."""
    marker = model.markers[model.get_marker_index(result.marker, "marker")]
    return marker.validate_value(result.value, result.unit, result.assay)


class Calendar(FrozenModel):
    """The dates behind a request that was made from a record. `dates` has one for each measurement."""

    baseline: dt.date
    dates: list[dt.date]
    undiagnosed_at: dt.date | None
    left_out: list[LeftOut]
    earlier_confirmations: list[dt.date] = []
    horizon: float | None = None
    overdue_review_date: dt.date | None = None
    """When a review became due that has not taken place. It replaces a review that is due `now`."""
    origin_date: dt.date | None = None
    """The start of the current work-up. None for the baseline."""
    risk_date: dt.date | None = None
    """The day from which `risks` count. It is after the request's `now` for a late patient."""

    @property
    def work_up(self) -> WorkUp:
        return WorkUp(self.baseline, self.origin_date or self.baseline, self.horizon)

    def add_dates(self, findings: Findings) -> Findings:
        """Add dates to the findings, and what the record had but the request did not."""
        if findings["next"]:
            findings["next"] = findings["next"].copy()  # It may be one of the options.
            findings["next"]["date"] = self._format_date(findings["next"]["time"])
        for visit in findings["plan"]["visits"] if findings["plan"] else ():
            visit["date"] = self._format_date(visit["time"])
        if (review_time := findings.get("review_time")) is not None:
            if self.overdue_review_date and review_time <= findings["now"]:
                review_time = findings["review_time"] = compute_years_between(
                    self.baseline, self.overdue_review_date
                )
            findings["review_date"] = self._format_date(review_time)
        # A model that omits confirmations omits the earliest ones, so they are matched from the last.
        confirmations = [*self.earlier_confirmations, self.undiagnosed_at]
        for step in reversed(findings["explanation"]["contributions"]) if "explanation" in findings else ():
            if step["kind"] == "measurement":
                step["date"] = str(self.dates[step["index"]])
            elif step["kind"] == "confirmation":
                step["date"] = str(confirmations.pop())
            else:
                step["date"] = self._format_date(step["time"])
        if self.risk_date:
            findings["origin_date"] = str(self.work_up.origin_date)
            findings["horizon_date"] = str(self.work_up.last_day)
            for risk in findings["risks"]:
                risk["date"] = str(compute_horizon_end(self.risk_date, risk["years"]))
        for entry in findings["left_out"]:
            if entry["kind"] == "measurement" and "index" in entry:
                entry["date"] = str(self.dates[entry["index"]])
        findings["left_out"] = [*self.left_out, *findings["left_out"]]
        return findings

    def _format_date(self, time: float) -> str:
        return str(self.work_up.compute_date(time))


@dataclass(frozen=True)
class Timeline:
    age: float
    measurements: list[Measurement]
    undiagnosed_at: float | None
    earlier_confirmations: list[float]
    calendar: Calendar


def build_timeline(
    model: PrognosisModel,
    birth_date: dt.date,
    baseline: dt.date,
    results: Iterable[tuple[dt.date, Result]],
    confirmations: Iterable[dt.date] = (),
    horizon: float | None = None,
    origin_date: dt.date | None = None,
) -> Timeline:
    """Results of the diagnostic work-up count at time 0. What the model cannot use is listed, with why.

    The first confirmation on or after the last day of `horizon` counts at `horizon`; no later one does.
    With an `origin_date`, for a time-to-event model, inputs after the horizon count until `max_time`.
    """
    work_up = WorkUp(baseline, origin_date or baseline, horizon)
    last_day, max_time = work_up.last_day, horizon or math.inf
    if origin_date:
        last_day, max_time = max(last_day, add_years(baseline, model.max_time)), model.max_time

    def compute_time(day: dt.date) -> float:
        return min(max(work_up.compute_time(day), 0.0), max_time)

    def get_sort_key(dated: tuple[dt.date, Result]) -> tuple[dt.date, int, str]:
        """Independent of the order of entry."""
        return dated[0], model.marker_indices.get(dated[1].marker, -1), dated[1].marker

    measurements, dates, workup_start = [], [], baseline - WORKUP_WINDOW
    left_out: list[LeftOut] = []
    for day, result in sorted(results, key=get_sort_key):
        try:
            if day < workup_start:
                raise InputError("It was taken more than three months before the baseline.")
            if day > last_day:
                raise InputError("It was taken after the horizon.")
            convert_to_model_unit(model, result)  # It passed when recorded, but the model may have changed.
        except InputError as error:
            left_out.append(
                {"kind": "measurement", "reason": str(error), "marker": result.marker, "date": str(day)}
            )
        else:
            fields = {
                name: value
                for name, value in vars(result).items()
                if name in RESULT_FIELDS and value is not None
            }
            measurements.append(Measurement(**fields, time=compute_time(day)))
            dates.append(day)
    days = sorted({day for day in confirmations if day > baseline})
    earlier = days[: bisect_left(days, last_day) + 1]
    confirmed = earlier.pop() if earlier else None
    return Timeline(
        compute_years_between(birth_date, baseline),
        measurements,
        compute_time(confirmed) if confirmed else None,
        list(map(compute_time, earlier)),
        Calendar(
            baseline=baseline,
            dates=dates,
            undiagnosed_at=confirmed,
            left_out=left_out,
            earlier_confirmations=earlier,
            horizon=horizon,
            origin_date=origin_date,
        ),
    )


def check_horizon(model: PrognosisModel, origin_date: dt.date, day: dt.date) -> None:
    if model.horizon is not None and day > compute_horizon_end(origin_date, model.horizon):
        if model.has_risk_curve:
            raise InputError(
                f"The model's horizon of {model.horizon:g} years has passed. Record a diagnosis, or a visit "
                "that confirms that there is no dementia."
            )
        raise InputError(f"The model's horizon, {model.horizon:g} years after the baseline, has passed.")
