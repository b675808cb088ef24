import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from nextmarker.clinical.prognosis.assessment import assess_patient, check_policy
from nextmarker.clinical.prognosis.discriminant import PiecewiseLinearCurve
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.errors import InputError
from nextmarker.stats.arrays import MarkerTimes
from tests.support import dense
from tests.support.models import load_bundled_model, replace_model_fields

VARIANTS = ["demo-linear", "demo-linear-constant", "demo-quadratic", "demo-auto"]
RESULTS = [("mmse", 0, 27), ("ravlt", 0, 34), ("abeta42", 0.1, 900), ("mmse", 0.5, 27)]
ONSET = PiecewiseLinearCurve(x=[0, 1, 3], y=[0, -0.3, -3])


def run_assessment(results=(), model=None, policy=None, **fields):
    measurements = [
        {"marker": marker, "time": time, "value": value, **dict(*extra)}
        for marker, time, value, *extra in results
    ]
    request = AssessmentRequest(**{"model": "any", "age": 74.2, "measurements": measurements, **fields})
    return assess_patient(model or load_bundled_model(), request, SitePolicy(**policy or {}))


def get_offered_times(answer):
    times = {}
    for option in answer["options"]:
        times.setdefault(option["marker"], []).append(option["time"])
    return times


@pytest.mark.parametrize("name", VARIANTS[:3])
def test_the_probability_matches_the_dense_reference(name):
    model = load_bundled_model(name)
    tests = MarkerTimes(
        np.array([model.marker_indices[result[0]] for result in RESULTS]), np.array([0, 0, 0.1, 0.5])
    )
    intercept, slope = model.parameters.prior
    log_odds = (
        intercept
        + slope * 74.2
        + dense.compute_log_ratio(model.untempered, 74.2, tests, [27, 34, np.log(900), 27])
    )
    assert run_assessment(RESULTS, model)["probability"] == pytest.approx(expit(log_odds), abs=1e-10)


def test_with_no_results_the_answer_is_the_prior_and_a_first_test():
    answer = run_assessment(prior=0.3)
    assert (answer["probability"], answer["decision"], answer["rule"]) == (
        pytest.approx(0.3),
        "NZ",
        "lookahead",
    )
    first = answer["plan"]["visits"][0]
    assert (first["tests"][0]["marker"], first["time"]) == (answer["next"]["marker"], answer["next"]["time"])


@pytest.mark.parametrize(
    ("results", "fields", "decision", "basis"),
    [
        (RESULTS, {}, "NZ", "test-pays"),
        (RESULTS, {"candidates": [], "prior": 0.2}, "stable", "no-tests-left"),
        (RESULTS, {"now": 2.1, "prior": 0.2}, "stable", "no-tests-left"),
        ([("mmse", 0, 26), ("mmse", 1, 20)], {}, "converter", "no-test-pays"),
        ([], {"prior": 0.001}, "stable", "prior-only"),
        (RESULTS, {"rule": "forced", "prior": 0.9}, "converter", "rule"),
        (RESULTS, {"rule": "neutral-zone", "costs": {"neutral": 5}}, "NZ", "rule"),
    ],
)
def test_the_basis_says_why(results, fields, decision, basis):
    answer = run_assessment(results, **fields)
    assert (answer["decision"], answer["basis"]) == (decision, basis)
    assert (answer["next"] is not None) == (basis == "test-pays")


def test_the_schedule_keeps_least_intervals_and_ends_at_decide_by():
    answer = run_assessment([("mmse", 0, 27), ("spare_ad", 0, 0.1), ("abeta42", 0, 900)], now=0.02)
    assert get_offered_times(answer) == {
        "ravlt": [0.02, 0.5, 1, 1.5, 2],
        "mmse": [0.5, 1, 1.5, 2],
        "spare_ad": [1, 1.5, 2],
    }


def test_a_test_done_on_its_advised_date_keeps_the_next_visit():
    assert get_offered_times(run_assessment([("mmse", 183 / 365.25, 27)]))["mmse"] == [1, 1.5, 2]
    assert get_offered_times(run_assessment([("mmse", 190 / 365.25, 27)]))["mmse"] == [1.5, 2]


def test_a_test_at_decide_by_is_still_offered_on_its_date():
    model = replace_model_fields(load_bundled_model(), schedule={"step": 0.5, "decide_by": 3})
    assert get_offered_times(run_assessment(model=model, now=1096 / 365.25))["mmse"] == [1096 / 365.25]
    assert get_offered_times(run_assessment(model=model, now=1097 / 365.25)) == {}


def test_unavailable_and_excluded_markers_are_not_offered():
    assert set(
        get_offered_times(run_assessment(excluded=["MMSE"], policy={"markers": ["mmse", "ravlt"]}))
    ) == {"ravlt"}


def test_the_default_panel_is_the_unmeasured_markers_and_then_the_next_visit():
    answer = run_assessment([("mmse", 0, 26)], rule="prospective")
    assert (answer["decision"], get_offered_times(answer)) == (
        "NZ",
        {"ravlt": [0], "spare_ad": [0], "abeta42": [0]},
    )
    everything = [("mmse", 0, 27), ("ravlt", 0, 34), ("spare_ad", 0, 0.1), ("abeta42", 0, 900)]
    assert get_offered_times(run_assessment(everything, rule="prospective")) == {
        "mmse": [0.5],
        "ravlt": [0.5],
    }


def test_candidates_are_taken_as_given_except_those_before_now():
    answer = run_assessment(
        RESULTS, candidates=[{"marker": "mmse", "time": time} for time in (0.2, 0.5, 2.5)]
    )
    assert get_offered_times(answer) == {"mmse": [0.5, 2.5]}
    assert [(item["kind"], item["index"]) for item in answer["left_out"]] == [("candidate", 0)]


def test_a_marker_that_the_cohort_never_repeated_counts_once():
    model = replace_model_fields(load_bundled_model(), unrepeated=("mmse",))
    answer = run_assessment(RESULTS, model, candidates=[{"marker": "mmse", "time": 1}], explain=True)
    assert answer["probability"] == pytest.approx(run_assessment(RESULTS[:3], model)["probability"])
    assert [(item["kind"], item["index"]) for item in answer["left_out"]] == [
        ("measurement", 3),
        ("candidate", 0),
    ]
    assert "mmse" not in get_offered_times(run_assessment(RESULTS, model))


def test_a_request_overrides_the_site_and_the_site_the_model():
    policy = {"costs": {"false_negative": 300, "markers": {"mmse": 7}}, "prior": 0.2, "rule": "greedy"}
    answer = run_assessment(policy=policy, costs={"markers": {"mmse": 9}})
    costs = answer["costs"]
    assert (answer["rule"], answer["expected_cost"]) == ("greedy", pytest.approx(300 * answer["prior"]))
    assert answer["prior"] == pytest.approx(0.2, abs=0.01)
    assert (costs["markers"]["mmse"], costs["markers"]["abeta42"], costs["source"]) == (9, 4, "request")
    assert [costs["sources"][name] for name in ("false_positive", "false_negative")] == [
        "placeholder",
        "site",
    ]
    with pytest.raises(InputError, match="Unknown marker"):
        check_policy(load_bundled_model(), SitePolicy(markers=["moca"]))


def test_two_prices_for_one_marker_are_refused():
    with pytest.raises(ValueError, match="named twice"):
        run_assessment(costs={"markers": {"mmse": 1, "MMSE": 50}})


@pytest.mark.parametrize(("value", "unit"), [(900, "ng/L"), (0.9, "ng/ml"), (0.9, "µg/L"), (900, " PG/ML")])
def test_a_concentration_is_converted(value, unit):
    assert run_assessment([("abeta42", 0, value, {"unit": unit, "assay": "elecsys"})]) == run_assessment(
        [("abeta42", 0, 900)]
    )


@pytest.mark.parametrize(
    ("results", "fields", "field"),
    [
        ([("moca", 0, 4711)], {}, "measurements.0.marker"),
        ([("mmse", 0, 26), ("mmse", 1, 4711)], {}, "measurements.1.value"),
        ([("abeta42", 0, 900, {"unit": "pmol/L"})], {}, "measurements.0.unit"),
        ([("mmse", 0, 26, {"unit": "kg"})], {}, "measurements.0.unit"),
        ([("abeta42", 0, 900, {"assay": "moca"})], {}, "measurements.0.assay"),
        ([("mmse", 47.11, 26)], {}, "measurements.0.time"),
        ([("mmse", 1, 26)], {"now": 0.5}, "now"),
        ([], {"age": 20}, "age"),
        ([], {"candidates": [{"marker": "moca", "time": 0}]}, "candidates.0.marker"),
        ([], {"costs": {"markers": {"moca": 1}}}, "costs.markers"),
        ([], {"excluded": ["moca"]}, "excluded.0"),
        ([], {"rule": "neutral-zone"}, "costs.neutral"),
        ([], {"now": 1, "undiagnosed_at": 2}, "undiagnosed_at"),
    ],
)
def test_bad_input_names_the_field_and_not_the_value(results, fields, field):
    with pytest.raises(InputError) as raised:
        run_assessment(results, **fields)
    assert raised.value.field == field
    assert not any(secret in str(raised.value) for secret in ("moca", "4711", "47.1"))


@pytest.mark.parametrize(
    ("results", "fields", "flags"),
    [
        (RESULTS, {}, []),
        ([*RESULTS, ("mmse", 1, 2)], {}, [("unlikely-value", 4), ("unlikely-patient", None)]),
        ([("abeta42", 0, 1700, {"comparator": ">"})], {}, [("bound", 0)]),
        ([], {"age": 50, "now": 3.5}, [("age-outside-cohort", None), ("past-horizon", None)]),
    ],
)
def test_flags(results, fields, flags):
    assert [(flag["kind"], flag.get("index")) for flag in run_assessment(results, **fields)["flags"]] == flags


@given(st.sampled_from(VARIANTS), st.permutations([*RESULTS, ("spare_ad", 0, 0.4)]))
def test_contributions_are_the_changes_in_log_odds_in_date_order(name, results):
    model = replace_model_fields(load_bundled_model(name), onset=ONSET)
    answer = run_assessment(results, model, explain=True, undiagnosed_at=0.3, rule="forced")
    explanation = answer["explanation"]
    steps = explanation["contributions"]
    assert [step.get("marker") for step in steps] == ["mmse", "ravlt", "spare_ad", "abeta42", None, "mmse"]
    total = explanation["prior_log_odds"] + sum(step["log_odds"] for step in steps)
    assert total == pytest.approx(logit(answer["probability"]), abs=1e-10)
    first_three = [results[step["index"]] for step in steps[:3]]
    assert steps[2]["probability"] == pytest.approx(
        run_assessment(first_three, model, rule="forced")["probability"]
    )
    assert explanation["interval"]["lower"] < answer["probability"] < explanation["interval"]["upper"]


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("rule", ["lookahead", "exhaustive", "greedy", "prospective"])
@pytest.mark.parametrize("delay", [2, 15])
def test_a_settling_result_settles_and_one_just_short_of_it_does_not(name, rule, delay):
    fields = {"model": load_bundled_model(name), "rule": rule, "costs": {"delay_per_year": delay}}
    before = [("mmse", 0, 27)]
    answer = run_assessment(before, explain=True, **fields)
    marker, time = answer["next"]["marker"], answer["next"]["time"]
    bounds = [
        (region["decision"], region[end], inward)
        for region in answer["explanation"]["settling_results"]
        for end, inward in (("lower", 1), ("upper", -1))
        if region[end] is not None
    ]
    assert bounds
    for decision, bound, inward in bounds:
        nudge = inward * 0.003 * max(abs(bound), 1)
        assert run_assessment([*before, (marker, time, bound + nudge)], **fields)["decision"] == decision
        assert run_assessment([*before, (marker, time, bound - nudge)], **fields)["decision"] != decision


@given(st.sampled_from(VARIANTS), st.floats(0.5, 6), st.sampled_from([None, 0.4]))
def test_a_later_date_alone_never_changes_the_probability(name, now, confirmed):
    fields = {
        "model": replace_model_fields(load_bundled_model(name), onset=ONSET),
        "rule": "forced",
        "undiagnosed_at": confirmed,
    }
    assert (
        run_assessment(RESULTS, now=now, **fields)["probability"]
        == run_assessment(RESULTS, **fields)["probability"]
    )


def test_a_confirmation_counts_only_where_the_model_has_onset_times():
    plain = run_assessment(RESULTS)["probability"]
    confirmed = run_assessment(
        RESULTS, replace_model_fields(load_bundled_model(), onset=ONSET), undiagnosed_at=1
    )
    assert logit(confirmed["probability"]) == pytest.approx(
        logit(plain) + np.log((np.exp(-0.3) - np.exp(-3)) / (1 - np.exp(-3)))
    )
    unused = run_assessment(RESULTS, undiagnosed_at=1)
    assert (unused["probability"], unused["left_out"][0]["kind"]) == (plain, "confirmation")
