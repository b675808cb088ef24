"""Labels for the keys of a card's `validations[].figures` and `details`, with abbreviations spelled out."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nextmarker.service.admin.models import ModelCardDocument
from nextmarker.web.pages.rendering import format_json_value

STRATEGY_LABELS = frozendict({
    "lookahead:scheduled": "Advice, on schedule",
    "lookahead": "Advice",
    "prior": "No test",
    "baseline": "Every test once",
    "all": "Every test, every visit",
    "none": "No further test",
    "advised": "Further tests as advised",
})  # fmt: skip
# A table's rows follow this order.
STRATEGY_METRIC_LABELS = frozendict({
    "total_cost_before_onset": "In a clinic: total cost",
    "identified_before_onset": "In a clinic: converters identified before onset",
    "sensitivity_before_onset": "In a clinic: sensitivity",
    "specificity_before_onset": "In a clinic: specificity",
    "accuracy_before_onset": "In a clinic: accuracy",
    "measurements_before_onset": "In a clinic: tests per person",
    "follow_up_before_onset": "In a clinic: years to the decision",
    "auc": "Area under the ROC curve (AUC)",
    "log_loss": "Log loss",
    "measurements": "Tests per person",
    "follow_up": "Years to the last test",
    "balanced_accuracy": "Balanced accuracy (the mean of each class's sensitivity)",
    "confident": "Share with a confident diagnosis",
    "accuracy_if_confident": "Accuracy when confident",
    "tested": "Share given a further test",
})  # fmt: skip
VALUE_LABELS = STRATEGY_METRIC_LABELS | frozendict({
    "brier": "Brier score (mean squared error of the probability)",
    "constant_brier": "Brier score of one probability for everyone",
    "calibration_error": "Mean gap between stated and observed accuracy",
    "rmse": "Root mean squared error (RMSE)",
    "ridge.rmse": "RMSE of ridge regression",
    "no-features.rmse": "RMSE of the cohort's mean",
    "r_squared": "Share of variance explained (R²)",
    "coverage": "Coverage of the 95% interval",
    "interval_width": "Mean width of the 95% interval",
    "interval_score": "Interval score (width plus 40 times any miss)",
    "interval_scores": "Interval score of each kind of interval",
    "positive_share": "Share positive",
    "selected.share": "Share selected, at the median probability",
    "selected.positive_share": "Share positive among those selected",
    "selected.sensitivity": "Share of the positives selected",
    "cost_against_no_testing": "Total cost minus that of no testing",
    "cost_of_false_positive": "Cost of a false alarm",
    "cost_of_false_negative": "Cost of a missed conversion",
    "cost_of_missed_onset": "Cost of an onset before the decision",
    "cost_of_delay_per_year": "Cost of a year's delay",
    "landmark": "Time of the prediction, in years after baseline",
    "horizon": "Horizon, in years",
    "ipa": "Index of prediction accuracy (IPA): share of the average risk's Brier score removed",
    "landmarking.ipa": "IPA of landmark regression",
    "mean_risk": "Mean predicted risk",
    "observed_risk": "Observed risk",
    "folds": "Cross-validation folds",
    "seed": "Random seed",
    # Keys of `details`.
    "measurements": "Results in the whole cohort",
    "cohort_fingerprint": "Checksum of the cohort",
    "newton_steps": "Iterations of Newton's method",
    "remaining_gain": "Log-likelihood still to gain at convergence",
    "covariance_rank": "Rank of the random effects' covariance",
    "reml_log_likelihood": "Restricted (REML) log-likelihood",
    "events": "Cases of dementia",
    "competing_events": "Deaths without dementia",
    "inner_log_loss": "Log loss in the fit's own cross-validation",
    "choices": "Chosen by cross-validation",
    "label": "Column of diagnoses",
    "class_sizes": "People in each class",
    "settings": "Hyperparameters of the boosted trees",
    "trial_rmse": "Root mean squared error of each tuning trial",
})  # fmt: skip


class MetricTable(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, list[float | None]]]
    other_metrics: dict[str, float]


def tabulate_metrics(metrics: Mapping[str, float]) -> MetricTable:
    """A table of the keys of the form `strategy.metric`, and the remaining keys."""
    table: dict[str, dict[str, float]] = {}
    other_metrics = {}
    for key, value in metrics.items():
        strategy, _, metric = key.partition(".")
        if metric and strategy in STRATEGY_LABELS:
            table.setdefault(metric, {})[strategy] = value
        else:
            other_metrics[key] = value
    strategies = [name for name in STRATEGY_LABELS if any(name in row for row in table.values())]
    labels = dict(STRATEGY_LABELS)
    if "lookahead:scheduled" in strategies:
        labels["lookahead"] = "Advice, at any visit"
    rows = [
        (STRATEGY_METRIC_LABELS.get(metric) or _format_key(metric), list(map(table[metric].get, strategies)))
        for metric in dict.fromkeys([*STRATEGY_METRIC_LABELS, *table])
        if metric in table
    ]
    return MetricTable([labels[name] for name in strategies], rows, other_metrics)


def list_labelled_values(values: Mapping[str, Any], card: ModelCardDocument) -> Iterator[tuple[str, str]]:
    """Each key's label and value. `KEY_lower` and `KEY_upper` are shown as the interval of `KEY`."""
    marker_labels = {marker["name"]: marker["label"] for marker in card.get("markers", ())}
    for key, value in values.items():
        stem, _, suffix = key.rpartition("_")
        if suffix in ("lower", "upper") and stem in values:
            continue
        text = format_json_value(value)
        if f"{key}_lower" in values and f"{key}_upper" in values:
            lower, upper = (format_json_value(values[f"{key}_{end}"]) for end in ("lower", "upper"))
            text += f" (95% interval {lower} to {upper})"
        if key.startswith("cost_of_test:"):
            marker = key.partition(":")[2]
            yield f"Cost of {marker_labels.get(marker) or marker}", text
        else:
            yield VALUE_LABELS.get(key) or _format_key(key), text


def _format_key(key: str) -> str:
    return key.replace("_", " ").capitalize()
