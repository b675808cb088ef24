"""The fit of a differential-diagnosis model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.features import Feature, normalize_name
from nextmarker.clinical.differential.model import (
    DifferentialModel,
    FurtherTest,
    Histogram,
    PccMap,
    flatten_tree,
)
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.dsi import (
    MISSING,
    DiseaseStateIndex,
    assign_cells,
    compute_cell_edges,
    compute_max_youden_indices,
)
from nextmarker.stats.pcc import rank_classes
from nextmarker_training.differential.feature_tree import build_feature_tree, build_further_tests
from nextmarker_training.differential.pcc_estimation import compute_balanced_weights, fit_surface
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.model_selection.threads import map_in_threads
from nextmarker_training.study.tabular import DifferentialStudy
from nextmarker_training.tabular.dataset import TabularDataset

MAX_CUTS = 100
# Counts by class are stored, so a bin of one person would give the diagnosis of anyone whose value is known.
MIN_BIN_SIZE = 5
FOLD_COUNT = 10
REPEAT_COUNT = 3
BANDWIDTH_FOLD_COUNT = 5
# In rows · nodes · pairs of classes.
MIN_PARALLEL_SIZE = 5_000_000
# Each sparser map keeps this fraction of the features of the one before.
THINNING_FACTOR = 0.4
ROUTINE_MAP_NAME = "The routine features"
PRIVACY_NOTE = (
    "The model holds no person's row. It has each feature's median by class, its counts by class "
    f"in bins of at least {MIN_BIN_SIZE} people, with no link between features, and smoothed PCC maps."
)


@dataclass(frozen=True)
class BinnedDataset:
    """A dataset with each value replaced by its histogram cell."""

    cells: Integers
    classes: Integers
    class_count: int
    cell_counts: Sequence[int]
    categorical: Sequence[bool]
    members: Sequence[Sequence[int]]

    def count_cells(self, row_mask: NDArray[np.bool_]) -> list[Integers]:
        classes = self.classes[row_mask]
        return [
            np.bincount(
                (classes * size + column)[column != MISSING], minlength=self.class_count * size
            ).reshape(self.class_count, size)
            for column, size in zip(self.cells[row_mask].T, self.cell_counts, strict=True)
        ]

    def fit_index(self, row_mask: NDArray[np.bool_]) -> DiseaseStateIndex:
        """Fit to the rows in `row_mask`. A group's relevance is the Youden index of its score on them."""
        index = DiseaseStateIndex.from_counts(self.count_cells(row_mask), self.categorical, self.members)
        # A group's score depends on the relevance of its subgroups, so each pass settles one more level.
        for _ in range(self.group_depth):
            scores = [self._compute_group_scores(index, row_mask, label) for label in range(self.class_count)]
            for pair, (first, second) in enumerate(index.pairs.T):
                # Among the pairs of one class, the other classes are in order, without that class.
                index.relevance[index.feature_count : -1, pair] = compute_max_youden_indices(
                    scores[first][second - 1], scores[second][first]
                )
        return index

    @cached_property
    def group_depth(self) -> int:
        """The number of levels of groups below the root."""
        heights = [-1] * len(self.cell_counts)
        for members in self.members:
            heights.append(1 + max(heights[node] for node in members))
        return heights[-1]

    def _compute_group_scores(
        self, index: DiseaseStateIndex, row_mask: NDArray[np.bool_], label: int
    ) -> Floats:
        """(pairs that contain `label`, groups below the root, rows of that class)."""
        index = index.select_pairs(np.flatnonzero(index.pair_signs[:, label]))
        cells = self.cells[row_mask & (self.classes == label)]
        batches = []
        for batch in index.list_batches(len(cells)):
            fitness, is_observed = index.compute_feature_fitness(cells[batch]), cells[batch, None] != MISSING
            batches.append(np.concatenate(index.compute_group_fitness(fitness, is_observed)[:-1], axis=1))
        return np.concatenate(batches).T


def compute_cut_points(values: Floats) -> Floats:
    """Midpoints that split `values` into at most `MAX_CUTS` bins of at least `MIN_BIN_SIZE` values each."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    cumulative_counts = counts.cumsum()
    bin_size = MIN_BIN_SIZE if len(distinct) <= MAX_CUTS else max(MIN_BIN_SIZE, counts.sum() / MAX_CUTS)
    cuts, start = [], 0
    while (last := cumulative_counts.searchsorted(start + bin_size)) < len(distinct):
        start = int(cumulative_counts[last])
        if cumulative_counts[-1] - start >= MIN_BIN_SIZE:
            cuts.append((distinct[last] + distinct[last + 1]) / 2)
    return np.array(cuts, float)


def compute_typical_value(feature: Feature, values: Floats) -> float | None:
    """The median, or the commonest category."""
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    return float(
        np.median(values) if feature.categories is None else np.bincount(values.astype(int)).argmax()
    )


def fit_differential(dataset: TabularDataset, study: DifferentialStudy, seed: int = 0) -> DifferentialModel:
    tree, tests = build_feature_tree(dataset, study), build_further_tests(dataset, study)
    feature_indices = {
        normalize_name(feature.name): feature_index for feature_index, feature in enumerate(dataset.features)
    }
    cuts = [
        compute_cut_points(column) if feature.categories is None else None
        for feature, column in zip(dataset.features, dataset.rows.T, strict=True)
    ]
    binned = BinnedDataset(
        assign_cells(
            dataset.rows, [None if points is None else compute_cell_edges(points) for points in cuts]
        ),
        dataset.outcome,
        len(dataset.classes),
        [
            len(feature.categories or ()) if points is None else 2 * len(points) + 1
            for feature, points in zip(dataset.features, cuts, strict=True)
        ],
        [points is None for points in cuts],
        [node.members for node in flatten_tree(tree, feature_indices)],
    )
    all_rows = np.ones(len(dataset), bool)
    index = binned.fit_index(all_rows)
    rows_by_class = [dataset.rows[dataset.outcome == label] for label in range(len(dataset.classes))]
    histograms = [
        Histogram(
            cuts=None if points is None else points.tolist(),
            counts=counts.tolist(),
            typical=[
                compute_typical_value(dataset.features[feature_index], rows[:, feature_index])
                for rows in rows_by_class
            ],
        )
        for feature_index, (points, counts) in enumerate(zip(cuts, binned.count_cells(all_rows), strict=True))
    ]
    sizes = dict(zip(dataset.classes, map(len, rows_by_class), strict=True))
    return DifferentialModel(
        card=dataset.build_card(
            [PRIVACY_NOTE], {"label": dataset.outcome_name, "class_sizes": sizes, "seed": seed}
        ),
        features=dataset.features,
        classes=dataset.classes,
        tree=tree,
        tests=tests,
        cut_off=study.cut_off,
        histograms=tuple(histograms),
        group_relevance=index.relevance[len(cuts) :].tolist(),
        maps=_fit_pcc_maps(binned, index, dict(_iter_availability_masks(dataset, tests, seed)), seed),
    )


def _iter_availability_masks(
    dataset: TabularDataset, tests: dict[str, FurtherTest], seed: int
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield masks (repeat, row, feature) of observed values, from the sparsest subset to the fullest."""
    is_observed = np.broadcast_to(~np.isnan(dataset.rows), (REPEAT_COUNT, *dataset.rows.shape))
    columns_by_test = {
        test.label or name: np.isin(
            np.arange(len(dataset.features)), dataset.get_feature_indices(test.features, name)
        )
        for name, test in tests.items()
    }
    routine = ~np.any([np.zeros(len(dataset.features), bool), *columns_by_test.values()], axis=0)
    draws = np.where(is_observed & routine, np.random.default_rng(seed).random(is_observed.shape), np.inf)
    ranks = draws.argsort(2).argsort(2)
    kept_count = int(routine.sum())
    while kept_count > 1:
        kept_count = max(1, int(kept_count * THINNING_FACTOR))
        yield f"{kept_count} of the routine features, at random", is_observed & routine & (ranks < kept_count)
    yield ROUTINE_MAP_NAME if tests else "Every feature", is_observed & routine
    if len(tests) > 1:
        columns_by_test["every further test"] = ~routine
    for label, columns in columns_by_test.items():
        has_test = np.any(is_observed[:, :, columns], axis=2, keepdims=True)
        # Exclude rows without the test, unless a class would then have fewer rows than folds.
        has_enough_rows = (
            np.bincount(dataset.outcome[has_test[0, :, 0]], minlength=len(dataset.classes)).min()
            >= BANDWIDTH_FOLD_COUNT
        )
        yield f"With {label}", is_observed & (routine | columns) & (has_test | ~has_enough_rows)


def _fit_pcc_maps(
    binned: BinnedDataset,
    index: DiseaseStateIndex,
    availability_masks: dict[str, NDArray[np.bool_]],
    seed: int,
) -> tuple[PccMap, ...]:
    row_count = len(binned.classes)
    scores = np.empty((len(availability_masks), REPEAT_COUNT, row_count, binned.class_count))
    seeds = np.random.default_rng(seed).integers(2**32, size=(2, REPEAT_COUNT)).tolist()

    def score_fold(split: tuple[int, NDArray[np.bool_]]) -> None:
        repeat, is_held_out = split
        masks = np.stack([mask[repeat, is_held_out] for mask in availability_masks.values()], axis=1)
        fold_scores = binned.fit_index(~is_held_out).compute_masked_scores(binned.cells[is_held_out], masks)
        scores[:, repeat, is_held_out] = fold_scores.swapaxes(0, 1)

    repeat_folds = [assign_folds(binned.classes, FOLD_COUNT, fold_seed) for fold_seed in seeds[0]]
    held_out = [
        (repeat, folds == fold) for repeat, folds in enumerate(repeat_folds) for fold in np.unique(folds)
    ]
    # Threads gain only where the arrays are large.
    is_large = row_count * index.relevance.size >= MIN_PARALLEL_SIZE
    if is_large:
        map_in_threads(score_fold, held_out)
    else:
        for split in held_out:
            score_fold(split)
    # The repeats of a row share a fold; otherwise leakage would select the narrowest bandwidth.
    splits = [assign_folds(binned.classes, BANDWIDTH_FOLD_COUNT, split_seed) for split_seed in seeds[1]]
    maps = []
    for (name, is_observed), level_scores in zip(availability_masks.items(), scores, strict=True):
        is_scored = np.any(is_observed, axis=2)
        if not is_scored.any():
            continue
        row_indices = is_scored.nonzero()[1]
        ranked, truth = rank_classes(level_scores[is_scored]), binned.classes[row_indices]
        surface, width = fit_surface(
            ranked,
            ranked.leader == truth,
            compute_balanced_weights(truth) / REPEAT_COUNT,
            1 / binned.class_count,
            [folds[row_indices] for folds in splits],
        )
        maps.append(
            PccMap(
                given=name,
                evidence=float(index.compute_relevance_share(is_observed[is_scored]).mean()),
                width=width,
                highest_top=surface.highest_top,
                widest_gap=surface.widest_gap,
                pcc=surface.pcc.round(3).tolist(),
            )
        )
    return tuple(sorted(maps, key=lambda pcc_map: pcc_map.evidence))
