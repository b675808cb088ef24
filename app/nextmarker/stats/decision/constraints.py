"""Which sequences of candidates a plan may hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker.stats.decision.lattice import Lattice


class PlanConstraints(NamedTuple):
    visits: Integers
    """For each candidate, the rank of its time, from 1. Visit 0 is now, before any test."""
    is_allowed: NDArray[np.bool_]
    """(visit, candidate): whether the candidate may be the next test after that visit."""
    conflicts: NDArray[np.bool_]
    """The pairs of candidates that no plan may hold. Every test conflicts with itself."""


@dataclass(frozen=True, slots=True)
class PlanLimits:
    min_intervals: Floats | None = None
    """For each marker, the years that must pass between two of its tests in a plan."""
    max_wait: float = math.inf
    """The longest wait before a test, in years."""
    find_lattice: Callable[[PlanConstraints], Lattice] | None = None
    """Supplies the sets of tests to value, in place of a search."""

    def build_constraints(self, candidates: MarkerTimes, now: float, has_results: bool) -> PlanConstraints:
        """A patient without results starts at the earliest visit."""
        markers, times = candidates
        visit_times = np.array([now, *sorted(set(times.tolist()))])
        visits = visit_times[1:].searchsorted(times) + 1
        waits = times - visit_times[:, None]
        is_allowed = (waits >= 0) & (waits <= self.max_wait)
        if not has_results:
            is_allowed[0] &= visits == 1
        intervals = 0 if self.min_intervals is None else self.min_intervals[markers]
        conflicts = (markers[:, None] == markers) & (abs(waits) < intervals).take(visits, 0)
        conflicts.flat[:: len(times) + 1] = True
        return PlanConstraints(visits, is_allowed, conflicts)
