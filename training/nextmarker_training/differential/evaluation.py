"""Nested cross-validation of a differential model: scores and PCC maps are refitted in each fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.differential.model import DifferentialModel
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.dsi import MISSING
from nextmarker.stats.pcc import ClassRanking, rank_classes
from nextmarker_training.differential.fit import fit_differential
from nextmarker_training.differential.pcc_estimation import compute_balanced_weights
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.reporting.progress import iter_with_progress
from nextmarker_training.study.tabular import DifferentialStudy
from nextmarker_training.tabular.dataset import TabularDataset

FOLD_COUNT = 10
BIN_COUNT = 10


@dataclass(frozen=True)
class OutOfFoldDiagnoses:
    """The out-of-fold result of each row under one testing policy."""

    truth: Integers
    scores: Floats
    pcc: Floats
    tested: NDArray[np.bool_]
    cut_off: float

    @cached_property
    def ranked(self) -> ClassRanking:
        return rank_classes(self.scores)

    @cached_property
    def is_correct(self) -> NDArray[np.bool_]:
        return self.ranked.leader == self.truth

    @cached_property
    def weights(self) -> Floats:
        return compute_balanced_weights(self.truth) / len(self.truth)

    def compute_confusion_matrix(self) -> Integers:
        """(true class, diagnosis)."""
        class_count = self.scores.shape[1]
        return np.bincount(self.truth * class_count + self.ranked.leader, minlength=class_count**2).reshape(
            class_count, -1
        )

    def compute_calibration(self) -> Floats:
        """The weight, mean PCC and accuracy of each non-empty PCC bin, with balanced class weights."""
        bins = np.minimum((self.pcc * BIN_COUNT).astype(int), BIN_COUNT - 1)
        weight, pcc, bin_accuracy = (
            np.bincount(bins, self.weights * values) for values in (1, self.pcc, self.is_correct)
        )
        is_occupied = weight > 0
        return np.array(
            [
                weight[is_occupied],
                pcc[is_occupied] / weight[is_occupied],
                bin_accuracy[is_occupied] / weight[is_occupied],
            ]
        )

    def compute_metrics(self) -> dict[str, float]:
        accuracy, confident = self.weights @ self.is_correct, self.pcc >= self.cut_off
        weight, pcc, bin_accuracy = self.compute_calibration()
        metrics = {
            "balanced_accuracy": accuracy,
            "accuracy": self.is_correct.mean(),
            "calibration_error": weight @ np.abs(pcc - bin_accuracy),
            "brier": self.weights @ (self.pcc - self.is_correct) ** 2,
            "constant_brier": accuracy * (1 - accuracy),
            "tested": self.tested.mean(),
            "confident": confident.mean(),
            "accuracy_if_confident": self.is_correct[confident].mean() if confident.any() else np.nan,
        }
        return {name: float(value) for name, value in metrics.items()}


def _iter_testing_policies(
    model: DifferentialModel, cells: Integers
) -> Iterator[tuple[str, Integers, NDArray[np.bool_]]]:
    """Yield each policy with the cells that it observes and the mask of the rows that it tests."""
    if model.tests:
        observed_cells, tested = cells.copy(), np.zeros(len(cells), bool)
        for test in model.tests.values():
            observed_cells[:, model.get_column_indices(test)] = MISSING
        yield "none", observed_cells.copy(), tested.copy()
        for name, test in model.tests.items():
            advised = model.simulate_tests(observed_cells, model.classify_rows(observed_cells))[name].advised
            results = np.ix_(np.flatnonzero(advised), np.array(model.get_column_indices(test), np.intp))
            observed_cells[results] = cells[results]
            tested |= advised
        yield "advised", observed_cells, tested
    yield "all", cells, np.full(len(cells), bool(model.tests))


def cross_validate(
    dataset: TabularDataset, study: DifferentialStudy, seed: int, *, show_progress: bool = False
) -> dict[str, OutOfFoldDiagnoses]:
    """By policy: `none`, `advised` and `all`, or only `all` where the study has no further test."""
    folds, row_count = assign_folds(dataset.outcome, FOLD_COUNT, seed), len(dataset)
    results: dict[str, OutOfFoldDiagnoses] = {}
    fold_indices = range(FOLD_COUNT)
    for fold in (
        iter_with_progress(fold_indices, "Cross-validating", FOLD_COUNT) if show_progress else fold_indices
    ):
        is_held_out = folds == fold
        model = fit_differential(dataset.take(~is_held_out), study, seed)
        for policy, cells, tested in _iter_testing_policies(
            model, model.compute_cells(dataset.rows[is_held_out])
        ):
            if policy not in results:
                scores = np.empty((row_count, len(dataset.classes)))
                results[policy] = OutOfFoldDiagnoses(
                    dataset.outcome, scores, np.empty(row_count), np.empty(row_count, bool), study.cut_off
                )
            result, classification = results[policy], model.classify_rows(cells)
            result.scores[is_held_out], result.pcc[is_held_out], result.tested[is_held_out] = (
                classification.scores,
                classification.pcc,
                tested,
            )
    return results
