"""Confidence intervals for a patient's risks, and the contributions of covariates and results."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.value_of_information import MAX_MARGIN
from nextmarker.stats.joint.posterior import PatientPosterior
from nextmarker.stats.joint.states import (
    EVENT,
    States,
    compute_elapsed_fractions,
    compute_log_ratios,
    truncate_states,
)
from nextmarker.stats.joint.trajectories import compute_shift_time
from nextmarker.stats.mixed_model.diagnostics import Z_95


class Contributions(NamedTuple):
    """Terms that sum to the log-odds of the event by an end time."""

    baseline: float
    """At risk at the origin, with no covariate and no result."""
    covariates: Floats
    """Each given those before it. Zero where missing."""
    results: Floats
    """In the caller's order; each given the covariates and what preceded it, and survival to its time."""
    confirmations: Floats
    survival: float
    """Of being alive at `now`, after the last result or confirmation."""


def _split_log_weights(states: States, log_weights: Floats, end_times: Floats) -> tuple[Floats, Floats]:
    """The log-weights of the event by each end time, and of its complement."""
    fractions = compute_elapsed_fractions(states, end_times) * (states.causes == EVENT)
    with np.errstate(divide="ignore"):
        return log_weights + np.log(fractions), log_weights + np.log1p(-fractions)


def _compute_log_odds(inside: Floats, outside: Floats) -> Floats:
    # At these sizes the input checks of SciPy's `logsumexp` cost more than the sum.
    return np.asarray(np.logaddexp.reduce(inside, axis=-1) - np.logaddexp.reduce(outside, axis=-1))


def compute_risk_intervals(posterior: PatientPosterior, end_times: Floats) -> tuple[Floats, Floats]:
    """95% bounds of the event's risk by `end_times`, which must be after the confirmation.

    By the delta method on the log-odds. The independent blocks are the hazards, the mean coefficients, κ, Ψ
    and the patient's missing covariates. A given prior and the model's form are taken as exact.
    """
    model, results, scores = posterior.model, posterior.results, posterior.states.scores
    log_weights = np.array(_split_log_weights(posterior.states, posterior.log_weights, end_times))
    peaks = log_weights.max(axis=2, keepdims=True)
    weights = np.exp(log_weights - peaks)
    totals = weights.sum(axis=2, keepdims=True)
    weights /= totals
    gradients, log_totals = weights[0] - weights[1], (peaks + np.log(totals))[..., 0]

    marker_count, row_count, end_count = len(model.transforms), len(results.times), len(end_times)
    time_basis, rows = np.zeros((row_count, marker_count, 3)), (np.arange(row_count), results.markers)
    time_basis[*rows, 0], time_basis[*rows, 1] = 1, results.times
    time_basis[*rows, 2] = compute_shift_time(results.times, model.growth_rate)
    products = posterior.compute_products(time_basis.reshape(row_count, 3 * marker_count))
    residual_terms, shift_terms = model.tempering * products[:2, 2:].reshape(2, marker_count, 3)
    first, second = (gradients @ scores)[:, None, None], (gradients @ scores**2)[:, None, None]
    by_mean, by_shift = -first * shift_terms, first * residual_terms - second * shift_terms
    by_coefficient = np.concatenate(
        [by_mean[..., :1] * posterior.design, by_mean[..., 1:2], by_shift[..., ::2]], axis=2
    ).reshape(end_count, -1)
    by_score = (gradients * (posterior.statistic - scores * posterior.information)) @ model.score_basis[:, 1:]
    by_log_tempering = first[:, 0] * posterior.statistic - second[:, 0] * (posterior.information / 2)
    by_parameter = np.concatenate([by_coefficient, by_score, by_log_tempering], axis=1)
    variances = np.vecdot(by_parameter @ model.parameter_covariance, by_parameter)

    # The differential of the log-odds in Ψ is left′·dΨ·right.
    left = shift_terms[:, :2].ravel() / model.tempering
    right = (second / 2 * shift_terms - first * residual_terms)[..., :2].reshape(end_count, -1)
    error = model.random_effect_error
    left_error = error @ left
    variances += (left_error @ left) * np.vecdot(right @ error, right) + (right @ left_error) ** 2
    by_design = by_mean[..., 0] @ model.coefficients[:, 1:-3]
    if posterior.log_hazard_ratio is None:
        hazard_variances, by_hazard_design = model.hazards.propagate_gradients(posterior.design, gradients)
        variances += hazard_variances
        by_design += by_hazard_design
    variances += model.encoder.compute_imputation_variances(posterior.covariates, by_design)
    log_odds, margins = log_totals[0] - log_totals[1], Z_95 * np.sqrt(variances)
    return expit(log_odds - margins), expit(log_odds + margins)


def _compute_sequential_products(posterior: PatientPosterior) -> tuple[Floats, np.ndarray]:
    """[r, d]′V⁻¹[r, d] before any result and after each in time order, and each input row's rank in it."""
    order = np.argsort(posterior.results.times, kind="stable")
    products = posterior.model.covariance.compute_cumulative_products(
        posterior.results, posterior.columns, order
    )
    return np.concatenate([np.zeros((1, 2, 2)), products]), np.argsort(posterior.input_indices[order])


def compute_contributions(
    posterior: PatientPosterior, end_time: float, origin: float, confirmations: Floats, now: float
) -> Contributions:
    """Each partial sum is the log-odds given what was known at that time, and being at risk at `origin`."""
    model, covariate_count = posterior.model, len(posterior.covariates)
    is_included = np.tri(covariate_count + 1, covariate_count, -1, dtype=bool)
    designs = model.encoder.encode_covariates(np.where(is_included, posterior.covariates, np.nan))
    log_priors = model.hazards.compute_log_priors(designs, posterior.log_hazard_ratio or 0.0)
    products, ranks = _compute_sequential_products(posterior)

    # The steps: the baseline, each covariate, the results and confirmations in time order, and `now`.
    result_count, first_step = len(ranks), covariate_count + 1
    times = np.concatenate([np.zeros(first_step), np.sort(posterior.results.times), confirmations, [now]])
    kinds = np.repeat(range(4), [first_step, result_count, len(confirmations), 1])
    order = np.argsort(times, kind="stable")
    times, kinds = times[order], kinds[order]
    confirmed_at = np.maximum.accumulate(np.where(kinds == 2, times, origin).clip(origin))
    states, log_fractions = truncate_states(model.states, confirmed_at, times)
    evidence = model.tempering * products[np.cumsum(kinds == 1)]
    log_weights = log_priors[np.arange(len(times)).clip(max=covariate_count)] + log_fractions
    log_weights += compute_log_ratios(states.scores, evidence[:, 0, 1], evidence[:, 1, 1])
    log_odds = _compute_log_odds(*_split_log_weights(states, log_weights[:, None], np.array([end_time])))
    log_odds = log_odds[:, 0].clip(-MAX_MARGIN, MAX_MARGIN)
    changes = np.diff(log_odds, prepend=0)
    return Contributions(
        float(changes[0]),
        changes[1:first_step],
        changes[kinds == 1][ranks],
        changes[kinds == 2],
        float(changes[-1]),
    )


def compute_outlier_scores(posterior: PatientPosterior) -> Floats:
    """Each result's |z| given those before it in time, in the caller's order.

    It is the untempered root mean square over the states, weighted by their posterior.
    """
    products, ranks = _compute_sequential_products(posterior)
    increments, scores = np.diff(products, axis=0), posterior.states.scores
    squares = (
        increments[:, 0, 0]
        - 2 * (posterior.weights @ scores) * increments[:, 0, 1]
        + (posterior.weights @ scores**2) * increments[:, 1, 1]
    )
    return np.sqrt(squares.clip(0))[ranks]
