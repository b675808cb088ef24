"""The time-to-event prognosis model: risk at any horizon, with a competing event and covariates."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, cast, override

import numpy as np
from scipy.linalg import solve_triangular

from nextmarker.clinical.prognosis.model import (
    SETTLED_LOG_ODDS,
    Attribution,
    Outliers,
    PatientData,
    PrognosisModel,
    RiskCurve,
    Trajectory,
)
from nextmarker.clinical.prognosis.notices import MAX_SEPARATION_P_VALUE, compute_equality_p_value
from nextmarker.stats.arrays import EMPTY_MARKER_TIMES, Floats, MarkerTimes
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.interpolation import interpolate_linear
from nextmarker.stats.joint import explanation
from nextmarker.stats.joint.model import JointModel
from nextmarker.stats.joint.posterior import PatientPosterior
from nextmarker.stats.joint.prediction import build_prediction, compute_prior_log_odds, summarize_classes
from nextmarker.stats.joint.states import normalize_log_weights
from nextmarker.stats.mixed_model import diagnostics
from nextmarker.stats.onset import OnsetSource


class JointPrognosisModel(PrognosisModel):
    """`follow_up` is the 95% quantile of the cohort's event times."""

    variant: Literal["joint"] = "joint"
    horizon: float
    parameters: JointModel
    """Its covariate columns are age, unless `age_range` is None, and then `covariates`."""

    @property
    @override
    def onset_source(self) -> OnsetSource:
        return "cohort"

    @property
    @override
    def has_risk_curve(self) -> bool:
        return True

    @property
    @override
    def has_competing_event(self) -> bool:
        return self.parameters.hazards.has_competing_event

    @cached_property
    @override
    def has_separation(self) -> bool:
        coefficients = self.parameters.coefficients
        indices = np.arange(coefficients.size).reshape(coefficients.shape)[:, -2:].ravel()
        # The shifts per unit of score, against a vector of zeros without sampling error.
        estimates = np.concatenate([np.zeros(len(indices)), coefficients.ravel()[indices]])
        covariance = np.pad(
            self.parameters.coefficient_covariance[np.ix_(indices, indices)], (len(indices), 0)
        )
        return compute_equality_p_value(estimates, covariance) <= MAX_SEPARATION_P_VALUE

    @cached_property
    def _transform_knots(self) -> list[tuple[list[float], list[float]]]:
        return [(transform.x.tolist(), transform.y.tolist()) for transform in self.parameters.transforms]

    @cached_property
    def _site_log_hazard_ratios(self) -> dict[float, float]:
        """A cache by site prior, of which a site's config holds one."""
        return {}

    def _encode_covariates(self, patient: PatientData) -> Floats:
        values = patient.covariates
        ages = [] if self.age_range is None else [values.get("age", math.nan)]
        codes = [
            covariate.encode_value(values[covariate.name]) if covariate.name in values else math.nan
            for covariate in self.covariates
        ]
        return np.array([*ages, *codes], float)

    def _find_log_hazard_ratio(self, patient: PatientData, covariates: Floats) -> float | None:
        if patient.prior is not None:
            end_time = patient.origin + self.horizon
            return self.parameters.solve_log_hazard_ratio(covariates, patient.prior, patient.origin, end_time)
        if patient.site_prior is None:
            return None
        if patient.site_prior not in self._site_log_hazard_ratios:
            log_ratio = self.parameters.solve_population_log_hazard_ratio(patient.site_prior, self.horizon)
            self._site_log_hazard_ratios[patient.site_prior] = log_ratio
        return self._site_log_hazard_ratios[patient.site_prior]

    def _compute_posterior(
        self, patient: PatientData, candidates: MarkerTimes | None = None
    ) -> PatientPosterior:
        """Cached on `patient`, which is mutable, since one assessment needs the posterior several times."""
        covariates = self._encode_covariates(patient)
        # The cached posterior references `parameters`, so that its id cannot be reused.
        key = (
            id(self.parameters),
            self.horizon,
            [array.tobytes() for array in (covariates, *patient.tests, patient.values)],
            (patient.confirmed_at, patient.now, patient.prior, patient.site_prior, patient.origin),
        )
        if (cached := patient.posterior_cache) is not None and cached[0] == key:
            return cast(PatientPosterior, cached[1])
        posterior = PatientPosterior(
            self.parameters,
            covariates,
            *patient.tests,
            patient.values,
            confirmed_at=max(patient.confirmed_at, patient.origin),
            now=patient.now,
            log_hazard_ratio=self._find_log_hazard_ratio(patient, covariates),
            are_values_transformed=True,
            candidates=candidates,
        )
        patient.posterior_cache = key, posterior
        return posterior

    @override
    def predict_prior(self, patient: PatientData) -> float:
        return compute_prior_log_odds(
            self._compute_posterior(patient), patient.origin, patient.origin + self.horizon
        )

    @override
    def predict_risk(self, patient: PatientData) -> float:
        if self.is_settled(patient):
            return SETTLED_LOG_ODDS
        posterior = self._compute_posterior(patient)
        return summarize_classes(
            posterior.states, posterior.log_weights, patient.origin + self.horizon
        ).log_odds

    @override
    def predict_candidates(self, patient: PatientData, candidates: MarkerTimes) -> Prediction:
        prediction = build_prediction(
            self._compute_posterior(patient, candidates), candidates, patient.origin + self.horizon
        )
        return replace(prediction, log_odds=SETTLED_LOG_ODDS) if self.is_settled(patient) else prediction

    @override
    def predict_risk_curve(
        self, patient: PatientData, end_times: Floats, *, intervals: bool = True
    ) -> RiskCurve:
        posterior = self._compute_posterior(patient)
        event, competing = posterior.compute_risks(end_times)
        lower, upper = event.copy(), event.copy()
        if intervals and (is_open := event > 0).any():
            lower[is_open], upper[is_open] = explanation.compute_risk_intervals(posterior, end_times[is_open])
        return RiskCurve(event, competing, lower, upper)

    @override
    def explain_prediction(self, patient: PatientData, confirmations: list[float]) -> Attribution:
        end_time = patient.origin + self.horizon
        steps = explanation.compute_contributions(
            self._compute_posterior(patient), end_time, patient.origin, np.array(confirmations), patient.now
        )
        changes = dict(zip(self.covariate_names, steps.covariates.tolist(), strict=True))
        prior_log_odds = steps.baseline
        if patient.prior is not None:
            prior_log_odds, changes = prior_log_odds + sum(changes.values()), {}
        curve = self.predict_risk_curve(patient, np.array([end_time]))
        return Attribution(
            prior_log_odds,
            steps.results,
            steps.confirmations,
            (float(curve.lower[0]), float(curve.upper[0])),
            covariates={name: change for name, change in changes.items() if name in patient.covariates},
            survival=steps.survival,
        )

    @override
    def find_outliers(self, patient: PatientData, prediction: Prediction) -> Outliers:
        """The most extreme result is removed before the next search, since it inflates the later scores."""
        result_count, misfit = len(patient.values), prediction.distribution.misfit
        if not diagnostics.may_have_outliers(result_count, misfit):
            return Outliers([], False)
        result_threshold, patient_threshold = diagnostics.compute_outlier_thresholds(result_count)
        remaining, outlier_indices, subset = list(range(result_count)), list[int](), patient
        while remaining and len(outlier_indices) < diagnostics.MAX_OUTLIERS:
            scores = explanation.compute_outlier_scores(self._compute_posterior(subset))
            if scores.max() ** 2 <= result_threshold:
                break
            outlier_indices.append(remaining.pop(int(scores.argmax())))
            subset = replace(patient, tests=patient.tests.take(remaining), values=patient.values[remaining])
        return Outliers(sorted(outlier_indices), misfit > patient_threshold)

    def _compute_class_moments(self, patient: PatientData, tests: MarkerTimes) -> tuple[Floats, Floats]:
        """The means, (class, test), and covariances, (class, test, test), before any result."""
        untested = replace(patient, tests=EMPTY_MARKER_TIMES, values=np.empty(0), confirmed_at=0.0, now=0.0)
        prior = self._compute_posterior(untested)
        classes = summarize_classes(prior.states, prior.log_weights, patient.origin + self.horizon)
        score_variances = normalize_log_weights(classes.log_weights) @ prior.states.scores**2
        score_variances = (score_variances - classes.mean_scores**2).clip(0)
        means, shifts, covariance = prior.predict_candidates(*tests)
        return (
            means + np.outer(classes.mean_scores, shifts),
            self.parameters.tempering * covariance
            + np.multiply.outer(score_variances, np.outer(shifts, shifts)),
        )

    @override
    def predict_trajectory(self, patient: PatientData, marker_index: int, times: Floats) -> Trajectory:
        means, covariances = self._compute_class_moments(
            patient, MarkerTimes(np.full(len(times), marker_index), times)
        )
        return Trajectory(means, np.sqrt(covariances.diagonal(axis1=1, axis2=2)))

    @override
    def standardize_results(self, patient: PatientData) -> Floats:
        means, covariances = self._compute_class_moments(patient, patient.tests)
        factors = np.linalg.cholesky(covariances)
        return np.array([solve_triangular(factors[z], patient.values - means[z], lower=True) for z in (0, 1)])

    @override
    def apply_transform(self, marker_index: int, value: float) -> float:
        return interpolate_linear(value, *self._transform_knots[marker_index])

    @override
    def apply_inverse_transform(self, marker_index: int, value: float) -> float:
        x, y = self._transform_knots[marker_index]
        return interpolate_linear(value, y, x)

    @override
    def find_origin(self, confirmation_times: list[float]) -> float:
        origin = 0.0
        for time in sorted(confirmation_times):
            if self.schedule.has_ended(time, origin) and self.supports_time(time + self.horizon):
                origin = time
        return origin

    @override
    def generate_replay_inputs(self) -> list[dict[str, Any]]:
        count = len(self.markers)
        markers, times = (
            np.tile(np.arange(count), 2).tolist(),
            np.repeat([0.0, self.horizon / 2], count).tolist(),
        )
        means = self.parameters.encoder.means[
            self.parameters.encoder.column_sources.searchsorted(np.arange(len(self.covariate_names)))
        ].tolist()
        typical: dict[str, float | str] = dict(zip(self.covariate_names, means, strict=True))
        typical |= {covariate.name: covariate.levels[-1] for covariate in self.covariates if covariate.levels}
        typical |= {} if self.age_range is None else {"age": self.age_range[1]}
        return [
            {
                "covariates": covariates,
                "markers": markers,
                "times": times,
                "values": [self.invert_transform(marker, score) for marker in markers],
            }
            for covariates, score in (({}, -0.5), (typical, 0.5))
        ]

    @override
    def compute_replay_values(self, inputs: dict[str, Any]) -> list[float]:
        tests = MarkerTimes(np.array(inputs["markers"]), np.array(inputs["times"]))
        values = self.transform_values(tests, np.array(inputs["values"]))
        patient = PatientData(inputs["covariates"], tests, values, self.horizon / 4, self.horizon / 2)
        prediction = self.predict_candidates(
            patient, MarkerTimes(tests.markers, tests.times + self.horizon / 2)
        )
        curve = self.predict_risk_curve(patient, np.array([self.horizon, self.follow_up]))
        return [
            prediction.log_odds,
            *prediction.distribution.discriminability.tolist(),
            *np.ravel(curve).tolist(),
        ]
