"""Marker definitions, and the validation of a result against one."""

from typing import Self

from pydantic import model_validator

from nextmarker.clinical.common import units
from nextmarker.clinical.common.values import FrozenModel, MarkerName, Number, Period, ShortText
from nextmarker.errors import InputError


class Code(FrozenModel):
    system: ShortText
    code: ShortText
    display: ShortText | None = None


class MarkerDescription(FrozenModel):
    """The description of a marker in a study file."""

    label: ShortText | None = None
    unit: ShortText | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    assay: ShortText | None = None
    codes: tuple[Code, ...] = ()
    least_interval: Period | None = None
    """Years before it may be repeated. The schedule's step by default."""
    once: bool = False
    """Never offered again once it has a result."""
    log: bool = False
    """Modelled on the log scale. Callers still send the laboratory's own value."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise ValueError("minimum must be below maximum")
        return self

    def is_in_range(self, value: float) -> bool:
        return (
            (self.minimum is None or value >= self.minimum)
            and (self.maximum is None or value <= self.maximum)
            and (value > 0 or not self.log)
        )

    @property
    def range_text(self) -> str:
        """The valid range in words; empty if it is unbounded."""
        if self.log and (self.minimum is None or self.minimum <= 0):
            return "above 0" if self.maximum is None else f"above 0 and at most {self.maximum:g}"
        if self.minimum is None:
            return "" if self.maximum is None else f"at most {self.maximum:g}"
        if self.maximum is None:
            return f"at least {self.minimum:g}"
        return f"from {self.minimum:g} to {self.maximum:g}"


class Marker(MarkerDescription):
    name: MarkerName

    @property
    def title(self) -> str:
        return self.label or self.name

    def check_bound(self, value: float, comparator: str | None) -> None:
        """Rejects a bound outside a score's scale. An assay's range can be its limit of detection."""
        limit = {">": self.maximum, "<": self.minimum}.get(comparator or "")
        if value == limit and (value == 0 or (units.is_score(self.unit) and not self.assay)):
            direction = "above" if comparator == ">" else "below"
            raise InputError(f"{self.title} cannot be {direction} {value:g}.", "comparator")

    def validate_value(self, value: float, unit: str | None = None, assay: str | None = None) -> float:
        """`value` converted to the marker's unit. An InputError's field is `value`, `unit` or `assay`."""
        if assay is not None and self.assay is not None and assay.strip().casefold() != self.assay.casefold():
            raise InputError(f"The model knows {self.title} from the {self.assay} assay only.", "assay")
        if unit is not None:
            factor = units.get_conversion_factor(unit, self.unit)
            if factor is None and self.unit is None:
                raise InputError(f"The model declares no unit for {self.title}, so send none.", "unit")
            if factor is None:
                raise InputError(f"That unit cannot be converted to {self.unit}.", "unit")
            if factor != 1:
                # Round to 15 digits, so that 0.7 ng/mL converts to exactly 700 pg/mL.
                value = float(f"{value * factor:.15g}")
        if not self.is_in_range(value):
            raise InputError(
                f"{self.title} must be {self.range_text} {self.unit or ''}".strip() + ".", "value"
            )
        return value
