"""Calibration, decision curves, survival and residuals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtr, ndtri

from nextmarker_training.prognosis.evaluation.calibration import EVERYONE, NO_ONE, compute_calibration_bins
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.prognosis.evaluation.survival import SurvivalAnalysis
from nextmarker_training.reporting.chart import BLUE, COLOURS, GREEN, GREY, INK, RED, Chart, open_chart

COLOUR_BY_STRATEGY = {"baseline": GREEN, "lookahead": RED, "all": BLUE}


def plot_calibration(run: EvaluationRun) -> Chart:
    with open_chart("Observed against predicted conversion", len(COLOUR_BY_STRATEGY), height=2.1) as (
        chart,
        panels,
    ):
        for axes, (strategy, colour) in zip(panels, COLOUR_BY_STRATEGY.items(), strict=True):
            bins = compute_calibration_bins(
                run.cohort.outcomes, run.simulation.get_workups(strategy).probabilities
            )
            axes.plot([0, 1], [0, 1], ":", color=GREY)
            axes.vlines(bins.predicted, bins.lower, bins.upper, color=colour, linewidth=1)
            axes.plot(bins.predicted, bins.observed, "o", color=colour)
            axes.set(
                xlabel="Predicted probability",
                ylabel="Share who converted",
                xlim=(-0.03, 1.03),
                ylim=(-0.03, 1.03),
            )
            axes.set_title(strategy)
    return chart


def plot_decision_curves(tables: Mapping[str, pd.DataFrame], colours: Mapping[str, str]) -> Chart:
    """One panel per title in `tables`, each from `build_decision_curves`. `colours` is keyed by predictor."""
    styles = {name: (colour, "-", "━━") for name, colour in colours.items()}
    styles |= {EVERYONE: (GREY, "--", "╍╍"), NO_ONE: (INK, "-", "━━")}
    with open_chart("Net benefit against the threshold for acting", len(tables), height=2.2) as (
        chart,
        panels,
    ):
        for axes, (title, table) in zip(panels, tables.items(), strict=True):
            for predictor, curve in table.groupby("predictor", sort=False):
                colour, line_style, symbol = styles[str(predictor)]
                axes.plot(curve["threshold"], curve["net_benefit"], color=colour, linestyle=line_style)
                chart.add_legend_entry(str(predictor), colour, symbol)
            max_benefit = max(table["net_benefit"].max(), 0.01)
            axes.set(xlabel="Threshold probability", ylabel="Net benefit per subject")
            axes.set(xlim=(0, 0.9), ylim=(-0.25 * max_benefit, 1.1 * max_benefit))
            axes.set_title(title)
    return chart


def plot_survival_curves(analyses: dict[str, SurvivalAnalysis]) -> Chart:
    with open_chart("Kaplan-Meier curves of easy and uncertain cases", len(analyses), height=2.5) as (
        chart,
        panels,
    ):
        for axes, (title, analysis) in zip(panels, analyses.items(), strict=True):
            for group, curve in analysis.curves.items():
                colour = RED if group.called_converter else BLUE
                axes.step(
                    curve.times,
                    curve.shares,
                    where="post",
                    color=colour,
                    linestyle="--" if group.uncertain else "-",
                )
                chart.add_legend_entry(group.label, colour, "╍╍" if group.uncertain else "━━")
            axes.set(
                xlabel="Years since baseline", ylabel="Not yet converted", xlim=(0, None), ylim=(0, 1.02)
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set_title(title)
    return chart


def plot_residuals(run: EvaluationRun) -> Chart:
    with open_chart("Quantiles of the residuals, and their mean and spread over time", 3, height=2.2) as (
        chart,
        panels,
    ):
        quantiles, means, spreads = panels
        quantiles.axline((0, 0), slope=1, color=GREY, linestyle=":")
        means.axhline(0, color=GREY, linestyle=":")
        spreads.axhline(1, color=GREY, linestyle=":")
        for marker_index, marker in enumerate(run.cohort.markers):
            rows = run.cohort.tests.markers == marker_index
            if not rows.any():
                continue
            colour = COLOURS[marker_index % len(COLOURS)]
            residuals, times = run.simulation.residuals[rows], run.cohort.tests.times[rows]
            # Evenly spaced on the normal scale, so that the tails are drawn whatever the cohort's size.
            expected = np.linspace(-1, 1, 61) * ndtri(1 - 0.5 / len(residuals))
            quantiles.plot(expected, np.quantile(residuals, ndtr(expected), method="hazen"), color=colour)
            bins = np.searchsorted(np.quantile(times, np.arange(1, 6) / 6), times)
            mean_times, mean, spread = np.array(
                [
                    (
                        times[bins == bin_index].mean(),
                        residuals[bins == bin_index].mean(),
                        residuals[bins == bin_index].std(),
                    )
                    for bin_index in np.unique(bins)
                ]
            ).T
            means.plot(mean_times, mean, ".-", color=colour)
            spreads.plot(mean_times, spread, ".-", color=colour)
            chart.add_legend_entry(marker.title, colour)
        quantiles.set(xlabel="Normal quantile", ylabel="Residual")
        means.set(
            xlabel="Years since baseline",
            ylabel="Mean residual",
            ylim=np.array([-1, 1]) * max(0.5, *np.abs(means.get_ylim())),
        )
        spreads.set(
            xlabel="Years since baseline",
            ylabel="Standard deviation",
            ylim=(0, max(1.5, spreads.get_ylim()[1])),
        )
        for axes, title in zip(panels, ("Shape", "Drift", "Spread"), strict=True):
            axes.set_title(title)
    return chart
