"""Fitting and applying a differential-diagnosis model."""

from collections.abc import Callable, Sequence
from typing import Any, override

import numpy as np
from threadpoolctl import threadpool_limits

from nextmarker.clinical.differential.model import DifferentialModel
from nextmarker.stats.arrays import Floats
from nextmarker_training.api.sources import (
    Names,
    StudyInput,
    TableInput,
    resolve_names,
    resolve_study,
    resolve_table,
)
from nextmarker_training.api.tabular import FittedTabularModel
from nextmarker_training.differential.fit import fit_differential
from nextmarker_training.io.toml_file import read_toml
from nextmarker_training.study.tabular import DifferentialStudy
from nextmarker_training.tabular.reading import read_labelled
lazy from nextmarker_training.differential.report import build_differential_report

# Pairwise fitness values per batch, which bounds the memory of `predict`.
BATCH_ENTRY_COUNT = 5_000_000


class FittedDifferentialModel(FittedTabularModel[DifferentialModel]):
    """`predict` gives `diagnosis`, `runner_up`, `pcc`, `confident`, and `score.CLASS` for each class."""

    STUDY_SCHEMA = DifferentialStudy

    @override
    def _predict_rows(self, rows: Floats) -> dict[str, Any]:
        model, classes = self.model, np.array(self.model.classes, object)
        batch_count = min(rows.size * len(classes) ** 2 // BATCH_ENTRY_COUNT + 1, len(rows))
        batches = [
            (result.scores, result.ranked.leader, result.ranked.runner_up, result.pcc)
            for result in map(model.classify_rows, np.array_split(model.compute_cells(rows), batch_count))
        ]
        scores, leaders, runners_up, pcc = map(np.concatenate, zip(*batches, strict=True))
        has_leader = np.ptp(scores, axis=1) > 1e-12
        return {
            "diagnosis": np.where(has_leader, classes[leaders], np.nan),
            "runner_up": np.where(has_leader, classes[runners_up], np.nan),
            "pcc": pcc,
            "confident": has_leader & (pcc >= model.cut_off),
            **{f"score.{name}": column for name, column in zip(classes, scores.T, strict=True)},
        }


def fit_differential_model(
    table: TableInput,
    label: str,
    *,
    study: StudyInput = None,
    ignore: Names = (),
    encoding: str | None = None,
    seed: int = 0,
    cross_validate: bool = False,
    show_progress: bool = False,
    on_notes: Callable[[Sequence[str]], None] | None = None,
) -> FittedDifferentialModel:
    """Fit the disease state index and its maps of the probability of correct class.

    Args:
        table: A DataFrame or a file with one row per person.
        label: The column of diagnoses.
        study: A study file or its dict, which declares feature groups, further tests and valid ranges.
        ignore: Columns that are not features.
        encoding: The text encoding of `table`; UTF-8 by default.
        seed: The seed of every random step.
        cross_validate: Whether to build the report, by nested cross-validation.
        show_progress: Whether to draw a progress bar on standard error.
        on_notes: Called before the fit with the notes on excluded rows and columns. The card has them too.
    """
    settings = read_toml(resolve_study(study), DifferentialStudy)
    dataset = read_labelled(resolve_table(table), label, resolve_names(ignore), settings, encoding)
    if on_notes:
        on_notes(dataset.notes)
    with threadpool_limits(1):
        model = fit_differential(dataset, settings, seed)
        if not cross_validate:
            return FittedDifferentialModel(model)
        report = build_differential_report(model, dataset, settings, seed, show_progress=show_progress)
    return FittedDifferentialModel(model, report=report)
