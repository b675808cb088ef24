"""Estimates and cross-validates the adjustment of a model to a local cohort.

Each marker's offset is its mean residual given the outcome. The slope minimizes the censoring-weighted
log-loss at three landmarks, and the baseline risk then matches the mean risk at the first.
The offsets, the slope and that mean are each shrunk toward the original model's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, logit

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.survival.censoring import Outcomes, compute_censoring_weights
from nextmarker.stats.survival.time_dependent import (
    MIN_RISK,
    compute_pooled_ipa,
    compute_time_dependent_metrics,
)
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.estimation.adjustment import (
    Adjustment,
    Estimate,
    apply_adjustment,
    estimate_hazard_ratios,
    estimate_marker_offsets,
    shrink_estimate,
)
from nextmarker_training.prognosis.estimation.prediction import get_outcomes, predict_risks, select_results

FOLD_COUNT = 5
MIN_CASE_COUNT = 10
# The end time is at most this quantile of the local follow-up, which bounds the censoring weights.
FOLLOW_UP_QUANTILE = 0.9
MAX_ITERATIONS = 25
STEP_TOLERANCE = 1e-3
DIFFERENCE_STEP = 1e-4
# The precision of a weak normal prior, which keeps the estimates finite under separation.
RIDGE_PRECISION = 0.75
MAX_BASELINE_SHIFT = 10.0


class Landmark(NamedTuple):
    subject_indices: Integers
    """Of the subjects at risk."""
    cohort: Cohort | SurvivalCohort
    """Those subjects, with their results up to the landmark."""
    confirmed_at: float
    outcomes: Outcomes


class Observations(NamedTuple):
    """One element per subject and landmark."""

    subject_indices: Integers
    is_case: NDArray[np.bool_]
    weights: Floats
    """Inverse probabilities of censoring."""


@dataclass(frozen=True)
class RecalibrationProblem:
    model: PrognosisModel
    cohort: Cohort | SurvivalCohort
    """Aligned with `model`."""
    outcomes: Outcomes
    end_time: float
    uses_confirmations: bool
    """If false, every subject is scored at every landmark, since the onsets are unknown."""

    def select_subjects(self, mask: NDArray[np.bool_]) -> RecalibrationProblem:
        cohort, outcomes = self.cohort.take(mask), self.outcomes.select_subjects(mask)
        return RecalibrationProblem(self.model, cohort, outcomes, self.end_time, self.uses_confirmations)

    def build_landmarks(self) -> list[Landmark]:
        landmarks, last_time = [], min(self.model.schedule.decide_by, 2 * self.end_time / 3)
        for time in (0.0, last_time / 2, last_time):
            confirmed_at = time * self.uses_confirmations
            is_at_risk = self.outcomes.times > confirmed_at
            cohort = select_results(self.model, self.cohort.take(is_at_risk), time)
            outcomes = self.outcomes.select_subjects(is_at_risk)
            landmarks.append(Landmark(np.flatnonzero(is_at_risk), cohort, confirmed_at, outcomes))
        return landmarks

    def predict_event_risks(self, model: PrognosisModel, landmarks: Sequence[Landmark]) -> list[Floats]:
        return [
            predict_risks(model, landmark.cohort, landmark.confirmed_at, [self.end_time])[0][:, 0]
            for landmark in landmarks
        ]


def build_problem(
    model: PrognosisModel, cohort: Cohort | SurvivalCohort, cohort_horizon: float | None
) -> RecalibrationProblem:
    """Raises InputError if `cohort` cannot show the outcome that `model` predicts."""
    end_time, uses_confirmations = model.horizon or model.follow_up, model.onset_source == "cohort"
    if isinstance(cohort, Cohort):
        if model.has_risk_curve:
            raise InputError("Recalibrating a joint model needs `event_time` and `status`.", "event_time")
        if None not in (model.horizon, cohort_horizon) and model.horizon != cohort_horizon:
            raise InputError(
                f"The cohort's `horizon` is {cohort_horizon:g} years; expected the model's, {end_time:g}.",
                "horizon",
            )
        outcomes = Outcomes(np.fmin(cohort.onsets, end_time), cohort.outcomes)
        uses_confirmations &= bool(np.isfinite(cohort.onsets[cohort.outcomes == 1]).all())
    else:
        if model.horizon is None:
            raise InputError("The model has no horizon, so the cohort needs an `outcome` column.", "outcome")
        outcomes = get_outcomes(cohort)
        follow_up = float(np.quantile(outcomes.times, FOLLOW_UP_QUANTILE))
        if follow_up < end_time and not model.has_risk_curve:
            raise InputError(
                f"Under {1 - FOLLOW_UP_QUANTILE:.0%} of the subjects were followed to the model's horizon, "
                f"{end_time:g} years. Only a joint model can be recalibrated on a shorter follow-up.",
                "event_time",
            )
        end_time = min(end_time, follow_up)
    is_case = outcomes.find_cases(end_time)
    case_count, control_count = int(is_case.sum()), int((~is_case & (outcomes.times >= end_time)).sum())
    if min(case_count, control_count) < MIN_CASE_COUNT:
        raise InputError(
            f"Too few subjects to recalibrate: {case_count} have the event by {end_time:.3g} years and "
            f"{control_count} are free of it then; at least {MIN_CASE_COUNT} of each are needed."
        )
    return RecalibrationProblem(model, cohort, outcomes, end_time, uses_confirmations)


def estimate_adjustment(problem: RecalibrationProblem) -> Adjustment:
    model, landmarks = problem.model, problem.build_landmarks()
    hazards = estimate_hazard_ratios(model, problem.cohort, problem.outcomes)
    offsets = estimate_marker_offsets(
        apply_adjustment(model, hazards), problem.cohort, problem.outcomes, problem.end_time
    )
    adjustment = hazards._replace(marker_offsets=offsets)
    observations = _pool_observations(landmarks, problem.end_time)

    def predict_pooled_risks(
        baseline: float, log_slope: float, selected: list[Landmark] = landmarks
    ) -> Floats:
        trial = adjustment._replace(baseline=Estimate(baseline), log_slope=Estimate(log_slope))
        return np.concatenate(problem.predict_event_risks(apply_adjustment(model, trial), selected))

    baseline, log_slope = _minimize_log_loss(
        predict_pooled_risks, [hazards.baseline.value, 0.0], observations
    )
    target_risk = _estimate_mean_risk(
        _pool_observations(landmarks[:1], problem.end_time),
        original_risks=problem.predict_event_risks(model, landmarks[:1])[0],
        fitted_risks=predict_pooled_risks(baseline.value, log_slope.value, landmarks[:1]),
    )
    log_slope = shrink_estimate(log_slope)

    def compute_excess(value: float) -> float:
        return float(predict_pooled_risks(value, log_slope.value, landmarks[:1]).mean()) - target_risk

    if not compute_excess(-MAX_BASELINE_SHIFT) < 0 < compute_excess(MAX_BASELINE_SHIFT):
        raise InputError("No baseline risk fits this cohort. Check its outcome codes and its markers' units.")
    value = brentq(compute_excess, -MAX_BASELINE_SHIFT, MAX_BASELINE_SHIFT, xtol=STEP_TOLERANCE)
    return adjustment._replace(baseline=Estimate(value, baseline.variance), log_slope=log_slope)


def _pool_observations(landmarks: Sequence[Landmark], end_time: float) -> Observations:
    return Observations(
        np.concatenate([landmark.subject_indices for landmark in landmarks]),
        np.concatenate([landmark.outcomes.find_cases(end_time) for landmark in landmarks]),
        np.concatenate([compute_censoring_weights(landmark.outcomes, end_time) for landmark in landmarks]),
    )


def _estimate_mean_risk(observations: Observations, *, original_risks: Floats, fitted_risks: Floats) -> float:
    """The observed mean risk, shrunk on the log-odds scale toward the original model's.

    Shrinking the baseline parameter instead would leave the mean wherever the offsets and slope move it.
    """
    _, is_case, weights = observations
    observed_risk, original_log_odds = np.average(is_case, weights=weights), logit(original_risks.mean())
    residuals = weights * (is_case - fitted_risks) / weights.sum()
    variance = residuals @ residuals / (observed_risk * (1 - observed_risk)) ** 2
    difference = shrink_estimate(Estimate(logit(observed_risk) - original_log_odds, variance), math.inf)
    return float(expit(original_log_odds + difference.value))


def _minimize_log_loss(
    predict_pooled_risks: Callable[..., Floats], start: list[float], observations: Observations
) -> list[Estimate]:
    """By Gauss-Newton steps. Variances are sandwich estimates, since a subject recurs at each landmark."""
    subject_indices, is_case, weights = observations
    point, identity = np.array(start), np.eye(len(start))
    for _ in range(MAX_ITERATIONS):
        points = [point, *(point + DIFFERENCE_STEP * identity)]
        risks = np.array([predict_pooled_risks(*trial) for trial in points]).clip(MIN_RISK, 1 - MIN_RISK)
        jacobian = (logit(risks[1:]) - logit(risks[0])) / DIFFERENCE_STEP
        scores = jacobian * weights * (is_case - risks[0])
        information = jacobian * weights * risks[0] * (1 - risks[0]) @ jacobian.T
        inverse = np.linalg.inv(information + RIDGE_PRECISION * identity)
        step = inverse @ (scores.sum(axis=1) - RIDGE_PRECISION * point)
        point += step / max(1, abs(step).max())
        if abs(step).max() < STEP_TOLERANCE:
            break
    influences = np.array([np.bincount(subject_indices, row) for row in inverse @ scores])
    variances = (influences**2).sum(axis=1) + RIDGE_PRECISION * (inverse**2).sum(axis=1)
    return list(map(Estimate, point.tolist(), variances.tolist(), strict=True))


def cross_validate_adjustment(problem: RecalibrationProblem, seed: int) -> dict[str, dict[str, float]]:
    """The metrics `before` recalibration, and `after` it on subjects held out of it."""
    folds = assign_folds(problem.outcomes.find_cases(problem.end_time), FOLD_COUNT, seed)
    landmarks = problem.build_landmarks()
    before = problem.predict_event_risks(problem.model, landmarks)
    after = [np.empty_like(risks) for risks in before]
    for fold in range(FOLD_COUNT):
        model = apply_adjustment(problem.model, estimate_adjustment(problem.select_subjects(folds != fold)))
        fold_risks = problem.predict_event_risks(model, landmarks)
        for landmark, pooled_risks, risks in zip(landmarks, after, fold_risks, strict=True):
            np.copyto(pooled_risks, risks, where=folds[landmark.subject_indices] == fold)
    return {
        "before": compute_metrics(landmarks, before, problem.end_time),
        "after": compute_metrics(landmarks, after, problem.end_time),
    }


def compute_metrics(
    landmarks: Sequence[Landmark], risks: Sequence[Floats], end_time: float
) -> dict[str, float]:
    """`ipa` is pooled over the landmarks, and the others are at baseline. Undefined ones are NaN."""
    metrics = [
        compute_time_dependent_metrics(landmark.outcomes, landmark_risks, end_time)
        for landmark, landmark_risks in zip(landmarks, risks, strict=True)
    ]
    names = ("observed_risk", "mean_risk", "calibration_slope", "auc", "brier")
    return {name: getattr(metrics[0], name) for name in names} | {"ipa": compute_pooled_ipa(metrics)}
