"""The time-to-event export: its censoring rule against a known risk, and its file against the reader."""

from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize

from nextmarker.service.records.cohort import derive_time_to_event, infer_detection
from nextmarker.service.records.input_schemas import Outcome
from nextmarker_training import load_cohort
from tests.support.in_process import get_date
from tests.support.records import get_rejected_field, parse_response

EVENT_RATE, DEATH_RATE, DROPOUT_RATE, HORIZON = 0.11, 0.04, 0.15, 3
PATIENT_COUNT = 20_000
TODAY = date(2026, 1, 1)


def compute_risk(event_rate, death_rate):
    total_rate = event_rate + death_rate
    return event_rate / total_rate * -np.expm1(-total_rate * HORIZON)


def simulate_records(is_found_at_visits):
    """Staggered entry, roughly annual visits and dropout. The site learns of every death."""
    rng = np.random.default_rng(0)
    event_times = rng.exponential(1 / np.array([EVENT_RATE, DEATH_RATE, DROPOUT_RATE]), (PATIENT_COUNT, 3))
    visit_days = (rng.uniform(300, 430, (PATIENT_COUNT, 8)).cumsum(axis=1)).astype(int).tolist()
    entry_days = rng.integers(1, 6 * 365, PATIENT_COUNT).tolist()
    event_days = np.ceil(event_times * 365.25).astype(int).tolist()
    for last_day, (onset, death, dropout), days in zip(entry_days, event_days, visit_days, strict=True):
        baseline = TODAY - timedelta(last_day)
        attended = [day for day in days if day < min(death, dropout, last_day)]
        diagnosis_day = onset if onset < min(death, last_day) else None
        if is_found_at_visits:
            diagnosis_day = next((day for day in attended if day >= onset), None)
        patient = SimpleNamespace(
            baseline_date=baseline,
            outcome=diagnosis_day and Outcome(kind="dementia", date=baseline + timedelta(diagnosis_day)),
            death_date=baseline + timedelta(death) if death <= last_day else None,
        )
        yield (
            patient,
            [SimpleNamespace(undiagnosed_at=baseline + timedelta(day)) for day in attended if day < onset],
        )


def estimate_risk(rows):
    """By maximum likelihood, with constant hazards and an onset anywhere after `last_confirmed`."""
    times, statuses, confirmed = np.array([row[:3] for row in rows], float).T
    has_gap = ~np.isnan(confirmed)
    free_times = np.where(has_gap, confirmed, times)

    def compute_loss(log_rates):
        event_rate, death_rate = np.exp(log_rates)
        onset_terms = np.where(has_gap, -np.expm1(-event_rate * (times - free_times)), event_rate)
        exposure = event_rate * free_times.sum() + death_rate * times.sum()
        return (
            exposure - np.log(onset_terms[statuses == 1]).sum() - np.sum(statuses == 2) * log_rates[1]
        ) / len(times)

    return compute_risk(*np.exp(minimize(compute_loss, [-2, -3]).x))


def test_a_site_that_learns_of_dementia_at_any_time_gets_its_true_risk():
    records, true_risk = list(simulate_records(False)), compute_risk(EVENT_RATE, DEATH_RATE)
    detection = infer_detection(records[:300])
    assert estimate_risk(
        [derive_time_to_event(*record, TODAY, detection) for record in records]
    ) == pytest.approx(true_risk, abs=0.01)
    # The control: every known event counts, and the others are censored at their last confirmation.
    unlimited = [derive_time_to_event(*record, TODAY, "any-time", 100) for record in records]
    confirmed = [derive_time_to_event(*record, TODAY, "at-visits", 100).last_confirmed for record in records]
    naive = [
        (row.event_time if row.status else time, row.status, None)
        for row, time in zip(unlimited, confirmed, strict=True)
    ]
    assert estimate_risk(naive) > true_risk + 0.03


def test_a_site_that_finds_dementia_at_visits_needs_the_gap_in_last_confirmed():
    records, true_risk = list(simulate_records(True)), compute_risk(EVENT_RATE, DEATH_RATE)
    detection = infer_detection(records[:300])
    with_gap = [derive_time_to_event(*record, TODAY, detection) for record in records]
    assert estimate_risk(with_gap) == pytest.approx(true_risk, abs=0.01)
    assert (
        estimate_risk([derive_time_to_event(*record, TODAY, "any-time") for record in records])
        < true_risk - 0.03
    )


@pytest.mark.parametrize(("onset_day", "expected_detection"), [(730, "at-visits"), (500, "any-time")])
def test_the_export_infers_how_the_site_detects_dementia(service, onset_day, expected_detection):
    service.set_day(800)
    patient = service.register_patient(baseline_date=get_date(0))
    patient.add_visit(365, confirmed=True, mmse=24)
    parse_response(patient.send_request("PUT", "/outcome", kind="dementia", date=get_date(onset_day)))
    response = service.api.get("/v1/cohort", params={"model": "demo-linear", "layout": "time-to-event"})
    has_gap = bool(response.text.splitlines()[1].split(",")[3])
    assert (response.headers["Nextmarker-Detection"], has_gap) == (expected_detection, onset_day == 730)


@pytest.mark.parametrize("detection", ["any-time", "at-visits"])
def test_training_loads_the_export(service, tmp_path, detection):
    service.set_day(1461)
    outcomes = {
        "a": ("dementia", 500),
        "b": ("death", 400),
        "c": None,
        "d": ("dementia", 1400),
        "e": ("no-mci", 380),
    }
    for index, (patient_id, outcome) in enumerate(outcomes.items()):
        covariates = {"sex": ["female", "male"][index % 2], "site": "=north" if index else "south"}
        patient = service.register_patient(
            patient_id,
            baseline_date=get_date(0),
            covariates=covariates | ({"education": 8 + index} if index else {}),
        )
        patient.add_visit(365, confirmed=True, **({} if patient_id == "b" else {"mmse": 20 + index}))
        if outcome:
            parse_response(
                patient.send_request("PUT", "/outcome", kind=outcome[0], date=get_date(outcome[1]))
            )
    service.register_patient("new", baseline_date=get_date(1461))
    parameters = {"model": "demo-linear", "window": 1, "detection": detection}
    response = service.api.get("/v1/cohort", params=parameters)
    assert response.headers["Nextmarker-Left-Out"] == "no-follow-up=1"
    assert ",=" not in response.text
    (path := tmp_path / "cohort.csv").write_text(response.text)
    cohort = load_cohort(path, study={"horizon": 1}, covariates=["education", "sex", "site"]).arrays
    is_at_visits = detection == "at-visits"
    assert cohort.statuses.tolist() == [1, 2, 0, int(is_at_visits), 0]
    assert cohort.event_times * 365.25 == pytest.approx([500, 400, 730, 1400 if is_at_visits else 730, 380])
    assert cohort.last_confirmed * 365.25 == pytest.approx([365 if is_at_visits else np.nan] * 5, nan_ok=True)
    assert cohort.values.tolist() == [20, 22, 23, 24]
    assert cohort.covariate_values[:, 0] == pytest.approx([np.nan, 9, 10, 11, 12], nan_ok=True)
    assert set(cohort.covariates[2].levels) == {"=north", "south"}
    assert get_rejected_field(service.api.get("/v1/cohort", params=parameters | {"horizon": 2})) == "horizon"
