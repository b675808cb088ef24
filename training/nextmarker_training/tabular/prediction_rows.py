"""Reads a table as the input of a fitted differential or screening model."""

import numpy as np

from nextmarker.clinical.common.features import FeatureModel
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker_training.io.table import Table, TableSource, read_table
from nextmarker_training.study.tabular import TableStudy
from nextmarker_training.tabular.identifiers import check_person_ids
from nextmarker_training.tabular.reading import clear_missing_codes, parse_feature_values


def read_feature_rows(
    table: TableSource, model: FeatureModel, study: TableStudy, encoding: str | None
) -> tuple[Table, Floats, list[str]]:
    """Returns the table as read, its encoded values as (row, model feature), and warnings."""
    names = [feature.name for feature in model.features]
    raw_table = read_table(table, names, encoding=encoding)
    for column in raw_table.columns:
        check_person_ids(column)
    clean_table = clear_missing_codes(raw_table.add_aliases(names), study)
    missing_names = [name for name in names if not clean_table.has_column(name)]
    if len(missing_names) == len(names):
        raise InputError(
            f"{clean_table.source} has none of the model's features, such as {', '.join(names[:5])}."
        )
    rows = np.full((len(clean_table.rows), len(names)), np.nan)
    warnings = list(clean_table.notes)
    if missing_names:
        warnings.append(
            f"These features have no column, so they are missing for everyone: {', '.join(missing_names)}."
        )
    for index, feature in enumerate(model.features):
        if feature.name not in missing_names:
            column = clean_table.get_column(feature.name)
            rows[:, index] = parse_feature_values(column, feature, warnings)
            unlikely_indices = np.flatnonzero(feature.is_unlikely(rows[:, index]))
            if len(unlikely_indices):
                warnings.append(
                    f"{column.describe_location(int(unlikely_indices[0]))} is far outside "
                    f"the cohort's values (rows like it: {len(unlikely_indices):,}). Check it, and its unit."
                )
    if model.card.synthetic:
        warnings.append("This model was fitted to synthetic data.")
    return raw_table, rows, warnings
