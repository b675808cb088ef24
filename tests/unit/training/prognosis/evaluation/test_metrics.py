import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk

from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.evaluation.bootstrap import Bootstrap
from nextmarker_training.prognosis.evaluation.calibration import (
    compute_calibration_bins,
    compute_net_benefit,
    estimate_calibration_slope,
)
from nextmarker_training.prognosis.evaluation.metrics import SubjectScores, compute_marker_usage
from nextmarker_training.prognosis.evaluation.workups import Workups
from tests.support.evaluation import build_test_design


def simulate_workups(cohort, seed):
    rng = np.random.default_rng(seed)
    log_odds = (cohort.outcomes - 0.5 + rng.normal(size=len(cohort.subjects))).round()  # With ties.
    taken, end_times = rng.random(len(cohort.values)) < 0.1, np.zeros(len(log_odds))
    np.maximum.at(end_times, cohort.subject_indices[taken], cohort.tests.times[taken])
    return Workups(taken, log_odds, log_odds >= 0, end_times, np.zeros(len(log_odds), bool))


@given(st.lists(st.integers(0, 2), min_size=2, max_size=80), st.integers(2, 20), st.integers(0, 99))
def test_folds_are_balanced_in_size_and_in_every_class(classes, count, seed):
    classes = np.array(classes)
    folds = assign_folds(classes, count, seed)
    for members in (folds, *(folds[classes == label] for label in set(classes))):
        assert np.ptp(np.bincount(members, minlength=count)) <= 1


def test_folds_follow_the_seed():
    first, again, second = (assign_folds(np.arange(50) % 2, 5, seed).tolist() for seed in (0, 0, 1))
    assert first == again != second


@pytest.mark.parametrize("resampled", [False, True])
def test_metrics_match_scikit_learn_and_a_plain_count(demo, resampled):
    cohort, _ = demo
    decision_costs, workups = (
        build_test_design(*demo, sweep=True).settings["false negative x 3"],
        simulate_workups(cohort, 0),
    )
    count = len(cohort.subjects)
    indices = np.random.default_rng(0).integers(count, size=count) if resampled else np.arange(count)
    truth, called, probabilities = (
        cohort.outcomes[indices],
        workups.converter[indices],
        workups.probabilities[indices],
    )
    tests = [cohort.tests.take(workups.taken & (cohort.subject_indices == subject)) for subject in indices]
    delay = np.mean([max(taken.times, default=0) for taken in tests])
    measurement_cost = np.mean([decision_costs.prices[taken.markers].sum() for taken in tests]) + 2 * delay
    (_, false_positives), (false_negatives, _) = sk.confusion_matrix(truth, called)

    actual = SubjectScores(cohort, workups, decision_costs).compute_weighted_metrics(
        np.bincount(indices, minlength=count)[None] * 1.0
    )
    assert {name: value.item() for name, value in actual.items()} == pytest.approx(
        {
            "total_cost": measurement_cost + (100 * false_positives + 300 * false_negatives) / count,
            "measurement_cost": measurement_cost,
            "accuracy": sk.accuracy_score(truth, called),
            "sensitivity": sk.recall_score(truth, called),
            "specificity": sk.recall_score(truth, called, pos_label=0),
            "log_loss": sk.log_loss(truth, probabilities),
            "brier": sk.brier_score_loss(truth, probabilities),
            "auc": sk.roc_auc_score(truth, probabilities),
            "measurements": np.mean([len(taken.times) for taken in tests]),
            "share_with_two_measurements": np.mean([len(taken.times) > 1 for taken in tests]),
            "follow_up": delay,
        }
    )


def test_each_markers_use_matches_pandas(demo):
    cohort, _ = demo
    taken = simulate_workups(cohort, 0).taken
    rows = pd.DataFrame(
        {"subject": cohort.subject_indices, "marker": cohort.tests.markers, "time": cohort.tests.times}
    )[taken]
    actual = compute_marker_usage(cohort, taken)
    for marker_index, marker in enumerate(cohort.markers):
        times = rows[rows.marker == marker_index].groupby("subject").time
        expected = [times.size().sum() / 80, times.ngroups / 80, times.min().mean(), times.max().mean()]
        names = ("measurements", "share_measured", "first_time", "last_time")
        assert [actual[f"{name}:{marker.name}"] for name in names] == pytest.approx(expected)


def test_a_paired_interval_is_about_the_normal_one(demo):
    cohort, _ = demo
    first = simulate_workups(cohort, 0)
    second = first._replace(log_odds=first.log_odds + np.random.default_rng(1).normal(0, 0.1, 80))
    scores = {
        name: SubjectScores(cohort, workups, build_test_design(*demo).decision_costs)
        for name, workups in enumerate((first, second))
    }
    bootstrap = Bootstrap(scores, cohort, seed=0)

    differences = (first.probabilities - cohort.outcomes) ** 2 - (second.probabilities - cohort.outcomes) ** 2
    error = differences.std() / np.sqrt(80)
    expected = differences.mean() + np.array([0, -1.96, 1.96]) * error
    assert list(bootstrap.estimate_difference(0, 1, "brier")) == pytest.approx(expected, abs=0.25 * error)
    assert bootstrap.estimate_difference(0, 0, "auc") == (0, 0, 0)


@pytest.mark.parametrize("exaggeration", [0.5, 1, 3])
def test_calibration_finds_how_far_the_log_odds_were_exaggerated(exaggeration):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 1.5, 5000)
    outcomes = (rng.random(5000) < expit(log_odds)).astype(int)
    slope = estimate_calibration_slope(outcomes, exaggeration * log_odds)
    assert slope.lower < 1 / exaggeration < slope.upper < 1.2 * slope.lower
    bins = compute_calibration_bins(outcomes, expit(exaggeration * log_odds))
    assert (np.abs(bins.predicted - bins.observed).max() < 0.06) == (exaggeration == 1)


def test_net_benefit():
    benefit = compute_net_benefit(
        np.array([1, 1, 0, 0, 0]), np.array([0.9, 0.2, 0.5, 0.2, 0.1]), np.array([0.2, 0.5, 0.95])
    )
    assert benefit == pytest.approx([(2 - 2 / 4) / 5, (1 - 1) / 5, 0])
