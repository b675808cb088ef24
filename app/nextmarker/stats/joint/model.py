"""The fitted joint model's parameters, and its risks for a whole cohort."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
lazy from scipy.optimize import brentq

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.covariates import CovariateEncoder
from nextmarker.stats.joint.hazards import HazardModel
from nextmarker.stats.joint.parameters import Array, ArrayParameters
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.joint.states import (
    Risks,
    States,
    build_states,
    compute_cumulative_incidence,
    compute_log_ratios,
    compute_score_basis,
    normalize_log_weights,
    truncate_states,
)
from nextmarker.stats.joint.trajectories import MarkerCovariance, compute_entry_weights, compute_mean_columns
from nextmarker.stats.prior import NODE_WEIGHTS, NODES

# Subjects per batch: bounds the memory of the (subjects, end times, states) arrays.
BATCH_SIZE = 2048
MAX_LOG_HAZARD_RATIO = 40.0


def _interpolate_linear(values: Floats, x: Floats, y: Floats) -> Floats:
    left = np.searchsorted(x[1:-1], values, "right")
    return y[left] + (values - x[left]) * ((y[1:] - y[:-1]) / (x[1:] - x[:-1]))[left]


class MarkerTransform(ArrayParameters):
    """Strictly increasing and piecewise linear, with the end segments extended."""

    x: Array
    y: Array

    def apply(self, values: Floats) -> Floats:
        return _interpolate_linear(values, self.x, self.y)

    def invert(self, values: Floats) -> Floats:
        return _interpolate_linear(values, self.y, self.x)


def transform_results(transforms: tuple[MarkerTransform, ...], results: Results) -> Results:
    """With the values on the modelled scale."""
    values = np.empty(len(results.values))
    for marker, transform in enumerate(transforms):
        rows = results.markers == marker
        values[rows] = transform.apply(results.values[rows])
    return results._replace(values=values)


class JointModel(ArrayParameters):
    """For r markers and a design of p columns. Methods take values before `transforms`."""

    follow_up: float
    """T95: the latest time since baseline that the cohort supports."""
    encoder: CovariateEncoder
    hazards: HazardModel
    transforms: tuple[MarkerTransform, ...]
    score_time_scale: float
    """τ: an event at T has the score φ = exp(−T/τ)."""
    competing_score: tuple[float, float]
    """(c1, c2): a competing event at T has the score c1·exp(−T/τ) + c2."""
    growth_rate: float
    """γ of g(t)."""
    coefficients: Array
    """(r, p + 3): β, β2, a and b."""
    entry_offsets: Array
    """c, (r,): each marker's departure from its line at baseline."""
    covariance: MarkerCovariance
    tempering: float
    """κ: evidence is computed with V/κ in place of V, which multiplies S and Δ² by κ."""
    tempering_variance: float
    unrepeated_markers: tuple[int, ...]
    """Markers that no subject had at two times, so that the model cannot value a second result."""
    coefficient_covariance: Array
    """The sampling covariance of `coefficients` flattened, followed by `competing_score`."""
    random_effect_error: Array
    """C, (2r, 2r), such that the sampling variance of v′Ψw is about v′Cv·w′Cw + (v′Cw)²."""

    @cached_property
    def score_basis(self) -> Floats:
        return compute_score_basis(self.hazards.edges, self.score_time_scale)

    @cached_property
    def states(self) -> States:
        return build_states(self.hazards.edges, self.score_basis @ [1, *self.competing_score])

    @cached_property
    def parameter_covariance(self) -> Floats:
        """Of `coefficients` flattened, `competing_score` and log κ."""
        return block_diag(self.coefficient_covariance, self.tempering_variance / self.tempering**2)

    @cached_property
    def has_entry_offsets(self) -> bool:
        return bool(self.entry_offsets.any())

    def compute_means(self, design: Floats, markers: Integers, times: Floats) -> tuple[Floats, Floats]:
        """The means at φ = 0 and the shifts per unit of φ, before any result, on the modelled scale."""
        means, shifts = compute_mean_columns(self.coefficients[markers], design, times, self.growth_rate)
        if self.has_entry_offsets:
            means += self.entry_offsets[markers] * compute_entry_weights(times, self.follow_up)
        return means, shifts

    def solve_log_hazard_ratio(
        self, covariates: Floats, prior: float, origin: float, end_time: float
    ) -> float:
        """The log of the factor on the event's hazard that makes `prior` the risk without results.

        That risk is of the event by `end_time`, for a subject with these `covariates` at risk at `origin`.
        """
        return self._solve_mean_risk(
            self.encoder.encode_covariates(covariates[None]), np.ones(1), prior, origin, end_time
        )

    def solve_population_log_hazard_ratio(self, prior: float, end_time: float) -> float:
        """Makes `prior` the cohort's mean risk from baseline, for a normal linear predictor."""
        log_ratios = self.hazards.coefficients[0, len(self.hazards.knots) :]
        direction = self.encoder.covariance @ log_ratios
        direction = direction / max(math.sqrt(direction @ log_ratios), 1e-100)
        designs = np.column_stack([np.ones(len(NODES)), np.outer(NODES, direction)])
        return self._solve_mean_risk(designs, NODE_WEIGHTS, prior, 0.0, end_time)

    def _solve_mean_risk(
        self, designs: Floats, shares: Floats, prior: float, origin: float, end_time: float
    ) -> float:
        states, log_fractions = truncate_states(self.states, origin, origin)

        def compute_excess(log_ratio: float) -> float:
            weights = normalize_log_weights(
                self.hazards.compute_log_priors(designs, log_ratio) + log_fractions
            )
            return (
                shares @ compute_cumulative_incidence(states, weights, np.array([end_time])).event[:, 0]
                - prior
            )

        # The upper bound is lower, since the log priors lose precision where a cumulative hazard is huge.
        lower, upper = -MAX_LOG_HAZARD_RATIO, MAX_LOG_HAZARD_RATIO / 2
        if compute_excess(lower) >= 0:
            return lower
        if compute_excess(upper) <= 0:
            raise InputError("No hazard of the event gives this `prior` by the horizon.", "prior")
        return float(brentq(compute_excess, lower, upper, xtol=1e-11))

    def compute_cohort_evidence(self, design: Floats, results: Results) -> tuple[Floats, Floats]:
        """The tempered S and Δ² of each row of `design`, from results in the order of `sort_rows`."""
        results = transform_results(self.transforms, results)
        means, shifts = self.compute_means(design[results.subject_indices], results.markers, results.times)
        statistic, information = self.covariance.compute_cohort_evidence(
            results, results.values - means, shifts, len(design)
        )
        return self.tempering * statistic, self.tempering * information

    def predict_cohort_risks(
        self,
        covariates: Floats,
        results: Results,
        confirmed_at: ArrayLike,
        now: ArrayLike,
        end_times: ArrayLike,
    ) -> Risks:
        """(subjects, end times): cumulative incidence by `end_times`, in years since baseline.

        `covariates` is (subjects, covariates). `confirmed_at` and `now` are scalars or (subjects,), and
        `end_times` is (end times,) or (subjects, end times). Every row of `results` is used.
        """
        design, results = self.encoder.encode_covariates(covariates), results.sort_rows()
        confirmed, alive, ends = (np.asarray(times, dtype=float) for times in (confirmed_at, now, end_times))
        event, competing = np.empty((2, len(design), ends.shape[-1]))
        for start in range(0, len(design), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            rows = results.select_rows(slice(*np.searchsorted(results.subject_indices, [start, batch.stop])))
            evidence = self.compute_cohort_evidence(
                design[batch], rows._replace(subject_indices=rows.subject_indices - start)
            )
            states, log_fractions = truncate_states(
                self.states,
                confirmed[batch] if confirmed.ndim else confirmed,
                alive[batch] if alive.ndim else alive,
            )
            log_weights = self.hazards.compute_log_priors(design[batch]) + log_fractions
            weights = normalize_log_weights(log_weights + compute_log_ratios(states.scores, *evidence))
            event[batch], competing[batch] = compute_cumulative_incidence(
                states, weights, ends[batch] if ends.ndim == 2 else ends
            )
        return Risks(event, competing)
