"""Ranking of a table by screening priority."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nextmarker.clinical.screening import Estimates, ScreeningModel
from nextmarker.stats.arrays import Floats
from nextmarker_training.io.table import TableSource
from nextmarker_training.io.toml_file import SettingsSource, read_toml
from nextmarker_training.model_selection.threads import map_in_threads
from nextmarker_training.study.tabular import ScreeningStudy
from nextmarker_training.tabular.prediction_rows import read_feature_rows

ROWS_PER_TASK = 1000


class Ranking(NamedTuple):
    table: pd.DataFrame
    """The estimates followed by the input columns, by descending probability of being positive."""
    warnings: list[str]


def predict_in_threads(model: ScreeningModel, rows: Floats) -> Estimates:
    """`model.predict_estimates` on several cores. XGBoost's in-place prediction is thread-safe."""
    parts = map_in_threads(model.predict_estimates, np.array_split(rows, 1 + len(rows) // ROWS_PER_TASK))
    return Estimates._make(
        None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts, strict=True)
    )


def rank_table(
    table: TableSource,
    model: ScreeningModel,
    *,
    study: SettingsSource[ScreeningStudy] = None,
    encoding: str | None = None,
) -> Ranking:
    """Apply a screening model to each row of `table`. `study` declares the missing-value codes."""
    raw_table, rows, warnings = read_feature_rows(table, model, read_toml(study, ScreeningStudy), encoding)
    estimates = predict_in_threads(model, rows)
    priority = estimates.estimate if model.positive == "above" else -estimates.estimate
    probability = estimates.probability_positive
    order = np.lexsort([-priority] if probability is None else [-priority, -probability])
    columns = {"rank": order.argsort() + 1, **estimates._asdict(), "features_missing": np.isnan(rows).sum(1)}
    for column in raw_table.columns:
        name = column.name
        while name in columns:
            name += " (table)"
        columns[name] = (column.apply_value_labels() if column.is_fully_labelled() else column).get_cells()
    return Ranking(pd.DataFrame(columns).iloc[order], warnings)
