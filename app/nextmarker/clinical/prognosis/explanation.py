"""The contribution of each input to an assessment, and the interval of its probability."""

import math
from dataclasses import replace

from nextmarker.clinical.prognosis.case import AssessmentCase
from nextmarker.clinical.prognosis.model import SETTLED_LOG_ODDS, Attribution
from nextmarker.clinical.prognosis.request import Measurement
from nextmarker.clinical.prognosis.result import Contribution, Explanation
from nextmarker.clinical.prognosis.settling import find_settling_results
from nextmarker.stats.decision.costs import compute_probability
from nextmarker.stats.decision.prediction import Prediction

# A smaller change in log-odds is rounding error.
MIN_SURVIVAL_CHANGE = 1e-12


def explain_assessment(
    case: AssessmentCase, measurements: list[Measurement], prediction: Prediction, next_index: int | None
) -> Explanation:
    attribution = case.model.explain_prediction(case.patient, case.confirmations)
    lower, upper = (0.0, 0.0) if case.is_settled else attribution.interval
    return {
        "prior_log_odds": attribution.prior_log_odds,
        "log_odds": prediction.log_odds,
        "contributions": _list_contributions(case, measurements, attribution),
        "interval": {"lower": lower, "upper": upper},
        "settling_results": [] if next_index is None else find_settling_results(case, prediction, next_index),
    }


def _list_contributions(
    case: AssessmentCase, measurements: list[Measurement], attribution: Attribution
) -> list[Contribution]:
    model = case.model
    steps: list[Contribution] = []
    for index, change in zip(case.measurement_indices, attribution.results.tolist(), strict=True):
        result = measurements[index]
        steps.append(
            {
                "kind": "measurement",
                "marker": result.marker,
                "time": result.time,
                "value": model.markers_by_name[result.marker].validate_value(result.value, result.unit),
                "index": index,
                "log_odds": change,
                "probability": math.nan,
            }
        )
    steps.sort(key=lambda step: model.marker_indices[step["marker"]])
    for time, change in zip(case.confirmations, attribution.confirmations.tolist(), strict=True):
        steps.append({"kind": "confirmation", "time": time, "log_odds": change, "probability": math.nan})
    steps.sort(key=lambda step: step["time"])
    steps[:0] = [
        {"kind": "covariate", "covariate": name, "time": 0.0, "log_odds": change, "probability": math.nan}
        for name, change in attribution.covariates.items()
    ]
    if abs(attribution.survival) > MIN_SURVIVAL_CHANGE:
        steps.append(
            {
                "kind": "survival",
                "time": case.patient.now,
                "log_odds": attribution.survival,
                "probability": math.nan,
            }
        )
    log_odds, is_settled = attribution.prior_log_odds, False
    for step in steps:
        if step["kind"] == "confirmation":
            is_settled = model.is_settled(replace(case.patient, confirmed_at=step["time"]))
        if is_settled:
            step["log_odds"] = SETTLED_LOG_ODDS - log_odds
        log_odds += step["log_odds"]
        step["probability"] = compute_probability(log_odds)
    return steps
