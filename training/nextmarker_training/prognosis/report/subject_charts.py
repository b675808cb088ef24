"""Charts of subjects' trajectories and the model's class means."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from nextmarker.clinical.prognosis.model import PatientData
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.reporting.chart import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PURPLE,
    RED,
    Chart,
    open_chart,
    truncate_label,
)

MAX_SUBJECTS_PER_CLASS = 50
CASE_COLOURS = (RED, BLUE, GREEN, ORANGE, PURPLE)
CLASSES = ("Stable", "Converter")


def count_panel_columns(run: EvaluationRun) -> int:
    return 2 if len(run.cohort.markers) == 4 else 3


def plot_trajectories(run: EvaluationRun) -> Chart:
    cohort, rng = run.cohort, np.random.default_rng(run.seed)
    samples = [
        rng.permutation(np.flatnonzero(cohort.outcomes == outcome))[:MAX_SUBJECTS_PER_CLASS]
        for outcome in (0, 1)
    ]
    description = "Each marker over time, by outcome"
    with open_chart(description, len(cohort.markers), columns=count_panel_columns(run), height=2.0) as (
        chart,
        panels,
    ):
        for marker, axes in enumerate(panels):
            for subjects, colour in zip(samples, (BLUE, RED), strict=True):
                trajectories = [_get_trajectory(run, int(subject), marker) for subject in subjects]
                axes.add_collection(LineCollection(trajectories, colors=colour, linewidths=0.6, alpha=0.3))
                single_points = np.array(
                    [trajectory[0] for trajectory in trajectories if len(trajectory) == 1]
                ).reshape(-1, 2)
                axes.plot(*single_points.T, ".", color=colour, alpha=0.3)
            _draw_class_means(axes, run, marker, [(BLUE, "-"), (RED, "-")], 2.5)
        for label, colour in zip(CLASSES, (BLUE, RED), strict=True):
            chart.add_legend_entry(label, colour)
    return chart


def rank_misclassified_subjects(run: EvaluationRun, outcome: int) -> Integers:
    """Subjects with `outcome` that the strategy `all` misclassified, in descending confidence."""
    workups = run.simulation.get_workups("all")
    misclassified = np.flatnonzero((run.cohort.outcomes == outcome) & (workups.converter != outcome))
    return misclassified[np.argsort(workups.log_odds[misclassified] * (1 if outcome else -1), kind="stable")]


def plot_misclassified(run: EvaluationRun, outcome: int) -> Chart:
    subjects = rank_misclassified_subjects(run, outcome)[: len(CASE_COLOURS)]
    probabilities = run.simulation.get_workups("all").probabilities
    description = (
        f"Results of the {CLASSES[outcome].lower()} subjects who were most confidently misclassified"
    )
    marker_count = len(run.cohort.markers)
    with open_chart(
        description, marker_count, columns=4 if marker_count == 4 else 3, height=1.7, left=0.55
    ) as (
        chart,
        panels,
    ):
        for case, (subject, colour) in enumerate(zip(subjects, CASE_COLOURS, strict=False), 1):
            for marker, axes in enumerate(panels):
                axes.plot(*_get_trajectory(run, subject, marker).T, ".-", color=colour, linewidth=1)
            chart.add_legend_entry(f"Case {case}: p = {probabilities[subject]:.3f}", colour)
        for marker, axes in enumerate(panels):
            _draw_class_means(axes, run, marker, [(INK, "-"), (INK, "--")], 1.5)
            axes.set(ylabel="", title="")
            axes.set_title(truncate_label(run.cohort.markers[marker].title, 22 if marker_count == 4 else 30))
        chart.add_legend_entry("Stable mean", INK)
        chart.add_legend_entry("Converter mean", INK, "╍╍")
    return chart


def _get_trajectory(run: EvaluationRun, subject: int, marker: int) -> Floats:
    rows = run.cohort.get_row_slice(subject)
    return np.column_stack([run.cohort.tests.times[rows], run.cohort.values[rows]])[
        run.cohort.tests.markers[rows] == marker
    ]


def _draw_class_means(
    axes: Axes, run: EvaluationRun, marker_index: int, styles: Sequence[tuple[str, str]], width: float
) -> None:
    """At the cohort's mean age, on the laboratory's scale, within the times and values seen."""
    cohort, marker = run.cohort, run.cohort.markers[marker_index]
    is_measured = cohort.tests.markers == marker_index
    axes.set_title(truncate_label(marker.title, 34))
    axes.set(xlabel="Years since baseline", ylabel=truncate_label(marker.unit or "", 30))
    if not is_measured.any():
        return
    result_times, values = cohort.tests.times[is_measured], cohort.values[is_measured]
    times = np.linspace(result_times.min(), result_times.max(), 25)
    means = run.model.predict_trajectory(
        PatientData({"age": float(cohort.ages.mean())}), marker_index, times
    ).means
    for trajectory, (colour, line_style) in zip(means, styles, strict=True):
        mean_values = np.array([run.model.invert_transform(marker_index, value) for value in trajectory])
        mean_values[(mean_values < values.min()) | (mean_values > values.max())] = np.nan
        point_style = "o" if result_times.min() == result_times.max() else ""
        axes.plot(
            times,
            mean_values,
            color=colour,
            linestyle=line_style,
            linewidth=width,
            marker=point_style,
            zorder=3,
        )
    axes.update_datalim([(0, 0), (cohort.tests.times.max(), 0)], updatey=False)
    axes.autoscale_view()
    # A right-skewed marker is unreadable on a linear axis.
    y_min, y_max = axes.dataLim.intervaly
    if 0 < 5 * y_min < y_max and (marker.log or values.max() > 8 * np.median(values)):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
