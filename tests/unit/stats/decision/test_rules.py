import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit, logit

from nextmarker.stats.arrays import EMPTY_MARKER_TIMES, MarkerTimes
from nextmarker.stats.decision.rules import DecisionCosts, apply_rule
from nextmarker.stats.decision.value_of_information import build_panel_gain
from nextmarker.stats.decision.workup import simulate_workup
from nextmarker.stats.mixed_model.evidence import Discriminant
from tests.support import dense, generated
from tests.support.predictors import build_predictor

AGE, NOW = 74.0, 2.5
RULES = ["forced", "neutral-zone", "prospective", "greedy", "exhaustive", "lookahead"]
seeds = st.integers(0, 10**6)


def build_scenario(seed, quadratic, candidates=4):
    """A predictive distribution, and the dense reference's (mean, covariance) for each class."""
    rng = np.random.default_rng(seed)
    model, decision_costs = (
        generated.generate_discriminant(rng, quadratic=quadratic),
        generated.generate_decision_costs(rng),
    )
    decision_costs.neutral = 20.0
    taken, offered = generated.generate_tests(rng, 3), generated.generate_tests(rng, candidates, start=NOW)
    values = generated.draw_values(rng, model, seed % 2, AGE, taken)
    classes = [dense.compute_conditional_distribution(model, z, AGE, taken, values, offered) for z in (0, 1)]
    return model.condition_on_results(AGE, taken, values, offered), classes, decision_costs


def build_independent_tests(distances, times):
    """Unrelated tests with the given Δ, one marker each."""
    count = len(distances)
    effects = np.zeros((2, count, 3))
    effects[1, :, 0] = distances
    model = Discriminant(effects, np.zeros((2 * count, 1)), np.ones((2, count)))
    return model, MarkerTimes(np.arange(count), np.array(times, float))


def build_distribution(distances, times):
    model, tests = build_independent_tests(distances, times)
    return model.condition_on_results(AGE, EMPTY_MARKER_TIMES, np.empty(0), tests)


def compute_panel_risk(distribution, decision_costs, log_odds):
    margin = log_odds - decision_costs.threshold
    return decision_costs.compute_decision_cost(margin) * (1 - build_panel_gain(distribution)(margin))


@given(seeds, st.booleans(), st.floats(0.01, 0.99))
def test_each_single_tests_expected_cost_matches_numerical_integration(seed, quadratic, p):
    distribution, classes, decision_costs = build_scenario(seed, quadratic)
    errors = decision_costs.false_positive, decision_costs.false_negative
    advice = apply_rule("exhaustive", logit(p), distribution, decision_costs, NOW)
    assert advice.expected_cost == pytest.approx(min((1 - p) * errors[0], p * errors[1]), abs=1e-10)
    for index, (marker, time) in enumerate(zip(*distribution.candidates, strict=True)):
        means = [mean[index] for mean, _ in classes]
        sds = [np.sqrt(covariance[index, index]) for _, covariance in classes]
        cost = dense.compute_single_test_risk(p, means, sds, *errors) + decision_costs.prices[marker]
        cost += decision_costs.delay_per_year * (time - NOW)
        assert advice.reductions[index] == pytest.approx(advice.expected_cost - cost, abs=1e-8)


@given(seeds, st.floats(0.01, 0.99))
def test_a_linear_panel_matches_the_dense_reference(seed, p):
    distribution, ((stable, covariance), (converter, _)), decision_costs = build_scenario(seed, False)
    distance = np.sqrt((converter - stable) @ np.linalg.solve(covariance, converter - stable))
    expected = dense.compute_linear_risk(
        p, distance, decision_costs.false_positive, decision_costs.false_negative
    )
    assert compute_panel_risk(distribution, decision_costs, logit(p)) == pytest.approx(expected, abs=1e-8)
    paid = decision_costs.prices[distribution.candidates.markers].sum()
    paid += decision_costs.delay_per_year * (distribution.candidates.times.max() - NOW)
    advice = apply_rule("prospective", logit(p), distribution, decision_costs, NOW)
    assert advice.reduction == pytest.approx(max(advice.expected_cost - expected - paid, 0), abs=1e-8)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_quadratic_panel_matches_numerical_integration(seed):
    distribution, classes, decision_costs = build_scenario(seed, True, candidates=2)
    p = 0.4

    def compute_conditional_risk(y):
        weights = [stats.norm.pdf(y, mean[0], np.sqrt(cov[0, 0])) for mean, cov in classes] * np.array(
            [1 - p, p]
        )
        means = [mean[1] + cov[0, 1] / cov[0, 0] * (y - mean[0]) for mean, cov in classes]
        sds = [np.sqrt(cov[1, 1] - cov[0, 1] ** 2 / cov[0, 0]) for _, cov in classes]
        errors = weights * [decision_costs.false_positive, decision_costs.false_negative] * 2
        return dense.compute_single_test_risk(0.5, means, sds, *errors)

    centre, reach = classes[0][0][0], 9 * max(np.sqrt(cov[0, 0]) for _, cov in classes)
    expected, _ = integrate.quad(
        compute_conditional_risk, centre - reach, centre + reach, epsabs=1e-10, epsrel=0, limit=100
    )
    assert compute_panel_risk(distribution, decision_costs, logit(p)) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("quadratic", [False, True])
@pytest.mark.parametrize("count", [1, 2, 6])
def test_risks_agree_with_simulation(quadratic, count):
    distribution, classes, decision_costs = build_scenario(count, quadratic, count)
    densities = [stats.multivariate_normal(*moments, seed=z) for z, moments in enumerate(classes)]
    p, draws, risk, variance = 0.35, 200_000, 0, 0
    for z, weight in enumerate([(1 - p) * decision_costs.false_positive, p * decision_costs.false_negative]):
        results = densities[z].rvs(draws)
        log_odds = logit(p) + densities[1].logpdf(results) - densities[0].logpdf(results)
        wrong = np.mean((log_odds >= decision_costs.threshold) != z)
        risk, variance = risk + weight * wrong, variance + weight**2 * wrong * (1 - wrong) / draws
    assert compute_panel_risk(distribution, decision_costs, logit(p)) == pytest.approx(
        risk, abs=4 * np.sqrt(variance) + 1e-3
    )


@given(seeds, st.booleans(), st.sampled_from(RULES))
def test_the_zone_is_exactly_where_the_rule_answers_nz(seed, quadratic, rule):
    distribution, _, decision_costs = build_scenario(seed, quadratic)
    zone = apply_rule(rule, 0.0, distribution, decision_costs, NOW).zone()
    lower, upper = zone or (decision_costs.threshold + 1e-3, decision_costs.threshold + 1e-3)
    for log_odds in [lower - 1e-6, lower + 1e-6, upper - 1e-6, upper + 1e-6, *np.linspace(-7, 7, 8)]:
        inside = lower < log_odds < upper
        expected = "NZ" if inside else "converter" if log_odds >= decision_costs.threshold else "stable"
        assert apply_rule(rule, log_odds, distribution, decision_costs, NOW).decision == expected


def test_misprints_s7_s15_s16_the_boundaries_solve_the_corrected_equations():
    false_positive, false_negative, cost, distance = 100, 250, 4, 1.3
    decision_costs = DecisionCosts(false_positive, false_negative, 0, np.array([cost]))
    b1, b2 = expit(
        apply_rule("prospective", 0, build_distribution([distance], [0]), decision_costs, 0).zone()
    )
    assert (b1, b2) == pytest.approx((0.0933, 0.677), rel=1e-3)

    def compute_rates(p):
        b = (np.log((1 - p) / p) + np.log(false_positive / false_negative)) / distance
        return stats.norm.sf(b - distance / 2), stats.norm.cdf(b + distance / 2)

    se, sp = compute_rates(b1)
    assert b1 == pytest.approx(
        (cost + false_positive * (1 - sp)) / (false_negative * se + false_positive * (1 - sp))
    )
    se, sp = compute_rates(b2)
    assert b2 == pytest.approx(
        (false_positive * sp - cost) / (false_positive * sp + false_negative * (1 - se))
    )


@pytest.mark.parametrize(
    ("p", "decision"), [(0.05, "stable"), (0.1, "NZ"), (0.79, "NZ"), (0.81, "converter")]
)
def test_misprint_s8_the_neutral_zone_weighs_only_the_cost_of_not_deciding(p, decision):
    advice = apply_rule(
        "neutral-zone", logit(p), build_distribution([3], [0]), DecisionCosts(100, 250, 0, np.zeros(1), 20), 0
    )
    assert (advice.decision, advice.next) == (decision, None)
    assert expit(advice.zone()) == pytest.approx([20 / 250, (100 - 20) / 100])


@pytest.mark.parametrize(
    ("rule", "distances", "times", "chosen"),
    [
        ("greedy", [0.01, 0.8, 1.0, 3.0], [0, 1, 1, 2], 2),
        ("exhaustive", [0.01, 0.8, 1.0, 3.0], [0, 1, 1, 2], 3),
        ("exhaustive", [1.0, 1.0], [2, 1], 1),
        ("prospective", [3.0, 0.5, 0.9], [1, 0, 0], 2),
        ("forced", [3.0], [0], None),
    ],
)
def test_which_test_each_rule_picks(rule, distances, times, chosen):
    decision_costs = DecisionCosts(100, 100, 0, np.ones(len(times)))
    assert apply_rule(rule, 0.0, build_distribution(distances, times), decision_costs, 0).next == chosen


@pytest.mark.parametrize("rule", RULES)
def test_a_tie_is_decided_and_called_converter(rule):
    decision_costs = DecisionCosts(100, 300, 0, np.zeros(2), neutral=75)
    advice = apply_rule(rule, logit(0.25), build_distribution([0, 0], [0, 0]), decision_costs, 0)
    assert (advice.decision, advice.next, advice.zone()) == ("converter", None, None)


@given(
    seeds,
    st.booleans(),
    st.sampled_from(RULES),
    st.sampled_from([-1e30, -800, -40, 0, 40, 800, 1e30]),
    st.lists(st.sampled_from([1e-9, 1, 1e12]), min_size=2, max_size=2),
    st.sampled_from([0, 1e-300, 1, 1e12]),
)
def test_extreme_evidence_and_costs_stay_finite(seed, quadratic, rule, log_odds, errors, price):
    distribution, _, _ = build_scenario(seed, quadratic)
    decision_costs = DecisionCosts(*errors, price, np.full(4, float(price)), price)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        advice = apply_rule(rule, log_odds, distribution, decision_costs, NOW)
        chances = [chance for _, chance in advice.forecast().tests] if advice.forecast else []
        assert np.isfinite([*advice.reductions, *(advice.zone() or ()), *chances]).all()
    assert 0 <= advice.reduction <= advice.expected_cost


def test_a_workup_gives_up_the_tests_that_it_waits_past():
    model, tests = build_independent_tests([1.0, 3.0, 1.0], [0, 1, 2])
    predict = build_predictor(model, AGE, tests, np.array([0.5, 1.5, 4.0]))
    decision_costs = DecisionCosts(100, 100, 0, np.ones(3))
    assert simulate_workup("exhaustive", predict, tests, decision_costs) == (
        [1, 2],
        3.5,
        "converter",
    )
    assert simulate_workup("greedy", predict, tests, decision_costs).taken == [0, 1, 2]
    assert simulate_workup("greedy", predict, tests, decision_costs, first=2).taken == [2]
