"""Accuracy of predicted risks under censoring and a competing event, by inverse probability of censoring.

A case has the event by the end time. Everyone else is a control, those with the competing event included.
At a landmark, pass only the subjects still at risk.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from nextmarker.stats.arrays import Floats
from nextmarker.stats.survival.censoring import (
    Outcomes,
    compute_censoring_weights,
    estimate_cumulative_incidence,
)

MIN_RISK = 1e-6


class TimeDependentMetrics(NamedTuple):
    """A metric that the sample cannot define, such as the AUC without a case, is NaN."""

    auc: float
    brier: float
    null_brier: float
    """Of `observed_risk` as everyone's prediction."""
    ipa: float
    mean_risk: float
    observed_risk: float
    """Aalen-Johansen."""
    calibration_slope: float
    """Of the weighted logistic regression of the outcome on the predicted log-odds."""


class CalibrationGroup(NamedTuple):
    subject_count: int
    mean_risk: float
    observed_risk: float


def _compute_auc(risks: Floats, case_weights: Floats, control_weights: Floats) -> float:
    """Tied risks count half."""
    _, ranks = np.unique(risks, return_inverse=True)
    cases, controls = np.bincount(ranks, case_weights), np.bincount(ranks, control_weights)
    return float(cases @ (controls.cumsum() - controls / 2) / (cases.sum() * controls.sum()))


def _fit_calibration_slope(risks: Floats, is_case: np.ndarray, weights: Floats) -> float:
    log_odds = logit(risks.clip(MIN_RISK, 1 - MIN_RISK))
    cases, controls = log_odds[is_case], log_odds[~is_case & (weights > 0)]
    if cases.min() >= controls.max() or cases.max() <= controls.min():
        return np.nan
    centred = log_odds - log_odds.mean()
    moments = weights * np.array([np.ones(len(risks)), centred, centred * centred])
    targets, intercept, slope = moments[:2].dot(is_case), 0.0, 0.0
    # Newton's method written out: this runs in every bootstrap replicate.
    for _ in range(50):
        fitted = expit(intercept + slope * centred)
        by_intercept, by_slope = (targets - moments[:2].dot(fitted)).tolist()
        total, first_moment, second_moment = moments.dot(fitted - fitted * fitted).tolist()
        determinant = total * second_moment - first_moment * first_moment
        if determinant <= 0:
            break
        intercept_step = (second_moment * by_intercept - first_moment * by_slope) / determinant
        slope_step = (total * by_slope - first_moment * by_intercept) / determinant
        intercept, slope = intercept + intercept_step, slope + slope_step
        if max(abs(intercept_step), abs(slope_step)) < 1e-8:
            return slope
    return np.nan


def compute_time_dependent_metrics(
    outcomes: Outcomes, risks: Floats, end_time: float
) -> TimeDependentMetrics:
    """`risks` are the predicted cumulative incidences of the event by `end_time`, in years since baseline."""
    weights, is_case = compute_censoring_weights(outcomes, end_time), outcomes.find_cases(end_time)
    # Without a subject followed up to `end_time`, the weights cannot stand in for the censored.
    if not len(risks) or abs(weights.mean() - 1) > 1e-5:
        return TimeDependentMetrics(*[np.nan] * len(TimeDependentMetrics._fields))
    observed_risk = float(weights.dot(is_case)) / len(risks)
    brier, null_brier = (
        float(weights.dot((is_case - risk) ** 2)) / len(risks) for risk in (risks, observed_risk)
    )
    has_both = is_case.any() and (weights[~is_case] > 0).any()
    return TimeDependentMetrics(
        auc=_compute_auc(risks, weights * is_case, weights * ~is_case) if has_both else np.nan,
        brier=brier,
        null_brier=null_brier,
        ipa=1 - brier / null_brier if has_both else np.nan,
        mean_risk=float(risks.mean()),
        observed_risk=observed_risk,
        calibration_slope=_fit_calibration_slope(risks, is_case, weights) if has_both else np.nan,
    )


def compute_pooled_ipa(metrics: Iterable[TimeDependentMetrics]) -> float:
    """With both Brier scores summed over the landmarks at which they are defined."""
    scores = np.array([(landmark.brier, landmark.null_brier) for landmark in metrics]).reshape(-1, 2)
    brier, null_brier = np.nansum(scores, axis=0)
    return float(1 - brier / null_brier) if null_brier > 0 else np.nan


def compute_calibration_groups(
    outcomes: Outcomes, risks: Floats, end_time: float, group_count: int = 10
) -> list[CalibrationGroup]:
    """By quantile of predicted risk, with Aalen-Johansen in each group. Tied risks share a group."""
    groups = np.searchsorted(np.quantile(risks, np.linspace(0, 1, group_count + 1)[1:-1]), risks)
    return [
        CalibrationGroup(
            int(members.sum()),
            float(risks[members].mean()),
            estimate_cumulative_incidence(outcomes.select_subjects(members), end_time),
        )
        for members in (groups == group for group in np.unique(groups))
    ]
