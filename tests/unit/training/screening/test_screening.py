from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from benchmarks.studies.tables import evaluate_ad_data
from nextmarker.clinical.screening import Estimates
from nextmarker_training.model_selection.tuning import iter_trials
from nextmarker_training.screening.calibration import compute_interval_scores
from nextmarker_training.screening.evaluation import OuterFoldPredictions
from nextmarker_training.screening.fit import ScreeningPlan, fit_screening
from nextmarker_training.screening.ranking import predict_in_threads
from nextmarker_training.study.tabular import ScreeningCosts, TableStudy
from nextmarker_training.tabular.reading import read_measured
from tests.support.models import load_bundled_model
from tests.support.tables import build_dataset


def simulate_dataset(row_count, seed, heteroscedasticity=0, amplitude=1.5):
    """x0 and x1 have sinusoidal effects, so only the constraints keep them monotone. x3 is a category."""
    random = np.random.default_rng(seed)
    rows = random.uniform(-2, 2, (row_count, 4))
    rows[:, 3] = random.integers(3, size=row_count)
    effects = rows[:, :2] + amplitude * np.sin(4 * rows[:, :2])
    noise = np.exp(heteroscedasticity * rows[:, 2]) * random.normal(size=row_count)
    return build_dataset(rows, effects @ [1, -1] + 2 * (rows[:, 3] == 1) + noise, categorical=[3])


@pytest.fixture(scope="module", params=[(0, 0, "conformal", "above"), (0.8, 1.5, "quantile", "below")])
def case(request):
    heteroscedasticity, amplitude, interval, side = request.param
    dataset = simulate_dataset(1000, 0, heteroscedasticity, amplitude)
    dataset.rows[:60, 1] = np.nan
    model = fit_screening(dataset, ScreeningPlan(1, ("x0",), ("X1",), threshold=1, positive=side))
    return model, simulate_dataset(1500, 1, heteroscedasticity, amplitude), interval


NUMBER = st.floats(-3, 3) | st.floats(-1e15, 1e15)
ROW = st.tuples(*[NUMBER | st.just(np.nan)] * 3, st.sampled_from([0, 1, 2, np.nan]))


@given(ROW, st.sampled_from([(0, 1), (1, -1)]), st.lists(NUMBER, min_size=2, max_size=20))
def test_a_constrained_feature_never_moves_the_estimate_the_wrong_way(case, row, constraint, values):
    model, (column, sign) = case[0], constraint
    rows = np.tile(np.array(row, float), (len(values) + 50, 1))
    rows[:, column] = sorted([*values, *np.linspace(-2, 2, 50)])
    estimates = model.predict_estimates(rows)
    assert np.all(sign * np.diff(estimates.estimate) >= 0)
    assert np.all(
        sign * (1 if model.positive == "above" else -1) * np.diff(estimates.probability_positive) >= 0
    )


def test_without_the_constraint_the_same_data_do_move_it_the_wrong_way():
    rows = np.zeros((50, 4))
    rows[:, 0] = np.linspace(-2, 2, 50)
    assert (
        np.diff(
            fit_screening(simulate_dataset(600, 0), ScreeningPlan(1)).predict_estimates(rows).estimate
        ).min()
        < -0.05
    )


@given(ROW)
def test_the_interval_holds_the_estimate(case, row):
    estimate, lower, upper, probability = case[0].predict_estimates(np.array([row], float))
    assert lower <= estimate <= upper
    assert 0 <= probability <= 1


def test_quantile_models_are_kept_only_where_the_spread_varies(case):
    assert case[0].describe_inputs()["interval"] == case[2]


def test_the_quantile_interval_comes_near_the_true_one():
    model, dataset = (
        fit_screening(simulate_dataset(1000, 0, 0.8), ScreeningPlan(1)),
        simulate_dataset(3000, 1, 0.8),
    )
    _, lower, upper, _ = model.predict_estimates(dataset.rows)
    # Normal errors of a known mean and spread score 4.68 standard deviations.
    best = 4.68 * np.exp(0.8 * dataset.rows[:, 2]).mean()
    assert compute_interval_scores(lower, upper, dataset.outcome).mean() < 1.3 * best


@pytest.mark.parametrize("missing_indices", [[], [0], [1], [3], [0, 1, 3]])
def test_coverage_holds_for_any_missing_features(case, missing_indices):
    model, dataset, _ = case
    rows = dataset.rows.copy()
    rows[:, missing_indices] = np.nan
    _, lower, upper, probability = model.predict_estimates(rows)
    assert np.mean((lower <= dataset.outcome) & (dataset.outcome <= upper)) == pytest.approx(0.955, abs=0.035)
    positive = (dataset.outcome >= 1) == (model.positive == "above")
    for third in np.array_split(probability.argsort(), 3):
        assert probability[third].mean() == pytest.approx(positive[third].mean(), abs=0.08)


def test_the_interval_widens_enough_when_correlated_features_are_all_missing():
    random = np.random.default_rng(0)
    shared = random.normal(size=(1000, 1))
    dataset = build_dataset(
        shared + random.normal(0, 0.5, (1000, 8)), shared[:, 0] + random.normal(0, 0.3, 1000)
    )
    _, lower, upper, _ = fit_screening(dataset, ScreeningPlan(1)).predict_estimates(np.full((1, 8), np.nan))
    assert np.mean((lower <= dataset.outcome) & (dataset.outcome <= upper)) == pytest.approx(0.95, abs=0.03)


def test_the_probability_matches_the_normal_truth():
    rows = np.random.default_rng(0).uniform(-2, 2, (2000, 1))
    target = 1e-4 * (rows[:, 0] + np.random.default_rng(1).normal(size=2000)) + 1
    model = fit_screening(build_dataset(rows, target), ScreeningPlan(1, ("x0",), threshold=1))
    test_values = np.linspace(-1.5, 1.5, 7)
    assert model.predict_estimates(test_values[:, None]).probability_positive == pytest.approx(
        norm.cdf(test_values), abs=0.08
    )


def test_the_gaussian_process_beats_random_search_on_the_same_budget():
    def compute_quadratic_loss(point):
        return float(np.sum((point - [0.2, 0.8, 0.6]) ** 2))

    tuned = [loss for _, loss in iter_trials(compute_quadratic_loss, np.ones(3), 18, seed=0)]
    random_search_losses = [
        min(map(compute_quadratic_loss, np.random.default_rng(seed).random((18, 3)))) for seed in range(50)
    ]
    assert len(tuned) == 18
    assert min(tuned) < np.quantile(random_search_losses, 0.1)


def test_tuning_on_one_fold_improves_on_the_first_trial(monkeypatch):
    """The target is a pure interaction, which the first trial's additive model cannot fit."""
    monkeypatch.setattr("nextmarker_training.screening.fit.MIN_TRIAL_ROWS", 60)
    monkeypatch.setattr("nextmarker_training.screening.boosting.MAX_TREES", 100)
    rows = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    model = fit_screening(build_dataset(rows[:300], rows[:300].prod(1)), ScreeningPlan(6))
    errors = model.predict_estimates(rows[300:]).estimate - rows[300:].prod(1)
    assert errors.std() < model.card.details["trial_rmse"][0] / 2


def test_the_thread_count_changes_neither_the_model_nor_its_estimates(monkeypatch):
    monkeypatch.setattr("nextmarker_training.screening.fit.MIN_TRIAL_ROWS", 60)
    monkeypatch.setattr("nextmarker_training.screening.boosting.MAX_TREES", 30)
    monkeypatch.setattr("nextmarker_training.screening.ranking.ROWS_PER_TASK", 40)
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (300, 3))
    target = rows.sum(1) + random.normal(0, 0.3, 300)
    rows[random.random(rows.shape) < 0.1] = np.nan
    models = []
    for thread_count in (1, 4):
        monkeypatch.setattr(
            "nextmarker_training.model_selection.threads.cpu_count", partial(int, thread_count)
        )
        models.append(fit_screening(build_dataset(rows, target), ScreeningPlan(4, threshold=0)))
    assert models[0].model_dump(exclude={"card"}) == models[1].model_dump(exclude={"card"})
    np.testing.assert_array_equal(predict_in_threads(models[1], rows), models[0].predict_estimates(rows))


def test_the_card_has_the_yield_of_scanning_the_likelier_half():
    target = np.array([0.0, 2, 0, 0, 2, 2, 0, 2])
    estimates = Estimates(target, target, target, np.linspace(0.1, 0.8, 8))
    metrics = OuterFoldPredictions(target, target > 1, {"xgboost": estimates}, {}).compute_card_metrics()
    names = ("positive_share", "selected.share", "selected.positive_share", "selected.sensitivity")
    assert [metrics[name] for name in names] == [0.5, 0.5, 0.75, 0.75]


def test_the_cost_of_a_positive():
    probability, positives = (
        np.repeat([0.1, 0.6], [80, 20]),
        np.repeat([True, False, True, False], [8, 72, 12, 8]),
    )
    outer = OuterFoldPredictions(None, positives, {"xgboost": Estimates(None, None, None, probability)}, {})
    scan_all, likeliest = (
        list(row.values()) for row in outer.tabulate_cut_offs(ScreeningCosts(screening=3, scan=60))
    )
    assert scan_all == [0, 1, 1, 5, 5, 300]
    assert likeliest == pytest.approx([0.6, 0.2, 0.6, 100 / 12, 20 / 12, (300 + 1200) / 12])


def test_the_demo_follows_the_published_constraints():
    assert load_bundled_model("demo-screening").increasing == (
        "age",
        "apoe4",
        "cfi_participant",
        "cfi_partner",
    )


def test_ad_data(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    metrics = evaluate_ad_data(budget=1, seeds=[0])
    assert metrics.loc["xgboost", "rmse"] <= 1.40
    assert 0.92 <= metrics.loc["xgboost", "coverage"] <= 0.98
    assert metrics.loc["xgboost", "interval_score"] < metrics.loc["no-features", "interval_score"]


def simulate_sparse_dataset(row_count, seed, informative):
    """x0 is the one feature that matters, and only a fifth of the people have it."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(row_count, 2))
    target = rows[:, 0] + 0.5 * random.normal(size=row_count)
    rows[(rows[:, 0] if informative else random.normal(size=row_count)) < 0.84, 0] = np.nan
    return build_dataset(rows, target)


def test_imputation_averages_over_tested_and_untested_rows():
    dataset = simulate_sparse_dataset(1500, 0, informative=True)
    estimate = fit_screening(dataset, ScreeningPlan(1)).predict_estimates(np.full((1, 2), np.nan)).estimate
    assert estimate.item() == pytest.approx(dataset.outcome.mean(), abs=0.1)


def test_those_with_and_without_a_mostly_missing_feature_are_both_covered():
    model, dataset = (
        fit_screening(simulate_sparse_dataset(2500, 0, False), ScreeningPlan(1)),
        simulate_sparse_dataset(5000, 1, False),
    )
    _, lower, upper, _ = model.predict_estimates(dataset.rows)
    covered, missing = (lower <= dataset.outcome) & (dataset.outcome <= upper), np.isnan(dataset.rows[:, 0])
    assert [covered[missing].mean(), covered[~missing].mean()] == pytest.approx([0.95, 0.95], abs=0.035)


def test_a_rare_category_is_pooled_despite_a_control_character(tmp_path):
    jobs = ["nurse", "clerk"] * 30 + ["test\x01pilot"]
    path = tmp_path / "people.csv"
    path.write_text("job,suvr\n" + "".join(f"{job},1.{row % 7}\n" for row, job in enumerate(jobs)))
    (job,) = read_measured(path, "suvr", [], TableStudy()).features
    assert job.categories == ("clerk", "nurse", "other")
    assert "pilot" not in job.model_dump_json()
