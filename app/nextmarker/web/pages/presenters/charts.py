"""Chart geometry. Coordinates are percentages, so a chart scales while its font size stays fixed."""

import datetime as dt
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from dateutil.relativedelta import relativedelta

from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.clinical.prognosis.result import Contribution

MAX_TICK_INTERVALS = 4
MAX_LABELS = 4
CURVE_POINTS = 13


class Step(Contribution):
    comparator: str | None


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        """An axis over `values` with a 6% margin, and ticks at multiples of 1, 2 or 5 times a power of 10."""
        low, *_, high = sorted([*values] * 2)
        margin = 0.06 * ((high - low) or abs(high) or 1)
        low, high = low - margin, high + margin
        min_step = (high - low) / (MAX_TICK_INTERVALS + 1)
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
        return cls(
            low, high, [step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        )

    def scale_x(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def scale_y(self, value: float) -> float:
        return round(100 - self.scale_x(value), 2)


class Point(NamedTuple):
    x: float
    y: float
    step: Step


class Band(NamedTuple):
    """SVG point lists: a class's mean, and the outline of one standard deviation either side."""

    line: str
    outline: str


@dataclass(frozen=True)
class TrajectoryChart:
    """One marker's results against what each class would be expected to show with these covariates."""

    marker: Marker
    value_axis: Axis
    date_ticks: list[tuple[float, str]]
    today_x: float
    stable: Band
    converter: Band
    points: list[Point]

    @property
    def log_odds(self) -> float:
        return sum(point.step["log_odds"] for point in self.points)

    @property
    def weight(self) -> float:
        return abs(self.log_odds)


def build_date_ticks(time_axis: Axis, start: dt.date, years: float) -> list[tuple[float, str]]:
    """The x coordinate and label of a few whole months within `years` of `start`, which is time 0."""
    stride = 12 * math.ceil(years / 3.5) if years >= 1.5 else 6 if years >= 0.75 else 1
    return [
        (time_axis.scale_x(months / 12), f"{start + relativedelta(months=months):%b %Y}")
        for months in range(0, math.floor(12 * years + 0.1) + 1, stride)
    ]


def build_trajectory_chart(
    model: PrognosisModel,
    marker: Marker,
    patient: PatientData,
    baseline: dt.date,
    origin: float,
    steps: list[Step],
) -> TrajectoryChart:
    end = max(origin + (model.horizon or model.schedule.decide_by), patient.now, model.schedule.step)
    marker_index, times = model.marker_indices[marker.name], np.linspace(0, end, CURVE_POINTS)
    means, sds = model.predict_trajectory(patient, marker_index, times)
    modelled = [[mean - sd, mean, mean + sd] for mean, sd in zip(means, sds, strict=True)]
    curves = np.vectorize(lambda value: model.invert_transform(marker_index, float(value)))(modelled)
    curves = curves.clip(
        -math.inf if marker.minimum is None else marker.minimum,
        math.inf if marker.maximum is None else marker.maximum,
    )
    marker_steps = [step for step in steps if step.get("marker") == marker.name]
    values = Axis.from_values(
        [float(curves.min()), float(curves.max()), *(step["value"] for step in marker_steps)]
    )
    time_axis = Axis(-0.03 * end, end, [])

    def format_points(curve: list[float]) -> list[str]:
        return [
            f"{time_axis.scale_x(t)},{values.scale_y(y)}" for t, y in zip(times.tolist(), curve, strict=True)
        ]

    stable, converter = (
        Band(" ".join(format_points(mean)), " ".join(format_points(lower) + format_points(upper)[::-1]))
        for lower, mean, upper in curves.tolist()
    )
    date_ticks = build_date_ticks(time_axis, baseline, end)
    points = [
        Point(time_axis.scale_x(step["time"]), values.scale_y(step["value"]), step) for step in marker_steps
    ]
    return TrajectoryChart(
        marker, values, date_ticks, time_axis.scale_x(patient.now), stable, converter, points
    )


class ProbabilityPoint(NamedTuple):
    """`date` is None before any result."""

    x: float
    y: float
    probability: float
    date: str | None
    has_label: bool


def build_probability_points(prior: float, steps: list[Step]) -> list[ProbabilityPoint]:
    """The probability at the start and after each visit, evenly spaced."""
    start = [prior, *(step["probability"] for step in steps if step["kind"] == "covariate")][-1]
    probabilities: list[tuple[float, str | None]] = [(start, None)]
    dated_steps = [step for step in steps if step["kind"] != "covariate"]
    for _, group in groupby(dated_steps, key=lambda step: step["time"]):
        visit = list(group)
        probabilities.append((visit[-1]["probability"], max(step["date"] for step in visit)))
    last = len(probabilities) - 1
    label_indices = {round(index * last / (MAX_LABELS - 1)) for index in range(MAX_LABELS)}
    return [
        ProbabilityPoint(
            round(6 + 86 * index / max(last, 1), 2),
            round(100 * (1 - probability), 2),
            probability,
            date,
            index in label_indices,
        )
        for index, (probability, date) in enumerate(probabilities)
    ]
