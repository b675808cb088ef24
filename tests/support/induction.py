"""Exact expected costs by backward induction over every subset of the candidates, for a linear model.

It shares no code with the planner: it works on the posterior log-odds with dense covariances and direct sums.
"""

from functools import cache

import numpy as np
from scipy.integrate import quad
from scipy.special import expit

from nextmarker.stats.decision.planner import Planner
from nextmarker.stats.decision.rules import NO_LIMITS, apply_rule
from nextmarker.stats.onset import OnsetDistribution
from tests.support import dense

STEP = 0.025
LOG_ODDS = STEP * np.arange(-440, 441)
AGE = 72.0
HORIZON = 3.0
# One result is in hand, so that a plan may begin with a wait.
FIRST_RESULT = 0


def build_onset(power):
    """Converters' onsets with P(onset > t) = 1 - (t / HORIZON) ** power."""
    times = np.linspace(0, HORIZON, 61)
    return OnsetDistribution("cohort", times, 1 - (times / HORIZON) ** power)


class ExactInduction:
    """Each cost is an array over LOG_ODDS, at time 0, with the result of candidate FIRST_RESULT in hand."""

    def __init__(self, model, candidates, decision_costs, onset):
        self.model, self.candidates, self.decision_costs, self.onset = (
            model,
            candidates,
            decision_costs,
            onset,
        )
        stable, self.covariance = dense.compute_joint_distribution(model, 0, AGE, *candidates)
        self.shift = dense.compute_joint_distribution(model, 1, AGE, *candidates)[0] - stable
        self.p = expit(LOG_ODDS)
        self.deciding = np.minimum(
            self.p * decision_costs.false_negative, (1 - self.p) * decision_costs.false_positive
        )
        self.compute_information = cache(self._compute_information)
        self.compute_years_at_risk = cache(self._compute_years_at_risk)

    def compute_optimum(self):
        @cache
        def compute_value(taken):
            options = [
                self._compute_continuing(taken, test, compute_value(taken | {test}))
                for test in self._list_remaining(taken)
            ]
            return np.min([self.deciding, *options], axis=0)

        return compute_value(frozenset([FIRST_RESULT]))

    def compute_rule_cost(self, rule):
        """The product chooses at every state."""

        @cache
        def compute_value(taken):
            remaining, value = self._list_remaining(taken), self.deciding.copy()
            choices = self._list_choices(rule, taken, remaining)
            for index in set(choices.tolist()) - {-1}:
                test = remaining[index]
                continuing = self._compute_continuing(taken, test, compute_value(taken | {test}))
                value[choices == index] = continuing[choices == index]
            return value

        return compute_value(frozenset([FIRST_RESULT]))

    def predict_cost(self, log_odds):
        """What `lookahead` expects of itself."""
        taken = frozenset([FIRST_RESULT])
        distribution = self._condition_on(taken, self._list_remaining(taken))
        advice = apply_rule(
            "lookahead", log_odds, distribution, self.decision_costs, 0, self.onset.build_states(log_odds)
        )
        return advice.expected_cost - advice.reduction

    def _condition_on(self, taken, remaining):
        done = self.candidates.take(sorted(taken))
        return self.model.condition_on_results(
            AGE, done, np.zeros(len(taken)), self.candidates.take(remaining)
        )

    def _list_choices(self, rule, taken, remaining):
        choices = np.full(len(LOG_ODDS), -1)
        if not remaining:
            return choices
        now, distribution, decision_costs = (
            self._get_time(taken),
            self._condition_on(taken, remaining),
            self.decision_costs,
        )
        # The lattice does not depend on the log-odds, so one planner serves the whole grid.
        constraints = NO_LIMITS.build_constraints(distribution.candidates, now, has_results=True)
        planner = Planner(self.onset.build_states(0.0, now), distribution, decision_costs, now, constraints)
        zone = (
            planner.find_zone()
            if rule == "lookahead"
            else apply_rule(rule, 0, distribution, decision_costs, now).zone()
        )
        lower, upper = zone or (0, 0)
        for index in np.flatnonzero((lower < LOG_ODDS) & (upper > LOG_ODDS)):
            if rule == "lookahead":
                _, savings = planner.compute_savings(LOG_ODDS[index] - decision_costs.threshold)
                choices[index] = np.argmax(savings) if max(savings) > 0 else -1
            else:
                choices[index] = apply_rule(
                    rule, float(LOG_ODDS[index]), distribution, decision_costs, now
                ).next
        return choices

    def _get_time(self, taken):
        return max(self.candidates.times[test] for test in taken)

    def _list_remaining(self, taken):
        later = np.flatnonzero(self.candidates.times >= self._get_time(taken)).tolist()
        return [test for test in later if test not in taken]

    def _compute_information(self, taken):
        done = sorted(taken)
        return self.shift[done] @ np.linalg.solve(self.covariance[np.ix_(done, done)], self.shift[done])

    def _compute_survival(self, time):
        return np.interp(time, self.onset.times, self.onset.survival)

    def _compute_years_at_risk(self, start, end):
        return quad(self._compute_survival, start, end, epsabs=1e-5)[0] / self._compute_survival(start)

    def _compute_continuing(self, taken, test, later_value):
        decision_costs, p, start, end = (
            self.decision_costs,
            self.p,
            self._get_time(taken),
            self.candidates.times[test],
        )
        survival = self._compute_survival(end) / self._compute_survival(start)
        gain = max(self.compute_information(taken | {test}) - self.compute_information(taken), 1e-12)
        half_width = int((6 * np.sqrt(gain) + gain) / STEP) + 1
        kernel = np.exp(-((STEP * np.arange(-half_width, half_width + 1) - gain / 2) ** 2) / (2 * gain))
        kernel /= kernel.sum()
        # Attending without dementia adds log(survival) to the log-odds.
        attended = np.interp(LOG_ODDS + np.log(survival), LOG_ODDS, later_value)
        padded = np.pad(
            attended + decision_costs.prices[self.candidates.markers[test]], half_width, mode="edge"
        )
        years_at_risk = p * self.compute_years_at_risk(start, end) + (1 - p) * (end - start)
        return (
            p * survival * np.correlate(padded, kernel)
            + (1 - p) * np.correlate(padded, kernel[::-1])
            + p * (1 - survival) * decision_costs.missed_onset
            + decision_costs.delay_per_year * years_at_risk
        )
