"""Calibration and discrimination among a site's patients, allowing for censoring."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from nextmarker.clinical.prognosis.marker_drift import select_results
from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.costs import compute_probability
from nextmarker.stats.drift import Estimate
from nextmarker.stats.survival.censoring import CENSORED, Outcomes
from nextmarker.stats.survival.standard_errors import compute_auc_se, compute_calibration_error_se
from nextmarker.stats.survival.time_dependent import (
    compute_calibration_groups,
    compute_time_dependent_metrics,
)

# Predictions use the results up to this time, for the patients still at risk then.
LANDMARK_YEARS = 0.25
INTERIM_YEARS = (1.0, 2.0)
MIN_EVENTS = MIN_CONTROLS = 10
MIN_GROUP_SIZE, MAX_GROUPS = 30, 5
CALIBRATION_TOLERANCE = 0.05
FAMILY_ALPHA = 0.025
AGE_THRESHOLD = 75
ALL_PATIENTS = "all"
DEATH = 2
Z_95 = float(ndtri(0.975))


class FollowedPatient(NamedTuple):
    data: PatientData
    event_time: float
    status: int
    subgroups: list[str]


@dataclass(frozen=True)
class RiskGroup:
    patients: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class PerformanceMetrics:
    """Intervals are 95%. `observed` is the Aalen-Johansen estimate."""

    predicted: float
    observed: float
    observed_lower: float
    observed_upper: float
    auc: float
    auc_lower: float
    auc_upper: float
    brier: float
    calibration_slope: float | None
    risk_groups: list[RiskGroup]


@dataclass(frozen=True)
class SubgroupPerformance:
    """Of the risk of dementia by `years` after the baseline. `metrics` is null where there are `too_few`."""

    subgroup: str
    years: float
    patients: int
    events: int
    followed: int
    """Patients still under follow-up, without dementia, at `years`."""
    too_few: bool
    miscalibrated: bool
    metrics: PerformanceMetrics | None


def list_subgroups(model: PrognosisModel, age: float, covariates: dict[str, float | str]) -> list[str]:
    names = dict.fromkeys(["sex", *(covariate.name for covariate in model.covariates if covariate.levels)])
    return [
        f"age under {AGE_THRESHOLD}" if age < AGE_THRESHOLD else f"age {AGE_THRESHOLD} or over",
        *(f"{name} {covariates[name]}".lower() for name in names if name in covariates),
    ]


def compute_site_performance(
    model: PrognosisModel, patients: Sequence[FollowedPatient]
) -> list[SubgroupPerformance]:
    """Empty for a model without a horizon, whose probability refers to no date."""
    if model.horizon is None:
        return []
    patients = [patient for patient in patients if patient.event_time > LANDMARK_YEARS]
    interim_years = [years for years in INTERIM_YEARS if years < model.horizon and model.has_risk_curve]
    end_times = np.array([*interim_years, model.horizon])
    risks = np.array([_predict_risks(model, patient.data, end_times) for patient in patients])
    statuses = np.array([patient.status for patient in patients], np.intp)
    if not model.has_competing_event:  # Its risk is that among the patients who survive.
        statuses[statuses == DEATH] = CENSORED
    outcomes = Outcomes(np.array([patient.event_time for patient in patients]), statuses)
    masks = {ALL_PATIENTS: np.ones(len(patients), bool)} | {
        name: np.array([name in patient.subgroups for patient in patients])
        for name in sorted({name for patient in patients for name in patient.subgroups})
    }
    critical_value = float(ndtri(1 - FAMILY_ALPHA / (2 * len(masks) * len(end_times))))
    return [
        _evaluate_subgroup(name, outcomes.select_subjects(mask), end_risks[mask], end_time, critical_value)
        for end_time, end_risks in zip(end_times.tolist(), risks.reshape(-1, len(end_times)).T, strict=True)
        for name, mask in masks.items()
    ]


def _predict_risks(model: PrognosisModel, patient: PatientData, end_times: Floats) -> Floats:
    patient = select_results(patient, np.flatnonzero(patient.tests.times <= LANDMARK_YEARS), LANDMARK_YEARS)
    curve = model.predict_risk_curve(patient, end_times, intervals=False)
    return np.array([compute_probability(model.predict_risk(patient))]) if curve is None else curve.event


def _evaluate_subgroup(
    name: str, outcomes: Outcomes, risks: Floats, end_time: float, critical_value: float
) -> SubgroupPerformance:
    is_case = outcomes.find_cases(end_time)
    event_count, followed_count = int(is_case.sum()), int((~is_case & (outcomes.times >= end_time)).sum())
    counts = name, end_time, len(risks), event_count, followed_count
    if event_count < MIN_EVENTS or followed_count < MIN_CONTROLS:
        return SubgroupPerformance(*counts, too_few=True, miscalibrated=False, metrics=None)
    metrics = compute_time_dependent_metrics(outcomes, risks, end_time)
    error = metrics.observed_risk - metrics.mean_risk
    margin = critical_value * compute_calibration_error_se(outcomes, risks, end_time)
    observed_se = compute_calibration_error_se(outcomes, np.zeros(len(risks)), end_time)
    group_count = min(max(len(risks) // MIN_GROUP_SIZE, 1), MAX_GROUPS)
    return SubgroupPerformance(
        *counts,
        too_few=False,
        miscalibrated=Estimate(error, error - margin, error + margin).exceeds_tolerance(
            CALIBRATION_TOLERANCE
        ),
        metrics=PerformanceMetrics(
            metrics.mean_risk,
            *_build_interval(metrics.observed_risk, observed_se),
            *_build_interval(metrics.auc, compute_auc_se(outcomes, risks, end_time)),
            metrics.brier,
            None if math.isnan(metrics.calibration_slope) else metrics.calibration_slope,
            [
                RiskGroup(*group)
                for group in compute_calibration_groups(outcomes, risks, end_time, group_count)
            ],
        ),
    )


def _build_interval(proportion: float, standard_error: float) -> Estimate:
    """On the logit scale, so that the limits stay within [0, 1]."""
    if not 0 < proportion < 1:
        return Estimate(proportion, proportion, proportion)
    margin = Z_95 * standard_error / (proportion * (1 - proportion))
    return Estimate(proportion, *(float(expit(logit(proportion) + sign * margin)) for sign in (-1, 1)))
