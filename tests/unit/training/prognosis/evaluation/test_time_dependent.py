from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nextmarker.errors import InputError
from nextmarker.stats.survival.censoring import Outcomes, estimate_cumulative_incidence
from nextmarker.stats.survival.time_dependent import (
    compute_calibration_groups,
    compute_pooled_ipa,
    compute_time_dependent_metrics,
)
from nextmarker_training.prognosis.evaluation.landmarking import LandmarkRegression
from tests.support.joint import simulate_forward_cohort

EVIDENCE = Path(__file__).with_name("evidence")
SAMPLE = pd.read_csv(EVIDENCE / "predictions.csv")
OUTCOMES, RISKS = Outcomes(SAMPLE["time"].to_numpy(), SAMPLE["status"].to_numpy()), SAMPLE["risk"].to_numpy()
REFERENCE = pd.read_csv(EVIDENCE / "risk_regression.txt", sep=r"\s+", comment="#", index_col="end_time")


@pytest.mark.parametrize("end_time", [1.1, 3.1, 5.1])
def test_metrics_match_risk_regression(end_time):
    metrics, expected = compute_time_dependent_metrics(OUTCOMES, RISKS, end_time), REFERENCE.loc[end_time]
    assert [getattr(metrics, name) for name in expected.index] == pytest.approx(expected.tolist(), abs=1e-8)


def test_censoring_at_the_end_time_keeps_the_controls():
    outcomes = Outcomes(np.array([1.0, 2, 3, 3]), np.array([1, 2, 0, 0]))
    metrics = compute_time_dependent_metrics(outcomes, np.array([0.5, 0.5, 0.1, 0.9]), 3)
    assert metrics.observed_risk == 0.25
    assert metrics.auc == pytest.approx(0.5)
    assert metrics.brier == pytest.approx((0.25 + 0.25 + 0.01 + 0.81) / 4)
    assert estimate_cumulative_incidence(outcomes, 3, cause=2) == 0.25


def test_undefined_metrics_are_nan_and_left_out_of_the_pooled_ipa():
    without_cases, past_follow_up, defined, later = (
        compute_time_dependent_metrics(OUTCOMES, RISKS, end_time) for end_time in (0.1, 50, 1.1, 3.1)
    )
    assert np.isnan([without_cases.auc, without_cases.ipa, *past_follow_up]).all()
    expected = 1 - REFERENCE["brier"].iloc[:2].sum() / REFERENCE["null_brier"].iloc[:2].sum()
    assert compute_pooled_ipa([past_follow_up, defined, later]) == pytest.approx(expected)


def test_calibration_groups_recover_true_risks_under_censoring():
    rng = np.random.default_rng(0)
    hazards = rng.choice([0.05, 0.2, 0.5], 30_000)
    times = np.column_stack(
        [rng.uniform(0, 6, len(hazards)), rng.exponential(1 / hazards), rng.exponential(10, len(hazards))]
    )
    risks = hazards / (hazards + 0.1) * -np.expm1(-3 * (hazards + 0.1))
    groups = compute_calibration_groups(Outcomes(times.min(axis=1), times.argmin(axis=1)), risks, 3)
    assert [group.observed_risk for group in groups] == pytest.approx(np.unique(risks), abs=0.015)


def test_landmark_regression_beats_the_null_model_on_new_subjects():
    regression = LandmarkRegression(simulate_forward_cohort(400, 0), [0, 2], 3)
    _, at_risk = simulate_forward_cohort(2000, 1).select_landmark(2)
    assert at_risk.results.times.max() == 2
    metrics = compute_time_dependent_metrics(at_risk.outcomes, regression.predict_risks(at_risk, 2), 5)
    assert metrics.ipa > 0.2
    assert metrics.mean_risk == pytest.approx(metrics.observed_risk, abs=0.04)


def test_landmark_regression_rejects_a_window_without_cases():
    with pytest.raises(InputError, match="cases and controls"):
        LandmarkRegression(simulate_forward_cohort(50, 0), [0], 1e-9)
