"""The plain-language summary. "Clearly" always means that a 95% interval excludes zero."""

from collections.abc import Iterator, Sequence

import numpy as np

from nextmarker.stats.decision.costs import compute_probability
from nextmarker_training.cohort.two_classes import format_years
from nextmarker_training.prognosis.evaluation.bootstrap import Estimate
from nextmarker_training.prognosis.evaluation.calibration import estimate_calibration_slope
from nextmarker_training.prognosis.evaluation.horizon_cohort import HorizonCohort, compute_subject_weights
from nextmarker_training.prognosis.evaluation.results import AccountingResults, EvaluationResults
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.prognosis.report.landmark_summary import (
    describe_risk_accuracy,
    describe_risk_cautions,
)
from nextmarker_training.reporting.page import format_number, format_percent, join_words

LESS, MORE, UNCLEAR = "clearly better than", "clearly worse than", "not clearly different from"
ALTERNATIVES = {
    "prior": "doing no test",
    "baseline": "testing every marker once at baseline",
    "all": "testing every marker at every visit",
}
# Below this size, the 95% interval of a class's recall can be wider than ±10 points.
MIN_CLASS_SIZE = 100
# Five times the share of a normal distribution that lies beyond three standard deviations.
HEAVY_TAIL_SHARE = 0.0135


def describe_conclusion(results: EvaluationResults) -> str:
    clinic = results.clinic
    relations, metrics = _compare_costs(clinic), clinic.get_metrics("lookahead")
    if metrics["measurements"] == metrics["follow_up"] == 0:
        finding = "no test was expected to be worth its price"
    elif relations["prior"] == MORE:
        finding = "following the advice did worse than not testing at all"
    elif relations["prior"] == UNCLEAR and metrics["total_cost"] > clinic.get_metrics("prior")["total_cost"]:
        finding = "following the advice did worse than not testing at all, though that could be chance"
    elif relations["prior"] == UNCLEAR:
        finding = "following the advice was not clearly better than not testing at all"
    elif MORE in relations.values():
        finding = "testing paid, but following the advice did worse than a fixed panel"
    elif UNCLEAR in relations.values():
        finding = "testing paid, but following the advice was not clearly better than a fixed panel"
    else:
        finding = "following the advice did better than testing every marker, and than not testing"
    return f"In a clinic like this cohort and at these costs, {finding}."


def describe_findings(results: EvaluationResults) -> Iterator[str]:
    cohort = results.run.cohort
    if results.landmarks and isinstance(cohort, HorizonCohort):
        yield from _describe_weighted_findings(results.clinic, cohort)
        yield from describe_risk_accuracy(results.landmarks)
    else:
        yield from _describe_two_class_findings(results)


def _describe_total_cost(clinic: AccountingResults) -> str:
    cost = format_number(clinic.get_metrics("lookahead")["total_cost"], 1)
    comparison = _format_comparison(clinic)
    return f"Counting errors, tests and delay together, the advice cost {cost} a subject: {comparison}."


def _describe_weighted_findings(clinic: AccountingResults, cohort: HorizonCohort) -> Iterator[str]:
    metrics, censored_count = clinic.get_metrics("lookahead"), (compute_subject_weights(cohort) == 0).sum()
    yield _describe_total_cost(clinic)
    weighting = (
        f" Weights allow for the {censored_count:,} subjects censored before then." if censored_count else ""
    )
    yield (
        f"Of those with the event within {format_years(cohort.horizon)}, it identified "
        f"{format_percent(metrics['sensitivity'])} before onset. It raised a false alarm in "
        f"{format_percent(1 - metrics['specificity'])} of the others, with "
        f"{_format_test_usage(metrics)}.{weighting}"
    )


def _describe_two_class_findings(results: EvaluationResults) -> Iterator[str]:
    cohort, clinic = results.run.cohort, results.clinic
    metrics, workups, is_converter = (
        clinic.get_metrics("lookahead"),
        clinic.get_workups("lookahead"),
        cohort.outcomes == 1,
    )
    yield (
        "Nobody is tested after onset, and an onset before the decision is a missed converter."
        if np.isfinite(cohort.onsets).any()
        else "The cohort gives no times of onset, so a decision that came too late cannot be recognised, "
        "and these figures may be too good."
    )
    yield _describe_total_cost(clinic)
    timing = " before their onset" * bool(np.isfinite(cohort.onsets[is_converter]).all())
    late_count = workups.is_interrupted.sum()
    yield (
        f"It identified {(workups.converter & is_converter).sum():,} of the {is_converter.sum():,} "
        f"converters ({format_percent(metrics['sensitivity'])}){timing}"
        f"{f', was still waiting for a test at the onset of {late_count:,}' if late_count else ''}"
        f", and raised a false alarm in {(workups.converter & ~is_converter).sum():,} of the "
        f"{(~is_converter).sum():,} stable subjects, with {_format_test_usage(metrics)}."
    )
    published = results.published
    yield (
        "By the published accounting, where results and decisions after onset count too, it classified "
        f"{format_percent(published.get_metrics('lookahead')['accuracy'])} of the "
        f"{len(cohort.subjects):,} subjects "
        f"correctly and cost {format_number(published.get_metrics('lookahead')['total_cost'], 1)}: "
        f"{_format_comparison(published)}."
    )


def describe_cautions(results: EvaluationResults, placeholders: Sequence[str]) -> Iterator[str]:
    run, clinic = results.run, results.clinic
    metrics = clinic.get_metrics("lookahead")
    if metrics["sensitivity"] < 0.5:
        yield (
            "It missed over half of the converters. At these costs a subject is called one only from a "
            f"probability of "
            f"{format_percent(compute_probability(run.design.decision_costs.threshold))}; a higher "
            "cost for a missed converter lowers that bar."
        )
    yield from describe_risk_cautions(results.landmarks) if results.landmarks else _describe_fit_cautions(run)
    cheapest = clinic.find_cheapest_strategy()
    if (
        cheapest not in ALTERNATIVES
        and clinic.estimate_difference("lookahead", cheapest, "total_cost").lower > 0
    ):
        yield (
            f"The strategy {cheapest} cost clearly less: "
            f"{format_number(clinic.get_metrics(cheapest)['total_cost'], 1)}."
        )
    if worse_subgroups := [
        f"{row['group']} = {row['level']} ({format_percent(row['accuracy_before_onset'])} of "
        f"{row['subjects']:,})"
        for row in results.subgroups
        if (row["variant"], row["strategy"]) == (run.variant, "lookahead")
        and row["accuracy_before_onset_upper"] < metrics["accuracy"]
    ]:
        yield f"It was right less often where {join_words(worse_subgroups)}."
    counts = np.bincount(run.cohort.outcomes[compute_subject_weights(run.cohort) > 0], minlength=2)
    if counts.min() < MIN_CLASS_SIZE:
        minority_class = "converters" if counts.argmin() else "stable subjects"
        yield f"With only {counts.min()} {minority_class}, intervals are wide and differences mean little."
    if placeholders:
        yield (
            f"No cost was declared for {join_words(placeholders, 'or')}, so placeholders stand in. Which "
            "strategy costs least depends on them: put your own in the study file."
        )


def _describe_fit_cautions(run: EvaluationRun) -> Iterator[str]:
    slope = estimate_calibration_slope(run.cohort.outcomes, run.simulation.get_workups("lookahead").log_odds)
    if slope.upper < 1 or slope.lower > 1:
        yield (
            f"Its probabilities were too {'extreme' if slope.value < 1 else 'timid'}: the calibration "
            f"slope is {format_number(slope.value)}, where 1 is right."
        )
    probabilities, converter_count = (
        run.simulation.get_workups("lookahead").probabilities,
        run.cohort.outcomes.sum(),
    )
    if abs(converter_count - probabilities.sum()) > 1.96 * np.sqrt(
        (probabilities * (1 - probabilities)).sum()
    ):
        yield (
            f"Its probabilities averaged {format_percent(probabilities.mean())}, but "
            f"{format_percent(converter_count / len(probabilities))} of the subjects converted."
        )
    if np.mean(np.abs(run.simulation.residuals) > 3) > HEAVY_TAIL_SHARE:
        yield (
            "Extreme results are much more common than the model expects (see the residuals). Look for "
            "mistyped values, and consider the log scale for a skewed marker."
        )


def _classify_difference(difference: Estimate) -> str:
    return LESS if difference.upper < 0 else MORE if difference.lower > 0 else UNCLEAR


def _compare_costs(results: AccountingResults) -> dict[str, str]:
    return {
        name: _classify_difference(results.estimate_difference("lookahead", name, "total_cost"))
        for name in ALTERNATIVES
    }


def _format_comparison(results: AccountingResults) -> str:
    # Grouped in the order of ALTERNATIVES, so that no testing comes first.
    labels_by_relation: dict[str, list[str]] = {}
    for name, relation in _compare_costs(results).items():
        cost = format_number(results.get_metrics(name)["total_cost"], 1)
        labels_by_relation.setdefault(relation, []).append(f"{ALTERNATIVES[name]} ({cost})")
    return "; ".join(
        f"{relation} {join_words(labels, 'or')}" for relation, labels in labels_by_relation.items()
    )


def _format_test_usage(metrics: dict[str, float]) -> str:
    if metrics["measurements"] == 0:
        return "no test at all"
    tests, years = format_number(metrics["measurements"], 1), format_number(metrics["follow_up"])
    return f"{tests} tests and {years} years of waiting on average"
