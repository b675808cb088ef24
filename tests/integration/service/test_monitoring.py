"""Monitoring on simulated sites, and through the API, the page and the metrics."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import expit

from nextmarker.clinical.prognosis.request import SitePolicy
from nextmarker.service.admin.monitoring_metrics import refresh_next_snapshot
from nextmarker.service.records.input_schemas import Outcome
from nextmarker.stats.survival.censoring import Outcomes
from nextmarker.stats.survival.standard_errors import compute_auc_se, compute_calibration_error_se
from nextmarker.stats.survival.time_dependent import compute_time_dependent_metrics
from nextmarker_training.demo.cohort import simulate_demo_cohort
from tests.support.in_process import Service
from tests.support.models import load_bundled_model
from tests.support.records import get_rejected_field, parse_response
from tests.support.sites import TODAY, build_records, monitor_records


@pytest.mark.parametrize("seed", range(4))
def test_a_low_mmse_is_flagged_and_a_site_like_the_cohort_is_not(seed):
    model, site = load_bundled_model("demo-auto"), simulate_demo_cohort(150, 100 + seed)
    markers, performance = monitor_records(model, build_records(site, seed))
    assert not any(marker.drifted or marker.too_few for marker in markers)
    assert performance[0].metrics
    assert not any(group.miscalibrated for group in performance)
    markers, _ = monitor_records(model, build_records(site, seed, mmse_shift=-3))
    assert [marker.marker for marker in markers if marker.drifted] == ["mmse"]
    assert markers[0].shift.median - markers[0].shift.expected_median == pytest.approx(-3, abs=1)


def test_the_observed_risk_allows_for_censoring_and_a_wrong_prior_is_flagged():
    model, site = load_bundled_model("demo-auto"), simulate_demo_cohort(800, 7)
    records = build_records(site, 7, entry_years=4)
    (overall, *_) = monitor_records(model, records)[1]
    true_risk = site.groupby("subject")["outcome"].first().mean()
    assert overall.metrics.observed_lower < true_risk < overall.metrics.observed_upper
    assert overall.events / overall.patients < overall.metrics.observed_lower
    assert not overall.miscalibrated
    assert monitor_records(model, records, SitePolicy(prior=0.05))[1][0].miscalibrated


def test_the_observed_risk_allows_for_diagnoses_that_wait_for_the_next_visit():
    model, site = load_bundled_model("demo-auto"), simulate_demo_cohort(1500, 7)
    records = []
    for patient, visits in build_records(site, 7):
        annual_dates = [patient.baseline_date + timedelta(400 * number) for number in range(1, 6)]
        onset_date = patient.outcome.date if patient.outcome else TODAY
        found_date = next((day for day in annual_dates if onset_date <= day <= TODAY), None)
        patient.outcome = patient.outcome and found_date and Outcome(kind="dementia", date=found_date)
        reviews = [
            replace(visits[0], date=day, undiagnosed_at=day, measurements=[])
            for day in annual_dates
            if day < onset_date
        ]
        records.append((patient, visits[:1] + reviews))
    (overall, *_) = monitor_records(model, records)[1]
    true_risk = site.groupby("subject")["outcome"].first().mean()
    assert overall.metrics.observed == pytest.approx(true_risk, abs=0.04)


def test_the_standard_errors_match_the_spread_over_simulated_samples():
    rng, estimates, errors = np.random.default_rng(0), [], []
    for _ in range(400):
        risks = expit(rng.normal(-0.5, 1.2, 200))
        event_times, censoring_times = rng.exponential(-1 / np.log1p(-risks)), rng.uniform(0, 3, 200)
        outcomes = Outcomes(np.minimum(event_times, censoring_times), 1 * (event_times <= censoring_times))
        metrics = compute_time_dependent_metrics(outcomes, risks, 1)
        estimates.append((metrics.auc, metrics.observed_risk - metrics.mean_risk))
        errors.append((compute_auc_se(outcomes, risks, 1), compute_calibration_error_se(outcomes, risks, 1)))
    ratios = np.mean(errors, axis=0) / np.std(estimates, axis=0)
    assert ((ratios > 0.9) & (ratios < 1.2)).all(), ratios


def read_metrics(service):
    return {
        (sample.name, sample.labels.get("marker"), sample.labels.get("response")): sample.value
        for family in text_string_to_metric_families(service.api.get("/metrics").text)
        for sample in family.samples
        if "source" in sample.labels
    }


def test_the_endpoint_the_page_and_the_metrics_agree_and_cover_one_source(app, service):
    path, other = "/v1/models/demo-linear/monitoring", Service(app, service.source + "-other")
    for index in range(22):
        patient = service.register_patient(f"p{index}")
        patient.add_visit(-index, mmse=20 + index % 4, **({"ravlt": 45} if index < 3 else {}))
    service.register_patient("no-visit")
    patient = service.register_patient("responded")
    patient.add_visit(0, ravlt=33)
    assessment = patient.assess_record()
    for response in ("accepted", "declined"):
        parse_response(patient.send_feedback(assessment, response), 201)

    report = parse_response(service.api.get(path))
    assert (report["patients"], report["left_out"], report["flagged"]) == (24, {"no-measurements": 1}, True)
    fields = ("marker", "results", "missing", "drifted", "too_few")
    assert [tuple(map(marker.get, fields)) for marker in report["markers"][:2]] == [
        ("mmse", 22, 1, True, False),
        ("ravlt", 4, 19, False, True),
    ]
    assert report["advice"] == [{"marker": assessment["next"]["marker"], "accepted": 0, "declined": 1}]
    assert [group["too_few"] for group in report["performance"]] == [True]
    assert parse_response(service.api.get(f"{path}?since=2021-02-28"))["markers"][0]["results"] == 2
    other_report = parse_response(other.api.get(path))
    assert (other_report["patients"], other_report["advice"]) == (0, [])
    get_rejected_field(service.api.get("/v1/models/demo-screening/monitoring"))

    for client, expected_text in ((service, "Lower than the cohort"), (other, "too few patients to tell")):
        client.sign_in()
        assert expected_text in client.pages.get("/models/demo-linear/monitoring").text

    while refresh_next_snapshot(service.context):
        pass
    metrics = read_metrics(service)
    assert metrics["nextmarker_marker_drifted", "mmse", None] == 1
    assert ("nextmarker_marker_drifted", "ravlt", None) not in metrics
    assert metrics["nextmarker_advice_responses", assessment["next"]["marker"], "declined"] == 1
    assert list(read_metrics(other)) == [("nextmarker_reassessment_pending_patients", None, None)]
