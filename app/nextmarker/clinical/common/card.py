"""The base class of all model kinds, with its card and the replay cases that are checked on load."""

from abc import abstractmethod
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal

from pydantic import Field, JsonValue
from typing_extensions import TypedDict

from nextmarker.clinical.common.values import FrozenModel


def _get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Validation(FrozenModel):
    """Metrics measured on subjects outside the training data."""

    method: Literal["cross-validation", "validation"]
    cohort: str
    subjects: int
    figures: dict[str, float]
    measured_at: datetime = Field(default_factory=_get_current_time)


class ModelCard(FrozenModel):
    cohort: str
    """The study's title, or the cohort's file name if it has none."""
    subjects: int
    synthetic: bool
    notes: tuple[str, ...] = ()
    """Complete sentences on unidentifiable parameters and on choices made by the fit."""
    details: dict[str, JsonValue] = Field(default_factory=dict)
    """Counts and diagnostics of the fit."""
    fitted_at: datetime = Field(default_factory=_get_current_time)
    software_version: str = Field(default_factory=lambda: version("nextmarker"))


class Model(FrozenModel):
    kind: str
    card: ModelCard

    @abstractmethod
    def describe_inputs(self) -> dict[str, Any]:
        """The card fields specific to this kind: the accepted inputs and their defaults."""

    @abstractmethod
    def generate_replay_inputs(self) -> list[dict[str, Any]]:
        """Synthetic inputs that exercise every parameter. They must not contain a subject's data."""

    @abstractmethod
    def compute_replay_values(self, inputs: dict[str, Any]) -> list[float]:
        """The numeric outputs for one element of `generate_replay_inputs()`."""


class ModelReference(TypedDict):
    name: str
    version: str
    synthetic: bool
