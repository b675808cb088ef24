"""The study file's [evaluation] section: which strategies to compare, and on whom."""

from typing import Self

from pydantic import Field, StrictBool, model_validator

from nextmarker.clinical.common.values import FrozenModel, MarkerName, Period, ShortText, Years
from nextmarker.clinical.prognosis.costs import Cost

BUILT_IN_STRATEGIES = (
    "prior",
    "baseline",
    "all",
    "two-stage",
    "neutral-zone",
    "greedy",
    "exhaustive",
    "lookahead",
)


class FixedStrategy(FrozenModel):
    """The same tests for everyone, whatever their results."""

    baseline: tuple[MarkerName, ...] = ()
    """The first result of each of these markers, if it lies within the baseline window."""
    repeated: tuple[MarkerName, ...] = ()
    """Every result of each of these markers."""

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if not self.baseline and not self.repeated:
            raise ValueError("name at least one marker under baseline or repeated")
        return self


class EvaluationPlan(FrozenModel):
    strategies: dict[ShortText, FixedStrategy] = Field(default_factory=dict, max_length=50)
    """Fixed strategies by name. Without any, each marker alone at baseline."""
    two_stage: tuple[MarkerName, MarkerName] | None = None
    """A test for everyone, then one for those left uncertain. By default the cheapest, then the costliest."""
    first_test: MarkerName | None = None
    """The marker that the sequential rules start from. By default they start with no result."""
    neutral_cost: Cost | None = None
    """Of not deciding, for `neutral-zone`. By default `costs.neutral`, else the second test's price."""
    baseline_window: Years = 0.25
    """A result is a baseline result if it comes this soon after the subject's first measurement."""
    landmarks: tuple[Years, ...] = Field(default=(), max_length=20)
    """For `joint`: the times at which risks are predicted and scored. By default up to five round ones."""
    window: Period | None = None
    """For `joint`: the years after each landmark that a risk covers. By default the horizon."""
    complete_baseline: StrictBool = False
    """Score only the subjects with every marker at baseline. The others still train the models."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if reserved_names := [
            name for name in self.strategies if name.casefold().partition(":")[0] in BUILT_IN_STRATEGIES
        ]:
            raise ValueError(f"{reserved_names[0]} is named like a built-in strategy: rename it")
        if self.two_stage and self.two_stage[0] == self.two_stage[1]:
            raise ValueError("two_stage needs two different markers")
        return self

    @property
    def named_markers(self) -> dict[str, tuple[str, ...]]:
        """The markers named under each key, so that a misspelt one can be reported with its key."""
        return {
            "two_stage": self.two_stage or (),
            "first_test": (self.first_test,) if self.first_test else (),
            **{
                f"strategies.{name}": strategy.baseline + strategy.repeated
                for name, strategy in self.strategies.items()
            },
        }
