"""What fitted differential and screening models have in common."""

from abc import abstractmethod
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd

from nextmarker.artifacts import attach_validation
from nextmarker.clinical.common.card import Validation
from nextmarker.clinical.common.features import FeatureModel
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker_store.store import Store
from nextmarker_training.api.models import FittedModel
from nextmarker_training.api.sources import StudyInput, TableInput, resolve_study, resolve_table
from nextmarker_training.io.toml_file import read_toml
from nextmarker_training.io.writing import create_private_directory, write_private_text, write_table
from nextmarker_training.reporting.page import embed_document
from nextmarker_training.study.tabular import TableStudy
from nextmarker_training.tabular.prediction_rows import read_feature_rows
from nextmarker_training.tabular.publishing import Report


class FittedTabularModel[M: FeatureModel](FittedModel[M]):
    STUDY_SCHEMA: ClassVar[type[TableStudy]]

    def __init__(self, model: M, reference: str | None = None, report: Report | None = None) -> None:
        super().__init__(model, reference)
        self.report = report
        """The out-of-fold `metrics`, `tables` and HTML `page`. None without `cross_validate=True`."""

    def predict(
        self, table: TableInput, *, study: StudyInput = None, encoding: str | None = None
    ) -> pd.DataFrame:
        """One row per non-empty row of `table`, under the DataFrame's index or the file's row number.

        `study` declares missing-value codes. `attrs["notes"]` lists absent columns and implausible values.
        """
        source, settings = resolve_table(table), read_toml(resolve_study(study), self.STUDY_SCHEMA)
        raw_table, rows, notes = read_feature_rows(source, self.model, settings, encoding)
        predictions = pd.DataFrame(
            {**self._predict_rows(rows), "features_missing": np.isnan(rows).sum(axis=1)},
            index=pd.Index(raw_table.rows, name="row")
            if isinstance(source, Path)
            else source.index[raw_table.rows - 1],
        )
        predictions.attrs["notes"] = notes
        return predictions

    @abstractmethod
    def _predict_rows(self, rows: Floats) -> dict[str, Any]:
        """The output columns for `rows`, (people, features)."""

    @override
    def summarize(self) -> dict[str, pd.DataFrame]:
        features = pd.DataFrame(
            [
                (feature.name, feature.unit or "", ", ".join(feature.categories or ()))
                for feature in self.model.features
            ],
            columns=["feature", "unit", "categories"],
        )
        if self.report is None:
            return {"Features": features}
        metrics = pd.DataFrame(list(self.report.metrics.items()), columns=["metric", "value"])
        return {"Features": features, "Out-of-fold metrics": metrics}

    @override
    def save(self, store_directory: str | PathLike[str], name: str) -> str:
        """Stores the model as a new version, with the report's metrics on its card."""
        version, card = super().save(store_directory, name), self.model.card
        if self.report:
            validation = Validation(
                method="cross-validation",
                cohort=card.cohort,
                subjects=card.subjects,
                figures=self.report.metrics,
            )
            attach_validation(Store(Path(store_directory)), name, version, validation)
        return version

    def write_report(self, output_directory: str | PathLike[str]) -> Path:
        """Writes report.html and one CSV file per table, and returns the path of report.html."""
        if self.report is None:
            raise InputError("The model has no report; fit it with cross_validate=True.")
        directory = Path(output_directory)
        create_private_directory(directory)
        for name, table in self.report.tables.items():
            write_table(directory / f"{name}.csv", table)
        write_private_text(directory / "report.html", self.report.page)
        return directory / "report.html"

    @override
    def _repr_html_(self) -> str:
        return embed_document(self.report.page, repr(self)) if self.report else super()._repr_html_()
