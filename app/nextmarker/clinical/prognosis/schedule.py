"""The candidate tests on a model's schedule."""

import math
from collections.abc import Collection

import numpy as np

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import MAX_CANDIDATES
from nextmarker.stats.arrays import MarkerTimes

# Times that differ by less than this are equal up to rounding error.
TIME_TOLERANCE = 1e-9


def list_scheduled_tests(
    model: PrognosisModel, taken: MarkerTimes, now: float, unavailable: Collection[str], origin: float = 0.0
) -> MarkerTimes:
    """Each available marker now and at the grid's later visits, in time order."""
    step, decide_by = model.schedule.step, model.schedule.decide_by
    first_point = math.floor((now - origin + TIME_TOLERANCE) / step) + 1
    last_point = min(math.floor((decide_by + TIME_TOLERANCE) / step), first_point + MAX_CANDIDATES)
    visits = np.array(
        []
        if model.schedule.has_ended(now, origin)
        else [now, *(origin + step * point for point in range(first_point, last_point + 1))]
    )
    allowed_from = [math.inf if marker.name in unavailable else 0.0 for marker in model.markers]
    min_intervals = model.min_intervals.tolist()
    for marker, time in zip(taken.markers.tolist(), taken.times.tolist(), strict=True):
        allowed_from[marker] = max(allowed_from[marker], time + min_intervals[marker])
    visit, markers = (visits[:, None] >= allowed_from).nonzero()
    return MarkerTimes(markers[:MAX_CANDIDATES], visits[visit[:MAX_CANDIDATES]])


def select_first_panel(schedule: MarkerTimes, taken: MarkerTimes) -> MarkerTimes:
    """The markers not yet measured, or else the next visit. The whole schedule would never pay."""
    visit = schedule.times == schedule.times.min(initial=math.inf)
    unmeasured = visit & ~np.isin(schedule.markers, taken.markers)
    return schedule.take(unmeasured if unmeasured.any() else visit)
