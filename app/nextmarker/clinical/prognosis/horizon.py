"""The horizon as a calendar date."""

import datetime as dt
from dataclasses import dataclass
from functools import lru_cache

from dateutil.relativedelta import relativedelta

from nextmarker.clinical.common.values import DAYS_IN_YEAR


@lru_cache(maxsize=64)  # One assessment calls it with the same arguments for each result.
def compute_horizon_end(baseline: dt.date, years: float) -> dt.date:
    """The last day within `years` of `baseline`: the calendar anniversary, if that is in whole months."""
    months = round(years * 12)
    if abs(years * 12 - months) < 1e-6:
        return baseline + relativedelta(months=months)
    return baseline + dt.timedelta(days=round(years * DAYS_IN_YEAR))


def compute_model_time(baseline: dt.date, day: dt.date, horizon: float | None) -> float:
    """Years from `baseline` to `day`. It equals `horizon` on the last day, and exceeds it only afterwards."""
    years = (day - baseline).days / DAYS_IN_YEAR
    if horizon is None:
        return years
    last_day = compute_horizon_end(baseline, horizon)
    if day == last_day:
        return horizon
    # Months differ in length, so the days next to the last can fall on the wrong side of `horizon`.
    half_day = 0.5 / DAYS_IN_YEAR
    return min(years, horizon - half_day) if day < last_day else max(years, horizon + half_day)


@dataclass(frozen=True)
class WorkUp:
    """The calendar of one decision. Times count from `baseline`, and `horizon` from `origin_date`."""

    baseline: dt.date
    origin_date: dt.date
    horizon: float | None

    @property
    def origin(self) -> float:
        return (self.origin_date - self.baseline).days / DAYS_IN_YEAR

    @property
    def last_day(self) -> dt.date:
        return compute_horizon_end(self.origin_date, self.horizon) if self.horizon else dt.date.max

    def compute_time(self, day: dt.date) -> float:
        """Exactly `origin` on `origin_date`, and exactly `origin + horizon` on `last_day`."""
        if day <= self.origin_date:
            return (day - self.baseline).days / DAYS_IN_YEAR
        return self.origin + compute_model_time(self.origin_date, day, self.horizon)

    def compute_date(self, time: float) -> dt.date:
        if self.horizon is not None and time == self.origin + self.horizon:
            return self.last_day
        return self.baseline + dt.timedelta(days=round(time * DAYS_IN_YEAR))
