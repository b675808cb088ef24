"""States (a cause and a time bin), their posterior weights, and cumulative incidence.

With J bins there are 2J + 1 states: J of the event, J of the competing event, and one for no event on
the grid. Within a bin the event time is uniform.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nextmarker.stats.arrays import Floats, Integers

NO_EVENT, EVENT, COMPETING = 0, 1, 2


class States(NamedTuple):
    """Each array has one entry per state in its last axis. Times are years since baseline."""

    causes: Integers
    starts: Floats
    ends: Floats
    """Infinite for the state of no event."""
    scores: Floats
    """φ."""


class Risks(NamedTuple):
    """Cumulative incidence of each cause, with one entry per end time in the last axis."""

    event: Floats
    competing: Floats


def compute_score_basis(edges: Floats, time_scale: float) -> Floats:
    """(states, 3): f(T)·[event], f(T)·[competing] and [competing], with f(T) = exp(−T / `time_scale`)."""
    bin_count = len(edges) - 1
    decay = np.exp(-(edges[:-1] + edges[1:]) / (2 * time_scale))
    basis = np.zeros((2 * bin_count + 1, 3))
    basis[:bin_count, 0] = basis[bin_count:-1, 1] = decay
    basis[bin_count:-1, 2] = 1
    return basis


def build_states(edges: Floats, scores: Floats) -> States:
    return States(
        causes=np.repeat([EVENT, COMPETING, NO_EVENT], [len(edges) - 1, len(edges) - 1, 1]),
        starts=np.concatenate([edges[:-1], edges]),
        ends=np.concatenate([edges[1:], edges[1:], [np.inf]]),
        scores=scores,
    )


def truncate_states(states: States, confirmed_at: ArrayLike, now: ArrayLike) -> tuple[States, Floats]:
    """Removes the event before `confirmed_at` and the competing event before max(`confirmed_at`, `now`).

    Returns the states with their starts moved up, and the log of the fraction of each that remains.
    Both times are scalars or (subjects,).
    """
    confirmed = np.asarray(confirmed_at, dtype=float)[..., None]
    alive = np.maximum(confirmed, np.asarray(now, dtype=float)[..., None])
    starts = np.minimum(
        np.maximum(np.where(states.causes == EVENT, confirmed, alive), states.starts), states.ends
    )
    fractions = np.ones(starts.shape)
    fractions[..., :-1] = (states.ends[:-1] - starts[..., :-1]) / (states.ends - states.starts)[:-1]
    with np.errstate(divide="ignore"):
        return states._replace(starts=starts), np.log(fractions)


def compute_log_ratios(scores: Floats, statistic: ArrayLike, information: ArrayLike) -> Floats:
    """φ·S − φ²·Δ²/2 for S = `statistic` and Δ² = `information`: each state's log-likelihood against φ = 0."""
    return np.array([statistic, information]).T.dot([scores, scores * scores / -2])


def normalize_log_weights(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - np.maximum.reduce(log_weights, -1, keepdims=True))
    weights /= np.add.reduce(weights, -1, keepdims=True)
    return weights


def compute_elapsed_fractions(states: States, end_times: Floats) -> Floats:
    """(..., end times, states): the fraction of each state's bin that lies before each end time."""
    starts = states.starts[..., None, :]
    # A removed state has zero width and zero weight.
    widths = np.maximum(states.ends - starts, 1e-100)
    return np.minimum(np.maximum((end_times[..., None] - starts) / widths, 0), 1)


def compute_cumulative_incidence(states: States, weights: Floats, end_times: Floats) -> Risks:
    """`weights` is (..., states); `end_times` is (end times,) or (..., end times)."""
    fractions, bin_count = compute_elapsed_fractions(states, end_times), len(states.causes) // 2
    return Risks(
        *(
            np.minimum(np.matvec(fractions[..., cause], weights[..., cause]), 1)
            for cause in (slice(bin_count), slice(bin_count, -1))
        )
    )
