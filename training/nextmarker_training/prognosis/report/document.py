"""Builds the template context of an evaluation report, and renders it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nextmarker.clinical.prognosis.costs import CostsUsed
from nextmarker_training.prognosis.evaluation.bootstrap import RESAMPLE_COUNT
from nextmarker_training.prognosis.evaluation.calibration import estimate_calibration_slope
from nextmarker_training.prognosis.evaluation.design import SEQUENTIAL_RULES
from nextmarker_training.prognosis.evaluation.horizon_cohort import compute_subject_weights
from nextmarker_training.prognosis.evaluation.landmark_metrics import LANDMARK_RESAMPLE_COUNT, LandmarkResults
from nextmarker_training.prognosis.evaluation.results import EvaluationResults
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.prognosis.evaluation.survival import compute_two_stage_survival
from nextmarker_training.prognosis.evaluation.workups import Accounting, mask_after_onset
from nextmarker_training.prognosis.report import (
    check_charts,
    landmark_charts,
    strategy_charts,
    subject_charts,
    summary,
)
from nextmarker_training.reporting.page import join_words, render_template
from nextmarker_training.study.prognosis import Study

TEMPLATE = Path(__file__).with_name("templates") / "report.html"
COST_NAMES = {
    "false_positive": "a false alarm",
    "false_negative": "a missed converter",
    "delay_per_year": "delay",
}
TIME_BINS = 9


def render_report(
    results: EvaluationResults,
    tables: Mapping[str, pd.DataFrame],
    study: Study,
    costs: CostsUsed,
    warnings: Sequence[str],
    model_reference: str | None,
) -> str:
    """`model_reference` names the validated model. It is None for cross-validation."""
    run = results.run
    if results.landmarks:
        context = _build_landmark_context(results.landmarks, tables)
    else:
        context = _build_two_class_context(results, tables)
    context["charts"] |= {
        "total_costs": strategy_charts.plot_total_costs(results.clinic),
        "accuracy": strategy_charts.plot_accuracy_against_cost(results.clinic),
    }
    return render_template(
        TEMPLATE,
        **context,
        clinic=results.clinic,
        landmarks=results.landmarks,
        subgroups=results.subgroups,
        tables=tables,
        run=run,
        cohort=run.cohort,
        design=run.design,
        study=study,
        model_reference=model_reference,
        costs=costs,
        warnings=warnings,
        resample_count=RESAMPLE_COUNT,
        conclusion=summary.describe_conclusion(results),
        findings=list(summary.describe_findings(results)),
        cautions=list(summary.describe_cautions(results, _list_placeholder_costs(costs))),
        descriptions=_describe_strategies(run),
        pair=[run.cohort.markers[marker_index] for marker_index in run.design.pair or ()],
        timetable=_build_timetable(run),
        known_onset_count=int(np.isfinite(run.cohort.onsets).sum()),
    )


def _build_landmark_context(landmarks: LandmarkResults, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    curves = {f"From year {time:g}": table for time, table in tables["decision_curve"].groupby("landmark")}
    return {
        "landmark_resample_count": LANDMARK_RESAMPLE_COUNT,
        "charts": {
            "landmark_accuracy": landmark_charts.plot_accuracy_by_landmark(landmarks.overall),
            "calibration": landmark_charts.plot_calibration_by_landmark(tables["calibration"]),
            "decision_curves": check_charts.plot_decision_curves(curves, landmark_charts.COLOUR_BY_MODEL),
        },
    }


def _build_two_class_context(
    results: EvaluationResults, tables: Mapping[str, pd.DataFrame]
) -> dict[str, Any]:
    run, colours = results.run, check_charts.COLOUR_BY_STRATEGY
    cohort, pair = run.cohort, run.design.pair
    has_pair = bool(np.isfinite(run.simulation.second_stage).any())
    survival = compute_two_stage_survival(run)
    error_counts = [len(subject_charts.rank_misclassified_subjects(run, outcome)) for outcome in (0, 1)]
    return {
        "published": results.published,
        "residuals": _summarize_residuals(run),
        "after_onset_count": int(mask_after_onset(cohort).sum()),
        "slopes": {
            name: estimate_calibration_slope(cohort.outcomes, run.simulation.get_workups(name).log_odds)
            for name in colours
        },
        "survival": survival,
        "error_counts": error_counts,
        "charts": {
            "trajectories": subject_charts.plot_trajectories(run),
            "regions": strategy_charts.plot_decision_regions(run, pair) if pair and has_pair else None,
            "calibration": check_charts.plot_calibration(run),
            "decision_curves": check_charts.plot_decision_curves({"": tables["decision_curve"]}, colours),
            "survival": check_charts.plot_survival_curves(survival) if survival else None,
            "misclassified": [
                subject_charts.plot_misclassified(run, outcome) if error_counts[outcome] else None
                for outcome in (0, 1)
            ],
            "residuals": check_charts.plot_residuals(run),
        },
    }


def _list_placeholder_costs(costs: CostsUsed) -> list[str]:
    undeclared = [name for name, source in costs["sources"].items() if source == "placeholder"]
    tests = [name.removeprefix("markers.") for name in undeclared if name not in COST_NAMES]
    others = [label for name, label in COST_NAMES.items() if name in undeclared]
    return others + (["the tests"] if len(tests) == len(costs["markers"]) else tests)


def _describe_strategies(run: EvaluationRun) -> dict[str, str]:
    titles = {marker.name: marker.title for marker in run.cohort.markers}
    descriptions = {}
    for name, fixed in run.design.fixed.items():
        parts = {"at baseline": fixed.baseline, "at every visit": fixed.repeated}
        descriptions[name] = "; ".join(
            f"{join_words([titles[marker] for marker in markers])} {timing}"
            for timing, markers in parts.items()
            if markers
        )
    descriptions |= {
        "prior": "No test",
        "baseline": "Every marker once, at baseline",
        "all": "Every marker at every visit",
    }
    if run.design.pair:
        first, second = (run.cohort.markers[marker_index].title for marker_index in run.design.pair)
        descriptions["two-stage"] = f"{first}, then {second} if it is expected to save more than it costs"
        descriptions["neutral-zone"] = (
            f"{first}, then {second} if deciding is expected to cost over "
            f"{run.design.decision_costs.neutral:g}, "
            "however little that test can tell (the non-prospective zone)"
        )
    return descriptions | {
        "greedy": "One test at a time: the earliest that pays by itself",
        "exhaustive": "One test at a time: the one that pays most by itself",
        "lookahead": "One test at a time: the first of the best plan of several. The service’s default",
    }


def _summarize_residuals(run: EvaluationRun) -> list[tuple[str, float, float, float]]:
    """Each measured marker's title, and its residuals' mean, standard deviation and share beyond ±3."""
    return [
        (marker.title, residuals.mean(), residuals.std(), (np.abs(residuals) > 3).mean())
        for marker_index, marker in enumerate(run.cohort.markers)
        if len(residuals := run.simulation.residuals[run.cohort.tests.markers == marker_index])
    ]


def _build_timetable(run: EvaluationRun) -> dict[str, Any]:
    """Tests per 100 subjects, by strategy, marker and the nearest point of a round grid of times."""
    cohort = run.cohort
    steps = (0.25, 0.5, 1, 2, 5, 10, 25)
    last_time = cohort.tests.times[run.simulation.taken[Accounting.CLINIC].any(axis=(0, 1))].max(initial=0)
    step = next((step for step in steps if last_time < step * (TIME_BINS - 0.5)), steps[-1])
    bins = np.floor(np.minimum(cohort.tests.times, last_time) / step + 0.5).astype(int)
    counts, weights = {}, compute_subject_weights(cohort)[cohort.subject_indices] / len(cohort.subjects)
    for strategy in (*SEQUENTIAL_RULES, "all"):
        taken = run.simulation.get_workups(strategy, accounting=Accounting.CLINIC).taken
        table = np.zeros((len(cohort.markers), bins.max() + 1))
        np.add.at(table, (cohort.tests.markers[taken], bins[taken]), 100 * weights[taken])
        counts[strategy] = table
    return {"times": [f"{step * bin_index:g}" for bin_index in range(bins.max() + 1)], "counts": counts}
