"""The costs of errors, tests and delay, and the expected cost of deciding now."""

import math

import numpy as np

from nextmarker.stats.arrays import Floats, MarkerTimes


def compute_probability(log_odds: float) -> float:
    odds = math.exp(-abs(log_odds))
    return (1 if log_odds >= 0 else odds) / (1 + odds)


def compute_log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


class DecisionCosts:
    """`prices` has one test's cost for each marker.

    The rules work with the margin: the log-odds less `threshold`, at which both errors are equally costly.
    """

    def __init__(
        self,
        false_positive: float,
        false_negative: float,
        delay_per_year: float,
        prices: Floats,
        neutral: float | None = None,
        missed_onset: float | None = None,
    ) -> None:
        self.false_positive, self.false_negative = false_positive, false_negative
        self.delay_per_year, self.prices, self.neutral = delay_per_year, prices, neutral
        self.missed_onset = false_negative if missed_onset is None else missed_onset
        self.threshold = math.log(false_positive / false_negative)
        # A saving this small is rounding error, and counts as a tie.
        self.tie_tolerance = 1e-12 * min(false_positive, false_negative)

    def to_array(self) -> Floats:
        """Every cost that the planner uses."""
        return np.append(
            self.prices, (self.false_positive, self.false_negative, self.missed_onset, self.delay_per_year)
        )

    def compute_decision_cost(self, margin: float) -> float:
        """min(p·FN, (1 − p)·FP)."""
        if margin < 0:
            odds = math.exp(margin + self.threshold)
            return self.false_negative * odds / (1 + odds)
        odds = math.exp(-margin - self.threshold)
        return self.false_positive * odds / (1 + odds)

    def compute_test_costs(self, tests: MarkerTimes, now: float) -> Floats:
        return self.prices[tests.markers] + self.delay_per_year * (tests.times - now)

    def compute_panel_cost(self, tests: MarkerTimes, now: float) -> float:
        return float(self.prices[tests.markers].sum() + self.delay_per_year * (tests.times.max() - now))
