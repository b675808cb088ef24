"""The clinic's accounting in `evaluate`, against patients followed through the served advice itself."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.studies.clinic import simulate_clinic, train_model
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.demo.synthetic_clinic import DEFAULT_MARKERS, HORIZON, STUDY_FILE, simulate_patients
from nextmarker_training.prognosis.evaluation.metrics import compute_all_metrics
from nextmarker_training.prognosis.evaluation.simulation import simulate_strategies
from nextmarker_training.prognosis.evaluation.workups import Accounting, mask_after_onset
from tests.support.cohorts import select_results
from tests.support.evaluation import build_test_design

PATIENT_COUNT = 60


@pytest.fixture(scope="module")
def model():
    return train_model(seed=101)


@pytest.fixture(scope="module")
def patients():
    return simulate_patients(PATIENT_COUNT, seed=7)


@pytest.fixture(scope="module")
def complete_cohort(patients, tmp_path_factory):
    """(Cohort, Study) with every marker at every scheduled visit, also after onset."""
    indices, times = np.repeat(np.arange(PATIENT_COUNT), 5), np.tile(np.arange(5) / 2, PATIENT_COUNT)
    onset_times = patients.onset_times[indices]
    visits = pd.DataFrame(
        {
            "subject": [f"p{index:03d}" for index in indices],
            "outcome": (onset_times <= HORIZON).astype(int),
            "onset": np.where(onset_times <= HORIZON, onset_times, np.nan),
            "age": patients.ages[indices],
            "time": times,
        }
    )
    path = tmp_path_factory.mktemp("complete") / "cohort.csv"
    pd.concat(
        visits.assign(marker=marker, value=patients.measure_marker(marker, indices, times))
        for marker in DEFAULT_MARKERS
    ).to_csv(path, index=False)
    return load_cohort(path, STUDY_FILE)


@pytest.fixture(scope="module")
def complete_simulation(model, complete_cohort):
    return simulate_strategies([model], complete_cohort[0], build_test_design(*complete_cohort))[0]


@pytest.mark.parametrize("rule", ["greedy", "exhaustive", "lookahead"])
def test_clinic_accounting_equals_following_the_api(
    model, patients, complete_cohort, complete_simulation, rule
):
    cohort, expected = complete_cohort[0], simulate_clinic(model, patients, rule)
    workups = complete_simulation.get_workups(rule, accounting=Accounting.CLINIC)
    assert expected.is_interrupted.any()
    assert workups.is_interrupted.tolist() == expected.is_interrupted.tolist()
    assert workups.converter.tolist() == expected.called_converter.tolist()
    assert workups.end_times == pytest.approx(expected.years.to_numpy())
    metrics = compute_all_metrics(cohort, complete_simulation, rule, Accounting.CLINIC)
    assert metrics["total_cost"] == pytest.approx(expected.total_cost.mean())
    assert metrics["identified_before_onset"] == expected.query("is_converter").called_converter.mean()


def test_record_that_ends_at_onset_gives_the_same_clinic_workups(model, complete_cohort, complete_simulation):
    """A rule must not learn of the onset from the absence of later visits."""
    is_before_onset = ~mask_after_onset(complete_cohort[0])
    cohort = select_results(complete_cohort[0], is_before_onset)
    (truncated,) = simulate_strategies([model], cohort, complete_simulation.design)
    clinic = Accounting.CLINIC
    assert not complete_simulation.taken[clinic][..., ~is_before_onset].any()
    assert np.array_equal(truncated.taken[clinic], complete_simulation.taken[clinic][..., is_before_onset])
    for name in ("log_odds", "end_times", "is_interrupted"):
        assert np.array_equal(getattr(truncated, name)[clinic], getattr(complete_simulation, name)[clinic])


def test_repeated_panel_misses_every_onset_before_the_last_visit(complete_cohort, complete_simulation):
    workups = complete_simulation.get_workups("all", accounting=Accounting.CLINIC)
    assert workups.is_interrupted.tolist() == (complete_cohort[0].onsets <= 2).tolist()


def test_published_accounting_carries_lookahead_past_onset(complete_cohort, complete_simulation):
    clinic, published = (
        complete_simulation.get_workups("lookahead", accounting=first) for first in Accounting
    )
    is_late = clinic.is_interrupted
    assert (published.end_times[is_late] > complete_cohort[0].onsets[is_late]).all()
    assert published.log_odds[~is_late].tolist() == clinic.log_odds[~is_late].tolist()


def test_wait_for_a_visit_without_results_is_charged(model, complete_cohort, complete_simulation):
    cohort = select_results(complete_cohort[0], complete_cohort[0].tests.times == 0)
    workups = simulate_strategies([model], cohort, complete_simulation.design)[0].get_workups(
        "exhaustive", "default", Accounting.CLINIC
    )
    has_waited = complete_simulation.get_workups("exhaustive", accounting=Accounting.CLINIC).end_times > 0
    assert has_waited.any()
    assert (workups.end_times > 0).tolist() == has_waited.tolist()


def test_late_visits_forfeit_no_scheduled_test(model, complete_cohort, complete_simulation):
    cohort = complete_cohort[0].take(complete_cohort[0].outcomes == 0)
    delayed = replace(cohort, tests=cohort.tests._replace(times=cohort.tests.times * 1.004))
    expected = complete_simulation.take(complete_cohort[0], complete_cohort[0].outcomes == 0)
    (actual,) = simulate_strategies([model], delayed, complete_simulation.design)
    expected_taken, actual_taken = (
        first.get_workups("greedy", accounting=Accounting.CLINIC).taken for first in (expected, actual)
    )
    assert expected_taken[cohort.tests.times == 2].any()
    assert actual_taken.tolist() == expected_taken.tolist()
