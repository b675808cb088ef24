"""The disease state index: how much more a patient resembles one class than another.

For a pair of classes and one feature, take the patient's value as a cut-off. The *fitness* to the first
class is FNR / (FNR + FPR) there, and the feature's *relevance* is its best sensitivity + specificity − 1.
A group's index is the relevance-weighted mean of its observed members, and is its fitness one level up.

The first nodes are the features. The groups follow in post-order, so the root is last.
Pairs of classes are ordered as `numpy.triu_indices`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nextmarker.stats.arrays import Floats, Integers

MISSING = -1
# With fewer values in a class, almost any feature would look perfectly relevant.
MIN_VALUES_PER_CLASS = 3
NUMBERS_PER_BATCH = 500_000
# Added to both error rates, so that the fitness is 0.5 where both are 0.
RATE_OFFSET = 1e-300


def compute_cell_edges(cuts: Floats) -> Floats:
    """The lower edges of the cells: cell 2i + 1 is "equal to cut i", and even cells lie between the cuts."""
    return np.column_stack([cuts, np.nextafter(cuts, np.inf)]).ravel()


def assign_cells(values: Floats, edges: Sequence[Floats | None]) -> Integers:
    """The cell index of each of `values` (n, p). Without edges, the category code is the cell index."""
    cells = [
        column if feature_edges is None else feature_edges.searchsorted(column, "right")
        for column, feature_edges in zip(values.T, edges, strict=True)
    ]
    return np.where(np.isnan(values), MISSING, np.transpose(cells)).astype(np.intp)


def _compute_ratio(numerator: Floats, denominator: Floats, default: float) -> Floats:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, default), where=denominator > 1e-12)


def _compare_categories(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Fitness (pairs, cells) and relevance (pairs,) from the two classes' cell frequencies."""
    # Categories are unordered, so each pair ranks them by likelihood ratio.
    rank = _compute_ratio(first, first + second, 0.5).round(12)
    below = (1 + np.sign(rank[:, :, None] - rank[:, None, :])) / 2
    false_negative_rate = np.einsum("pcd,pd->pc", below, first)
    false_positive_rate = np.einsum("pcd,pd->pc", 1 - below, second)
    fitness = _compute_ratio(false_negative_rate, false_negative_rate + false_positive_rate, 0.5)
    return fitness.clip(0, 1), np.abs(first - second).sum(1) / 2


def _compare_numbers(frequencies: Floats, pairs: Integers) -> tuple[NDArray[np.bool_], Floats]:
    """Per pair, whether higher values indicate its first class, and the relevance."""
    first, second = pairs
    cdf = frequencies.cumsum(1)
    cdf_difference = cdf[second] - cdf[first]
    higher, lower = cdf_difference.max(1).round(12), -cdf_difference.min(1).round(12)
    is_increasing, ties = higher > lower, np.flatnonzero(higher == lower)
    if len(ties):  # The area under the ROC curve decides.
        below = cdf - frequencies / 2
        is_increasing[ties] = (frequencies[first[ties]] * below[second[ties]]).sum(1) >= 0.5
    return is_increasing, np.maximum(higher, lower)


def compute_max_youden_indices(first: Floats, second: Floats) -> Floats:
    """The best sensitivity + specificity − 1 of each row of scores, where higher indicates `first`.

    Both have shape (scores, subjects), with NaN for a missing score.
    """
    is_second = np.arange(first.shape[1] + second.shape[1]) >= first.shape[1]
    # The key's parity is the class, so among scores equal to 12 decimals those of `first` sort first.
    keys = np.sort(2 * np.rint(1e12 * np.hstack([first, second])) + is_second)
    parity = np.where(np.isnan(keys), -1, np.nan_to_num(keys).astype(np.int64) & 1)
    first_counts, second_counts = (parity == 0).cumsum(1), (parity == 1).cumsum(1)
    first_size, second_size = first_counts[:, -1:], second_counts[:, -1:]
    cdf_difference = second_counts / np.maximum(second_size, 1) - first_counts / np.maximum(first_size, 1)
    has_enough_values = np.minimum(first_size, second_size)[:, 0] >= MIN_VALUES_PER_CLASS
    return np.where(has_enough_values, cdf_difference.max(1), 0)


@dataclass(frozen=True)
class DiseaseStateIndex:
    """Numeric features are stored per class rather than per pair, so memory is linear in the class count."""

    lower_tails: Floats
    """(features, cells, classes): each class's fraction below the cell."""
    rate_indices: Integers
    """(2, features, pairs): the indices of FNR and FPR among one row's lower tails, then its upper tails."""
    category_fitness: dict[int, Floats]
    """(cells, pairs), by the index of each categorical feature."""
    relevance: Floats
    """(nodes, pairs)."""
    members: Sequence[Sequence[int]]
    """The nodes in each group."""
    pairs: Integers
    """(2, pairs): the first and the second class."""
    class_count: int

    @classmethod
    def from_counts(
        cls,
        counts: Sequence[Integers],
        categorical: Sequence[bool],
        members: Sequence[Sequence[int]],
        group_relevance: Floats | None = None,
    ) -> DiseaseStateIndex:
        """`counts` has shape (class, cell) per feature."""
        feature_count, class_count = len(counts), len(counts[0])
        first, second = pairs = np.array(np.triu_indices(class_count, 1))
        lower_tails = np.zeros((feature_count, max(array.shape[1] for array in counts), class_count))
        is_increasing = np.zeros((feature_count, len(first)), bool)
        relevance = np.zeros((feature_count + len(members), len(first)))
        category_fitness = {}
        for feature_index, cell_counts in enumerate(counts):
            class_sizes = cell_counts.sum(1)
            divisors = np.maximum(class_sizes, 1)[:, None]
            frequencies = cell_counts / divisors
            if categorical[feature_index]:
                fitness, youden = _compare_categories(frequencies[first], frequencies[second])
                category_fitness[feature_index] = fitness.T
            else:
                is_increasing[feature_index], youden = _compare_numbers(frequencies, pairs)
                below = (cell_counts.cumsum(1) - cell_counts / 2) / divisors
                lower_tails[feature_index, : below.shape[1]] = below.T
            relevance[feature_index] = youden * (class_sizes[pairs].min(0) >= MIN_VALUES_PER_CLASS)
        if group_relevance is not None:
            relevance[feature_count:] = group_relevance
        is_upper_tail = np.array([~is_increasing, is_increasing])
        rate_indices = pairs[:, None] + class_count * (
            feature_count * is_upper_tail + np.arange(feature_count)[:, None]
        )
        return cls(lower_tails, rate_indices, category_fitness, relevance, members, pairs, class_count)

    @property
    def feature_count(self) -> int:
        return len(self.lower_tails)

    @cached_property
    def pair_signs(self) -> Floats:
        """(pairs, classes): 1 for a pair's first class, and −1 for its second."""
        identity = np.eye(self.class_count)
        return identity[self.pairs[0]] - identity[self.pairs[1]]

    @cached_property
    def _group_members(self) -> list[tuple[slice | Integers, list[int]]]:
        """Each group's features and subgroups. Consecutive features are a slice, which needs no copy."""
        groups: list[tuple[slice | Integers, list[int]]] = []
        for members in self.members:
            features = np.array([node for node in members if node < self.feature_count], np.intp)
            is_consecutive = len(features) > 0 and bool((np.diff(features) == 1).all())
            subgroups = [node for node in members if node >= self.feature_count]
            groups.append((slice(features[0], features[-1] + 1) if is_consecutive else features, subgroups))
        return groups

    def select_pairs(self, pair_indices: Integers) -> DiseaseStateIndex:
        return replace(
            self,
            rate_indices=self.rate_indices[:, :, pair_indices],
            category_fitness={
                index: table[:, pair_indices] for index, table in self.category_fitness.items()
            },
            relevance=self.relevance[:, pair_indices],
            pairs=self.pairs[:, pair_indices],
        )

    def list_batches(self, row_count: int) -> list[slice]:
        batch_size = max(1, NUMBERS_PER_BATCH // self.relevance.size)
        return [slice(start, start + batch_size) for start in range(0, max(row_count, 1), batch_size)]

    def compute_feature_fitness(self, cells: Integers) -> Floats:
        """(n, features, pairs). Finite but meaningless where a cell is `MISSING`."""
        feature_count, cell_count, class_count = self.lower_tails.shape
        cell_indices = np.maximum(cells, 0) + cell_count * np.arange(feature_count)
        tails = self.lower_tails.reshape(-1, class_count).take(cell_indices, axis=0)
        tails = tails.reshape(len(cells), feature_count * class_count)
        rates = np.hstack([tails, 1 - tails])
        rates += RATE_OFFSET
        fitness, total_rate = (rates.take(indices, axis=1) for indices in self.rate_indices)
        total_rate += fitness
        fitness /= total_rate
        for feature_index, table in self.category_fitness.items():
            fitness[:, feature_index] = table[cells[:, feature_index]]
        return fitness

    def compute_group_fitness(self, feature_fitness: Floats, is_observed: NDArray[np.bool_]) -> list[Floats]:
        """Per group, (n, masks, pairs) for each mask of `is_observed` (n, masks, features).

        It is NaN where the group's observed members have no relevance.
        """
        group_fitness: list[Floats] = []
        all_masks, (row_count, mask_count, _) = is_observed.astype(float), is_observed.shape
        for features, subgroups in self._group_members:
            masks, relevance = all_masks[:, :, features], self.relevance[features]
            total = masks @ (feature_fitness[:, features] * relevance)
            # As one matrix product, rather than one for each row.
            total_weight = (masks.reshape(row_count * mask_count, len(relevance)) @ relevance).reshape(
                total.shape
            )
            for node in subgroups:
                fitness = group_fitness[node - self.feature_count]
                total += np.fmax(fitness, 0) * self.relevance[node]
                total_weight += ~np.isnan(fitness) * self.relevance[node]
            total_weight[total_weight <= 1e-12] = np.nan
            group_fitness.append(np.divide(total, total_weight, out=total))
        return group_fitness

    def compute_pairwise_fitness(self, cells: Integers) -> Floats:
        """(n, nodes, pairs): each node's fitness to the pair's first class, or NaN if it is unobserved."""
        fitness, is_observed = self.compute_feature_fitness(cells), cells != MISSING
        groups = self.compute_group_fitness(fitness, is_observed[:, None])
        return np.concatenate([np.where(is_observed[:, :, None], fitness, np.nan), *groups], axis=1)

    def aggregate_by_class(self, pairwise: Floats) -> Floats:
        """From (..., pairs) to (..., classes): the mean over the pairs that a class is in."""
        return 0.5 + np.nan_to_num(pairwise - 0.5) @ self.pair_signs / (self.class_count - 1)

    def compute_masked_scores(self, cells: Integers, is_observed: NDArray[np.bool_]) -> Floats:
        """(n, masks, classes) for each mask of `is_observed` (n, masks, features), false where missing."""
        scores = np.empty((*is_observed.shape[:2], self.class_count))
        for batch in self.list_batches(len(cells)):
            groups = self.compute_group_fitness(
                self.compute_feature_fitness(cells[batch]), is_observed[batch]
            )
            scores[batch] = self.aggregate_by_class(groups[-1])
        return scores

    def compute_scores(self, cells: Integers) -> Floats:
        """(n, classes)."""
        return self.compute_masked_scores(cells, (cells != MISSING)[:, None])[:, 0]

    def compute_relevance_share(self, is_observed: NDArray[np.bool_]) -> Floats:
        """The observed fraction of the total feature relevance, for each row of `is_observed` (n, p)."""
        weights = self.relevance[: self.feature_count].mean(1)
        return is_observed @ weights / max(weights.sum(), 1e-12)
