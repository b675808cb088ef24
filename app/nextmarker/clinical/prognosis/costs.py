"""The costs of errors, tests and delay, in one arbitrary unit, with the source of each."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
from pydantic import Field, ValidatorFunctionWrapHandler, field_validator
from typing_extensions import TypedDict

from nextmarker.clinical.common.values import FrozenModel, MarkerName
from nextmarker.stats.decision.costs import DecisionCosts

Cost = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=0, le=1e12)]
ErrorCost = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=1e-9, le=1e12)]
CostSource = Literal["placeholder", "study", "site", "request"]

PLACEHOLDER_TEST_COST = 1.0


class Costs(FrozenModel):
    """Any subset. The order of precedence is request, site, study, placeholder."""

    false_positive: ErrorCost | None = None
    """Calling a stable patient a converter."""
    false_negative: ErrorCost | None = None
    """Calling a converter stable."""
    missed_onset: Cost | None = None
    """Dementia starting before the decision. Only `lookahead` uses it. `false_negative` by default."""
    delay_per_year: Cost | None = None
    neutral: Cost | None = None
    """Not deciding. The rule `neutral-zone` needs it."""
    markers: dict[MarkerName, Cost] = Field(default_factory=dict, max_length=100)
    """One test of each marker."""

    @field_validator("markers", mode="wrap")
    @classmethod
    def _validate_unique_markers(
        cls, overrides: Any, handler: ValidatorFunctionWrapHandler
    ) -> dict[str, float]:
        prices = handler(overrides)
        if len(prices) < len(overrides):
            raise ValueError("a marker is named twice, in another letter case or spacing")
        return prices


class CostsUsed(TypedDict):
    """`source` is the most specific source of any cost; `sources` has each one's, as `markers.mmse`."""

    false_positive: float
    false_negative: float
    missed_onset: NotRequired[float]
    delay_per_year: float
    neutral: float | None
    markers: dict[str, float]
    source: CostSource
    sources: dict[str, CostSource]


def build_placeholder_costs(markers: Iterable[str]) -> CostsUsed:
    prices = dict.fromkeys(markers, PLACEHOLDER_TEST_COST)
    names = ["false_positive", "false_negative", "delay_per_year", *(f"markers.{name}" for name in prices)]
    return {
        "false_positive": 100.0,
        "false_negative": 100.0,
        "missed_onset": 100.0,
        "delay_per_year": 2.0,
        "neutral": None,
        "markers": prices,
        "source": "placeholder",
        "sources": dict.fromkeys(names, "placeholder"),
    }


def override_costs(current: CostsUsed, costs: Costs | None, source: CostSource) -> CostsUsed:
    if costs is None:
        return current
    overrides = costs.model_dump(exclude_none=True, exclude={"markers"})
    prices = {name: price for name, price in costs.markers.items() if name in current["markers"]}
    names = [*overrides, *(f"markers.{name}" for name in prices)]
    if not names:
        return current
    if "false_negative" in overrides and "missed_onset" not in current["sources"]:
        overrides.setdefault("missed_onset", overrides["false_negative"])
    return {
        **current,
        **overrides,  # type: ignore[typeddict-item]
        "markers": current["markers"] | prices,
        "source": source,
        "sources": current["sources"] | dict.fromkeys(names, source),
    }


def build_decision_costs(current: CostsUsed) -> DecisionCosts:
    prices = np.array(list(current["markers"].values()))
    return DecisionCosts(
        current["false_positive"],
        current["false_negative"],
        current["delay_per_year"],
        prices,
        current["neutral"],
        current["missed_onset"],
    )
