"""The geometry of the risk curve: cumulative incidence from today on."""

import datetime as dt
import math
from dataclasses import dataclass

import numpy as np

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.stats.arrays import Floats
from nextmarker.web.pages.presenters.charts import CURVE_POINTS, Axis, build_date_ticks


@dataclass(frozen=True)
class RiskChart:
    """`event`, `interval` and `competing` are SVG point lists. `value_axis` counts in 100."""

    value_axis: Axis
    date_ticks: list[tuple[float, str]]
    event: str
    interval: str
    competing: str | None
    horizon_point: tuple[float, float] | None


def build_risk_chart(
    model: PrognosisModel,
    patient: PatientData,
    today: dt.date,
    years: float,
    horizon_risk: tuple[float, float] | None,
) -> RiskChart | None:
    """The curve for `years` after `patient.now`, which is `today`. `horizon_risk` is (years, probability)."""
    offsets = np.linspace(0, years, CURVE_POINTS)
    curve = model.predict_risk_curve(patient, patient.now + offsets)
    if curve is None:
        return None
    highest = 100 * float(max(curve.upper.max(), curve.competing.max()))
    tick_step = next(step for step in (5, 10, 25) if highest <= 4 * step or step == 25)
    tick_count = max(2, math.ceil(highest / tick_step))
    value_axis = Axis(0, tick_count * tick_step, [tick_step * index for index in range(tick_count + 1)])
    time_axis = Axis(0, years, [])

    def scale_point(offset: float, probability: float) -> tuple[float, float]:
        return time_axis.scale_x(offset), value_axis.scale_y(100 * probability)

    def format_points(probabilities: Floats) -> list[str]:
        return [
            f"{x},{y}" for x, y in map(scale_point, offsets.tolist(), probabilities.tolist(), strict=True)
        ]

    return RiskChart(
        value_axis,
        build_date_ticks(time_axis, today, years),
        " ".join(format_points(curve.event)),
        " ".join(format_points(curve.lower) + format_points(curve.upper)[::-1]),
        " ".join(format_points(curve.competing)) if model.has_competing_event else None,
        scale_point(*horizon_risk) if horizon_risk else None,
    )
