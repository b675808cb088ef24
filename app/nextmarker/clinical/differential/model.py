"""A fitted differential-diagnosis model: the classes' histograms, the tree of groups, and the PCC maps."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.features import FeatureModel, FeatureValue, normalize_name
from nextmarker.clinical.common.values import FrozenModel, ShortText
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.dsi import DiseaseStateIndex, assign_cells, compute_cell_edges
from nextmarker.stats.pcc import ClassRanking, PccSurface, compute_pcc, rank_classes


class FeatureGroup(FrozenModel):
    label: ShortText | None = None
    features: tuple[ShortText, ...] = ()
    groups: dict[ShortText, FeatureGroup] = {}


class FurtherTest(FrozenModel):
    label: ShortText | None = None
    features: tuple[ShortText, ...]
    """The columns that it yields."""
    positive: dict[ShortText, FeatureValue] | None = None
    """A positive result. By default, what is typical of the patient's leading class."""
    negative: dict[ShortText, FeatureValue] | None = None
    """A negative result. By default, what is typical of the runner-up."""


class Histogram(FrozenModel):
    cuts: list[float] | None
    """Null for a category."""
    counts: list[list[int]]
    """(class, cell)."""
    typical: list[float | None]
    """Each class's median, or commonest category."""


class PccMap(FrozenModel):
    given: str
    """A description of the feature subset that this map was fitted for."""
    evidence: float
    """The mean fraction of the total feature relevance in that subset."""
    width: float
    """The kernel's standard deviation."""
    highest_top: float
    widest_gap: float
    pcc: list[list[float]]


class GroupNode(NamedTuple):
    name: str
    group: FeatureGroup
    members: list[int]


class Classifications(NamedTuple):
    scores: Floats
    ranked: ClassRanking
    pcc: Floats


class SimulatedTestOutcome(NamedTuple):
    """The simulated effect of a further test on each of n rows."""

    done: NDArray[np.bool_]
    leader: Integers
    pcc: Floats
    """Like `leader`, (2, n): after a positive result, and after a negative one."""
    advised: NDArray[np.bool_]


def flatten_tree(tree: FeatureGroup, feature_indices: Mapping[str, int]) -> list[GroupNode]:
    """The groups in post-order. Their node indices start after the last feature index."""
    nodes: list[GroupNode] = []

    def add_node(name: str, group: FeatureGroup) -> int:
        members = [add_node(*subgroup) for subgroup in group.groups.items()]
        nodes.append(
            GroupNode(
                name, group, members + [feature_indices[normalize_name(name)] for name in group.features]
            )
        )
        return len(feature_indices) + len(nodes) - 1

    add_node("", tree)
    return nodes


class DifferentialModel(FeatureModel):
    kind: Literal["differential"] = "differential"
    classes: tuple[ShortText, ...]
    tree: FeatureGroup
    """Holds every feature once."""
    tests: dict[ShortText, FurtherTest]
    cut_off: float
    """The PCC from which a diagnosis counts as confident."""
    histograms: tuple[Histogram, ...]
    group_relevance: list[list[float]]
    """(group, pair), in the order of `flatten_tree`."""
    maps: tuple[PccMap, ...]
    """By ascending evidence."""

    @cached_property
    def nodes(self) -> list[GroupNode]:
        return flatten_tree(self.tree, self.feature_indices)

    @cached_property
    def edges(self) -> list[Floats | None]:
        return [
            None if histogram.cuts is None else compute_cell_edges(np.array(histogram.cuts))
            for histogram in self.histograms
        ]

    @cached_property
    def index(self) -> DiseaseStateIndex:
        return DiseaseStateIndex.from_counts(
            [np.array(histogram.counts) for histogram in self.histograms],
            [edges is None for edges in self.edges],
            [node.members for node in self.nodes],
            np.array(self.group_relevance),
        )

    @cached_property
    def surfaces(self) -> list[PccSurface]:
        return [
            PccSurface(pcc_map.highest_top, pcc_map.widest_gap, np.array(pcc_map.pcc))
            for pcc_map in self.maps
        ]

    @cached_property
    def typical_values(self) -> Floats:
        """(class, feature)."""
        return np.array([histogram.typical for histogram in self.histograms], float).T

    def get_column_indices(self, test: FurtherTest) -> list[int]:
        return [self.feature_indices[normalize_name(name)] for name in test.features]

    def classify_rows(self, cells: Integers) -> Classifications:
        scores = self.index.compute_scores(cells)
        ranked, levels = rank_classes(scores), np.array([pcc_map.evidence for pcc_map in self.maps])
        evidence = self.index.compute_relevance_share(cells >= 0)
        return Classifications(
            scores, ranked, compute_pcc(self.surfaces, levels, len(self.classes), ranked, evidence)
        )

    def compute_cells(self, rows: Floats) -> Integers:
        return assign_cells(rows, self.edges)

    def _simulate_test_results(self, test: FurtherTest, cells: Integers, ranked: ClassRanking) -> Integers:
        """(2, n, features): the cells of each row after a positive and after a negative result."""
        columns, simulated_cells = self.get_column_indices(test), np.array([cells, cells])
        for result_index, declared_result, reference_class in (
            (0, test.positive, ranked.leader),
            (1, test.negative, ranked.runner_up),
        ):
            result = (
                self.typical_values[reference_class]
                if declared_result is None
                else self.encode_features(declared_result)[None]
            )
            simulated_cells[result_index][:, columns] = assign_cells(
                result[:, columns], [self.edges[index] for index in columns]
            )
        return simulated_cells

    def simulate_tests(
        self, cells: Integers, classification: Classifications
    ) -> dict[str, SimulatedTestOutcome]:
        """A test is advised where the diagnosis is not confident, and either result would make it so."""
        if not self.tests:
            return {}
        simulated_cells = np.array(
            [self._simulate_test_results(test, cells, classification.ranked) for test in self.tests.values()]
        )
        simulated = self.classify_rows(simulated_cells.reshape(-1, len(self.features)))
        leaders, pccs = (
            array.reshape(simulated_cells.shape[:3]) for array in (simulated.ranked.leader, simulated.pcc)
        )
        outcomes = {}
        for (name, test), leader, pcc in zip(self.tests.items(), leaders, pccs, strict=True):
            done = np.any(cells[:, self.get_column_indices(test)] >= 0, axis=1)
            advised = ~done & (classification.pcc < self.cut_off) & (pcc.max(0) >= self.cut_off)
            outcomes[name] = SimulatedTestOutcome(done, leader, pcc, advised)
        return outcomes

    def describe_inputs(self) -> dict[str, Any]:
        card_fields = {"classes", "tree", "tests", "cut_off"}
        return self.describe_features() | self.model_dump(mode="json", include=card_fields)

    def compute_replay_values(self, inputs: dict[str, Any]) -> list[float]:
        cells = self.compute_cells(self.encode_features(inputs)[None])
        classification = self.classify_rows(cells)
        simulated_pccs = [
            pcc
            for outcome in self.simulate_tests(cells, classification).values()
            for pcc in outcome.pcc[:, 0].tolist()
        ]
        return [*classification.scores[0].tolist(), classification.pcc.item(), *simulated_pccs]
