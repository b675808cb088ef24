"""The report of a differential model."""

from pathlib import Path

import numpy as np
import pandas as pd

from nextmarker.clinical.differential.model import DifferentialModel
from nextmarker.stats.pcc import MIN_TOP_SCORE
from nextmarker_training.differential.evaluation import FOLD_COUNT, OutOfFoldDiagnoses, cross_validate
from nextmarker_training.differential.fit import ROUTINE_MAP_NAME
from nextmarker_training.reporting.chart import BLUE, GREY, INK, RED, Chart, open_chart
from nextmarker_training.reporting.page import render_template
from nextmarker_training.study.tabular import DifferentialStudy
from nextmarker_training.tabular.dataset import TabularDataset
from nextmarker_training.tabular.publishing import Report

TEMPLATE = Path(__file__).with_name("templates") / "differential.html"
POLICIES = {"none": "No further test", "advised": "Tests as advised", "all": "Every feature"}
MAX_SCATTER_POINTS = 1500


def build_differential_report(
    model: DifferentialModel,
    dataset: TabularDataset,
    study: DifferentialStudy,
    seed: int,
    *,
    show_progress: bool,
) -> Report:
    results = cross_validate(dataset, study, seed, show_progress=show_progress)
    metrics = {policy: result.compute_metrics() for policy, result in results.items()}
    page = render_template(
        TEMPLATE,
        model=model,
        people=dataset,
        folds=FOLD_COUNT,
        seed=seed,
        policies=POLICIES,
        metrics=metrics,
        confusion={policy: result.compute_confusion_matrix() for policy, result in results.items()},
        maps=_plot_pcc_maps(model, results),
        calibration=_plot_calibration(results),
        testing=_plot_testing_tradeoff(metrics) if model.tests else None,
    )
    card_metrics = {
        name: value for name, value in metrics["all"].items() if name != "tested" and np.isfinite(value)
    }
    if model.tests:
        card_metrics |= {
            f"{policy}.{name}": metrics[policy][name]
            for policy in ("none", "advised")
            for name in ("balanced_accuracy", "confident", "accuracy_if_confident", "tested")
            if np.isfinite(metrics[policy][name])
        }
    return Report(page, _build_tables(dataset, results), card_metrics)


def _build_tables(dataset: TabularDataset, results: dict[str, OutOfFoldDiagnoses]) -> dict[str, pd.DataFrame]:
    classes = np.array(dataset.classes)
    predictions = (
        pd.DataFrame(
            {
                "testing": policy,
                "row": dataset.lines,
                "label": classes[result.truth],
                "diagnosis": classes[result.ranked.leader],
                "pcc": result.pcc,
                "tested": result.tested.astype(int),
                **{f"score_{name}": scores for name, scores in zip(classes, result.scores.T, strict=True)},
            }
        )
        for policy, result in results.items()
    )
    metrics = [{"testing": policy, **result.compute_metrics()} for policy, result in results.items()]
    return {"metrics": pd.DataFrame(metrics), "predictions": pd.concat(predictions)}


def _plot_pcc_maps(model: DifferentialModel, results: dict[str, OutOfFoldDiagnoses]) -> Chart:
    fullest_index = len(model.maps) - 1
    routine_index = next(
        (map_index for map_index, pcc_map in enumerate(model.maps) if pcc_map.given == ROUTINE_MAP_NAME), None
    )
    map_index_by_policy = (
        {"all": fullest_index} if routine_index is None else {"none": routine_index, "all": fullest_index}
    )
    with open_chart("PCC by top score and gap", len(map_index_by_policy), columns=2, height=3.2) as (
        chart,
        axes_list,
    ):
        for axes, (policy, map_index) in zip(axes_list, map_index_by_policy.items(), strict=True):
            surface, result = model.surfaces[map_index], results[policy]
            tops = np.linspace(MIN_TOP_SCORE, surface.highest_top, surface.pcc.shape[0])
            gaps = np.linspace(0, surface.widest_gap, surface.pcc.shape[1])
            levels = [0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1]
            axes.contourf(gaps, tops, surface.pcc, levels, cmap="YlGnBu_r", alpha=0.6)
            # The runner-up cannot fall below the mean of the classes behind the leader.
            class_count = len(model.classes)
            min_top = MIN_TOP_SCORE + gaps * (class_count - 1) / class_count
            feasible_pcc = np.ma.masked_where((tops[:, None] < min_top) & (class_count > 2), surface.pcc)
            axes.clabel(
                axes.contour(gaps, tops, feasible_pcc, levels[1:-1], colors=INK, linewidths=0.5), fmt="%g"
            )
            if class_count > 2:
                axes.fill_between(gaps, MIN_TOP_SCORE, min_top, color="#d5d9de", zorder=3.5)
            sample_indices = np.random.default_rng(0).permutation(len(result.pcc))[:MAX_SCATTER_POINTS]
            for is_correct, colour, symbol in ((True, INK, "."), (False, RED, "x")):
                indices = sample_indices[result.is_correct[sample_indices] == is_correct]
                axes.plot(
                    result.ranked.gap[indices], result.ranked.top[indices], symbol, c=colour, ms=3.5, zorder=4
                )
            axes.set(xlim=(0, gaps[-1]), ylim=(tops[0], tops[-1]), title=POLICIES[policy])
            axes.set(xlabel="Gap to the second score", ylabel="Top score")
        chart.add_legend_entry("right, out of fold", INK, "•")
        chart.add_legend_entry("wrong", RED, "×")
    return chart


def _plot_calibration(results: dict[str, OutOfFoldDiagnoses]) -> Chart:
    with open_chart("Share of right diagnoses against PCC", len(results)) as (chart, axes_list):
        for axes, (policy, result) in zip(axes_list, results.items(), strict=True):
            weight, pcc, accuracy = result.compute_calibration()
            axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
            axes.scatter(pcc, accuracy, 6 + 250 * weight, BLUE, alpha=0.8, linewidths=0, clip_on=False)
            axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="PCC", ylabel="Share right", title=POLICIES[policy])
    return chart


def _plot_testing_tradeoff(metrics: dict[str, dict[str, float]]) -> Chart:
    with open_chart("Share confidently diagnosed against share tested") as (chart, (axes,)):
        points = {
            policy: (100 * values["tested"], 100 * values["confident"]) for policy, values in metrics.items()
        }
        axes.plot(*zip(points["none"], points["all"], strict=True), "--", color=GREY, linewidth=1)
        for (policy, point), colour in zip(points.items(), (INK, RED, BLUE), strict=True):
            axes.plot(*point, "o", color=colour, markersize=8, clip_on=False)
            chart.add_legend_entry(POLICIES[policy], colour, "●")
        chart.add_legend_entry("Testing at random", GREY, "╌")
        axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Tested, %", ylabel="Confidently diagnosed, %")
    return chart
