"""The statistic S as an axis on which the decision threshold is 0 and the unit is about one log-odds."""

from functools import cache

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.costs import DecisionCosts
from nextmarker.stats.decision.threshold import (
    MIN_SLOPE,
    FinalTests,
    compute_log_costs,
    find_threshold,
)
from nextmarker.stats.decision.value_of_information import MAX_MARGIN, Gain
from nextmarker.stats.states import LatentStates


class ScoreAxis:
    """At position x the scores have weights proportional to exp(`log_weights` + `scores`·x)."""

    def __init__(self, states: LatentStates, decision_costs: DecisionCosts) -> None:
        self.error_costs = np.array(
            [
                decision_costs.false_negative * states.is_converter,
                decision_costs.false_positive * ~states.is_converter,
            ],
            float,
        )
        """(2, score): of calling stable and of calling converter, now."""
        self._log_costs = compute_log_costs(self.error_costs)
        threshold, mean_scores = find_threshold(self._log_costs + states.log_weights, states.scores)
        converter_score, stable_score = mean_scores.tolist()
        self.scale = max(converter_score - stable_score, MIN_SLOPE)
        """Positions for each unit of S."""
        self.scores = (states.scores - (converter_score + stable_score) / 2) / self.scale
        self.patient_position = -self.scale * float(threshold)
        log_weights = states.log_weights - self.scores * self.patient_position
        self.log_weights = log_weights - np.logaddexp.reduce(log_weights)

    def compute_weights(self, position: float) -> tuple[Floats, float]:
        """The scores' normalised weights, and the log of their total before normalising."""
        exponents = self.log_weights + self.scores * position
        log_total = np.logaddexp.reduce(exponents)
        return np.exp(exponents - log_total), log_total

    def compute_threshold_cost(self) -> float:
        """The expected cost of deciding at position 0, where both decisions cost the same."""
        return float(self.error_costs[0].dot(np.exp(self.log_weights)))

    def compute_margins(self, positions: Floats) -> Floats:
        exponents = self.log_weights + self.scores * positions[:, None]
        calling_stable, calling_converter = np.logaddexp.reduce(self._log_costs[:, None] + exponents, -1)
        return calling_stable - calling_converter

    def build_gains(self, distances: Floats) -> list[Gain]:
        """For the published rules, which ignore the time of events. `distances` are per unit of score."""
        error_costs = np.repeat(self.error_costs[:, None], len(distances), axis=1)
        tests = FinalTests(self.scores, self.log_weights, error_costs, self.scale * distances)

        @cache
        def compute_gains(margin: float) -> list[float]:
            log_costs = self._log_costs + self.log_weights - [[margin], [0]]
            position = float(find_threshold(log_costs, self.scores)[0])
            weights, _ = self.compute_weights(position)
            decision_cost = (self.error_costs @ weights).min()
            if abs(margin) > MAX_MARGIN or decision_cost < 1e-300:
                return [0.0] * len(distances)
            return (1 - tests.compute_error_costs(position, weights) / decision_cost).clip(0, 1).tolist()

        def build_gain(index: int) -> Gain:
            return lambda margin: compute_gains(margin)[index]

        return list(map(build_gain, range(len(distances))))
