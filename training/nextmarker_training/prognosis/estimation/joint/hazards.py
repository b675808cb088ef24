"""The covariate encoder, the cause-specific hazards, and the states that each subject's follow-up allows.

The hazards are fitted to the event times alone, so a misspecified marker cannot bias the mean risk. An
undiagnosed event is taken not to change the competing hazard, which makes the two likelihoods separate.
"""

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.joint.covariates import CovariateEncoder, expand_covariates, get_column_sources
from nextmarker.stats.joint.hazards import HazardModel, compute_spline_basis
from nextmarker.stats.joint.states import COMPETING, EVENT, normalize_log_weights
from nextmarker.stats.survival.censoring import CENSORED
from nextmarker_training.prognosis.estimation.joint.data import EventCohort

# Both in units of T95.
BIN_EDGES = np.concatenate([np.linspace(0, 1.2, 41), [1.4, 1.7, 2.0]])
KNOTS = np.array([0, 0.08, 0.2, 0.4, 0.7, 1.0])
# Prior precisions: of the log-hazard's first and second differences between knots, and of a log hazard ratio.
SLOPE_PRECISION, CURVATURE_PRECISION, RATIO_PRECISION = 1.0, 4.0, 4.0
# The log-hazard of a cause that never occurred: negligible, yet finite in JSON.
ABSENT_LOG_HAZARD = -40.0
MAX_ITERATIONS = 100


def fit_covariate_encoder(covariates: Floats, level_counts: tuple[int, ...]) -> CovariateEncoder:
    columns = expand_covariates(covariates, level_counts)
    is_observed = ~np.isnan(columns)
    counts = is_observed.sum(axis=0).clip(1)
    means = np.nansum(columns, axis=0) / counts
    centered = np.where(is_observed, columns - means, 0)
    deviations = np.sqrt((centered**2).sum(axis=0) / counts)
    # Indicators are not scaled, so that the ridge shrinks a rare level more than a common one.
    is_numeric = np.array(level_counts)[get_column_sources(level_counts)] == 0
    inverse_scales = 1 / np.where(
        deviations > 1e-12 * abs(means), np.where(is_numeric, deviations, 1), np.inf
    )
    centered *= inverse_scales
    pair_counts = is_observed.T.astype(float) @ is_observed
    # Pairwise estimates need not be positive definite.
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered / (pair_counts + 5))
    return CovariateEncoder(
        level_counts=level_counts,
        means=means,
        inverse_scales=inverse_scales,
        covariance=(eigenvectors * (eigenvalues.clip(0) + 0.01)) @ eigenvectors.T,
    )


def compute_exposures(edges: Floats, times: Floats) -> Floats:
    """(subjects, bins): the years of each bin before each time."""
    return (times[:, None] - edges[:-1]).clip(0, np.diff(edges))


def _indicate_bins(edges: Floats, times: Floats) -> Floats:
    """(subjects, bins): 1 in the bin that holds each time; all 0 beyond the grid."""
    return (np.searchsorted(edges[1:], times)[:, None] == np.arange(len(edges) - 1)).astype(float)


def _fit_cause(
    edges: Floats, basis: Floats, covariates: Floats, lower: Floats, upper: Floats, is_event: np.ndarray
) -> tuple[Floats, Floats]:
    """Coefficients and their covariance, by EM with Newton steps. An event lies in (`lower`, `upper`]."""
    knot_count = basis.shape[1]
    coefficients = np.zeros(knot_count + covariates.shape[1])
    is_event = is_event & (upper <= edges[-1])
    if not is_event.any():
        coefficients[:knot_count] = ABSENT_LOG_HAZARD
        return coefficients, np.zeros((len(coefficients), len(coefficients)))
    known_exposures = compute_exposures(edges, lower)
    exposures, events = known_exposures.copy(), _indicate_bins(edges, upper) * is_event[:, None]
    intervals = np.flatnonzero(is_event & (upper - lower > 1e-9))
    overlaps = compute_exposures(edges, upper[intervals]) - known_exposures[intervals]
    first, second = (np.diff(np.eye(knot_count), order, axis=0) for order in (1, 2))
    penalty = RATIO_PRECISION * np.eye(len(coefficients))
    penalty[:knot_count, :knot_count] = (
        SLOPE_PRECISION * first.T @ first + CURVATURE_PRECISION * second.T @ second
    )
    coefficients[:knot_count] = np.log(is_event.sum() / (exposures.sum() + overlaps.sum() + edges[1]))
    for _ in range(MAX_ITERATIONS):
        rates = np.outer(
            np.exp(covariates @ coefficients[knot_count:]), np.exp(basis @ coefficients[:knot_count])
        )
        hazards = rates[intervals] * overlaps
        onsets = np.exp(hazards - hazards.cumsum(axis=1)) * -np.expm1(-hazards)
        events[intervals] = onsets = onsets / onsets.sum(axis=1, keepdims=True)
        exposures[intervals] = known_exposures[intervals] + overlaps * (
            1 - onsets.cumsum(axis=1) + onsets / 2
        )
        expected = rates * exposures
        residuals = events - expected
        gradient = np.concatenate([residuals.sum(axis=0) @ basis, residuals.sum(axis=1) @ covariates])
        cross = (expected @ basis).T @ covariates
        information = penalty + np.block(
            [
                [basis.T * expected.sum(axis=0) @ basis, cross],
                [cross.T, covariates.T * expected.sum(axis=1) @ covariates],
            ]
        )
        step = np.linalg.solve(information, gradient - penalty @ coefficients)
        coefficients += step / max(1, abs(step).max())
        if abs(step).max() < 1e-5:
            break
    return coefficients, np.linalg.inv(information)


def fit_hazards(cohort: EventCohort, design: Floats, follow_up: float) -> HazardModel:
    edges, knots = follow_up * BIN_EDGES, follow_up * KNOTS
    basis, times = compute_spline_basis(edges, knots), cohort.event_times
    event = _fit_cause(edges, basis, design[:, 1:], cohort.event_free_times, times, cohort.statuses == EVENT)
    competing = _fit_cause(edges, basis, design[:, 1:], times, times, cohort.statuses == COMPETING)
    coefficients, covariance = map(np.array, zip(event, competing, strict=True))
    return HazardModel(edges=edges, knots=knots, coefficients=coefficients, covariance=covariance)


def compute_follow_up_weights(cohort: EventCohort, design: Floats, hazards: HazardModel) -> Floats:
    """(subjects, states): each state's probability given the covariates and the follow-up alone."""
    edges, statuses = hazards.edges, cohort.statuses[:, None]
    lower, upper = cohort.event_free_times, cohort.event_times
    before_lower, before_upper = (
        compute_exposures(edges, times) / np.diff(edges) for times in (lower, upper)
    )
    final_bins, competing_hazards = (
        _indicate_bins(edges, upper),
        np.exp(hazards.compute_log_hazards(design)[:, 1]),
    )
    # After an onset between `lower` and `upper`, the subject survived the competing hazard until `upper`.
    survived = competing_hazards * before_upper
    survival = np.exp(survived.cumsum(axis=1) - survived / 2 - survived.sum(axis=1, keepdims=True))
    is_exact = (statuses == EVENT) & (upper - lower <= 1e-9)[:, None]
    after_censoring = (statuses == CENSORED) * (1 - before_upper)
    factors = np.column_stack(
        [
            np.where(is_exact, final_bins, (before_upper - before_lower) * survival) + after_censoring,
            # A density over the competing hazard, which the undiagnosed onsets' factors also leave out.
            (statuses == COMPETING) * final_bins / competing_hazards + after_censoring,
            (cohort.statuses == CENSORED) | (upper > edges[-1]),
        ]
    )
    with np.errstate(divide="ignore"):
        return normalize_log_weights(hazards.compute_log_priors(design) + np.log(factors))
