"""Simulates one subject's work-up under a rule, offering only the measurements on record."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.decision.rules import Decision, DecisionCosts, Rule


class Workup(NamedTuple):
    taken: list[int]
    """Indices in `tests`, in the order chosen."""
    log_odds: float
    decision: Decision


def simulate_workup(
    rule: Rule,
    predict: Callable[[list[int], MarkerTimes, float], Prediction],
    tests: MarkerTimes,
    decision_costs: DecisionCosts,
    first: int | None = None,
) -> Workup:
    """Starts at time 0, or with the test at index `first`. Waiting for a test forfeits the earlier ones.

    `predict` takes the indices of the tests done, the remaining candidates and the current time.
    """
    taken: list[int] = []
    remaining = np.arange(len(tests.times))
    now, chosen = 0.0, first
    while True:
        if chosen is not None:
            taken.append(chosen)
            now = max(now, float(tests.times[chosen]))
            remaining = remaining[(remaining != chosen) & (tests.times[remaining] >= now)]
        prediction = predict(taken, tests.take(remaining), now)
        advice = prediction.apply_rule(rule, decision_costs, now)
        if advice.next is None:
            return Workup(taken, prediction.log_odds, advice.decision)
        chosen = int(remaining[advice.next])
