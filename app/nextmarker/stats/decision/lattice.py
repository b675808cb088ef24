"""The sets of tests that the planner values, as a graph."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextmarker.stats.arrays import Floats, Integers


class Level(NamedTuple):
    """The nodes of one depth, and the edges that lead to them."""

    nodes: slice
    edges: slice
    children: Integers
    """For each edge, its child's index in `nodes`."""
    options: Integers
    """(option, node): the edges that leave the node, padded with the edge count plus the node's index."""


@dataclass(frozen=True, eq=False)
class Lattice:
    """A directed acyclic graph. A node is a set of tests, node 0 the empty set, and an edge adds one test.

    Nodes are sorted by their number of tests, and edges by their parent.
    """

    information: Floats
    """For each node, the Δ² that its tests add in the problem that was searched."""
    visits: Integers
    """For each node, the index of its latest test's visit. Only node 0 has visit 0."""
    parents: Integers
    tests: Integers
    children: Integers
    node_offsets: list[int]
    """The first node of each depth, then the node count."""
    edge_offsets: list[int]
    """The first edge that leaves each depth, then the edge count."""

    @cached_property
    def levels(self) -> list[Level]:
        """From depth 1."""
        node_count, edges = len(self.visits), np.arange(len(self.parents))
        degrees = np.bincount(self.parents, minlength=node_count)
        options = np.full((int(degrees.max()) + 1, node_count), len(edges)) + np.arange(node_count)
        options[edges - self.parents.searchsorted(self.parents), self.parents] = edges
        max_degrees = np.maximum.reduceat(degrees, np.array(self.node_offsets[:-1])).tolist()
        return [
            Level(
                slice(start, stop),
                slice(*edge_range),
                self.children[slice(*edge_range)] - start,
                options[: max_degree + 1, start:stop].copy(),
            )
            for (start, stop), edge_range, max_degree in zip(
                pairwise(self.node_offsets[1:]), pairwise(self.edge_offsets), max_degrees[1:], strict=True
            )
        ]

    def select_edges(self, is_kept: NDArray[np.bool_]) -> Lattice:
        """With the edges in `is_kept` that can be reached from node 0, and their nodes."""
        is_kept, is_reached = is_kept.copy(), np.arange(len(self.visits)) == 0
        depth_count = 0
        for start, stop in pairwise(self.edge_offsets):
            is_kept[start:stop] &= is_reached[self.parents[start:stop]]
            children = self.children[start:stop][is_kept[start:stop]]
            is_reached[children] = True
            depth_count += len(children) > 0
        node_counts, edge_counts = np.append(0, is_reached.cumsum()), np.append(0, is_kept.cumsum())
        return Lattice(
            self.information[is_reached],
            self.visits[is_reached],
            node_counts[self.parents[is_kept]],
            self.tests[is_kept],
            node_counts[self.children[is_kept]],
            node_counts[self.node_offsets[: depth_count + 2]].tolist(),
            edge_counts[self.edge_offsets[: depth_count + 1]].tolist(),
        )

    def compute_information(self, shift: Floats, covariance: Floats) -> Floats:
        """Each node's Δ² for other candidates in the same order.

        The last row of a path's bordered Cholesky factor gives the Δ² of each prefix of the path.
        """
        paths, node_cells = self._spanning_paths
        padding_count = paths.shape[1] - 1
        # The border, one uninformative test for each padded position, then the candidates.
        matrix = np.eye(1 + padding_count + len(shift))
        matrix[0, 0], matrix[0, 1 + padding_count :] = 1e100, shift
        matrix[1 + padding_count :, 1 + padding_count :] = covariance
        rows = np.linalg.cholesky(matrix[paths[:, :, None], paths[:, None, :]])[:, -1]
        information = (rows * rows).cumsum(axis=1).take(node_cells)
        information[0] = 0
        return information

    @cached_property
    def _spanning_paths(self) -> tuple[Integers, Integers]:
        """Paths that cover all nodes, as indices in the bordered matrix, and each node's flat index."""
        width = len(self.edge_offsets)
        last_edges = dict(
            zip(
                self.children.tolist(),
                zip(self.parents.tolist(), self.tests.tolist(), strict=True),
                strict=True,
            )
        )
        paths: list[list[int]] = []
        node_cells = {0: 0}
        for leaf in reversed(range(len(self.visits))):
            if leaf not in node_cells or not paths:
                nodes = [leaf]
                while nodes[0]:
                    nodes.insert(0, last_edges[nodes[0]][0])
                node_cells |= {node: len(paths) * width + depth for depth, node in enumerate(nodes[1:])}
                paths.append(
                    [*(width + last_edges[node][1] for node in nodes[1:]), *range(len(nodes), width), 0]
                )
        return np.array(paths), np.array([node_cells[node] for node in range(len(self.visits))])
