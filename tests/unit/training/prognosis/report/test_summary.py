import pytest

from nextmarker_training.prognosis.evaluation.results import EvaluationResults
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.prognosis.evaluation.workups import Accounting, StrategySimulation
from nextmarker_training.prognosis.report.summary import describe_conclusion, describe_findings
from tests.support.evaluation import build_test_design


def build_results(demo, correct_strategies, *, has_tests=True, is_late=False):
    """`correct_strategies` classify everyone correctly, and the others nobody. Only lookahead tests."""
    cohort, study = demo
    design = build_test_design(cohort, study)
    simulation, lookahead = (
        StrategySimulation.create_empty(design, cohort),
        design.strategies.index("lookahead"),
    )
    simulation.taken[:, 0, lookahead] = has_tests & design.mask_baseline(cohort)
    signs = 2.0 * cohort.outcomes - 1
    simulation.log_odds[:] = [signs if name in correct_strategies else -signs for name in design.strategies]
    simulation.is_interrupted[Accounting.CLINIC, 0, lookahead] = is_late & (cohort.outcomes == 1)
    return EvaluationResults(EvaluationRun(cohort, design, {"linear": simulation}, None, seed=0))


@pytest.mark.parametrize(
    ("correct_strategies", "has_tests", "expected"),
    [
        ({"lookahead"}, True, "did better than testing every marker, and than not testing."),
        ({"lookahead", "baseline"}, True, "did worse than a fixed panel."),
        ({"prior"}, True, "did worse than not testing at all."),
        (set(), False, "no test was expected to be worth its price."),
    ],
)
def test_conclusion_follows_the_metrics(demo, correct_strategies, has_tests, expected):
    assert describe_conclusion(build_results(demo, correct_strategies, has_tests=has_tests)).endswith(
        expected
    )


def test_correct_decisions_after_onset_are_worse_than_no_testing_in_a_clinic_only(demo):
    results = build_results(demo, {"lookahead"}, is_late=True)
    results.run.simulation.log_odds[:, 0, results.run.design.strategies.index("prior")] = -1
    results = EvaluationResults(results.run)
    _, costs, converters, published = describe_findings(results)
    assert "did worse than not testing" in describe_conclusion(results)
    assert "clearly worse than doing no test" in costs
    assert converters.startswith("It identified 0 of")
    assert "clearly better than doing no test" in published
