"""Fitting and applying a screening model."""

from collections.abc import Callable, Sequence
from typing import Any, override

import pandas as pd
from threadpoolctl import threadpool_limits

from nextmarker.clinical.screening import PositiveSide, ScreeningModel
from nextmarker.errors import InputError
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
from nextmarker_training.io.toml_file import read_toml
from nextmarker_training.screening.defaults import DEFAULT_TUNING_BUDGET
from nextmarker_training.screening.ranking import predict_in_threads, rank_table
from nextmarker_training.study.tabular import ScreeningStudy
from nextmarker_training.tabular.reading import read_measured
lazy from nextmarker_training.screening.fit import ScreeningPlan, fit_screening
lazy from nextmarker_training.screening.report import build_screening_report


class FittedScreeningModel(FittedTabularModel[ScreeningModel]):
    """`predict` gives `estimate`, its 95% interval `lower` to `upper`, and `probability_positive`."""

    STUDY_SCHEMA = ScreeningStudy

    @override
    def _predict_rows(self, rows: Floats) -> dict[str, Any]:
        return predict_in_threads(self.model, rows)._asdict()

    def rank(
        self, table: TableInput, *, study: StudyInput = None, encoding: str | None = None
    ) -> pd.DataFrame:
        """The estimates followed by the columns of `table`, by descending probability of being positive."""
        ranked, notes = rank_table(
            resolve_table(table), self.model, study=resolve_study(study), encoding=encoding
        )
        ranked.attrs["notes"] = notes
        return ranked


def fit_screening_model(
    table: TableInput,
    target: str,
    *,
    study: StudyInput = None,
    ignore: Names = (),
    increasing: Names = (),
    decreasing: Names = (),
    threshold: float | None = None,
    positive: PositiveSide = "above",
    budget: int = DEFAULT_TUNING_BUDGET,
    encoding: str | None = None,
    seed: int = 0,
    cross_validate: bool = False,
    show_progress: bool = False,
    on_notes: Callable[[Sequence[str]], None] | None = None,
) -> FittedScreeningModel:
    """Fit monotone boosted trees with a calibrated 95% prediction interval.

    Args:
        table: A DataFrame or a file with one row per person.
        target: The column to estimate.
        study: A study file or its dict, which declares labels, valid ranges and costs.
        ignore: Columns that are not features.
        increasing: Features in which the estimate is non-decreasing.
        decreasing: Features in which the estimate is non-increasing.
        threshold: The value of `target` that separates positive from negative.
        positive: Whether positive is at or `above` the threshold, or `below` it.
        budget: The number of hyperparameter trials.
        encoding: The text encoding of `table`; UTF-8 by default.
        seed: The seed of every random step.
        cross_validate: Whether to build the report, by nested cross-validation.
        show_progress: Whether to draw progress bars on standard error.
        on_notes: Called before the fit with the notes on excluded rows and columns. The card has them too.
    """
    if positive not in ("above", "below"):
        raise InputError(f"`positive` is {positive!r}; expected 'above' or 'below'.", "positive")
    if budget < 1:
        raise InputError(f"`budget` is {budget}; it must be at least 1.", "budget")
    settings = read_toml(resolve_study(study), ScreeningStudy)
    dataset = read_measured(resolve_table(table), target, resolve_names(ignore), settings, encoding)
    if on_notes:
        on_notes(dataset.notes)
    plan = ScreeningPlan(budget, resolve_names(increasing), resolve_names(decreasing), threshold, positive)
    plan.check_dataset(dataset)
    with threadpool_limits(1):
        model = fit_screening(dataset, plan, seed, show_progress=show_progress)
        if not cross_validate:
            return FittedScreeningModel(model)
        report = build_screening_report(
            model, dataset, plan, settings.costs, seed, show_progress=show_progress
        )
    return FittedScreeningModel(model, report=report)
