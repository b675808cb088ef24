"""The probability of correct class, read from maps over the top score and its gap to the second."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, Integers

# The classes' scores average one half, so the top one is never lower.
MIN_TOP_SCORE = 0.5


class ClassRanking(NamedTuple):
    leader: Integers
    runner_up: Integers
    top: Floats
    gap: Floats


def rank_classes(scores: Floats) -> ClassRanking:
    """Rank `scores` (n, classes). Ties within 1e-12 go to the lower class index."""
    leader, runner_up = np.argsort(-scores.round(12), axis=1, kind="stable")[:, :2].T
    rows = np.arange(len(scores))
    return ClassRanking(
        leader, runner_up, scores[rows, leader], scores[rows, leader] - scores[rows, runner_up]
    )


class PccSurface(NamedTuple):
    """PCC on an even grid, from (0.5, 0) to (`highest_top`, `widest_gap`), and constant beyond it."""

    highest_top: float
    widest_gap: float
    pcc: Floats
    """(tops, gaps)."""

    def interpolate_pcc(self, top: Floats, gap: Floats) -> Floats:
        row, row_weight = _locate_on_grid(
            (top - MIN_TOP_SCORE) / (self.highest_top - MIN_TOP_SCORE), self.pcc.shape[0]
        )
        column, column_weight = _locate_on_grid(gap / self.widest_gap, self.pcc.shape[1])
        lower_pcc, upper_pcc = (
            self.pcc[row_index, column] * (1 - column_weight)
            + self.pcc[row_index, column + 1] * column_weight
            for row_index in (row, row + 1)
        )
        return lower_pcc * (1 - row_weight) + upper_pcc * row_weight


def _locate_on_grid(fraction: Floats, point_count: int) -> tuple[Integers, Floats]:
    coordinate = fraction.clip(0, 1) * (point_count - 1)
    lower_index = np.minimum(coordinate.astype(np.intp), point_count - 2)
    return lower_index, coordinate - lower_index


def compute_pcc(
    surfaces: Sequence[PccSurface], levels: Floats, class_count: int, ranked: ClassRanking, evidence: Floats
) -> Floats:
    """Interpolate between the surfaces whose ascending `levels` bracket `evidence`; 1 / class_count at 0.

    A single feature can give a top score of 1, so a single surface would be overconfident on sparse rows.
    """
    level_coordinate = np.interp(evidence, np.append(0, levels), np.arange(len(levels) + 1))
    pcc = np.maximum(1 - level_coordinate, 0) / class_count
    for level, surface in enumerate(surfaces, 1):
        weight = np.maximum(1 - np.abs(level_coordinate - level), 0)
        if weight.any():
            pcc += weight * surface.interpolate_pcc(ranked.top, ranked.gap)
    return pcc
