"""Right-censored outcomes with a competing event: censoring weights and the Aalen-Johansen estimator.

At tied times, events precede censorings, as in R's prodlim.
"""

from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.states import EVENT

CENSORED = 0


class Outcomes(NamedTuple):
    times: Floats
    """Years from baseline to the event, the competing event or censoring."""
    statuses: Integers
    """0 censored, 1 the event, 2 the competing event."""

    @classmethod
    def from_intervals(cls, event_free_times: Floats, end_times: Floats, statuses: Integers) -> Outcomes:
        """An event at its interval's midpoint, censoring at its start, and the competing event at its end."""
        midpoints = (event_free_times + end_times) / 2
        return cls(np.choose(statuses, [event_free_times, midpoints, end_times]), statuses)

    def select_subjects(self, subjects: np.ndarray) -> Outcomes:
        return Outcomes(self.times[subjects], self.statuses[subjects])

    def find_cases(self, end_time: float, cause: int = EVENT) -> np.ndarray:
        return (self.statuses == cause) & (self.times <= end_time)


def compute_censoring_weights(outcomes: Outcomes, end_time: float) -> Floats:
    """Inverse probability of censoring weights by the reverse Kaplan-Meier estimator G.

    1/G(T−) for either event at T ≤ `end_time`, 0 for censoring before `end_time`, and otherwise
    1/G(`end_time`−). A subject censored exactly at `end_time` is known to be free of the event by then, so a
    cohort whose follow-up all ends at the horizon keeps its controls.
    """
    times, is_censored = outcomes.times, outcomes.statuses == CENSORED
    censoring_times, counts = np.unique(times[is_censored], return_counts=True)
    later_counts = len(times) - np.searchsorted(np.sort(times), censoring_times, "right")
    survival = np.concatenate([[1], np.cumprod(later_counts / (later_counts + counts))])
    is_observed = ~is_censored | (times >= end_time)
    return is_observed / survival[np.searchsorted(censoring_times, np.minimum(times, end_time))]


def estimate_cumulative_incidence(outcomes: Outcomes, end_time: float, cause: int = EVENT) -> float:
    """The Aalen-Johansen estimate, in its equivalent form as a censoring-weighted mean."""
    return float(
        np.mean(compute_censoring_weights(outcomes, end_time) * outcomes.find_cases(end_time, cause))
    )
