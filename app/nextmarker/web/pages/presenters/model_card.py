"""A model card in plain words: what the model predicts, how well it did, and when not to use it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nextmarker.service.admin.models import ModelCardDocument
from nextmarker.web.pages.rendering import format_number

type Metrics = Mapping[str, float]


class Row(NamedTuple):
    """A metric in words. Its key is `prefix + suffix`, for each column's prefix."""

    label: str
    suffix: str
    format_value: Callable[[float], str]


@dataclass(frozen=True)
class Performance:
    """`verdict` compares the model with doing no test. Each of `rows` has one text per column."""

    validation: Mapping[str, Any]
    verdict: str | None = None
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[str, list[str]]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def format_share(share: float) -> str:
    """An observed share, which unlike a predicted probability may be 0 or 100 in 100."""
    return f"{100 * share:.0f}\N{NO-BREAK SPACE}in\N{NO-BREAK SPACE}100"


def _format_decimal(value: float) -> str:
    return f"{value:.1f}"


def describe_purpose(card: ModelCardDocument) -> str:
    if card["kind"] == "differential":
        classes = ", ".join(card["classes"])
        return f"Which of {classes} a person's findings fit best, and how often that is right."
    if card["kind"] == "screening":
        purpose = f"An estimate of {card['target']} from findings that are easier to get"
        if card["threshold"] is None:
            return f"{purpose}."
        side = "at least" if card["positive"] == "above" else "below"
        return f"{purpose}, and the chance that it is positive ({side} {format_number(card['threshold'])})."
    period = f" within {format_number(card['horizon'])} years" if card["horizon"] else ""
    return (
        f"The chance that someone with mild cognitive impairment (MCI) develops dementia{period}, "
        "and the next test worth doing."
    )


def summarize_performance(card: ModelCardDocument) -> list[Performance]:
    """One entry per validation: those on another cohort first, and otherwise the newest first."""
    summarize = {
        "prognosis": _summarize_prognosis,
        "differential": _summarize_differential,
        "screening": _summarize_screening,
    }[card["kind"]]
    validations = sorted(card["validations"], key=lambda entry: entry["method"] == "validation")
    return [summarize(card, validation, validation["figures"]) for validation in reversed(validations)]


def _build_table(
    metrics: Metrics, label_by_prefix: Mapping[str, str], rows: list[Row]
) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Rows and columns without any value are omitted."""
    prefixes = [prefix for prefix in label_by_prefix if any(prefix + row.suffix in metrics for row in rows)]
    table = []
    for row in rows:
        values = [metrics.get(prefix + row.suffix) for prefix in prefixes]
        if any(value is not None for value in values):
            table.append((row.label, ["–" if value is None else row.format_value(value) for value in values]))
    return [label_by_prefix[prefix] for prefix in prefixes], table


def _summarize_prognosis(
    card: ModelCardDocument, validation: Mapping[str, Any], metrics: Metrics
) -> Performance:
    if "cost_against_no_testing" not in metrics and not any(key.endswith("_before_onset") for key in metrics):
        remark = (
            "An earlier release measured these figures, with advice that did not allow for onset. "
            "They are under Details. Ask for a new evaluation."
        )
        return Performance(validation, remarks=[remark])
    # The service keeps to the schedule, so that strategy is the nearest to it where it was measured.
    is_scheduled = "lookahead:scheduled.total_cost_before_onset" in metrics
    advice = "lookahead:scheduled." if is_scheduled else "lookahead."
    has_onsets = f"{advice}identified_before_onset" in metrics
    columns, rows = _build_table(
        metrics,
        {advice: "Following the advice", "prior.": "Doing no test", "baseline.": "Every test once"},
        [
            Row("Decisions that were right", "accuracy_before_onset", format_share),
            Row(
                "Of those who developed dementia, identified beforehand",
                "identified_before_onset",
                format_share,
            )
            if has_onsets
            else Row("Of those who developed dementia, identified", "sensitivity_before_onset", format_share),
            Row(
                "Of those who did not, given a false alarm",
                "specificity_before_onset",
                lambda share: format_share(1 - share),
            ),
            Row("Tests per person", "measurements_before_onset", _format_decimal),
            Row("Months to a decision", "follow_up_before_onset", lambda years: f"{12 * years:.0f}"),
            Row(
                "Cost of mistakes, tests and delay (lower is better)",
                "total_cost_before_onset",
                _format_decimal,
            ),
        ],
    )
    verdict = None
    if (difference := metrics.get("cost_against_no_testing")) is not None:
        lower, upper = (
            metrics.get(f"cost_against_no_testing_{end}", difference) for end in ("lower", "upper")
        )
        comparison = "worse than" if difference > 0 else "better than" if difference < 0 else "the same as"
        doubt = ", though that could be chance" if lower < 0 < upper else ""
        verdict = f"Counting mistakes, tests and delay, the advice did {comparison} no testing{doubt}."
    remarks = [
        "As in a clinic, nobody was tested after dementia began, and a later decision counts as a miss."
    ]
    if "mean_risk" in metrics and "observed_risk" in metrics:
        landmark = metrics.get("landmark", 0)
        moment = f"{format_number(landmark)} years in," if landmark else "At the first visit"
        remarks.insert(
            0,
            f"{moment} it expected dementia in {format_share(metrics['mean_risk'])} people, "
            f"and {format_share(metrics['observed_risk'])} developed it.",
        )
    return Performance(validation, verdict, columns, rows, remarks)


def _summarize_differential(
    card: ModelCardDocument, validation: Mapping[str, Any], metrics: Metrics
) -> Performance:
    columns, rows = _build_table(
        metrics,
        {"advised.": "Following the advice", "none.": "No further test", "": "With every finding"},
        [
            Row("Diagnoses that were right", "balanced_accuracy", format_share),
            Row("People given a confident diagnosis", "confident", format_share),
            Row("Confident diagnoses that were right", "accuracy_if_confident", format_share),
        ],
    )
    verdict, remarks = None, ["The first row counts each diagnosis as equally common."]
    if "balanced_accuracy" in metrics:
        verdict = (
            f"With every finding it was right for {format_share(metrics['balanced_accuracy'])} people. "
            f"A guess, with no test, is right for {format_share(1 / len(card['classes']))}."
        )
    if "advised.tested" in metrics:
        remarks.append(f"It advised a further test for {format_share(metrics['advised.tested'])} people.")
    if metrics.get("brier", 0) > metrics.get("constant_brier", 1):
        remarks.append(
            "Its figure for how often a diagnosis is right did no better than one figure for everyone."
        )
    return Performance(validation, verdict, columns, rows, remarks)


def _summarize_screening(
    card: ModelCardDocument, validation: Mapping[str, Any], metrics: Metrics
) -> Performance:
    columns, rows = _build_table(
        {**metrics, "selected.rmse": metrics["rmse"]} if "rmse" in metrics else metrics,
        {"selected.": "With screening", "no-features.": "Without screening"},
        [Row(f"Typical error in {card['target']}", "rmse", lambda error: format_number(error, 2))],
    )
    verdict, remarks = None, []
    if "selected.sensitivity" in metrics and len(columns) == 2:
        verdict = (
            f"Testing only the likeliest {format_share(metrics['selected.share'])} people found "
            f"{format_share(metrics['selected.sensitivity'])} of those who were positive."
        )
        shares = metrics["selected.positive_share"], metrics["positive_share"]
        rows.insert(0, ("Of those tested, positive", list(map(format_share, shares))))
    if "coverage" in metrics:
        remarks.append(
            f"The true value lay within the stated range for {format_share(metrics['coverage'])} people."
        )
    return Performance(validation, verdict, columns, rows, remarks)


def list_exclusions(card: ModelCardDocument) -> Iterator[str]:
    """When not to use the model."""
    if card["synthetic"]:
        yield "For any real patient: it was fitted to invented people."
    yield "For people unlike those it was fitted on, such as those from another kind of clinic or country."
    if card["kind"] == "prognosis":
        yield "For someone who already has dementia, or who has no diagnosis of MCI."
        if card["age_range"]:
            yield "For someone younger than {:.0f} or older than {:.0f}.".format(*card["age_range"])
        yield "With results taken during delirium or an acute illness, or from an assay that is not listed."
    elif card["kind"] == "differential":
        yield "When a mixed or an unlisted disease is possible: it always picks one of its own diagnoses."
        yield "With only a few findings, or with findings taken during delirium or another acute illness."
    else:
        yield "As a diagnosis, or in place of the test: it only helps to choose whom to test."
