"""What a prognosis model gives the decision rules."""

from collections.abc import Callable
from dataclasses import dataclass

from nextmarker.stats.decision.rules import NO_LIMITS, DecisionCosts, PlanLimits, Rule, RuleResult, apply_rule
from nextmarker.stats.mixed_model.evidence import PredictiveDistribution
from nextmarker.stats.states import LatentStates


@dataclass(slots=True)
class Prediction:
    """One patient's evidence, and the distribution of the candidates' results given it."""

    log_odds: float
    """Of dementia by the horizon."""
    distribution: PredictiveDistribution
    build_states: Callable[[], LatentStates]
    """A function, because the published rules need no states in a two-class model."""
    is_two_class: bool = True

    def apply_rule(
        self, rule: Rule, decision_costs: DecisionCosts, now: float, limits: PlanLimits = NO_LIMITS
    ) -> RuleResult:
        states = self.build_states() if rule == "lookahead" or not self.is_two_class else None
        return apply_rule(rule, self.log_odds, self.distribution, decision_costs, now, states, limits)
