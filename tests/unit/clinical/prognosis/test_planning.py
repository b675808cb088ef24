"""Advice under default settings: onset, waits, reviews, confirmations, site priors and notices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from benchmarks.studies.populations import Population
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.discriminant import PiecewiseLinearCurve
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.errors import InputError
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.study.prognosis import Study
from tests.support.models import load_bundled_model, replace_model_fields

MODEL_NAMES = ["demo-linear", "demo-linear-constant", "demo-quadratic", "demo-auto"]
BASELINE = [("mmse", 0, 26), ("ravlt", 0, 34), ("spare_ad", 0, 0.1), ("abeta42", 0, 950)]
DECLINE = [("mmse", 0, 30), ("mmse", 1, 25), ("mmse", 2, 20), ("mmse", 3, 15)]


def assess_results(results=(), model=None, policy=None, **fields):
    measurements = [{"marker": marker, "time": time, "value": value} for marker, time, value in results]
    request = AssessmentRequest(**{"model": "any", "age": 74.2, "measurements": measurements, **fields})
    return assess_patient(model or load_bundled_model("demo-auto"), request, SitePolicy(**policy or {}))


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("score", [25, 26, 27, 28])
def test_one_mmse_is_followed_by_a_test_within_six_months(name, score):
    assert assess_results([("mmse", 0, score)], load_bundled_model(name))["next"]["time"] <= 0.5


@pytest.mark.parametrize("now", [0, 0.3, 1.2])
def test_a_first_test_is_due_now_even_where_waiting_is_free(now):
    answer = assess_results(now=now, costs={"missed_onset": 0, "delay_per_year": 0})
    assert (answer["next"]["time"], answer["next"]["onset_risk"]) == (now, 0)


def test_max_wait_limits_the_schedule_but_not_a_requests_candidates():
    fields = {"costs": {"missed_onset": 0, "delay_per_year": 0, "markers": {"mmse": 8}}}
    fields["excluded"] = ["ravlt", "spare_ad"]
    assert assess_results(BASELINE, **fields)["next"]["time"] == 1
    assert assess_results(BASELINE, policy={"schedule": {"max_wait": 0.5}}, **fields)["next"]["time"] == 0.5
    candidates = [{"marker": "mmse", "time": time} for time in (0.5, 1, 2)]
    assert assess_results(BASELINE, candidates=candidates, **fields)["next"]["time"] == 2


def test_missed_onset_follows_false_negative_until_it_is_given():
    assert assess_results(costs={"false_negative": 300})["costs"]["missed_onset"] == 300
    answer = assess_results(policy={"costs": {"missed_onset": 40}}, costs={"false_negative": 300})
    assert (answer["costs"]["missed_onset"], answer["costs"]["sources"]["missed_onset"]) == (40, "site")


def test_onset_risk_is_the_probability_times_the_share_of_onsets_before_the_test():
    # Uniform onsets over 4 years, so uniform over 3 once they end at the horizon.
    times = np.linspace(0, 3.9, 79)
    model = replace_model_fields(
        load_bundled_model(), onset=PiecewiseLinearCurve(x=times.tolist(), y=np.log(1 - times / 4).tolist())
    )
    fields = {"candidates": [{"marker": "mmse", "time": 2}], "rule": "exhaustive", "undiagnosed_at": 1}
    answer = assess_results(BASELINE, model, **fields)
    assert answer["next"]["onset_risk"] == pytest.approx(answer["probability"] / 2)
    unknown = replace_model_fields(load_bundled_model(), onset=None, horizon=None)
    assert assess_results(BASELINE, unknown, **fields)["next"]["onset_risk"] is None
    assert [notice["kind"] for notice in assess_results(BASELINE, unknown)["notices"]] == ["onset-unknown"]
    assert any("cannot anticipate onset" in note for note in unknown.describe_inputs()["notes"])


@pytest.mark.parametrize(
    ("results", "fields", "review_time"),
    [
        (BASELINE, {}, None),
        ([("mmse", 0, 30)], {}, 1),
        ([("mmse", 0, 30)], {"now": 0.7}, 1),
        ([("mmse", 0, 30)], {"now": 1.4, "candidates": []}, 1.4),
        ([("mmse", 0, 30)], {"undiagnosed_at": 2.5}, 3),
        (BASELINE, {"candidates": []}, 0.5),
        ([("mmse", 0, 26), ("mmse", 1, 20)], {}, None),
    ],
)
def test_a_patient_without_a_test_gets_a_review(results, fields, review_time):
    assert assess_results(results, **fields)["review_time"] == review_time


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("rule", ["lookahead", "exhaustive", "neutral-zone"])
def test_a_confirmation_at_the_horizon_settles_the_question(name, rule):
    fields = {"rule": rule, "costs": {"neutral": 0}, "explain": True}
    answer = assess_results(DECLINE, load_bundled_model(name), undiagnosed_at=3, **fields)
    assert (answer["probability"], answer["decision"], answer["basis"]) == (0, "stable", "confirmed")
    assert (answer["next"], answer["review_time"], answer["left_out"]) == (None, None, [])
    explanation = answer["explanation"]
    total = explanation["prior_log_odds"] + sum(step["log_odds"] for step in explanation["contributions"])
    assert total == pytest.approx(explanation["log_odds"])


@given(st.floats(0, 3), st.floats(0, 3))
def test_a_later_confirmation_never_raises_the_probability(first, second):
    earlier, later = (
        assess_results(BASELINE, undiagnosed_at=time, rule="forced")["probability"]
        for time in sorted((first, second))
    )
    assert later <= earlier


def test_each_step_shows_what_was_known_at_its_time():
    results = [("mmse", 0, 27), ("mmse", 1, 25), ("mmse", 1.5, 25), ("mmse", 2, 24)]
    answer = assess_results(results, undiagnosed_at=2, earlier_confirmations=[1], explain=True)
    by_time = {step["time"]: step["probability"] for step in answer["explanation"]["contributions"]}
    assert by_time[1.5] == pytest.approx(assess_results(results[:3], undiagnosed_at=1)["probability"])
    assert by_time[2] == pytest.approx(assess_results(results, undiagnosed_at=2)["probability"])
    with pytest.raises(InputError, match="at most `undiagnosed_at`"):
        assess_results(results, undiagnosed_at=1, earlier_confirmations=[2])


@pytest.mark.parametrize("variant", ["linear", "linear-constant"])
@pytest.mark.parametrize("site_prior", [0.05, 0.2, 0.7])
def test_a_sites_prior_sets_the_cohorts_average_and_keeps_the_effect_of_age(variant, site_prior):
    cohort = Population(subjects=400).simulate_cohort(seed=0)
    model = fit_model(cohort, Study(), variant)
    shifted, fitted = (
        [assess_results([], model, policy, age=age, rule="forced")["prior"] for age in cohort.ages.tolist()]
        for policy in ({"prior": site_prior}, {})
    )
    assert np.mean(shifted) == pytest.approx(site_prior, abs=0.003)
    odds_ratios = np.divide(shifted, fitted) * np.subtract(1, fitted) / np.subtract(1, shifted)
    assert odds_ratios == pytest.approx(odds_ratios[0])
    assert assess_results([], model, {"prior": site_prior}, prior=0.3)["prior"] == pytest.approx(0.3)


@pytest.mark.parametrize("variant", ["auto", "linear", "linear-constant", "quadratic"])
@pytest.mark.parametrize("strength", [0, 1])
def test_a_model_says_when_its_markers_do_not_separate_the_classes(variant, strength):
    model = fit_model(
        Population(subjects=150, informative=2, strength=strength).simulate_cohort(seed=1), Study(), variant
    )
    kinds = [notice["kind"] for notice in assess_results([], model, rule="forced")["notices"]]
    assert kinds == ([] if strength else ["no-separation"])
    assert any("did not clearly tell" in note for note in model.describe_inputs()["notes"]) == (not strength)


def test_a_free_test_that_cannot_change_the_decision_is_not_advised():
    """The planner's grid has errors of about 1 in 1,000, which exceed a price of 0."""
    model = load_bundled_model("demo-linear")
    # A hundred results leave nothing for one more to add.
    measurements = [{"marker": "spare_ad", "time": 0, "value": 0.0}] * 100
    candidates = [{"marker": marker, "time": 0} for marker in ("spare_ad", "mmse", "ravlt")]
    request = AssessmentRequest(
        model="any",
        age=72,
        measurements=measurements,
        candidates=candidates,
        costs={"markers": {"spare_ad": 0}},
    )
    answers = [
        assess_patient(model, request.model_copy(update={"prior": prior}), SitePolicy())
        for prior in expit(np.linspace(-9, 9, 60)).tolist()
    ]
    advised = [answer["probability"] for answer in answers if answer["next"]]
    assert 0.05 < min(advised) < max(advised) < 0.95
    zone = answers[0]["zone"]
    assert advised == [a["probability"] for a in answers if zone["lower"] < a["probability"] < zone["upper"]]
