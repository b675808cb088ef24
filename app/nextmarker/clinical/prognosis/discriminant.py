"""The two-class prognosis model: a mixed-model discriminant between stable patients and converters."""

import math
from functools import cached_property, lru_cache, partial
from typing import Any, cast, override

import numpy as np

from nextmarker.clinical.common.values import FrozenModel
from nextmarker.clinical.prognosis.model import (
    SETTLED_LOG_ODDS,
    Attribution,
    Outliers,
    PatientData,
    PrognosisModel,
    Trajectory,
    TwoClassVariant,
)
from nextmarker.clinical.prognosis.notices import MAX_SEPARATION_P_VALUE, compute_equality_p_value
from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker.stats.decision.costs import compute_log_odds, compute_probability
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.interpolation import interpolate_linear
from nextmarker.stats.mixed_model import diagnostics
from nextmarker.stats.mixed_model.evidence import Discriminant
from nextmarker.stats.onset import UNKNOWN_ONSET, OnsetDistribution, OnsetSource
from nextmarker.stats.prior import find_mean_log_odds

Matrix = list[list[float]]


@lru_cache(maxsize=256)
def _compute_shift(cohort_prior: float, site_prior: float, log_odds_sd: float) -> float:
    return find_mean_log_odds(site_prior, log_odds_sd) - find_mean_log_odds(cohort_prior, log_odds_sd)


def _get_age(patient: PatientData) -> float:
    return cast(float, patient.covariates["age"])


class PiecewiseLinearCurve(FrozenModel):
    """Straight lines between knots, with `x` strictly increasing."""

    x: list[float]
    y: list[float]


class Parameters(FrozenModel):
    """For r markers on the modelled scale. Class 0 is stable and class 1 converter."""

    prior: tuple[float, float]
    """The prior log-odds are prior[0] + prior[1] · age."""
    effects: list[Matrix]
    """(class, marker, term), the terms being intercept, baseline age and time. Age is not centred."""
    random_factor: Matrix
    """L, (2r, k), with Ψ = LL′. Rows 2h and 2h + 1 are marker h's level and slope."""
    noise_sd: Matrix
    """(class, marker). The model is linear where both rows are equal."""
    tempering: float = 1.0
    """κ. Evidence is computed with the difference between the classes' means multiplied by it."""
    prior_shift: float = 0.0
    """The part of prior[0] that recalibration added."""


class Uncertainty(FrozenModel):
    """Sampling covariances of `Parameters`, taken as independent blocks. What is not estimated has zeros."""

    prior: Matrix
    """(2, 2)."""
    effects: Matrix
    """(6r, 6r), in the order of `effects` flattened."""
    variances: Matrix
    """Of Ψ's entries at `numpy.tril_indices(2r)`, then the 2r noise variances as `noise_sd` flattened."""
    tempering: float = 0.0


class DiscriminantModel(PrognosisModel):
    variant: TwoClassVariant
    age_range: tuple[float, float]
    transforms: dict[str, PiecewiseLinearCurve] = {}
    """Strictly increasing, applied after any logarithm, and continued straight beyond the end knots."""
    clock: PiecewiseLinearCurve | None = None
    """From years since baseline to the time in which trajectories are linear. None for the identity."""
    parameters: Parameters
    uncertainty: Uncertainty
    onset: PiecewiseLinearCurve | None = None
    """log P(onset > t | converter), smoothed, before `onset_distribution` ends it at the horizon."""

    @cached_property
    def untempered(self) -> Discriminant:
        """The classes as fitted, for trajectories and outlier detection."""
        parameters = self.parameters
        clock = None if self.clock is None else np.array([self.clock.x, self.clock.y])
        return Discriminant(
            np.array(parameters.effects),
            np.array(parameters.random_factor),
            np.array(parameters.noise_sd),
            clock,
        )

    @cached_property
    def discriminant(self) -> Discriminant:
        """The tempered classes, for evidence and advice."""
        return self.untempered.apply_tempering(self.parameters.tempering)

    @cached_property
    def covariances(self) -> tuple[Floats, Floats, Floats]:
        """The sampling covariances of the prior, the effects and the variances, as arrays."""
        uncertainty = self.uncertainty
        return np.array(uncertainty.prior), np.array(uncertainty.effects), np.array(uncertainty.variances)

    @cached_property
    def onset_distribution(self) -> OnsetDistribution:
        if self.onset is not None:
            return OnsetDistribution.from_curve(np.array(self.onset.x), np.array(self.onset.y), self.horizon)
        return UNKNOWN_ONSET if self.horizon is None else OnsetDistribution.from_horizon(self.horizon)

    @cached_property
    @override
    def has_separation(self) -> bool:
        choices = self.card.details.get("choices")
        # The effects of `auto` are shrunk, so it stores the p-value from before that.
        if isinstance(choices, dict):
            return cast(float, choices["p_value_of_no_difference"]) <= MAX_SEPARATION_P_VALUE
        _, effects_covariance, variances_covariance = self.covariances
        p_value = compute_equality_p_value(self.untempered.effects.ravel(), effects_covariance)
        if not self.untempered.linear:
            noise_variances = self.untempered.noise_sd.ravel() ** 2
            noise_covariance = variances_covariance[-len(noise_variances) :, -len(noise_variances) :]
            p_value = min(p_value, compute_equality_p_value(noise_variances, noise_covariance))
        return p_value <= MAX_SEPARATION_P_VALUE

    @property
    @override
    def onset_source(self) -> OnsetSource:
        return self.onset_distribution.source

    @cached_property
    @override
    def has_age_dependent_shift(self) -> bool:
        stable, converter = self.untempered.effects[..., 1]
        return not np.allclose(stable, converter, rtol=1e-9, atol=0)

    def compute_prior_log_odds(self, age: float) -> float:
        return self.parameters.prior[0] + self.parameters.prior[1] * age

    def compute_site_shift(self, site_prior: float) -> float:
        """What to add to the prior log-odds so that the cohort's average probability is `site_prior`."""
        cohort_prior = cast(int, self.card.details["converters"]) / self.card.subjects
        # A model stores no ages, but a logistic slope's variance is 1 / (n·p·(1 − p)·variance of age).
        information = self.card.subjects * cohort_prior * (1 - cohort_prior) * self.uncertainty.prior[1][1]
        log_odds_sd = abs(self.parameters.prior[1]) / math.sqrt(information) if information else 0.0
        return _compute_shift(cohort_prior, site_prior, log_odds_sd) - self.parameters.prior_shift

    @override
    def predict_prior(self, patient: PatientData) -> float:
        if patient.prior is not None:
            return compute_log_odds(patient.prior)
        shift = 0.0 if patient.site_prior is None else self.compute_site_shift(patient.site_prior)
        return self.compute_prior_log_odds(_get_age(patient)) + shift

    @override
    def predict_candidates(self, patient: PatientData, candidates: MarkerTimes) -> Prediction:
        onset = self.onset_distribution
        distribution = self.discriminant.condition_on_results(
            _get_age(patient), patient.tests, patient.values, candidates
        )
        log_odds = self.predict_prior(patient) + distribution.log_ratio
        if self.is_settled(patient):
            log_odds = SETTLED_LOG_ODDS
        elif patient.confirmed_at:
            log_odds += onset.compute_log_ratio(patient.confirmed_at)
        return Prediction(log_odds, distribution, partial(onset.build_states, log_odds, patient.confirmed_at))

    @override
    def explain_prediction(self, patient: PatientData, confirmations: list[float]) -> Attribution:
        order, changes = np.lexsort(patient.tests), np.empty(len(patient.values))
        _, changes[order] = self.discriminant.compute_innovations(
            _get_age(patient), patient.tests.take(order), patient.values[order]
        )
        totals = np.array([0.0, *map(self.onset_distribution.compute_log_ratio, confirmations)])
        prior_log_odds = self.predict_prior(patient)
        log_odds = prior_log_odds + float(changes.sum() + totals[-1])
        margin = diagnostics.Z_95 * math.sqrt(max(self._compute_log_odds_variance(patient), 0.0))
        interval = compute_probability(log_odds - margin), compute_probability(log_odds + margin)
        return Attribution(prior_log_odds, changes, totals[1:] - totals[:-1], interval)

    def _compute_log_odds_variance(self, patient: PatientData) -> float:
        """By the delta method. A site's average and a patient's own prior are taken as known."""
        prior_covariance, effects_covariance, variances_covariance = self.covariances
        terms, variance = np.array([1, _get_age(patient)]), 0.0
        if patient.prior is None:
            variance = prior_covariance.dot(terms).dot(terms)
            if patient.site_prior is not None:
                # Leaves the slope's share: the level's variance is the minimum over all ages.
                (level, cross), (_, slope) = prior_covariance
                variance -= level - (cross**2 / slope if slope else 0.0)
        if len(patient.values):
            by_effects, by_variances, log_ratio = diagnostics.compute_log_ratio_gradient(
                self.untempered, _get_age(patient), patient.tests, patient.values
            )
            variance += self.parameters.tempering**2 * (
                effects_covariance.dot(by_effects).dot(by_effects)
                + variances_covariance.dot(by_variances).dot(by_variances)
            )
            variance += self.uncertainty.tempering * log_ratio**2
        return float(variance)

    @override
    def find_outliers(self, patient: PatientData, prediction: Prediction) -> Outliers:
        if not diagnostics.may_have_outliers(len(patient.values), prediction.distribution.misfit):
            return Outliers([], False)
        return Outliers(
            *diagnostics.find_outliers(self.untempered, _get_age(patient), patient.tests, patient.values)
        )

    @override
    def predict_trajectory(self, patient: PatientData, marker_index: int, times: Floats) -> Trajectory:
        tests = MarkerTimes(np.full(len(times), marker_index), times)
        means = self.untempered.compute_means(_get_age(patient), tests)
        return Trajectory(means, np.sqrt(self.untempered.compute_variances(tests)))

    @override
    def standardize_results(self, patient: PatientData) -> Floats:
        return self.untempered.compute_innovations(_get_age(patient), patient.tests, patient.values)[0]

    @override
    def apply_transform(self, marker_index: int, value: float) -> float:
        curve = self.transforms.get(self.markers[marker_index].name)
        return value if curve is None else interpolate_linear(value, curve.x, curve.y)

    @override
    def apply_inverse_transform(self, marker_index: int, value: float) -> float:
        curve = self.transforms.get(self.markers[marker_index].name)
        return value if curve is None else interpolate_linear(value, curve.y, curve.x)

    def generate_replay_inputs(self) -> list[dict[str, Any]]:
        count = len(self.markers)
        tests = MarkerTimes(np.tile(np.arange(count), 2), np.repeat([0.0, self.follow_up / 2], count))
        return [
            {
                "age": age,
                "markers": tests.markers.tolist(),
                "times": tests.times.tolist(),
                "values": list(
                    map(
                        self.invert_transform,
                        tests.markers.tolist(),
                        self.untempered.compute_means(age, tests)[outcome].tolist(),
                        strict=True,
                    )
                ),
            }
            for outcome, age in enumerate(self.age_range)
        ]

    def compute_replay_values(self, inputs: dict[str, Any]) -> list[float]:
        age, tests = inputs["age"], MarkerTimes(np.array(inputs["markers"]), np.array(inputs["times"]))
        values = self.transform_values(tests, np.array(inputs["values"]))
        distribution = self.discriminant.condition_on_results(
            age, tests, values, MarkerTimes(tests.markers, tests.times + 1)
        )
        return [
            self.compute_prior_log_odds(age),
            0.0 if self.onset is None else float(np.interp(self.follow_up / 2, self.onset.x, self.onset.y)),
            distribution.log_ratio,
            *distribution.discriminability.tolist(),
        ]
