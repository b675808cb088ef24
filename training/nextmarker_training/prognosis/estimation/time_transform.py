"""A monotone time transform that linearizes accelerating or decelerating trajectories."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nextmarker.clinical.prognosis.discriminant import PiecewiseLinearCurve
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.estimation.reml import ROUGH_TOLERANCE, fit_mixed
from nextmarker_training.prognosis.estimation.sample import build_sample

POWERS = (0.5, 1.5, 2.0, 3.0)
KNOTS = np.linspace(0, 1, 17)
# Larger than any time in a valid request.
EXTRAPOLATION_YEARS = 1000.0


class TimeTransform(NamedTuple):
    """span · (t / span) ^ power, extrapolated linearly after `span`, where results are sparse."""

    power: float = 1.0
    span: float = 0.0

    @property
    def curve(self) -> PiecewiseLinearCurve | None:
        if self.power == 1:
            return None
        x, y = self.span * KNOTS, self.span * KNOTS**self.power
        return PiecewiseLinearCurve(
            x=[*x.tolist(), self.span + EXTRAPOLATION_YEARS],
            y=[*y.tolist(), self.span + self.power * EXTRAPOLATION_YEARS],
        )

    def transform_times(self, tests: MarkerTimes) -> MarkerTimes:
        curve = self.curve
        return (
            tests if curve is None else MarkerTimes(tests.markers, np.interp(tests.times, curve.x, curve.y))
        )


def select_time_transform(cohort: Cohort, values: Floats) -> TimeTransform:
    """Selects the power by BIC. `values` are on the modelled scale."""
    times = cohort.tests.times
    if not times.any():
        return TimeTransform()
    span = float(np.quantile(times[times > 0], 0.95))
    identity_fit = fit_mixed(build_sample(cohort, values), tolerance=ROUGH_TOLERANCE)
    deviances: dict[TimeTransform, float] = {
        TimeTransform(): identity_fit.minimum.point.deviance - np.log(len(values))
    }
    for transform in (TimeTransform(power, span) for power in POWERS):
        with suppress(InputError):
            sample = build_sample(cohort, values, transform.transform_times(cohort.tests))
            fit = fit_mixed(sample, initial_fit=identity_fit, tolerance=ROUGH_TOLERANCE)
            # Time is standardised, so deviances are comparable between fits with the same terms.
            if fit.design.terms == identity_fit.design.terms:
                deviances[transform] = fit.minimum.point.deviance
    return min(deviances, key=deviances.__getitem__)
