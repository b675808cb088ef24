"""Charts of the strategies' costs and of the two-stage decision regions."""

import itertools

import numpy as np
from matplotlib.ticker import PercentFormatter
from scipy.special import expit, logit

from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.value_of_information import build_linear_gain
from nextmarker_training.prognosis.evaluation.results import AccountingResults
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.reporting.chart import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    Chart,
    open_chart,
    truncate_label,
)

STABLE_AREA, TESTING_AREA, CONVERTER_AREA = "#cfe4f2", "#fbe9a6", "#f6d3bd"
SYMBOLS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "*": "★"}
STYLES = {
    "prior": (INK, "o"),
    "baseline": (INK, "s"),
    "all": (INK, "D"),
    "two-stage": (GREEN, "^"),
    "neutral-zone": (GREEN, "v"),
    "greedy": (BLUE, "^"),
    "exhaustive": (BLUE, "v"),
    "lookahead": (RED, "*"),
}


def plot_total_costs(results: AccountingResults) -> Chart:
    strategies, delay_per_year = (
        results.run.design.strategies,
        results.run.design.decision_costs.delay_per_year,
    )
    total, measurement_costs, delays = (
        np.array([results.get_metrics(strategy)[metric] for strategy in strategies])
        for metric in ("total_cost", "measurement_cost", "follow_up")
    )
    parts = {
        ("Errors", ORANGE): total - measurement_costs,
        ("Tests", BLUE): measurement_costs - delay_per_year * delays,
        ("Delay", SKY): delay_per_year * delays,
    }
    labels = [truncate_label(name, 30) for name in strategies]
    left, y_positions = 0.3 + 0.075 * max(map(len, labels)), np.arange(len(strategies))
    with open_chart("Mean total cost of each strategy", height=0.22 * len(strategies), left=left) as (
        chart,
        [axes],
    ):
        start = np.zeros(len(strategies))
        for (label, colour), widths in parts.items():
            axes.barh(y_positions, widths, left=start, color=colour, height=0.7)
            chart.add_legend_entry(label, colour, "■")
            start = start + widths
        _, lower, upper = np.array(
            [results.estimate_metric(strategy, "total_cost") for strategy in strategies]
        ).T
        axes.hlines(y_positions, lower, upper, color=INK, linewidth=1.2)
        chart.add_legend_entry("95% interval of the total", INK, "―")
        axes.set_yticks(y_positions, labels)
        axes.get_yticklabels()[strategies.index("lookahead")].set_fontweight("bold")
        axes.set(
            xlabel="Mean cost per subject (lower is better)",
            ylim=(len(strategies) - 0.4, -0.6),
            xlim=(0, None),
        )
    return chart


def plot_accuracy_against_cost(results: AccountingResults) -> Chart:
    x_labels = {"measurement_cost": "Mean cost of tests and delay", "follow_up": "Mean years to a decision"}
    unused_styles = itertools.cycle(itertools.product((GREY, ORANGE, PURPLE, SKY), "os^Dv"))
    with open_chart("Accuracy against cost and against time", 2, height=2.8) as (chart, panels):
        for strategy in results.run.design.strategies:
            colour, shape = STYLES.get(strategy) or next(unused_styles)
            metrics = results.get_metrics(strategy)
            for axes, x_metric in zip(panels, x_labels, strict=True):
                size = 12 if shape == "*" else 6.5
                axes.plot(
                    metrics[x_metric], metrics["accuracy"], shape, color=colour, markersize=size, alpha=0.9
                )
            chart.add_legend_entry(strategy, colour, SYMBOLS[shape])
        _, lower, upper = results.estimate_metric("lookahead", "accuracy")
        for axes, (x_metric, label) in zip(panels, x_labels.items(), strict=True):
            axes.vlines(
                results.get_metrics("lookahead")[x_metric], lower, upper, color=RED, linewidth=0.8, zorder=1
            )
            axes.set(xlabel=label, ylabel="Accuracy")
            axes.locator_params(axis="y", steps=[1, 2, 5, 10], nbins=6)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return chart


def plot_decision_regions(run: EvaluationRun, pair: tuple[int, int]) -> Chart:
    """Fig. S1 of Wyss et al., at this study's costs. Assumes equal noise in both classes."""
    decision_costs, first = run.design.decision_costs, run.cohort.markers[pair[0]].name
    price, threshold = float(decision_costs.prices[pair[1]]), float(expit(decision_costs.threshold))
    eligible = np.flatnonzero(np.isfinite(run.simulation.second_stage))
    sampled = np.random.default_rng(run.seed).permutation(eligible)[:300]
    discriminabilities = run.simulation.second_stage[sampled]
    median_discriminability = float(np.median(run.simulation.second_stage[eligible]))
    probabilities = np.unique(np.r_[np.linspace(0.001, 0.999, 200), threshold])
    margins = (logit(probabilities) - decision_costs.threshold).tolist()
    decision_risks = np.array(list(map(decision_costs.compute_decision_cost, margins)))

    def compute_test_value(discriminability: float) -> Floats:
        return decision_risks * np.array(list(map(build_linear_gain(discriminability), margins)))

    with open_chart("Where a second test is worth its price", 2, height=2.7) as (chart, (by_gain, by_price)):
        gains, prices = (
            np.linspace(0, max(3, 1.1 * discriminabilities.max()), 80),
            compute_test_value(median_discriminability),
        )
        max_price = 1.15 * max(decision_risks.max(), price)
        for axes, x_limit in ((by_gain, gains[-1]), (by_price, max_price)):
            axes.axhspan(0, threshold, color=STABLE_AREA)
            axes.axhspan(threshold, 1, color=CONVERTER_AREA)
            axes.axhline(threshold, color=INK, linewidth=0.8)
            axes.set(xlim=(0, x_limit), ylim=(0, 1), ylabel="Probability after the first test")
        savings = np.array([compute_test_value(gain) for gain in gains]).T - price
        if savings.max() > decision_costs.tie_tolerance:
            by_gain.contourf(
                gains,
                probabilities,
                savings,
                [decision_costs.tie_tolerance, savings.max()],
                colors=[TESTING_AREA],
            )
        neutral_zone = probabilities[decision_risks > (decision_costs.neutral or 0)]
        if len(neutral_zone):
            by_gain.hlines(neutral_zone[[0, -1]], 0, gains[-1], color=PURPLE, linestyle="--")
        first_stage_probabilities = run.simulation.get_workups(
            run.design.find_baseline_strategy(first)
        ).probabilities
        by_gain.plot(
            discriminabilities, first_stage_probabilities[sampled], ".", color=INK, markersize=3, alpha=0.35
        )
        by_gain.set(xlabel="Discriminability Δ of the second test")
        by_gain.set_title(f"At its price of {price:g}")
        by_price.fill_betweenx(probabilities, prices, color=TESTING_AREA, linewidth=0)
        by_price.plot(decision_risks, probabilities, "--", color=PURPLE)
        by_price.axvline(price, color=INK, linestyle=":", linewidth=1)
        by_price.set(xlabel="Price of the second test")
        by_price.set_title(f"At its median Δ of {median_discriminability:.2f}")
        chart.add_legend_entry("Call converter", CONVERTER_AREA, "█")
        chart.add_legend_entry("Take the second test", TESTING_AREA, "█")
        chart.add_legend_entry("Call stable", STABLE_AREA, "█")
        chart.add_legend_entry("Non-prospective zone", PURPLE, "╍╍")
        chart.add_legend_entry("A subject", INK, "•")
    return chart
