"""Named features, the inputs of the differential and screening models."""

import math
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, GetPydanticSchema, StrictBool
from pydantic_core import core_schema
from typing_extensions import TypedDict

from nextmarker.clinical.common.card import Model
from nextmarker.clinical.common.markers import MarkerDescription
from nextmarker.clinical.common.numbers import parse_result
from nextmarker.clinical.common.values import FrozenModel, MarkerName, Number, ShortText
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats

MAX_FEATURES = 1000
POOLED_CATEGORY = "other"
# A value is flagged when it is outside the cohort's range by more than this fraction of the range's width.
UNLIKELY_MARGIN = 0.25

# One error for the whole union: pydantic would otherwise add each member's name to the field's path.
FeatureValue = Annotated[
    Number | StrictBool | ShortText,
    GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source),
            "feature_value",
            custom_error_message="Must be a finite number, a category or null",
        )
    ),
]


def normalize_name(name: str) -> str:
    """The comparison key of a name or category: NFKC, case-folded, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class FeatureRequest(FrozenModel):
    model: ShortText
    """`name@version`, or `name` for its active version."""
    features: Annotated[dict[ShortText, FeatureValue | None], Field(max_length=MAX_FEATURES)]
    """By column name. Any may be left out or null. A number may be a bound, such as ">1700"."""
    patient: ShortText | None = None
    """An id to file the log entry under, so that it can be found and erased."""
    continues: ShortText | None = None
    """The id of an earlier answer of the same kind and patient, which this one replaces."""
    tree_classes: Annotated[int, Field(strict=True, ge=2)] = 6
    """For a differential: how many of the highest-scoring classes each branch of `tree` has `scores` for."""


class FeatureFlag(TypedDict):
    """A value that was used in the answer, but is implausible or only a bound."""

    kind: Literal["unlikely-value", "bound"]
    feature: str
    message: str


class FeatureDescription(FrozenModel):
    """The description of a column in a study file."""

    label: ShortText | None = None
    unit: ShortText | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    integer: bool | None = None
    """Whether only whole numbers are valid."""
    marker: MarkerName | None = None
    """The marker or covariate of a patient's record that prefills it; by default, that of the same name."""


class Feature(FeatureDescription):
    name: ShortText
    categories: tuple[ShortText, ...] | None = None
    """Null for a number."""
    pooled: tuple[str, ...] = ()
    """Rare categories, encoded as `other`. They may identify a person, so only 0.1.0 stored them."""
    usual: tuple[float, float] | None = None
    """The cohort's range, rounded outwards."""

    @property
    def title(self) -> str:
        return self.label or self.name

    @cached_property
    def valid_range(self) -> MarkerDescription:
        return MarkerDescription(minimum=self.minimum, maximum=self.maximum)

    @cached_property
    def codes(self) -> dict[str, int]:
        declared_codes = {
            normalize_name(category): code for code, category in enumerate(self.categories or ())
        }
        return {
            normalize_name(category): declared_codes[POOLED_CATEGORY] for category in self.pooled
        } | declared_codes

    def encode_value(self, value: float | str | None) -> float:
        """The number unchanged, a category's index, or NaN for None."""
        field = f"features.{self.name}"
        if value is None:
            return math.nan
        if self.categories is not None:
            code = self.codes.get(normalize_name(f"{value:.15g}" if isinstance(value, float) else str(value)))
            if code is None:
                raise InputError(f"{self.name} must be one of: {', '.join(self.categories)}.", field)
            return code
        if isinstance(value, str) and value.lstrip().startswith(("<", ">", "≤", "≥")):
            value = self._parse_bound(value, field)
        if isinstance(value, str | bool):
            raise InputError(f"{self.name} must be a number.", field)
        if not self.valid_range.is_in_range(value):
            raise InputError(f"{self.name} must be {self.valid_range.range_text}.", field)
        if self.integer and value % 1:
            raise InputError(f"{self.name} must be a whole number.", field)
        return value

    def _parse_bound(self, text: str, field: str) -> float:
        try:
            value, comparator, _ = parse_result(text)
        except InputError as error:
            raise InputError(f"{self.name}: {error}", field) from error
        if (comparator, value) in ((">", self.maximum), ("<", self.minimum)):
            raise InputError(f"{self.name} must be {self.valid_range.range_text}.", field)
        return value

    def decode_value(self, value: float) -> float | str | None:
        if math.isnan(value):
            return None
        return value if self.categories is None else self.categories[int(value)]

    def is_unlikely(self, value: Any) -> Any:
        """Whether `value` (a scalar or array) is outside `usual` by more than `UNLIKELY_MARGIN`."""
        low, high = self.usual or (-math.inf, math.inf)
        margin = UNLIKELY_MARGIN * (high - low)
        return (value < low - margin) | (value > high + margin)


class FeatureModel(Model):
    features: tuple[Feature, ...]

    @cached_property
    def feature_indices(self) -> dict[str, int]:
        return {normalize_name(feature.name): index for index, feature in enumerate(self.features)}

    def describe_features(self) -> dict[str, Any]:
        return {
            "features": [feature.model_dump(mode="json", exclude={"pooled"}) for feature in self.features]
        }

    def encode_features(self, values: Mapping[str, float | str | None]) -> Floats:
        row = np.full(len(self.features), np.nan)
        seen_indices = set()
        for name, value in values.items():
            index = self.feature_indices.get(normalize_name(name))
            if index is None:
                raise InputError(
                    f"The model has no feature {name}; see `features` in its card.", f"features.{name}"
                )
            if index in seen_indices:
                raise InputError(
                    f"{name} is given twice; feature names ignore case and spacing.", f"features.{name}"
                )
            seen_indices.add(index)
            row[index] = self.features[index].encode_value(value)
        return row

    def list_missing_features(self, row: Floats) -> list[str]:
        return [self.features[index].name for index in np.flatnonzero(np.isnan(row))]

    def find_flags(self, values: Mapping[str, float | str | None]) -> list[FeatureFlag]:
        """For `values` that `encode_features` accepts, in the order of the model's features."""
        value_by_index = {self.feature_indices[normalize_name(name)]: value for name, value in values.items()}
        flags: list[FeatureFlag] = []
        for index, value in sorted(value_by_index.items()):
            feature = self.features[index]
            if feature.categories is None and feature.is_unlikely(feature.encode_value(value)):
                message = f"{feature.title} is far outside the cohort's values. Check it, and its unit."
                flags.append({"kind": "unlikely-value", "feature": feature.name, "message": message})
            if feature.categories is None and isinstance(value, str):
                message = f"{feature.title} is a bound, and was used as if it were the value."
                flags.append({"kind": "bound", "feature": feature.name, "message": message})
        return flags

    def generate_replay_inputs(self) -> list[dict[str, Any]]:
        """Values spread over each feature's range, for subsets of the features with increasing stride."""
        cases: list[dict[str, Any]] = []
        for stride in (1, 1, 2, 4, 16, len(self.features)):
            case: dict[str, float | str] = {}
            for index, feature in list(enumerate(self.features))[::stride]:
                fraction = (0.618 * (index + 1) + 0.37 * len(cases)) % 1
                if feature.categories is not None:
                    case[feature.name] = feature.categories[int(fraction * len(feature.categories))]
                elif feature.usual is not None:
                    low, high = feature.usual
                    if feature.integer:
                        low, high = math.ceil(low), math.floor(high)
                    value = low + fraction * (high - low)
                    case[feature.name] = float(round(value)) if feature.integer else value
            cases.append(case)
        return cases
