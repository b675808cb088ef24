"""Covariates: attributes that are constant within a subject, such as sex or years of education."""

import math
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from nextmarker.clinical.common.features import normalize_name
from nextmarker.clinical.common.markers import MarkerDescription
from nextmarker.clinical.common.numbers import try_parse_number
from nextmarker.clinical.common.values import MAX_MAGNITUDE, FrozenModel, MarkerName, Number, ShortText
from nextmarker.errors import InputError

MAX_COVARIATES = 50
MAX_LEVELS = 20


class CovariateDescription(FrozenModel):
    label: ShortText | None = None
    unit: ShortText | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    levels: Annotated[tuple[ShortText, ...], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    """Null for a numeric covariate."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise ValueError("minimum must be below maximum")
        if self.levels and len(set(map(_normalize_level, self.levels))) < len(self.levels):
            raise ValueError("levels must differ in more than letter case or spaces")
        return self

    @cached_property
    def valid_range(self) -> MarkerDescription:
        return MarkerDescription(minimum=self.minimum, maximum=self.maximum)


class Covariate(CovariateDescription):
    name: MarkerName

    @property
    def title(self) -> str:
        return self.label or self.name

    def parse_value(self, value: float | str) -> float | str:
        """Validate `value`, and return it as a float or as its entry in `levels`."""
        field = f"covariates.{self.name}"
        if self.levels is not None:
            key = _normalize_level(str(value))
            for level in self.levels:
                if _normalize_level(level) == key:
                    return level
            raise InputError(f"{self.title} must be one of: {', '.join(self.levels)}.", field)
        if isinstance(value, str | bool) or not abs(value) <= MAX_MAGNITUDE:
            raise InputError(f"{self.title} must be a number.", field)
        if not self.valid_range.is_in_range(value):
            raise InputError(f"{self.title} must be {self.valid_range.range_text}.", field)
        return float(value)

    def encode_value(self, value: float | str) -> float:
        """Validate `value`, and return the number itself or its index in `levels`."""
        parsed = self.parse_value(value)
        return float(parsed if self.levels is None else self.levels.index(str(parsed)))


def _normalize_level(level: str) -> str | float:
    """Levels are compared ignoring case and spacing, and numerically if they are numbers."""
    number = try_parse_number(level)
    return normalize_name(level) if math.isnan(number) else number
