"""Backward induction over a lattice of test sets, on a grid of the statistic S.

Weights are unnormalised: at position x, after tests with information D, a state has the weight
w·exp(φ·x − φ²·D/2). The expectation over a test's result is then a convolution with N(0, d²), where d² is its
gain in D. A cosine transform turns that into a product, for every position and every edge at once.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.lattice import Lattice
from nextmarker.stats.decision.score_axis import ScoreAxis
from nextmarker.stats.decision.threshold import MIN_EXPONENT

GRID_SIZE = 64
COSINE_NORMS = np.sqrt(np.where(np.arange(GRID_SIZE) == 0, 1, 2) / GRID_SIZE)
# The orthonormal DCT-II as a matrix, because on a grid this small a product is faster than an FFT.
COSINE_TRANSFORM = COSINE_NORMS * np.cos(
    np.outer(np.arange(GRID_SIZE) + 0.5, np.arange(GRID_SIZE)) * math.pi / GRID_SIZE
)
INVERSE_COSINE_TRANSFORM = COSINE_TRANSFORM.T.copy()
PRUNING_TOLERANCE, FIRST_STEP_TOLERANCE = 0.002, 0.03


class VisitCosts(NamedTuple):
    """Costs for each unit of a score's weight, (visit, score)."""

    errors: Floats
    """(2, visit, score): of calling stable and of calling converter."""
    waiting: Floats
    """Missed onsets and delay, from now to the visit."""
    at_risk: Floats
    """The share that attends the visit, and so pays for its tests."""
    tests: Floats
    """(test, score): the wait from now, and the price."""


class Grid(NamedTuple):
    half_width: float
    step: float
    positions: Floats
    frequencies: Floats
    log_kernel: Floats
    """The log-spectrum of N(0, 1)."""


@lru_cache(maxsize=64)
def build_grid(half_width: float) -> Grid:
    step, frequencies = 2 * half_width / GRID_SIZE, np.arange(GRID_SIZE) * (math.pi / (2 * half_width))
    positions = step * (np.arange(GRID_SIZE) + 0.5) - half_width
    return Grid(half_width, step, positions, frequencies, frequencies**2 / -2)


def _exponentiate(exponents: Floats) -> Floats:
    """In place."""
    return np.exp(np.maximum(exponents, MIN_EXPONENT, out=exponents), out=exponents)


class BackwardInduction:
    """`information` has each node's Δ², in units of `axis`."""

    def __init__(
        self, lattice: Lattice, information: Floats, axis: ScoreAxis, costs: VisitCosts, grid: Grid
    ) -> None:
        self.lattice, self.grid, self._at_risk = lattice, grid, costs.at_risk
        parents, visits, scores = lattice.parents, lattice.visits, axis.scores
        self.basis = _exponentiate(axis.log_weights[:, None] + scores[:, None] * grid.positions)
        damping = _exponentiate(information[:, None] * (scores * scores / -2))
        self._parent_damping = damping.take(parents, 0)
        self.gains = information[lattice.children] - information[parents]
        self.kernels = _exponentiate(self.gains[:, None] * grid.log_kernel)

        options = np.empty((len(parents) + len(visits), GRID_SIZE))
        self.continuing = options[: len(parents)]
        """(edge, position): the expected cost of taking the edge and acting optimally afterwards."""
        self.stopping = options[len(parents) :]
        step_costs = costs.tests.take(lattice.tests, 0) - costs.waiting.take(visits[parents], 0)
        (step_costs * self._parent_damping).dot(self.basis, self.continuing)
        np.minimum(*(costs.errors.take(visits, 1) * damping) @ self.basis, out=self.stopping)
        self.values = np.empty_like(self.stopping)
        """(node, position): the expected cost of acting optimally."""
        spectra = self.kernels
        for nodes, edges, children, option_indices in reversed(lattice.levels):
            values = np.minimum.reduce(options.take(option_indices, 0), 0, out=self.values[nodes])
            spectra = values.dot(COSINE_TRANSFORM).take(children, 0)
            spectra *= self.kernels[edges]
            continuing = options[edges]
            continuing += spectra.dot(INVERSE_COSINE_TRANSFORM)
        self.first_spectra = spectra
        """For each edge from node 0, the cosine spectrum of the expected cost after its test."""
        self.first_advantages = self.stopping[0] - np.minimum.reduce(
            self.continuing[: len(spectra)], 0, initial=np.inf
        )
        """For each position, what the best first test saves."""
        self.values[0] = self.stopping[0] - np.maximum(self.first_advantages, 0)

    def prune_lattice(self) -> Lattice:
        """Keeps the edges that are optimal, or nearly, at some position."""
        parents = self.lattice.parents
        is_near_optimal = self.continuing <= (1 + PRUNING_TOLERANCE) * self.values[parents]
        is_kept = is_near_optimal.any(axis=1)
        # The first step decides the advice, so it gets a wider tolerance.
        first = slice(len(self.first_spectra))
        is_kept[first] = (self.continuing[first] <= (1 + FIRST_STEP_TOLERANCE) * self.values[0]).any(axis=1)
        return self.lattice.select_edges(is_kept)

    def evaluate_cosines(self, position: float) -> Floats:
        """Multiplied by a function's cosine spectrum, this sums to its value at `position`."""
        return COSINE_NORMS * np.cos(self.grid.frequencies * (position + self.grid.half_width))

    def compute_edge_weights(self, first_edge: int, position: float) -> Floats:
        """For each edge, the weight of the patients who take it, starting on `first_edge` at `position`."""
        lattice, flows = self.lattice, self._compute_policy()
        flows[: len(self.first_spectra)] = 0
        # A point mass narrower than a cell would oscillate on the grid.
        spread = np.exp(max(self.gains[first_edge], self.grid.step**2 / 2) * self.grid.log_kernel)
        spectra = np.zeros_like(self.first_spectra)
        spectra[first_edge] = self.evaluate_cosines(position) * spread
        for earlier, level in pairwise(lattice.levels):
            is_incoming = lattice.parents[level.edges, None] == lattice.children[earlier.edges]
            level_flows = flows[level.edges]
            level_flows *= is_incoming.dot(spectra).dot(INVERSE_COSINE_TRANSFORM)
            spectra = level_flows.dot(COSINE_TRANSFORM) * self.kernels[level.edges]
        attending = self._at_risk.take(lattice.visits[lattice.children], 0) * self._parent_damping
        return np.maximum(np.vecdot(flows.dot(self.basis.T), attending), 0)

    def _compute_policy(self) -> Floats:
        """(edge, position): the share of each cell that takes the edge."""
        parents, continuing = self.lattice.parents, self.continuing
        is_first = np.ones(len(parents), bool)
        is_first[1:] = parents[1:] != parents[:-1]
        first_edges, groups = is_first.nonzero()[0], is_first.cumsum() - 1
        is_cheapest = continuing == np.minimum.reduceat(continuing, first_edges).take(groups, 0)
        tie_counts = np.add.reduceat(is_cheapest, first_edges, dtype=float).take(groups, 0)
        # A boundary of the neutral zone may fall inside a cell.
        advantages = self.stopping.take(parents, 0) - continuing
        slopes = np.full_like(advantages, 1e-100)
        slopes[:, 1:-1] += abs(advantages[:, 2:] - advantages[:, :-2]) / 2
        return np.minimum(np.maximum(0.5 + advantages / slopes, 0), is_cheapest) / tie_counts
