"""Assessments with the bundled `demo-joint`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit

from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.result_scale import infer_result_scale
from nextmarker.errors import InputError
from nextmarker.stats.joint.posterior import PatientPosterior
from nextmarker_training.demo.synthetic_clinic import simulate_patients
from tests.support.models import load_bundled_model

RESULTS = [("mmse", 0, 26), ("ravlt", 0, 35), ("mmse", 1, 26)]
COVARIATES = {"sex": "female", "education": 12, "apoe4": 1}


def assess_results(results=RESULTS, policy=None, model="demo-joint", **fields):
    measurements = [{"marker": marker, "time": time, "value": value} for marker, time, value in results]
    request = AssessmentRequest(**{"model": model, "age": 74.2, "measurements": measurements, **fields})
    return assess_patient(load_bundled_model(model), request, SitePolicy(**policy or {}))


def test_risks_rise_with_time_and_include_the_probability():
    answer = assess_results(covariates=COVARIATES, undiagnosed_at=1, explain=True)
    risks = answer["risks"]
    assert [risk["years"] for risk in risks] == [1, 2, 3, 5]
    assert (np.diff([[risk["event"], risk["competing"]] for risk in risks], axis=0) > 0).all()
    assert all(0 < risk["lower"] < risk["event"] < risk["upper"] < 1 - risk["competing"] for risk in risks)
    assert risks[1]["event"] == pytest.approx(answer["probability"], abs=1e-12)
    assert answer["explanation"]["interval"] == pytest.approx(
        {key: risks[1][key] for key in ("lower", "upper")}
    )


def test_a_horizon_past_the_follow_up_is_rejected_with_its_length():
    with pytest.raises(InputError, match=r"follow-up, 8\.68 years"):
        assess_results(horizons=[8])


def test_the_answer_lists_missing_covariates():
    answer = assess_results(age=None, covariates={"SEX": "Female", "education": None})
    assert answer["covariates"] == {"used": {"sex": "female"}, "missing": ["age", "education", "apoe4"]}
    carrier, noncarrier = (assess_results([], covariates={"apoe4": count})["prior"] for count in (2, 0))
    assert noncarrier < assess_results([])["prior"] < carrier


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"covariates": {"height": 4711}}, "covariates"),
        ({"covariates": {"sex": "4711"}}, "covariates.sex"),
        ({"covariates": {"education": "4711"}}, "covariates.education"),
        ({"covariates": {"age": 4711}}, "covariates.age"),
        ({"horizons": [1, 47.11]}, "horizons.1"),
        ({"origin": 1}, "origin"),
        ({"origin": 9, "undiagnosed_at": 9}, "origin"),
        ({"model": "demo-auto", "origin": 1, "undiagnosed_at": 1}, "origin"),
        ({"model": "demo-auto", "horizons": [1]}, "horizons"),
        ({"model": "demo-auto", "age": None}, "age"),
    ],
)
def test_an_invalid_request_names_the_field_and_not_the_value(fields, field):
    with pytest.raises(InputError) as raised:
        assess_results(**fields)
    assert raised.value.field == field
    assert "47" not in str(raised.value)


@given(st.floats(1, 6), st.floats(1, 6))
def test_the_passing_of_time_alone_never_lowers_the_probability(first, second):
    earlier, later = (
        assess_results(now=now, rule="forced")["probability"] for now in sorted((first, second))
    )
    assert later >= earlier - 1e-12


def test_each_step_of_the_explanation_is_what_was_known_then():
    fields = {"covariates": COVARIATES, "rule": "forced"}
    answer = assess_results(now=1.4, undiagnosed_at=1, earlier_confirmations=[0.5], explain=True, **fields)
    steps = answer["explanation"]["contributions"]
    assert [step.get("covariate") for step in steps[:4]] == ["age", *COVARIATES]
    assert steps[3]["probability"] == pytest.approx(answer["prior"])
    by_time = {step["time"]: step["probability"] for step in steps}
    assert by_time[0.5] == pytest.approx(
        assess_results(RESULTS[:2], undiagnosed_at=0.5, **fields)["probability"]
    )
    assert by_time[1] == pytest.approx(assess_results(undiagnosed_at=1, **fields)["probability"])
    total = answer["explanation"]["prior_log_odds"] + sum(step["log_odds"] for step in steps)
    assert total == pytest.approx(logit(answer["probability"]))


def test_a_requests_prior_is_exact_and_a_sites_is_the_average():
    assert assess_results([], prior=0.4, covariates=COVARIATES)["probability"] == pytest.approx(0.4)
    patients = simulate_patients(400, 3)
    priors = [
        assess_results(
            [],
            {"prior": 0.1, "rule": "forced"},
            age=age,
            covariates={"sex": "female" if is_female else "male", "education": education, "apoe4": count},
        )["prior"]
        for age, is_female, education, count in zip(
            *(
                array.tolist()
                for array in (
                    patients.ages,
                    patients.is_female,
                    patients.education_years,
                    patients.apoe4_counts,
                )
            ),
            strict=True,
        )
    ]
    assert np.mean(priors) == pytest.approx(0.1, abs=0.012)
    assert max(priors) > 2 * min(priors)


def test_a_later_origin_starts_a_new_workup():
    assert assess_results(undiagnosed_at=2.2)["basis"] == "no-tests-left"
    assert assess_results(undiagnosed_at=3.2)["basis"] == "confirmed"
    answer = assess_results(undiagnosed_at=3.2, origin=3.2)
    assert sorted({option["time"] for option in answer["options"]}) == pytest.approx(
        [3.2, 3.7, 4.2, 4.7, 5.2]
    )
    assert (answer["next"]["time"], answer["flags"]) == (3.2, [])
    assert answer["probability"] == pytest.approx(answer["risks"][2]["event"])


@pytest.mark.parametrize(
    ("confirmations", "origin"),
    [([1, 1.9], 0), ([1, 1.9, 2.1], 2.1), ([1, 2.4, 3, 4.6], 4.6), ([2.4, 9], 2.4)],
)
def test_a_records_origin_follows_its_confirmations(confirmations, origin):
    assert load_bundled_model("demo-joint").find_origin(confirmations) == origin
    assert load_bundled_model("demo-auto").find_origin(confirmations) == 0


def test_a_published_rule_values_a_test_as_numerical_integration_does():
    """The result's density is a mixture over the states, whose weights the served probability sums."""
    model, fields = load_bundled_model("demo-joint"), {"rule": "exhaustive", "costs": {"false_negative": 150}}
    answer = assess_results(candidates=[{"marker": "spare_ad", "time": 1}], **fields)

    markers, times, values = zip(*RESULTS, strict=True)
    indices, mri = (
        np.array([model.marker_indices[name] for name in markers]),
        model.marker_indices["spare_ad"],
    )
    covariates = np.array([74.2, np.nan, np.nan, np.nan])
    posterior = PatientPosterior(
        model.parameters, covariates, indices, np.array(times, float), np.array(values, float), now=1
    )
    (mean,), (shift,), ((variance,),) = posterior.predict_candidates(np.array([mri]), np.array([1.0]))
    grid = mean + shift / 2 + np.sqrt(variance) * np.linspace(-4.5, 4.5, 201)
    densities = (
        stats.norm.pdf(grid[:, None], mean + shift * posterior.states.scores, np.sqrt(variance))
        @ posterior.weights
    )
    costs = [
        assess_results(
            [*RESULTS, ("spare_ad", 1, min(max(model.invert_transform(mri, value), -10), 10))],
            candidates=[],
            **fields,
        )["expected_cost"]
        for value in grid.tolist()
    ]
    expected = answer["expected_cost"] - np.trapezoid(densities * costs, grid) - 2
    assert answer["options"][0]["expected_cost_reduction"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("rule", ["lookahead", "exhaustive", "greedy", "prospective"])
def test_a_settling_result_is_possible_and_settles(rule):
    fields = {"rule": rule, "excluded": ["spare_ad", "abeta42", "ptau217"], "costs": {"delay_per_year": 20}}
    answer = assess_results(RESULTS[:1], explain=True, **fields)
    assert answer["zone"]["lower"] < answer["probability"] < answer["zone"]["upper"]
    marker, time = answer["next"]["marker"], answer["next"]["time"]
    bounds = [
        (region["decision"], region[end], outward)
        for region in answer["explanation"]["settling_results"]
        for end, outward in (("lower", -1), ("upper", 1))
        if region[end] is not None
    ]
    assert bounds
    for decision, bound, outward in bounds:
        assert bound == round(bound)
        assert assess_results([RESULTS[0], (marker, time, bound)], **fields)["decision"] == decision
        assert assess_results([RESULTS[0], (marker, time, bound + outward)], **fields)["decision"] != decision


@pytest.mark.parametrize(
    ("values", "bounds", "expected"),
    [
        ([0, 0.5, 1, 2] * 5, (0.2, 1.7), (0.5, 1)),
        ([0, 0.5, 1, 2] * 5, (2.1, None), None),
        ([*range(10, 30), *[30] * 9], (None, 24.6), (None, 24)),
        ([*range(10, 30), *[30] * 9], (30.2, None), None),
        (np.linspace(0, 1, 50), (1.2, None), (1.2, None)),
    ],
)
def test_a_range_is_restricted_to_possible_values(values, bounds, expected):
    assert infer_result_scale(np.array(values, float)).restrict_range(*bounds) == expected


@pytest.mark.parametrize("mistyped", [("mmse", 1.5, 2), ("ravlt", 0.5, 74), ("spare_ad", 0, 9)])
def test_a_mistyped_result_is_flagged(mistyped):
    results = [("mmse", 0, 29), ("ravlt", 0, 35), ("mmse", 1, 29)]
    assert assess_results(results, rule="forced")["flags"] == []
    flags = assess_results([*results, mistyped], rule="forced")["flags"]
    assert [flag["index"] for flag in flags if flag["kind"] == "unlikely-value"] == [3]


@pytest.mark.filterwarnings("error")
def test_planning_just_before_the_horizon_does_not_overflow():
    candidates = [
        {"marker": marker, "time": time} for time in (2.9, 3.4) for marker in ("mmse", "ravlt", "spare_ad")
    ]
    answer = assess_results([("abeta42", 0, 850)], undiagnosed_at=2.9, candidates=candidates)
    assert (answer["decision"], answer["basis"]) == ("stable", "no-test-pays")
