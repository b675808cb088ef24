"""Beam search for the sets of tests that the planner values. Small problems get every feasible set."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.decision.lattice import Lattice

# These bound the search time for any number of candidates.
MIN_DEPTH, MAX_DEPTH = 8, 12
MIN_BEAM_WIDTH = 16
# Divided by the number of candidates. Up to 8 candidates, it exceeds the largest possible level.
BEAM_BUDGET = 560


def search_lattice(
    shift: Floats,
    covariance: Floats,
    test_visits: Integers,
    step_costs: Floats,
    conflicts: NDArray[np.bool_],
    error_cost: float,
    max_depth: int,
) -> Lattice:
    """`shift` and `covariance` describe the candidates, with one unit of log-odds between the classes.

    `step_costs` is (visit, test): the cost of going on to the test, or infinity where that is not allowed.
    `conflicts` marks the pairs that no plan may hold. Sets are ranked by a rough total cost for a patient at
    the decision threshold, so the result does not depend on the evidence.
    """
    test_count = len(shift)
    beam_width, depth_count = max(MIN_BEAM_WIDTH, BEAM_BUDGET // test_count), min(test_count, max_depth)
    hashes, min_variance = _generate_hashes(test_count), 1e-12 * covariance.diagonal()
    # (test, next test), from which the other conditions on a node's next tests follow.
    may_follow = np.isfinite(step_costs).take(test_visits, 0)
    is_compatible, next_costs = ~conflicts, step_costs.take(test_visits, 0)
    first_strata = (test_visits * MAX_DEPTH).astype(np.uint16)
    # The state of each node in the beam. `factors` holds the rows of its pivoted Cholesky factor.
    shifts, variances = shift[None], covariance.diagonal()[None]
    factors = np.zeros((1, depth_count, test_count))
    is_open, keys = np.ones((1, test_count), bool), np.zeros(1, np.uint64)
    information, visits = np.zeros(1), np.zeros(1, np.intp)
    strata = np.zeros(1, np.uint16)  # The latest visit, and the number of tests before it.
    path_costs, is_next = step_costs[:1], np.isfinite(step_costs[:1])  # (node, next test).
    nodes, edges = [(information, visits)], [(visits[:0],) * 3]
    node_offsets, edge_offsets = [0, 1], [0]

    # Arrays this small cost mostly call overhead, which is lower for `take` than for advanced indexing.
    for depth in range(depth_count):
        cells = is_next.ravel().nonzero()[0]
        if not len(cells):
            break
        parents, tests = np.divmod(cells, test_count)
        gained = (shifts * shifts / variances).take(cells) + information[parents]
        edge_costs, keys = path_costs.take(cells), keys[parents] + hashes[tests]
        strata = np.where(test_visits[tests] == visits[parents], strata[parents], first_strata[tests] + depth)
        best_edges, children = _select_children(
            keys, edge_costs + error_cost * erfc(np.sqrt(gained / 8)), strata, beam_width
        )
        kept = (children >= 0).nonzero()[0]
        edges.append((parents[kept] + node_offsets[-2], tests[kept], children[kept] + node_offsets[-1]))
        edge_offsets.append(edge_offsets[-1] + len(kept))
        node_offsets.append(node_offsets[-1] + len(best_edges))

        parents, tests, information = parents[best_edges], tests[best_edges], gained[best_edges]
        visits = test_visits[tests]
        nodes.append((information, visits))
        if depth + 1 == depth_count:
            break
        cells, keys, strata = cells[best_edges], keys[best_edges], strata[best_edges]
        pivots, factors = factors[parents, :depth, tests], factors.take(parents, 0)
        scale = variances.take(cells) ** -0.5
        rows = covariance.take(tests, 0) - np.vecmat(pivots, factors[:, :depth])
        rows *= scale[:, None]
        factors[:, depth] = rows
        shifts = shifts.take(parents, 0) - rows * (shifts.take(cells) * scale)[:, None]
        variances = np.maximum(variances.take(parents, 0) - rows * rows, min_variance)
        is_open = is_open.take(parents, 0) & is_compatible.take(tests, 0)
        is_next = is_open & may_follow.take(tests, 0)
        # exp(−Δ²/8) stands in for the probability that the work-up is still going on.
        path_costs = np.exp(information / -8)[:, None] * next_costs.take(tests, 0)
        path_costs += edge_costs[best_edges][:, None]

    information, visits = map(np.concatenate, zip(*nodes, strict=True))
    parents, tests, children = map(np.concatenate, zip(*edges, strict=True))
    return Lattice(information, visits, parents, tests, children, node_offsets, edge_offsets)


def _select_children(
    keys: NDArray[np.uint64], costs: Floats, strata: NDArray[np.uint16], beam_width: int
) -> tuple[Integers, Integers]:
    """The cheapest edge into each set that is kept, and each edge's index among those sets, or −1.

    Strata share the beam equally. Otherwise sets of late tests, the most informative, would fill it.
    """
    by_cost = costs.argsort(stable=True)
    by_key = keys[by_cost].argsort(stable=True)
    order = by_cost[by_key]
    sorted_keys = keys[order]
    first_of_set = sorted_keys.searchsorted(sorted_keys)
    selected = by_cost[np.bincount(by_key[first_of_set]).nonzero()[0]]
    if len(selected) > beam_width:
        # A stable sort of 16-bit integers is a radix sort, and keeps the order of cost within a stratum.
        by_stratum = strata[selected].argsort(stable=True)
        sorted_strata, ranks = strata[selected[by_stratum]], np.empty(len(selected), np.uint16)
        ranks[by_stratum] = np.arange(len(selected)) - sorted_strata.searchsorted(sorted_strata)
        selected = selected[ranks.argsort(stable=True)[:beam_width]]
    children = np.full(len(keys), -1)
    children[selected] = np.arange(len(selected))
    children[order] = children[order[first_of_set]]
    return selected, children


@cache
def _generate_hashes(test_count: int) -> NDArray[np.uint64]:
    """A set's key is the sum of its tests' hashes. PCG64's raw stream is the same in every NumPy release."""
    return np.random.PCG64(0).random_raw(test_count)
