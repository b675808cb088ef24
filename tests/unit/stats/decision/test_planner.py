import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from nextmarker.stats.arrays import EMPTY_MARKER_TIMES, MarkerTimes
from nextmarker.stats.decision.rules import DecisionCosts, PlanLimits, apply_rule
from nextmarker.stats.decision.workup import simulate_workup
from nextmarker.stats.mixed_model.evidence import Discriminant
from nextmarker.stats.onset import UNKNOWN_ONSET, OnsetDistribution
from nextmarker.stats.states import NO_EVENT_TIME, LatentStates
from tests.support import generated
from tests.support.induction import AGE, HORIZON, LOG_ODDS, ExactInduction, build_onset
from tests.support.predictors import build_predictor


def generate_problem(seed, marker_count, times, quadratic=False):
    rng = np.random.default_rng(seed)
    model = generated.generate_discriminant(rng, marker_count, quadratic)
    decision_costs, candidates = (
        generated.generate_decision_costs(rng, marker_count),
        generated.build_visit_grid(times, marker_count),
    )
    return (
        rng,
        model,
        decision_costs,
        model.condition_on_results(AGE, EMPTY_MARKER_TIMES, np.empty(0), candidates),
    )


@pytest.mark.parametrize("seed", range(9))
def test_the_plan_is_within_one_percent_of_exact_backward_induction(seed):
    schedule = [(4, [0, 1.5]), (2, [0, 0.5, 1, 2]), (4, [0, 0.5, 1])][seed % 3]
    _, model, decision_costs, distribution = generate_problem(seed, *schedule)
    onset = [build_onset(1), build_onset(2), UNKNOWN_ONSET][seed // 3]
    exact = ExactInduction(model, distribution.candidates, decision_costs, onset)
    priors = np.searchsorted(LOG_ODDS, [-1.5, -0.5, 0, 0.5])
    optimum, followed = exact.compute_optimum()[priors], exact.compute_rule_cost("lookahead")[priors]
    assert (followed >= optimum - 1e-9).all()
    assert followed == pytest.approx(optimum, rel=0.01)
    assert [exact.predict_cost(LOG_ODDS[prior]) for prior in priors] == pytest.approx(optimum, rel=0.01)


def test_the_forecast_agrees_with_a_simulation_of_following_the_rule():
    rng, model, _, distribution = generate_problem(3, 2, [0, 0.5, 1])
    decision_costs, onset = DecisionCosts(100, 100, 2, np.array([0.5, 1.0]), missed_onset=150), build_onset(2)
    tests, advice = (
        distribution.candidates,
        apply_rule("lookahead", 0.0, distribution, decision_costs, 0, onset.build_states(0.0)),
    )
    costs, is_done = [], np.zeros((500, len(tests.times)), bool)
    for row, outcome in zip(is_done, rng.integers(0, 2, len(is_done)), strict=True):
        onset_time = HORIZON * np.sqrt(rng.random()) if outcome else np.inf
        values = generated.draw_values(rng, model, outcome, AGE, tests)
        workup = simulate_workup(
            "lookahead", build_predictor(model, AGE, tests, values, onset), tests, decision_costs
        )
        row[workup.taken] = tests.times[workup.taken] < onset_time
        decided_at = tests.times[workup.taken].max()
        # The error's expectation given the results has the same mean as the error itself, and less noise.
        error = 150 if onset_time < decided_at else decision_costs.compute_decision_cost(workup.log_odds)
        costs.append(error + decision_costs.prices[tests.markers] @ row + 2 * min(decided_at, onset_time))
    standard_error = np.std(costs) / np.sqrt(len(costs))
    assert np.mean(costs) == pytest.approx(advice.expected_cost - advice.reduction, abs=3 * standard_error)
    forecast = advice.forecast()
    indices, probabilities = zip(*forecast.tests, strict=True)
    assert len(indices) > 2
    assert probabilities == pytest.approx(is_done.mean(axis=0)[list(indices)], abs=0.07)
    assert forecast.expected_tests == pytest.approx(is_done.sum(axis=1).mean(), rel=0.07)


def test_states_with_many_scores_agree_with_a_simulation():
    """Onsets in six intervals, a death and no event, each with its own score. One test follows a wait."""
    rng, wait, distance, count = np.random.default_rng(0), 0.8, 1.5, 400_000
    starts = np.array([0, 0.5, 1, 2, 3, 4, 0, NO_EVENT_TIME])
    ends = np.array([0.5, 1, 2, 3, 4, 6, 5, NO_EVENT_TIME + 1])
    scores, weights = np.array([2, 1.7, 1.4, 1, 0.7, 0.4, 0.3, 0]), np.array([3, 5, 12, 15, 10, 10, 10, 35])
    index = np.arange(8)
    states = LatentStates(scores, np.log(weights), index < 4, index, np.ones(8), starts, ends, index < 6)
    effects = np.zeros((2, 1, 3))
    effects[1, 0, 0] = distance
    model = Discriminant(effects, np.zeros((2, 1)), np.ones((2, 1)))
    distribution = model.condition_on_results(
        AGE, EMPTY_MARKER_TIMES, np.empty(0), MarkerTimes(np.array([0]), np.array([wait]))
    )
    decision_costs = DecisionCosts(100, 120, 3, np.array([2.0]), missed_onset=90)
    advice = apply_rule("lookahead", np.log(35 / 65), distribution, decision_costs, 0, states)

    drawn = rng.choice(8, count, p=weights / 100)
    event_times = rng.uniform(starts[drawn], ends[drawn])
    results = rng.normal(scores[drawn] * distance)
    at_risk = weights * (1 - ((wait - starts) / (ends - starts)).clip(0, 1))
    posterior = at_risk * np.exp(-((results[:, None] - scores * distance) ** 2) / 2)
    is_called = 120 * posterior[:, :4].sum(axis=1) >= 100 * posterior[:, 4:].sum(axis=1)
    errors = np.where(drawn < 4, 120 * ~is_called, 100 * is_called)
    costs = np.where(event_times < wait, 90 * (drawn < 4), errors + 2) + 3 * np.minimum(event_times, wait)
    assert advice.expected_cost - advice.reduction == pytest.approx(costs.mean(), abs=0.25)
    assert states.compute_onset_risk(0, wait) == pytest.approx(0.03 + 0.05 * 0.6)


def test_it_continues_where_no_one_test_pays_but_two_would():
    effects = np.zeros((2, 1, 3))
    effects[1, 0, 2] = 1
    # The classes differ only in slope, which a large level variance hides until there is a baseline.
    model = Discriminant(effects, np.array([[30.0], [0]]), np.full((2, 1), 0.3))
    distribution = model.condition_on_results(
        AGE, EMPTY_MARKER_TIMES, np.empty(0), MarkerTimes(np.array([0, 0]), np.array([0.0, 1]))
    )
    decision_costs = DecisionCosts(100, 100, 2, np.ones(1))
    assert apply_rule("exhaustive", 0.0, distribution, decision_costs, 0).next is None
    forecast = apply_rule("lookahead", 0.0, distribution, decision_costs, 0).forecast()
    assert forecast.tests == [(0, pytest.approx(1)), (1, pytest.approx(1, abs=0.01))]


@given(st.integers(0, 10**6), st.booleans(), st.floats(-2, 2))
def test_without_onset_a_last_test_has_its_published_value(seed, quadratic, log_odds):
    _, _, decision_costs, distribution = generate_problem(seed, 3, [0.2, 0.5, 2], quadratic)
    lookahead, exhaustive = (
        apply_rule(rule, log_odds, distribution, decision_costs, 0.2) for rule in ("lookahead", "exhaustive")
    )
    assert lookahead.reductions == pytest.approx(exhaustive.reductions, abs=1e-8)


def test_with_only_a_horizon_waiting_costs_evenly_spread_onsets_and_is_no_evidence():
    _, _, decision_costs, distribution = generate_problem(1, 2, [0.5, 2])
    states = OnsetDistribution.from_horizon(HORIZON).build_states(-0.4)
    lookahead, exhaustive = (
        apply_rule(rule, -0.4, distribution, decision_costs, 0.5, states)
        for rule in ("lookahead", "exhaustive")
    )
    missed = decision_costs.missed_onset * expit(-0.4) * (distribution.candidates.times - 0.5) / HORIZON
    assert lookahead.reductions == pytest.approx(exhaustive.reductions - missed, abs=1e-8)


def test_an_onset_since_the_last_confirmation_stays_among_the_converters():
    risk_sets = build_onset(1).build_states(0.0, 0.6).compute_risk_sets(1.2, np.array([1.2, 1.8]))
    assert risk_sets.at_risk[:, 1] == pytest.approx([1, 0.75])
    assert risk_sets.missed[:, 1] == pytest.approx([0, 0.25])


@given(st.integers(0, 10**6), st.booleans(), st.floats(-2, 2))
def test_a_plan_keeps_its_limits_and_agrees_with_its_zone(seed, quadratic, log_odds):
    _, model, decision_costs, unmeasured = generate_problem(seed, 3, [0.2, 0.5, 1, 1.5, 2], quadratic)
    distribution = model.condition_on_results(
        AGE, MarkerTimes(np.array([0]), np.zeros(1)), np.zeros(1), unmeasured.candidates
    )
    limits, states = PlanLimits(np.array([0.5, 1.0, np.inf]), 0.9), build_onset(2).build_states(log_odds)
    advice = apply_rule("lookahead", log_odds, distribution, decision_costs, 0.2, states, limits)
    assert advice.reduction >= max(advice.reductions[:9]) - 1e-9
    if advice.next is not None:
        lower, upper = advice.zone()
        assert lower < log_odds < upper
        markers, times = distribution.candidates.take([index for index, _ in advice.forecast().tests])
        assert times[0] == distribution.candidates.times[advice.next] <= 1.1
        assert (np.diff(times) >= 0).all()
        for marker, min_interval in enumerate(limits.min_intervals):
            assert (np.diff(times[markers == marker]) >= min_interval).all()
    first = apply_rule("lookahead", log_odds, unmeasured, decision_costs, 0.2, states, limits).next
    assert first is None or unmeasured.candidates.times[first] == 0.2
