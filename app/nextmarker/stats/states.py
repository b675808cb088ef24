"""Latent states with scores: the form in which every prognosis model is given to the planner.

A state is a cause and an interval in which that event occurs, uniformly. Results with statistic S and
information Δ² multiply the weight of a state with score φ by exp(φ·S − φ²·Δ²/2).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextmarker.stats.arrays import Floats, Integers

# The start of a state without an event. It is finite so that interval arithmetic needs no special case.
NO_EVENT_TIME = 1e6
MAX_UNMERGED_SCORES = 16


class RiskSets(NamedTuple):
    """Shares of each score's weight, (time, score), counted from `now` up to each time."""

    at_risk: Floats
    missed: Floats
    """With an onset since `now`, within the horizon."""
    years_at_risk: Floats


@dataclass(frozen=True, slots=True)
class LatentStates:
    """States of one class that share a score are grouped, because results never change their ratios."""

    scores: Floats
    log_weights: Floats
    """For each score, up to a constant."""
    is_converter: NDArray[np.bool_]
    """For each score: dementia by the horizon. No state's interval contains the horizon."""
    score_indices: Integers
    """For each state, like the remaining arrays."""
    shares: Floats
    """The state's share of its score's weight."""
    starts: Floats
    ends: Floats
    is_dementia: NDArray[np.bool_]
    are_events_observed: bool = True
    """False where attending a visit is no evidence, so that states stay at risk after their event."""

    def merge_scores(self, resolution: float) -> LatentStates:
        """Within each class, scores that round alike become their weighted mean. The probabilities stay."""
        if len(self.scores) <= MAX_UNMERGED_SCORES:
            return self
        keys = 2 * (self.scores / resolution).round() + self.is_converter
        group_keys = np.array(sorted(set(keys.tolist())))
        groups, peaks = group_keys.searchsorted(keys), np.full(len(group_keys), -np.inf)
        np.maximum.at(peaks, groups, self.log_weights)
        weights = np.exp(self.log_weights - peaks[groups])
        totals = np.bincount(groups, weights)
        weights /= totals[groups]
        return replace(
            self,
            scores=np.bincount(groups, weights * self.scores),
            log_weights=peaks + np.log(totals),
            is_converter=group_keys % 2 == 1,
            score_indices=groups[self.score_indices],
            shares=weights[self.score_indices] * self.shares,
        )

    def compute_risk_sets(self, now: float, times: Floats) -> RiskSets:
        """An onset before `now` is charged to no choice: its weight stays at risk at every time."""
        membership = np.zeros((len(self.shares), len(self.scores)))
        membership[np.arange(len(self.shares)), self.score_indices] = self.shares
        times = times[:, None]
        occurred, years_after_event = self._compute_incidence(now, times)
        missed = occurred.dot(membership) * self.is_converter
        if not self.are_events_observed:
            at_risk = np.ones(missed.shape)
            return RiskSets(at_risk, missed, (times - now) * at_risk)
        return RiskSets(
            (1 - occurred).dot(membership), missed, (times - now - years_after_event).dot(membership)
        )

    def compute_onset_risk(self, now: float, time: float) -> float:
        """The probability that dementia starts after `now` and by `time`."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        occurred, _ = self._compute_incidence(now, np.array(time))
        risk = (occurred * self.is_dementia) @ (weights[self.score_indices] * self.shares) / weights.sum()
        return float(risk)

    def _compute_incidence(self, now: float, times: Floats) -> tuple[Floats, Floats]:
        """Each state's share with its event between `now` and each time, and that share's time integral."""
        starts, ends = np.maximum(self.starts, now), np.maximum(self.ends, now)
        since_start = np.maximum(times - starts, 0)
        elapsed = np.minimum(since_start, ends - starts)
        occurred = elapsed / (self.ends - self.starts)
        return occurred, occurred * (since_start - elapsed / 2)
