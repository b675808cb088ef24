from dataclasses import replace

import numpy as np
import pytest

from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.errors import InputError
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.prognosis.evaluation.metrics import compute_all_metrics
from nextmarker_training.prognosis.evaluation.results import EvaluationResults
from nextmarker_training.prognosis.evaluation.simulation import simulate_strategies
from nextmarker_training.prognosis.evaluation.workups import Accounting
from nextmarker_training.study.evaluation_plan import EvaluationPlan
from tests.support import cohorts
from tests.support.evaluation import build_test_design, cross_validate_variant


def run_assessment(model, cohort, subject, rule, taken, offered=()):
    def describe_test(row):
        return {
            "marker": cohort.markers[cohort.tests.markers[row]].name,
            "time": float(cohort.tests.times[row]),
        }

    request = AssessmentRequest(
        model="any",
        age=float(cohort.ages[subject]),
        rule=rule,
        measurements=[describe_test(row) | {"value": float(cohort.values[row])} for row in taken],
        candidates=list(map(describe_test, offered)),
    )
    answer = assess_patient(model, request, SitePolicy())
    chosen = answer["next"] and {key: answer["next"][key] for key in ("marker", "time")}
    return answer, next((row for row in offered if describe_test(row) == chosen), None)


@pytest.mark.parametrize("variant", ["auto", "quadratic"])
def test_published_strategies_do_what_the_api_would_have_said(demo, variant):
    model = fit_model(*demo, variant, with_uncertainty=False)
    cohort = demo[0].take(np.arange(80) < 12)
    design = build_test_design(cohort, demo[1])
    simulation, panels = simulate_strategies([model], cohort, design)[0], design.build_fixed_panels(cohort)
    for subject in range(12):
        record = np.flatnonzero(cohort.subject_indices == subject).tolist()
        first, both = ([row for row in record if panels[name][row]] for name in ("mri", "mri-csf"))
        starts = {rule: (rule, [], record) for rule in ("greedy", "exhaustive")}
        starts["two-stage"] = ("prospective", first, [row for row in both if row not in first])
        starts["all"] = ("forced", record, [])
        for strategy, (rule, taken, offered) in starts.items():
            answer, chosen = run_assessment(model, cohort, subject, rule, taken, offered)
            while chosen is not None:
                taken = [*taken, chosen]
                offered = [row for row in offered if row != chosen]
                answer, chosen = run_assessment(model, cohort, subject, rule, taken, offered)
            workups = simulation.get_workups(strategy)
            assert [row for row in record if workups.taken[row]] == sorted(taken)
            assert workups.probabilities[subject] == pytest.approx(answer["probability"])
            assert workups.converter[subject] == (answer["decision"] == "converter")


@pytest.mark.parametrize("variant", ["linear", "auto"])
def test_a_fold_is_scored_by_a_fit_to_the_others_alone(demo, variant):
    cohort, study = demo[0].take(np.arange(80) < 30), demo[1]
    run = cross_validate_variant(cohort, study, variant, folds=2)
    held_out = run.folds == 1
    model = fit_model(cohort.take(~held_out), study, variant)
    expected, actual = (
        simulate_strategies([model], cohort.take(held_out), run.design)[0],
        run.simulation.take(cohort, held_out),
    )
    assert (actual.taken == expected.taken).all()
    assert actual.log_odds == pytest.approx(expected.log_odds)
    assert actual.residuals == pytest.approx(expected.residuals)


def test_a_named_first_test_is_taken_and_only_complete_subjects_are_scored(demo):
    run = cross_validate_variant(*demo, folds=2, first_test="abeta42", complete_baseline=True)
    assert 2 < len(run.cohort.subjects) < 80
    assert run.fold_models[0].card.subjects == 40
    for accounting in Accounting:
        for rule in ("greedy", "exhaustive", "lookahead"):
            assert (
                compute_all_metrics(run.cohort, run.simulation, rule, accounting)["share_measured:abeta42"]
                == 1
            )
        assert compute_all_metrics(run.cohort, run.simulation, "baseline", accounting)["measurements"] == 4


def test_the_baseline_window_runs_from_a_subjects_first_measurement(demo):
    cohort, study = demo
    late = replace(cohort, tests=cohort.tests._replace(times=cohort.tests.times + 1.5))
    design = build_test_design(cohort, study)
    assert design.mask_baseline(cohort).any()
    assert (design.mask_baseline(late) == design.mask_baseline(cohort)).all()


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"first_test": "mri"}, "evaluation.first_test names the marker mri"),
        (
            {"strategies": {"mine": {"repeated": ["moca"]}}},
            "evaluation.strategies.mine names the marker moca",
        ),
    ],
)
def test_an_unknown_marker_is_rejected(demo, plan, message):
    with pytest.raises(InputError, match=message):
        build_test_design(*demo, **plan)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"strategies": {"All": {"baseline": ["a"]}}}, "built-in"),
        ({"strategies": {"baseline:a": {"baseline": ["b"]}}}, "built-in"),
        ({"strategies": {"mine": {}}}, "at least one marker"),
        ({"two_stage": ["a", "A"]}, "two different"),
    ],
)
def test_a_contradictory_plan_is_rejected(plan, message):
    with pytest.raises(ValueError, match=message):
        EvaluationPlan(**plan)


def test_with_outcomes_shuffled_no_strategy_beats_chance():
    cohort, study = cohorts.load_pbcseq()
    order = np.random.default_rng(0).permutation(len(cohort.subjects))
    shuffled = replace(cohort, outcomes=cohort.outcomes[order], onsets=cohort.onsets[order])
    results = EvaluationResults(cross_validate_variant(shuffled, study, folds=10)).clinic
    for strategy in results.run.design.strategies:
        assert results.estimate_metric(strategy, "auc").lower <= 0.5
        for metric in ("total_cost", "log_loss"):
            assert results.estimate_difference(strategy, "prior", metric).upper >= 0


@pytest.mark.parametrize(
    ("load", "counts", "log_losses"),
    [
        (cohorts.load_pbcseq, (253, 51, 3558), {"prior": 0.503, "baseline": 0.383, "all": 0.396}),
        (cohorts.load_paquid, (152, 37, 1945), {"prior": 0.522, "baseline": 0.559, "all": 0.533}),
    ],
)
def test_the_published_model_has_the_log_losses_of_an_independent_implementation(load, counts, log_losses):
    run = cross_validate_variant(*load(), folds=20)
    assert (len(run.cohort.subjects), run.cohort.outcomes.sum(), len(run.cohort.values)) == counts
    actual = {
        name: compute_all_metrics(run.cohort, run.simulation, name, Accounting.PUBLISHED)["log_loss"]
        for name in log_losses
    }
    assert actual == pytest.approx(log_losses, abs=0.02)


def test_the_default_two_stages_pass_over_a_marker_that_few_had(demo):
    cohort, study = demo

    def get_pair(candidate_cohort):
        return [
            candidate_cohort.markers[marker].name
            for marker in build_test_design(candidate_cohort, study, baseline_window=0.25).pair
        ]

    kept = (np.array([marker.name for marker in cohort.markers])[cohort.tests.markers] != "abeta42") | (
        cohort.subject_indices < 10
    )
    sparse = replace(
        cohort,
        subject_indices=cohort.subject_indices[kept],
        tests=cohort.tests.take(kept),
        values=cohort.values[kept],
    )
    assert (get_pair(cohort), get_pair(sparse)) == (["mmse", "abeta42"], ["mmse", "spare_ad"])
