"""Converts a joint posterior to the form that the decision rules take."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.decision.threshold import MIN_SLOPE, compute_class_moments, compute_log_costs
from nextmarker.stats.decision.value_of_information import MAX_MARGIN
from nextmarker.stats.joint.posterior import PatientPosterior
from nextmarker.stats.joint.states import (
    EVENT,
    NO_EVENT,
    States,
    build_states,
    compute_elapsed_fractions,
    truncate_states,
)
from nextmarker.stats.mixed_model.evidence import PredictiveDistribution
from nextmarker.stats.states import NO_EVENT_TIME, LatentStates


class ClassSummary(NamedTuple):
    """The states split into two classes: without and with the event by an end time."""

    shares: Floats
    """(class, state)."""
    log_odds: float
    mean_scores: Floats
    """For each class."""
    log_weights: Floats
    """(class, state)."""


def summarize_classes(states: States, state_log_weights: Floats, end_time: float) -> ClassSummary:
    converter_shares = compute_elapsed_fractions(states, np.array([end_time]))[0] * (states.causes == EVENT)
    shares = np.array([1 - converter_shares, converter_shares])
    log_weights = compute_log_costs(shares) + state_log_weights
    log_totals, mean_scores = compute_class_moments(log_weights, states.scores)
    log_odds = min(max(float(log_totals[1] - log_totals[0]), -MAX_MARGIN), MAX_MARGIN)
    return ClassSummary(shares, log_odds, mean_scores, log_weights)


def compute_prior_log_odds(posterior: PatientPosterior, origin: float, end_time: float) -> float:
    """Of the event by `end_time`, for a patient at risk at `origin`, before any result."""
    log_shares = _compute_log_shares(posterior.model.hazards.edges.tobytes(), origin, end_time)
    without_event, with_event = np.asarray(np.logaddexp.reduce(log_shares + posterior.log_priors, -1))
    return min(max(float(with_event - without_event), -MAX_MARGIN), MAX_MARGIN)


@lru_cache
def _compute_log_shares(edge_bytes: bytes, origin: float, end_time: float) -> Floats:
    """(class, state): the log share of a state's prior that is at risk at `origin` and in the class."""
    edges = np.frombuffer(edge_bytes)
    states, log_fractions = truncate_states(build_states(edges, np.zeros(2 * len(edges) - 1)), origin, origin)
    return summarize_classes(states, log_fractions, end_time).log_weights


def build_prediction(posterior: PatientPosterior, candidates: MarkerTimes, end_time: float) -> Prediction:
    """Scores are rescaled so that the classes' means are 0 and 1, as in a two-class model."""
    classes = summarize_classes(posterior.states, posterior.log_weights, end_time)
    stable_score, converter_score = classes.mean_scores.tolist()
    scale = max(converter_score - stable_score, MIN_SLOPE)
    means, shifts, covariance = posterior.predict_candidates(*candidates)
    loadings, noise, sd = np.linalg.cholesky(covariance), np.zeros(len(means)), np.sqrt(covariance.diagonal())
    distribution = PredictiveDistribution(
        candidates=candidates,
        taken=len(posterior.results.times),
        log_ratio=np.nan,
        misfit=posterior.compute_misfit(),
        midpoint=means + (stable_score + scale / 2) * shifts,
        shift=scale * shifts,
        loadings=(loadings, loadings),
        noise=(noise, noise),
        sd=(sd, sd),
    )

    def build_latent_states() -> LatentStates:
        """Omits the states that are ruled out, and splits the one that contains `end_time`."""
        is_kept = (classes.shares > 0) & (posterior.log_weights > -np.inf)
        class_indices, indices = is_kept.nonzero()
        states = posterior.states
        causes, starts = states.causes[indices], states.starts[indices]
        is_converter = class_indices > 0
        starts[~is_converter & is_kept[1][indices]] = end_time
        starts[causes == NO_EVENT] = NO_EVENT_TIME
        return LatentStates(
            scores=(states.scores[indices] - stable_score) / scale,
            log_weights=classes.log_weights[is_kept],
            is_converter=is_converter,
            score_indices=np.arange(len(indices)),
            shares=np.ones(len(indices)),
            starts=starts,
            ends=np.minimum(states.ends[indices], np.where(is_converter, end_time, NO_EVENT_TIME + 1)),
            is_dementia=causes == EVENT,
        )

    return Prediction(classes.log_odds, distribution, build_latent_states, is_two_class=False)
