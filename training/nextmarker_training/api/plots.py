"""Plots of a prognosis model for notebooks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.stats.mixed_model.diagnostics import Z_95
from nextmarker_training.reporting.chart import BLUE, COLOURS, GREY, RED, open_chart, truncate_label

MAX_LABEL_LENGTH = 40


@dataclass(frozen=True, repr=False)
class Plot:
    """A notebook displays it as SVG, without pyplot. `figure.savefig(path)` writes it to a file."""

    figure: Figure
    svg: str

    def _repr_svg_(self) -> str:
        return self.svg


def plot_trajectories(model: PrognosisModel, patient: PatientData) -> Plot:
    times = np.linspace(0, min(model.follow_up, model.horizon or np.inf), 25)
    with open_chart("Expected marker trajectories", len(model.markers)) as (chart, panels):
        for index, (marker, axes) in enumerate(zip(model.markers, panels, strict=True)):
            means, sds = model.predict_trajectory(patient, index, times)
            bands = np.vectorize(model.invert_transform)(
                index, [means - Z_95 * sds, means, means + Z_95 * sds]
            )
            lower, median, upper = bands.clip(marker.minimum, marker.maximum)
            for outcome, (label, colour) in enumerate((("stable", BLUE), ("converter", RED))):
                axes.plot(times, median[outcome], color=colour, label=label)
                axes.fill_between(
                    times, lower[outcome], upper[outcome], color=colour, alpha=0.12, linewidth=0
                )
            axes.set(
                title=truncate_label(marker.title, MAX_LABEL_LENGTH),
                xlabel="years since baseline",
                ylabel=marker.unit,
            )
        panels[0].legend(frameon=False)
    return Plot(panels[0].figure.figure, str(chart.svg))


def plot_risks(risks: pd.DataFrame, landmark: float) -> Plot:
    """`risks` is a result of `predict_risk`. Many subjects are summarized by their median and bands."""
    by_subject = risks.pivot(index="years", columns="subject", values="event")
    style = "o" if len(by_subject) == 1 else "-"
    with open_chart("Predicted risk of the event", height=3) as (chart, (axes,)):
        if len(by_subject.columns) <= len(COLOURS):
            for subject, curve in by_subject.items():
                axes.plot(curve, style, label=truncate_label(str(subject), MAX_LABEL_LENGTH))
        else:
            for share in (0.9, 0.5):
                lower, upper = np.quantile(by_subject, [(1 - share) / 2, (1 + share) / 2], axis=1)
                draw = axes.vlines if style == "o" else axes.fill_between
                draw(
                    by_subject.index,
                    lower,
                    upper,
                    color=GREY,
                    alpha=1.1 - share,
                    label=f"{share:.0%} of subjects",
                )
            axes.plot(by_subject.median(axis=1), style, label="median")
        axes.set(xlabel=f"years after the landmark ({landmark:g})", ylabel="risk of the event", ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(frameon=False)
    return Plot(axes.figure.figure, str(chart.svg))
