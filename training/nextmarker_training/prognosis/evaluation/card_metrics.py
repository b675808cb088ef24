"""The metrics that `--attach` stores on a model's card."""

import math

from nextmarker_training.prognosis.evaluation.design import DEFAULT_COSTS
from nextmarker_training.prognosis.evaluation.landmark_risks import LANDMARKING
from nextmarker_training.prognosis.evaluation.results import REFERENCE_STRATEGIES, EvaluationResults

CARD_METRICS = (
    "total_cost_before_onset",
    "identified_before_onset",
    "sensitivity_before_onset",
    "specificity_before_onset",
    "accuracy_before_onset",
    "measurements_before_onset",
    "follow_up_before_onset",
    "total_cost",
    "accuracy",
    "sensitivity",
    "specificity",
    "log_loss",
    "auc",
    "measurements",
    "follow_up",
)


def build_card_metrics(results: EvaluationResults) -> dict[str, float]:
    """Undefined metrics are omitted."""
    run = results.run
    card_metrics = {"converters": int(run.cohort.outcomes.sum()), **results.get_cost_columns()}
    if run.folds is not None:
        card_metrics |= {"folds": int(run.folds.max()) + 1, "seed": run.seed}
    difference = results.clinic.estimate_difference("lookahead", "prior", "total_cost")
    estimates = difference.to_columns("cost_against_no_testing")
    for strategy in ("lookahead", *REFERENCE_STRATEGIES):
        metrics = results.get_metrics(run.variant, DEFAULT_COSTS, strategy)
        estimates |= {f"{strategy}.{name}": metrics[name] for name in CARD_METRICS if name in metrics}
    if results.landmarks:
        overall, design = results.landmarks.overall, results.landmarks.risks.design
        card_metrics |= {"horizon": design.window, "landmark": design.landmarks[0]}
        estimates |= overall.get_estimate("ipa").to_columns("ipa")
        estimates["landmarking.ipa"] = overall.get_estimate("ipa", model=LANDMARKING).value
        for name in ("auc", "calibration_slope", "mean_risk", "observed_risk"):
            estimates |= overall.get_estimate(name, design.landmarks[0]).to_columns(name)
    return card_metrics | {name: round(value, 4) for name, value in estimates.items() if math.isfinite(value)}
