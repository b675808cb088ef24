"""Charts of time-dependent accuracy and calibration by landmark."""

import numpy as np
import pandas as pd

from nextmarker_training.prognosis.evaluation.landmark_metrics import LandmarkMetrics
from nextmarker_training.prognosis.evaluation.landmark_risks import FITTED, LANDMARKING, NULL
from nextmarker_training.reporting.chart import BLUE, GREY, RED, Chart, open_chart

COLOUR_BY_MODEL = {FITTED: RED, LANDMARKING: BLUE}
# Each panel's metric, axis label and value under the null model.
ACCURACY_PANELS = (("auc", "AUC", 0.5), ("ipa", "IPA", 0.0))


def plot_accuracy_by_landmark(metrics: LandmarkMetrics) -> Chart:
    landmarks = np.array(metrics.risks.design.landmarks)
    # The models' intervals are offset horizontally, so that neither hides the other.
    offset = 0.01 * (np.ptp(landmarks) or 1)
    with open_chart("AUC and IPA at each landmark", len(ACCURACY_PANELS), height=2.3) as (chart, panels):
        for axes, (metric, label, null_value) in zip(panels, ACCURACY_PANELS, strict=True):
            axes.axhline(null_value, color=GREY, linestyle=":")
            for model, sign in zip(metrics.risks.event, (-1, 1), strict=False):
                values, lower, upper = np.array(
                    [metrics.get_estimate(metric, time, model) for time in landmarks]
                ).T
                colour, times = COLOUR_BY_MODEL[model], landmarks + sign * offset
                axes.plot(times, values, "o-", color=colour)
                axes.vlines(times, lower, upper, color=colour, linewidth=1)
                chart.add_legend_entry(model, colour)
            axes.set_xticks(landmarks, [f"{time:g}" for time in landmarks])
            axes.set(xlabel="Landmark, years since baseline", ylabel=label)
        chart.add_legend_entry(NULL, GREY, "┈┈")
    return chart


def plot_calibration_by_landmark(table: pd.DataFrame) -> Chart:
    """`table` is from `LandmarkResults.build_calibration_table`."""
    by_landmark = table[table["model"] == FITTED].groupby("landmark")
    limit = min(1.0, 1.05 * table[["mean_risk", "observed_risk_upper"]].max().max())
    with open_chart("Observed against predicted risk at each landmark", len(by_landmark), height=2.1) as (
        chart,
        panels,
    ):
        for axes, (landmark, bins) in zip(panels, by_landmark, strict=True):
            axes.plot([0, limit], [0, limit], ":", color=GREY)
            axes.vlines(
                bins["mean_risk"],
                bins["observed_risk_lower"],
                bins["observed_risk_upper"],
                color=RED,
                linewidth=1,
            )
            axes.plot(bins["mean_risk"], bins["observed_risk"], "o", color=RED)
            axes.set(xlabel="Predicted risk", ylabel="Observed risk")
            axes.set_title(f"From year {landmark:g}")
    return chart
