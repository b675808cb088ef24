"""Decide, or choose the next test (S2, S8, S10, S23)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from nextmarker.stats.decision.constraints import PlanLimits
from nextmarker.stats.decision.costs import DecisionCosts, compute_log_odds
from nextmarker.stats.decision.planner import PlanForecast, Planner
from nextmarker.stats.decision.score_axis import ScoreAxis
from nextmarker.stats.decision.value_of_information import Gain, build_panel_gain, build_single_test_gains
from nextmarker.stats.decision.zone import find_boundary
from nextmarker.stats.mixed_model.evidence import PredictiveDistribution
from nextmarker.stats.onset import UNKNOWN_ONSET
from nextmarker.stats.states import LatentStates

__all__ = [
    "NO_LIMITS",
    "Basis",
    "Decision",
    "DecisionCosts",
    "PlanLimits",
    "Rule",
    "RuleResult",
    "apply_rule",
    "choose_forced_class",
]

Rule = Literal["forced", "neutral-zone", "prospective", "greedy", "exhaustive", "lookahead"]
Decision = Literal["stable", "converter", "NZ"]
Basis = Literal["test-pays", "no-test-pays", "no-tests-left", "prior-only", "rule", "confirmed"]

# So that a probability exactly on the threshold is a tie in spite of rounding.
TIED_MARGIN = 1e-12
NO_LIMITS = PlanLimits()


type Alternative = tuple[float, Gain]
"""An alternative to deciding now: its cost, and the share of the expected error that it removes."""


@dataclass(slots=True)
class RuleResult:
    decision: Decision
    basis: Basis
    next: int | None
    """The chosen candidate's index."""
    reduction: float
    """What following the advice is expected to save, against deciding now."""
    reductions: list[float]
    """What each candidate would save as the only further test."""
    expected_cost: float
    """Of deciding now."""
    zone: Callable[[], tuple[float, float] | None]
    """Finds the log-odds between which the rule answers NZ (S9, S15, S16)."""
    forecast: Callable[[], PlanForecast] | None
    """Under `lookahead`, computes the plan that `next` begins."""


class _Choice(NamedTuple):
    """A rule's best alternative to deciding now, whether or not it pays."""

    test: int | None
    reduction: float
    reductions: list[float]
    zone: Callable[[], tuple[float, float] | None]
    forecast: Callable[[], PlanForecast] | None = None


def choose_forced_class(log_odds: float, decision_costs: DecisionCosts) -> Decision:
    return "converter" if log_odds - decision_costs.threshold >= -TIED_MARGIN else "stable"


def apply_rule(
    rule: Rule,
    log_odds: float,
    distribution: PredictiveDistribution,
    decision_costs: DecisionCosts,
    now: float,
    states: LatentStates | None = None,
    limits: PlanLimits = NO_LIMITS,
) -> RuleResult:
    """Without `states` there are two classes and no onset. Only `lookahead` uses event times or `limits`."""
    has_candidates = len(distribution.shift) > 0
    if rule == "lookahead" and has_candidates:
        choice = _choose_by_plan(
            states or UNKNOWN_ONSET.build_states(log_odds), distribution, decision_costs, now, limits
        )
    else:
        axis = ScoreAxis(states, decision_costs) if states and has_candidates else None
        choice = _choose_by_published_rule(
            rule, log_odds - decision_costs.threshold, distribution, decision_costs, now, axis
        )
    test, reduction, reductions, zone, forecast = choice
    decision_cost = decision_costs.compute_decision_cost(log_odds - decision_costs.threshold)
    picks_tests = rule not in ("forced", "neutral-zone")
    basis: Basis
    if reduction > decision_costs.tie_tolerance:
        basis = "test-pays" if picks_tests else "rule"
        return RuleResult("NZ", basis, test, reduction, reductions, decision_cost, zone, forecast)
    if not distribution.taken:
        basis = "prior-only"
    elif picks_tests:
        basis = "no-test-pays" if has_candidates else "no-tests-left"
    else:
        basis = "rule"
    return RuleResult(
        choose_forced_class(log_odds, decision_costs), basis, None, 0.0, reductions, decision_cost, zone, None
    )


def _choose_by_plan(
    states: LatentStates,
    distribution: PredictiveDistribution,
    decision_costs: DecisionCosts,
    now: float,
    limits: PlanLimits,
) -> _Choice:
    constraints = limits.build_constraints(distribution.candidates, now, distribution.taken > 0)
    planner = Planner(states, distribution, decision_costs, now, constraints, limits.find_lattice)
    as_last, as_first = planner.patient_savings
    min_saving, times = max(as_first) - decision_costs.tie_tolerance, distribution.candidates.times.tolist()
    test = min(
        (index for index, saving in enumerate(as_first) if saving >= min_saving), key=times.__getitem__
    )
    forecast = partial(planner.forecast_plan, test)
    return _Choice(test, as_first[test], as_last, planner.find_zone, forecast)


def _choose_by_published_rule(
    rule: Rule,
    margin: float,
    distribution: PredictiveDistribution,
    decision_costs: DecisionCosts,
    now: float,
    axis: ScoreAxis | None,
) -> _Choice:
    gains = axis.build_gains(distribution.discriminability) if axis else build_single_test_gains(distribution)
    decision_cost = decision_costs.compute_decision_cost(margin)
    times = distribution.candidates.times.tolist()
    costs = decision_costs.compute_test_costs(distribution.candidates, now).tolist()
    alternatives = list(zip(costs, gains, strict=True))
    reductions = [decision_cost * gain(margin) - cost for cost, gain in alternatives]

    def get_time_order(index: int) -> tuple[float, float]:
        return times[index], -reductions[index]

    test, reduction = None, 0.0
    if rule == "forced":
        alternatives = []
    elif rule == "neutral-zone":
        if decision_costs.neutral is None:
            raise ValueError("rule 'neutral-zone' requires the cost `neutral`.")
        alternatives = [(decision_costs.neutral, lambda _margin: 1.0)]
        reduction = decision_cost - decision_costs.neutral
    elif rule == "prospective" and times:
        gain = (
            axis.build_gains(np.array([distribution.panel_discriminability]))[0]
            if axis
            else build_panel_gain(distribution)
        )
        panel_cost = decision_costs.compute_panel_cost(distribution.candidates, now)
        alternatives = [(panel_cost, gain)]
        test, reduction = (
            min(range(len(times)), key=get_time_order),
            decision_cost * gain(margin) - panel_cost,
        )
    elif times:
        min_reduction = (
            decision_costs.tie_tolerance
            if rule == "greedy"
            else max(reductions) - decision_costs.tie_tolerance
        )
        if eligible := [index for index, saving in enumerate(reductions) if saving >= min_reduction]:
            test = min(eligible, key=get_time_order)
            reduction = reductions[test]
    return _Choice(test, reduction, reductions, partial(_find_zone, alternatives, decision_costs))


def _find_zone(alternatives: list[Alternative], decision_costs: DecisionCosts) -> tuple[float, float] | None:
    max_cost = decision_costs.compute_decision_cost(0)
    gains = [gain(0.0) for _, gain in alternatives]
    savings = [max_cost * max_gain - cost for (cost, _), max_gain in zip(alternatives, gains, strict=True)]
    # The best first, so that few others extend past its boundary and need a root search.
    ranked = sorted(range(len(savings)), key=savings.__getitem__, reverse=True)
    paying = [
        (*alternatives[index], gains[index])
        for index in ranked
        if savings[index] > decision_costs.tie_tolerance
    ]
    if not paying:
        return None
    return decision_costs.threshold + _find_zone_boundary(
        paying, decision_costs, -1
    ), decision_costs.threshold + _find_zone_boundary(paying, decision_costs, 1)


def _find_zone_boundary(
    alternatives: list[tuple[float, Gain, float]], decision_costs: DecisionCosts, side: int
) -> float:
    """The margin on one side of 0 past which no alternative pays. Each has its highest gain."""
    decision_cost = decision_costs.compute_decision_cost
    error = decision_costs.false_negative if side < 0 else decision_costs.false_positive

    def compute_saving(cost: float, gain: Gain, margin: float) -> float:
        return decision_cost(margin) * gain(margin) - cost

    boundary, boundary_cost = 0.0, decision_cost(0.0)
    for price, gain, max_gain in alternatives:
        cost = price + decision_costs.tie_tolerance
        if boundary_cost * max_gain > cost and (saving := boundary_cost * gain(boundary) - cost) > 0:
            # Just past where even a perfect test would no longer pay.
            outside = side * (0.01 - compute_log_odds(cost / error)) - decision_costs.threshold
            # The gain falls about as fast as exp(−2·|margin|).
            start = boundary + side * min(math.log1p(saving / cost) / 2, abs(outside - boundary))
            boundary = find_boundary(
                partial(compute_saving, cost, gain), boundary, outside, start, -2 * side * cost
            )
            boundary_cost = decision_cost(boundary)
    return boundary
