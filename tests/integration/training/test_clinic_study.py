"""benchmarks/studies/clinic.py: its accounting, and a small run."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.studies.clinic import simulate_clinic, simulate_workup, train_model
from nextmarker.clinical.prognosis.costs import build_placeholder_costs
from nextmarker_training.demo.synthetic_clinic import simulate_patients


@pytest.mark.parametrize(
    ("onset_time", "death_time", "expected_cost", "expected_test_count"),
    [
        pytest.param(0.25, np.inf, 1 + 2 * 0.25 + 100, 1, id="onset before the second test"),
        pytest.param(2.0, np.inf, 2 + 2 * 1, 2, id="identified before onset"),
        pytest.param(4.0, np.inf, 2 + 2 * 1 + 100, 2, id="false alarm"),
        pytest.param(4.0, 0.5, 1 + 2 * 0.5, 1, id="death before the second test"),
    ],
)
def test_workup_cost_matches_hand_calculation(onset_time, death_time, expected_cost, expected_test_count):
    def assess_patient(_index, measurements):
        """Advises an MMSE at years 0 and 1, then decides `converter`."""
        next_test = {"marker": "mmse", "time": len(measurements)} if len(measurements) < 2 else None
        decision = "NZ" if next_test else "converter"
        return {
            "next": next_test,
            "decision": decision,
            "rule": "greedy",
            "costs": build_placeholder_costs(["mmse"]),
        }

    patients = replace(
        simulate_patients(1, seed=0),
        baseline_stages=np.array([0.0]),
        stage_rates=np.array([1 / onset_time]),
        death_times=np.array([death_time]),
    )
    outcome = simulate_workup(assess_patient, patients, 0)
    assert (outcome.total_cost, outcome.test_count) == (expected_cost, expected_test_count)


def test_default_advice_comes_in_time_and_costs_less_than_no_testing():
    model, patients = train_model(seed=101), simulate_patients(300, seed=1101)
    no_testing, exhaustive, lookahead = (
        simulate_clinic(model, patients, rule) for rule in ("forced", "exhaustive", "lookahead")
    )
    assert lookahead.total_cost.mean() < no_testing.total_cost.mean() < exhaustive.total_cost.mean()
    converters = lookahead.query("is_converter")
    assert converters.called_converter.mean() > 0.3
    assert converters.is_interrupted.mean() < 0.15
