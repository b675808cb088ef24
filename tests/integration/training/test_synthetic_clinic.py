"""The synthetic clinic against the published summaries that its parameters were set from."""

import numpy as np
import pytest
from scipy.stats import kstest
from statsmodels.duration.survfunc import CumIncidenceRight

from nextmarker_training.demo import synthetic_clinic
from nextmarker_training.demo.synthetic_clinic import (
    convert_to_two_class_cohort,
    simulate_cohort,
    simulate_patients,
)


@pytest.fixture(scope="module")
def patients():
    return simulate_patients(20_000, seed=1)


def test_conversion_and_mortality_match_published_rates(patients):
    amyloid, onset_times = patients.is_amyloid_positive, patients.onset_times
    assert amyloid.mean() == pytest.approx(0.62, abs=0.01)
    assert (onset_times <= 3).mean() == pytest.approx(0.28, abs=0.015)
    assert (onset_times[amyloid] <= 4).mean() == pytest.approx(0.52, abs=0.02)
    assert (onset_times[~amyloid] <= 4).mean() == pytest.approx(0.11, abs=0.02)
    death_times = simulate_patients(20_000, seed=1, mortality=True).death_times
    assert (death_times < 5).sum() / np.minimum(death_times, 5).sum() == pytest.approx(0.044, abs=0.003)


def test_markers_match_published_summaries(patients):
    amyloid, indices = patients.is_amyloid_positive, np.arange(len(patients))
    mmse, ptau = (patients.measure_marker(marker, indices, 0) for marker in ("mmse", "ptau217"))
    assert (mmse[amyloid].mean(), mmse[amyloid].std()) == pytest.approx((27.4, 1.8), abs=0.1)
    assert (mmse[~amyloid].mean(), mmse[~amyloid].std()) == pytest.approx((28.4, 1.5), abs=0.25)
    assert set(mmse) <= set(range(31))
    assert (mmse == 30).mean() > 0.1
    assert np.median(ptau[amyloid]) / np.median(ptau[~amyloid]) == pytest.approx(2.7, abs=0.15)
    assert (patients.apoe4_counts[amyloid] > 0).mean() == pytest.approx(0.65, abs=0.015)


def test_result_depends_only_on_patient_marker_and_time(patients):
    table = patients.measure_marker("spare_ad", np.arange(5)[:, None], [0, 0.5, 1])
    assert patients.measure_marker("spare_ad", 3, 0.5).tolist() == [table[3, 1]]


def test_noise_is_standard_normal_and_independent_between_days(patients):
    keys = patients.noise_keys[:, 0]
    today, tomorrow = (synthetic_clinic._compute_noise(keys, np.array([day / 365.25])) for day in (0, 1))
    assert kstest(tomorrow, "norm").pvalue > 0.01
    assert abs(np.corrcoef(today, tomorrow)[0, 1]) < 0.02


def test_censored_cohort_recovers_true_incidence_and_has_no_result_after_event():
    patients = simulate_patients(4000, seed=2, mortality=True)
    cohort = simulate_cohort(patients, 2, entry_years=5, dropout_rate=0.1)
    assert (cohort["time"] < cohort["event_time"]).all()
    assert (cohort["time"] <= cohort["last_confirmed"]).all()
    subjects = cohort.drop_duplicates("subject")
    incidence = CumIncidenceRight(subjects["event_time"].to_numpy(), subjects["status"].to_numpy())
    true_risk = (patients.onset_times <= 3).mean()
    assert incidence.cinc[0][incidence.times <= 3][-1] == pytest.approx(true_risk, abs=0.015)
    assert convert_to_two_class_cohort(subjects)["outcome"].mean() > true_risk + 0.05
