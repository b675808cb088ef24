"""The `lookahead` rule: the value of starting with each test, allowing for onset while waiting."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.decision.backward_induction import GRID_SIZE, BackwardInduction, VisitCosts, build_grid
from nextmarker.stats.decision.constraints import PlanConstraints
from nextmarker.stats.decision.costs import DecisionCosts
from nextmarker.stats.decision.lattice import Lattice
from nextmarker.stats.decision.lattice_search import MAX_DEPTH, MIN_DEPTH, search_lattice
from nextmarker.stats.decision.score_axis import ScoreAxis
from nextmarker.stats.decision.threshold import FinalTests
from nextmarker.stats.decision.value_of_information import build_single_test_gains
from nextmarker.stats.decision.zone import estimate_root, find_boundary
from nextmarker.stats.mixed_model.evidence import PredictiveDistribution
from nextmarker.stats.states import LatentStates

MIN_HALF_WIDTH, MAX_HALF_WIDTH = 7.0, 12.0
# The limit on |score · position| on the grid, beyond which rounding errors swamp the weights at its centre.
MAX_GRID_EXPONENT = 40.0
MAX_ZONE_POSITION = 100.0
# A smaller share of the cost of deciding is within the error of the grid.
MIN_ADVANTAGE = 1e-3
DEPTH_PER_DOUBLING = 1.3
# In units of the difference between the classes.
SCORE_RESOLUTION = 0.1


class PlanForecast(NamedTuple):
    """What following the plan leads to. Probabilities allow for an event that ends the work-up."""

    tests: list[tuple[int, float]]
    """Candidate indices with the probability of being done: the likeliest set that one plan may hold."""
    visit_probabilities: dict[float, float]
    expected_tests: float
    expected_time: float


class _FirstSteps(NamedTuple):
    """The edges from node 0 that another test may follow. The rest are left to their closed form."""

    edges: Integers
    tests: list[int]
    spectra: Floats
    surcharges: list[float]
    """Raise each price to the grid's error, which would otherwise make a useless free test pay."""


class Planner:
    """Positions are on the `ScoreAxis` of `states`. Each stage runs when it is first needed."""

    def __init__(
        self,
        states: LatentStates,
        distribution: PredictiveDistribution,
        decision_costs: DecisionCosts,
        now: float,
        constraints: PlanConstraints,
        find_lattice: Callable[[PlanConstraints], Lattice] | None = None,
    ) -> None:
        """Without `find_lattice`, it searches for the sets of tests to value."""
        states = states.merge_scores(SCORE_RESOLUTION)
        self.distribution, self.decision_costs = distribution, decision_costs
        self.constraints, self._find_lattice = constraints, find_lattice
        self.times, self.visits = np.full(len(constraints.is_allowed), now, float), constraints.visits
        self.times[self.visits] = distribution.candidates.times
        self._tests_that_cannot_start = (~constraints.is_allowed[0]).nonzero()[0].tolist()
        self.axis = ScoreAxis(states, decision_costs)
        self.position = self.axis.patient_position
        self.prices = decision_costs.prices[distribution.candidates.markers]
        at_risk, missed, years_at_risk = states.compute_risk_sets(now, self.times)
        waiting = decision_costs.missed_onset * missed + decision_costs.delay_per_year * years_at_risk
        self.costs = VisitCosts(
            errors=self.axis.error_costs[:, None] * at_risk,
            waiting=waiting,
            at_risk=at_risk,
            tests=waiting.take(self.visits, 0) + self.prices[:, None] * at_risk.take(self.visits, 0),
        )

    @cached_property
    def induction(self) -> BackwardInduction:
        """A quadratic model plans on its pooled noise."""
        distribution = self.distribution if self.distribution.pooled is None else self.distribution.pooled()
        shift, covariance = self.axis.scale * distribution.shift, distribution.compute_covariance(0)
        if self._find_lattice is None:
            lattice = self._search_lattice(shift, covariance)
            information = lattice.information
        else:
            lattice = self._find_lattice(self.constraints)
            information = lattice.compute_information(shift, covariance)
        # The grid reaches past every position at which the cheapest test could pay.
        decision_costs = self.decision_costs
        max_error = max(decision_costs.false_positive, decision_costs.false_negative)
        half_width = math.log(max_error / max(min(self.prices.tolist()), decision_costs.tie_tolerance)) + 2.5
        half_width = min(max(half_width, MIN_HALF_WIDTH), MAX_HALF_WIDTH)
        # Near the horizon the classes' mean scores converge, so the axis's scores grow without bound.
        half_width = min(half_width, MAX_GRID_EXPONENT / max(*abs(self.axis.scores).tolist(), 1.0))
        return BackwardInduction(lattice, information, self.axis, self.costs, build_grid(half_width))

    def _search_lattice(self, shift: Floats, covariance: Floats) -> Lattice:
        weights = np.exp(self.axis.log_weights)
        step_costs = self.costs.tests @ weights - (self.costs.waiting @ weights)[:, None]
        error_cost = self.axis.compute_threshold_cost()
        # Long plans matter only where tests are cheap.
        depth = DEPTH_PER_DOUBLING * math.log2(
            1 + error_cost / max(self.prices.mean(), self.decision_costs.tie_tolerance)
        )
        return search_lattice(
            shift,
            covariance,
            self.visits,
            np.where(self.constraints.is_allowed, step_costs, np.inf),
            self.constraints.conflicts,
            error_cost,
            min(max(round(depth), MIN_DEPTH), MAX_DEPTH),
        )

    @cached_property
    def _first_steps(self) -> _FirstSteps:
        induction = self.induction
        children = induction.lattice.children[: len(induction.first_spectra)]
        stopping = induction.stopping.take(children, 0)
        advantages = np.maximum.reduce(stopping - induction.values.take(children, 0), 1)
        edges = (advantages > MIN_ADVANTAGE * np.maximum.reduce(stopping, 1)).nonzero()[0]
        grid_error = MIN_ADVANTAGE * self.axis.compute_threshold_cost()
        tests = induction.lattice.tests[edges]
        surcharges = [max(grid_error - price, 0.0) for price in self.prices[tests].tolist()]
        return _FirstSteps(edges, tests.tolist(), induction.first_spectra.take(edges, 0), surcharges)

    @cached_property
    def _compute_error_costs(self) -> Callable[[float, Floats], Floats]:
        """From a position and its weights, the expected error cost with each candidate as the last test."""
        axis, errors = self.axis, self.costs.errors.take(self.visits, 1)
        if self.distribution.pooled is None:
            distances = axis.scale * self.distribution.discriminability
            return FinalTests(axis.scores, axis.log_weights, errors, distances).compute_error_costs
        gains = build_single_test_gains(self.distribution)

        def compute_quadratic_costs(_position: float, weights: Floats) -> Floats:
            stable_costs, converter_costs = np.maximum(errors @ weights, 1e-300)
            margins = (np.log(stable_costs) - np.log(converter_costs)).tolist()
            shares = [1 - gain(margin) for gain, margin in zip(gains, margins, strict=True)]
            return np.minimum(stable_costs, converter_costs) * shares

        return compute_quadratic_costs

    def compute_savings(self, position: float) -> tuple[list[float], list[float]]:
        """What each candidate saves against deciding now: as the last test, and as the first of a plan.

        Lists, because the zone's search calls this often, and a few elements cost less than array calls.
        """
        weights, log_total = self.axis.compute_weights(position)
        net = min(self.axis.error_costs.dot(weights).tolist()) - self.costs.tests.dot(weights)
        as_last = (net - self._compute_error_costs(position, weights)).tolist()
        as_first, net_savings = as_last.copy(), net.tolist()
        for test in self._tests_that_cannot_start:
            as_first[test] = -math.inf
        # No plan pays where each first test alone costs more than deciding.
        if max(net_savings) > 0 and abs(position) < self.induction.grid.half_width:
            _, tests, spectra, surcharges = self._first_steps
            later_costs, scale = spectra.dot(self.induction.evaluate_cosines(position)), math.exp(-log_total)
            for test, cost, surcharge in zip(tests, later_costs.tolist(), surcharges, strict=True):
                as_first[test] = max(as_first[test], net_savings[test] - max(cost * scale, 0.0) - surcharge)
        return as_last, as_first

    @cached_property
    def patient_savings(self) -> tuple[list[float], list[float]]:
        return self.compute_savings(self.position)

    def _compute_best_saving(self, position: float) -> float:
        _, savings = self.patient_savings if position == self.position else self.compute_savings(position)
        return max(savings) - self.decision_costs.tie_tolerance

    def find_zone(self) -> tuple[float, float] | None:
        """The lowest and highest log-odds at which some test pays."""
        induction, grid = self.induction, self.induction.grid
        advantages = induction.first_advantages / np.add.reduce(induction.basis)
        advantages -= max(self._first_steps.surcharges, default=0.0)
        cells = (advantages > 0).nonzero()[0].tolist()
        starts = [self.position, 0.0, *grid.positions[cells[len(cells) // 2 :][:1]].tolist()]
        inside = next((position for position in starts if self._compute_best_saving(position) > 0), None)
        if inside is None:
            return None
        bounds = []
        for side, extreme in ((-1, min), (1, max)):
            start, slope = inside + side * grid.step, 0.0
            if 0 < (cell := extreme(cells, default=0)) < GRID_SIZE - 1:
                offset, cell_slope = estimate_root(*advantages[cell - 1 : cell + 2].tolist()[::side])
                estimate = float(grid.positions[cell]) + side * offset * grid.step
                if side * (estimate - inside) > 0:
                    start, slope = estimate, side * cell_slope / grid.step
            bounds.append(
                find_boundary(self._compute_best_saving, inside, side * MAX_ZONE_POSITION, start, slope)
            )
        lower, upper = (self.axis.compute_margins(np.array(bounds)) + self.decision_costs.threshold).tolist()
        return lower, upper

    def forecast_plan(self, first_test: int) -> PlanForecast:
        lattice, (weights, log_total) = self.induction.lattice, self.axis.compute_weights(self.position)
        first_visit = int(self.visits[first_test])
        attendance = min(float(self.costs.at_risk[first_visit] @ weights), 1.0)
        probabilities = np.zeros(len(lattice.tests))
        first_edges, first_tests, _, _ = self._first_steps
        if first_test in first_tests and abs(self.position) < self.induction.grid.half_width:
            first_edge = int(first_edges[first_tests.index(first_test)])
            probabilities = self.induction.compute_edge_weights(first_edge, self.position)
            probabilities *= math.exp(-log_total)
        origins, destinations = lattice.visits[lattice.parents], lattice.visits[lattice.children]
        by_test = np.bincount(lattice.tests, probabilities, len(self.visits)).clip(max=attendance)
        by_visit = np.bincount(destinations, probabilities * (origins != destinations), len(self.times))
        by_visit = by_visit.clip(max=attendance)
        by_test[first_test] = by_visit[first_visit] = attendance

        listed, is_open = [first_test], ~self.constraints.conflicts[first_test]
        for test in np.argsort(-by_test, kind="stable")[: np.count_nonzero(by_test)].tolist():
            if is_open[test]:
                listed.append(test)
                is_open = is_open & ~self.constraints.conflicts[test]
        listed.sort(key=self.visits.__getitem__)
        later_waits = probabilities @ (self.times[destinations] - self.times[origins])
        return PlanForecast(
            tests=[(test, float(by_test[test])) for test in listed],
            visit_probabilities=dict(zip(self.times[1:].tolist(), by_visit[1:].tolist(), strict=True)),
            expected_tests=float(by_test.sum()),
            expected_time=float(attendance * (self.times[first_visit] - self.times[0]) + later_waits),
        )
