"""One patient's differential diagnosis: class scores, the score tree and the advised tests."""

import numpy as np
from typing_extensions import TypedDict

from nextmarker.clinical.common.card import ModelReference
from nextmarker.clinical.common.features import FeatureFlag, FeatureRequest
from nextmarker.clinical.differential.model import DifferentialModel, SimulatedTestOutcome
from nextmarker.stats.arrays import Floats


class AfterTest(TypedDict):
    diagnosis: str
    pcc: float


class FurtherTestAdvice(TypedDict):
    """A test is `done` once any of its features is given, and then has no simulated results."""

    name: str
    label: str
    done: bool
    positive: AfterTest | None
    negative: AfterTest | None
    advised: bool


class Branch(TypedDict):
    """A feature, or a group with its `children`. `scores` is null where nothing in it was given.

    `scores` has the highest-scoring classes: six, unless the request sets `tree_classes`.
    `fitness` and `relevance` compare the diagnosis with the runner-up: above 0.5 speaks for the diagnosis.
    """

    name: str
    label: str
    value: float | str | None
    scores: dict[str, float] | None
    fitness: float | None
    relevance: float
    children: list[Branch]


class DifferentialFindings(TypedDict):
    """`diagnosis` is null where the features given favour no class at all."""

    diagnosis: str | None
    runner_up: str | None
    scores: dict[str, float]
    pcc: float
    cut_off: float
    confident: bool
    tests: list[FurtherTestAdvice]
    tree: list[Branch]
    left_out: list[str]
    flags: list[FeatureFlag]


class Differential(DifferentialFindings):
    id: str
    model: ModelReference


def diagnose_patient(model: DifferentialModel, request: FeatureRequest) -> DifferentialFindings:
    row = model.encode_features(request.features)
    cells = model.compute_cells(row[None])
    classification = model.classify_rows(cells)
    leader, runner_up, pcc = (
        classification.ranked.leader.item(),
        classification.ranked.runner_up.item(),
        classification.pcc.item(),
    )
    has_leader = bool(np.ptp(classification.scores) > 1e-12)
    class_order = np.argsort(-classification.scores[0].round(12), kind="stable")
    tree_class_indices = np.sort(class_order[: request.tree_classes]).tolist()
    return {
        "diagnosis": model.classes[leader] if has_leader else None,
        "runner_up": model.classes[runner_up] if has_leader else None,
        "scores": dict(zip(model.classes, classification.scores[0].tolist(), strict=True)),
        "pcc": pcc,
        "cut_off": model.cut_off,
        "confident": has_leader and pcc >= model.cut_off,
        "tests": [
            _build_test_advice(model, name, outcome)
            for name, outcome in model.simulate_tests(cells, classification).items()
        ],
        "tree": _build_score_tree(
            model, row, model.index.compute_pairwise_fitness(cells)[0], leader, runner_up, tree_class_indices
        ),
        "left_out": model.list_missing_features(row),
        "flags": model.find_flags(request.features),
    }


def _build_test_advice(
    model: DifferentialModel, name: str, outcome: SimulatedTestOutcome
) -> FurtherTestAdvice:
    is_done = outcome.done.item()

    def build_outcome(result_index: int) -> AfterTest | None:
        diagnosis = model.classes[outcome.leader[result_index].item()]
        return None if is_done else {"diagnosis": diagnosis, "pcc": outcome.pcc[result_index].item()}

    return {
        "name": name,
        "label": model.tests[name].label or name,
        "done": is_done,
        "positive": build_outcome(0),
        "negative": build_outcome(1),
        "advised": outcome.advised.item(),
    }


def _build_score_tree(
    model: DifferentialModel,
    row: Floats,
    pairwise_fitness: Floats,
    leader: int,
    runner_up: int,
    class_indices: list[int],
) -> list[Branch]:
    pair_signs = model.index.pair_signs
    pair = np.flatnonzero(pair_signs[:, leader] * pair_signs[:, runner_up]).item()
    fitness = (0.5 + pair_signs[pair, leader] * np.nan_to_num(pairwise_fitness[:, pair] - 0.5)).tolist()
    scores, relevance = (
        model.index.aggregate_by_class(pairwise_fitness)[:, class_indices].tolist(),
        model.index.relevance[:, pair].tolist(),
    )
    is_empty = np.all(np.isnan(pairwise_fitness), axis=1).tolist()
    class_names = [model.classes[index] for index in class_indices]
    branches: list[Branch] = []

    def add_branch(name: str, label: str, value: float | str | None, members: list[int]) -> None:
        node = len(branches)
        branches.append(
            {
                "name": name,
                "label": label,
                "value": value,
                "scores": None if is_empty[node] else dict(zip(class_names, scores[node], strict=True)),
                "fitness": None if is_empty[node] else fitness[node],
                "relevance": relevance[node],
                "children": [branches[member] for member in members],
            }
        )

    for feature, value in zip(model.features, row.tolist(), strict=True):
        add_branch(feature.name, feature.title, feature.decode_value(value), [])
    for name, group, members in model.nodes:
        add_branch(name, group.label or name, None, members)
    return branches[-1]["children"]
