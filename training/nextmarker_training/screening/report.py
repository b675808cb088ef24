"""The report of a screening model."""

from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd

from nextmarker.clinical.screening import ScreeningModel
from nextmarker_training.reporting.chart import BLUE, GREY, RED, SKY, Chart, open_chart
from nextmarker_training.reporting.page import render_template
from nextmarker_training.screening.evaluation import OuterFoldPredictions, cross_validate
from nextmarker_training.screening.fit import FOLD_COUNT, ScreeningPlan
from nextmarker_training.study.tabular import ScreeningCosts
from nextmarker_training.tabular.dataset import TabularDataset
from nextmarker_training.tabular.publishing import Report

TEMPLATE = Path(__file__).with_name("templates") / "screening.html"
METHODS = {"xgboost": "This model", "ridge": "Ridge regression", "no-features": "No features"}
MAX_SCATTER_POINTS = 1500


def build_screening_report(
    model: ScreeningModel,
    dataset: TabularDataset,
    plan: ScreeningPlan,
    costs: ScreeningCosts,
    seed: int,
    *,
    show_progress: bool,
) -> Report:
    predictions = cross_validate(dataset, plan, seed, show_progress=show_progress)
    cut_offs = predictions.tabulate_cut_offs(costs)
    page = render_template(
        TEMPLATE,
        model=model,
        people=dataset,
        folds=FOLD_COUNT,
        seed=seed,
        methods=METHODS,
        metrics={method: predictions.compute_metrics(method) for method in predictions.estimates},
        scatter=_plot_scatter(model, predictions),
        curves=_plot_partial_dependence(model, predictions) if predictions.curves else None,
        cut_offs=cut_offs,
        yields=_plot_yields(cut_offs) if cut_offs else None,
        costs=costs,
    )
    tables = {
        "metrics": pd.DataFrame(
            [{"method": method, **predictions.compute_metrics(method)} for method in predictions.estimates]
        ),
        "predictions": pd.DataFrame(
            {"row": dataset.lines, "target": predictions.target, **predictions.estimates["xgboost"]._asdict()}
        ),
    }
    if cut_offs:
        tables["cut-offs"] = pd.DataFrame(cut_offs)
    return Report(page, tables, predictions.compute_card_metrics())


def _plot_scatter(model: ScreeningModel, predictions: OuterFoldPredictions) -> Chart:
    estimate, lower, upper, _ = predictions.estimates["xgboost"]
    sample_indices = np.random.default_rng(0).permutation(len(estimate))[:MAX_SCATTER_POINTS]
    is_covered = ((lower <= predictions.target) & (predictions.target <= upper))[sample_indices]
    with open_chart("Measured against estimated values", height=3) as (chart, (axes,)):
        for label, colour, row_mask in (
            ("inside its interval", BLUE, is_covered),
            ("outside", RED, ~is_covered),
        ):
            axes.plot(
                estimate[sample_indices[row_mask]],
                predictions.target[sample_indices[row_mask]],
                ".",
                color=colour,
                alpha=0.6,
                ms=4,
            )
            chart.add_legend_entry(label, colour, "•")
        axes.axline((estimate.mean(), estimate.mean()), slope=1, color=GREY, linestyle="--", linewidth=1)
        if model.threshold is not None:
            axes.axhline(model.threshold, color=GREY, linewidth=1)
            chart.add_legend_entry("threshold", GREY)
        axes.set(xlabel="Estimate", ylabel=model.target)
    return chart


def _plot_partial_dependence(model: ScreeningModel, predictions: OuterFoldPredictions) -> Chart:
    with open_chart("The mean estimate along each constrained feature", len(predictions.curves)) as (
        chart,
        axes_list,
    ):
        for axes, (title, (grid, folds)) in zip(axes_list, predictions.curves.items(), strict=True):
            axes.plot(grid, folds.T, color=SKY, linewidth=0.7)
            axes.plot(grid, folds.mean(0), color=BLUE, linewidth=2)
            axes.set(xlabel=fill(title, 36), ylabel=model.target)
            if axes is not axes_list[0]:
                axes.sharey(axes_list[0])
        axes_list[0].autoscale()
        chart.add_legend_entry("mean", BLUE)
        chart.add_legend_entry("one outer fold", SKY)
    return chart


def _plot_yields(cut_offs: list[dict[str, float]]) -> Chart:
    titles = {
        "screened_per_positive": "Number needed to screen",
        "scans_per_positive": "Scans per positive",
        "cost_per_positive": "Cost per positive",
    }
    with open_chart("What one positive takes at each cut-off", len(titles)) as (chart, axes_list):
        for axes, (name, title) in zip(axes_list, titles.items(), strict=True):
            axes.plot([row["cut_off"] for row in cut_offs], [row[name] for row in cut_offs], "o-", ms=3)
            axes.set(title=title, xlabel="Cut-off in probability", ylim=(0, None))
    return chart
