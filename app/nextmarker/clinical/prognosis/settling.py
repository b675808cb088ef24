"""The results of the next test after which the same rule would give a class."""

import math

import numpy as np

from nextmarker.clinical.prognosis.case import AssessmentCase
from nextmarker.clinical.prognosis.result import SettlingResults
from nextmarker.clinical.prognosis.result_scale import ResultScale
from nextmarker.stats.arrays import EMPTY_MARKER_TIMES
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.decision.rules import Decision
from nextmarker.stats.decision.threshold import compute_log_costs, find_threshold
from nextmarker.stats.decision.value_of_information import (
    Interval,
    compute_log_ratio_coefficients,
    find_nonnegative_intervals,
)
from nextmarker.stats.states import LatentStates

# Results further than this many standard deviations from both classes are not listed.
MAX_PLAUSIBLE_Z_SCORE = 5.0
REFINEMENT_COUNT = 3


def find_settling_results(case: AssessmentCase, prediction: Prediction, index: int) -> list[SettlingResults]:
    """For the candidate at `index`. Results are handled as z-scores in the stable class."""
    model, distribution = case.model, prediction.distribution
    marker_index = int(distribution.candidates.markers[index])
    marker = model.markers[marker_index]
    mean, sd = float(distribution.means[0, index]), float(distribution.sd[0][index])
    shift, spread = float(distribution.shift[index]) / sd, float(distribution.sd[1][index]) / sd
    a, b, c = compute_log_ratio_coefficients(shift, spread)
    min_score = min(-MAX_PLAUSIBLE_Z_SCORE, shift - MAX_PLAUSIBLE_Z_SCORE * spread)
    max_score = max(MAX_PLAUSIBLE_Z_SCORE, shift + MAX_PLAUSIBLE_Z_SCORE * spread)
    if marker.minimum is not None and marker.is_in_range(marker.minimum):
        min_score = max(min_score, (model.transform_value(marker_index, marker.minimum) - mean) / sd)
    if marker.maximum is not None and marker.is_in_range(marker.maximum):
        max_score = min(max_score, (model.transform_value(marker_index, marker.maximum) - mean) / sd)

    def find_decision_regions(score: float) -> dict[Decision, list[Interval]]:
        """With the zone that would follow a result with this z-score."""
        later, advice = case.add_result(
            distribution.candidates, index, mean + sd * score
        ).compute_recommendation()
        lower, upper = advice.zone() or (case.decision_costs.threshold, case.decision_costs.threshold)
        if not prediction.is_two_class:
            shifted = case.add_result(distribution.candidates, index, mean + sd * (score + 1)).patient
            states = (
                later.build_states(),
                model.predict_candidates(shifted, EMPTY_MARKER_TIMES).build_states(),
            )
            return _find_monotone_regions(*states, score, math.copysign(1, shift), lower, upper)
        return {
            "stable": find_nonnegative_intervals(-a, -b, lower - prediction.log_odds - c),
            "converter": find_nonnegative_intervals(a, b, prediction.log_odds + c - upper),
        }

    def refine_bound(score: float, decision: Decision, end: int) -> float | None:
        if not min_score < score < max_score:
            return None
        # In a quadratic model the later zone depends slightly on the result.
        for _ in range(0 if distribution.pooled is None else REFINEMENT_COUNT):
            bounds = [interval[end] for interval in find_decision_regions(score)[decision]]
            bounds = [bound for bound in bounds if min_score < bound < max_score]
            score = min(bounds, key=lambda bound: abs(bound - score), default=score)
        return model.invert_transform(marker_index, mean + sd * score)

    scale, results = model.result_scales.get(marker.name, ResultScale()), list[SettlingResults]()
    for decision, intervals in find_decision_regions(shift / 2).items():
        for lower, upper in intervals:
            if (
                lower < max_score
                and upper > min_score
                and (
                    bounds := scale.restrict_range(
                        refine_bound(lower, decision, 0), refine_bound(upper, decision, 1)
                    )
                )
            ):
                results.append({"decision": decision, "lower": bounds[0], "upper": bounds[1]})
    return results


def _find_monotone_regions(
    states: LatentStates, shifted_states: LatentStates, score: float, sign: float, lower: float, upper: float
) -> dict[Decision, list[Interval]]:
    """Where the log-odds are below `lower` and above `upper`. They rise with the z-score if `sign` is 1.

    The states follow results with the z-scores `score` and `score` + 1. Their log-weights are linear in it.
    """
    log_weights = compute_log_costs(np.array([states.is_converter, ~states.is_converter], float))
    log_weights += states.log_weights
    offsets = np.array([[lower, upper], [0, 0]])[..., None]
    changes, _ = find_threshold(
        log_weights[:, None] - offsets, sign * (shifted_states.log_weights - states.log_weights)
    )
    stable_bound, converter_bound = (score + sign * changes).tolist()
    if sign > 0:
        return {"stable": [(-math.inf, stable_bound)], "converter": [(converter_bound, math.inf)]}
    return {"stable": [(stable_bound, math.inf)], "converter": [(-math.inf, converter_bound)]}
