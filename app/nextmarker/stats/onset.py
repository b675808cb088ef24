"""The distribution of the converters' onset in a two-class model, and the states that it gives."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.decision.value_of_information import MAX_MARGIN
from nextmarker.stats.states import NO_EVENT_TIME, LatentStates

OnsetSource = Literal["cohort", "uniform", "unknown"]

BIN_COUNT = 60
CLASS_SCORES = np.array([0.0, 1.0])
# Keeps the log-ratio finite where a stored curve leaves no onset between some time and the horizon.
MIN_SURVIVAL = 1e-12


@dataclass(frozen=True, eq=False)
class OnsetDistribution:
    """P(onset > t | converter) is `survival` at `times`, and linear between them."""

    source: OnsetSource
    times: Floats
    survival: Floats

    @staticmethod
    def from_curve(times: Floats, log_survival: Floats, horizon: float | None) -> OnsetDistribution:
        """From the cohort's smoothed curve, conditioned on an onset by `horizon`."""
        grid = np.linspace(0, times[-1] if horizon is None else horizon, BIN_COUNT + 1)
        survival = np.exp(np.interp(grid, times, log_survival))
        if horizon is not None:
            survival = (survival - survival[-1]) / max(survival[0] - survival[-1], MIN_SURVIVAL)
            survival[0] = 1
        return OnsetDistribution("cohort", grid, survival)

    @staticmethod
    def from_horizon(horizon: float) -> OnsetDistribution:
        return OnsetDistribution("uniform", np.array([0, horizon]), np.array([1.0, 0.0]))

    def compute_log_ratio(self, confirmed_at: float) -> float:
        """What a confirmation of no dementia before the horizon adds to the log-odds."""
        if self.source != "cohort":
            return 0.0
        return math.log(max(float(np.interp(confirmed_at, self.times, self.survival)), MIN_SURVIVAL))

    def build_states(self, log_odds: float, confirmed_at: float = 0.0) -> LatentStates:
        """`log_odds` already counts the confirmation."""
        return LatentStates(
            CLASS_SCORES,
            np.array([0.0, min(max(log_odds, -MAX_MARGIN), MAX_MARGIN)]),
            CLASS_SCORES > 0,
            *_build_intervals(self, confirmed_at if self.source == "cohort" else 0.0),
            are_events_observed=self.source == "cohort",
        )


@lru_cache(maxsize=256)
def _build_intervals(
    onset: OnsetDistribution, start: float
) -> tuple[Integers, Floats, Floats, Floats, NDArray[np.bool_]]:
    """The arrays of `LatentStates` with one entry for each state. The last two states have no event."""
    edges = np.concatenate([[start], onset.times[onset.times > start + 1e-9]])
    survival = np.maximum(np.interp(edges, onset.times, onset.survival), MIN_SURVIVAL)
    is_converter = np.arange(len(edges) + 1) < len(edges)
    return (
        is_converter.astype(np.intp),
        np.concatenate([survival[:-1] - survival[1:], survival[-1:], survival[:1]]) / survival[0],
        np.concatenate([edges[:-1], [NO_EVENT_TIME] * 2]),
        np.concatenate([edges[1:], [NO_EVENT_TIME + 1] * 2]),
        is_converter,
    )


UNKNOWN_ONSET = OnsetDistribution("unknown", np.zeros(1), np.ones(1))
