"""The schemas of the study files for differential and screening models."""

from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from nextmarker.clinical.common.features import FeatureDescription, normalize_name
from nextmarker.clinical.common.values import FrozenModel, Probability, ShortText
from nextmarker.clinical.differential.model import FeatureGroup, FurtherTest
from nextmarker.clinical.prognosis.costs import Cost
from nextmarker_training.io.toml_file import Codes, SettingsFile

MAX_TESTS = 10


class StudyFeature(FeatureDescription):
    categorical: bool = False
    """Treat numeric codes as categories, and do not pool rare categories."""
    missing: Codes = ()
    """Codes for a missing value that would be valid values in another column."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise ValueError("minimum must be below maximum")
        return self


class TableStudy(SettingsFile):
    title: ShortText | None = None
    synthetic: bool = False
    missing: Codes = ()
    features: dict[ShortText, StudyFeature] = Field(default_factory=dict)

    def get_feature_description(self, column: str) -> StudyFeature | None:
        return self._features_by_column.get(normalize_name(column))

    @cached_property
    def _features_by_column(self) -> dict[str, StudyFeature]:
        return {normalize_name(name): description for name, description in self.features.items()}


class DifferentialStudy(TableStudy):
    cut_off: Probability = 0.8
    groups: dict[ShortText, FeatureGroup] = Field(default_factory=dict)
    tests: dict[ShortText, FurtherTest] = Field(default_factory=dict, max_length=MAX_TESTS)


class ScreeningCosts(FrozenModel):
    """Per person. The defaults are placeholders."""

    screening: Cost = 1
    scan: Cost = 50


class ScreeningStudy(TableStudy):
    costs: ScreeningCosts = ScreeningCosts()
