"""`evaluate` and `validate` on cohorts with censoring and a competing event."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.studies.clinic import simulate_clinic, train_censored_model
from nextmarker import artifacts
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.errors import InputError
from nextmarker_store.store import Store
from nextmarker_training.cohort.load import read_cohort
from nextmarker_training.demo.clinic import STUDY, simulate_clinic_table
from nextmarker_training.demo.synthetic_clinic import HORIZON, MARKERS, simulate_patients
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.prognosis.estimation.joint.stored_model import to_event_cohort
from nextmarker_training.prognosis.evaluate import cross_validate, validate_model
from nextmarker_training.prognosis.evaluation import landmark_metrics
from nextmarker_training.prognosis.evaluation.horizon_cohort import (
    build_horizon_cohort,
    compute_subject_weights,
)
from tests.integration.training.test_evaluation_commands import ReportParser, run_train, save_csv

FAST_OPTIONS = {"sweep": False, "workers": 1}
SMALL_STUDY = {"horizon": 3, "schedule": {"step": 1}, "evaluation": {"landmarks": [0, 2]}}


@pytest.fixture(scope="module", autouse=True)
def _few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(landmark_metrics, "LANDMARK_RESAMPLE_COUNT", 60)
        yield


@pytest.fixture(scope="module")
def table():
    clinic = simulate_clinic_table(simulate_patients(120, seed=3, mortality=True), seed=3)
    return clinic[clinic.marker.isin(["ravlt", "spare_ad"])]


@pytest.fixture(scope="module")
def cohort_and_study(table):
    return read_cohort(table, SMALL_STUDY, ["sex"], covariates=["sex", "apoe4"])


@pytest.fixture(scope="module")
def evaluation(cohort_and_study):
    return cross_validate(*cohort_and_study, variants=["auto", "joint"], fold_count=2, **FAST_OPTIONS)


def build_complete_table(patients, censoring_times):
    """Every marker at every scheduled visit before the end of follow-up."""
    end_times = np.column_stack([censoring_times, patients.onset_times, patients.death_times])
    indices, times = np.repeat(np.arange(len(patients)), 5), np.tile(np.arange(5) / 2, len(patients))
    visits = pd.DataFrame(
        {
            "subject": [f"p{index:05d}" for index in indices],
            "event_time": end_times.min(axis=1)[indices],
            "status": end_times.argmin(axis=1)[indices],
            "age": patients.ages[indices],
            "sex": np.where(patients.is_female, "female", "male")[indices],
            "education": patients.education_years[indices],
            "apoe4": patients.apoe4_counts[indices],
            "time": times,
        }
    )
    results = (
        visits.assign(marker=name, value=patients.measure_marker(name, indices, times)) for name in MARKERS
    )
    return pd.concat(results).query("time < event_time")


def test_weighted_cost_equals_following_the_api_for_each_uncensored_subject():
    model, patients = train_censored_model(101, "joint"), simulate_patients(40, seed=8, mortality=True)
    patients.death_times[:20] = np.minimum(patients.death_times[:20], 0.3)
    # A third are censored before any event or visit after baseline, so the others have equal weights.
    is_censored = (np.arange(40) % 3 == 0) & (patients.onset_times > 1e-3)
    cohort, study = read_cohort(build_complete_table(patients, np.where(is_censored, 1e-3, 6)), STUDY)
    metrics = validate_model(model, cohort, study, **FAST_OPTIONS).results.clinic.get_metrics("lookahead")
    expected = simulate_clinic(model, patients, "lookahead")[~is_censored]
    assert (expected.is_interrupted & ~expected.is_converter).any()
    assert metrics["total_cost"] == pytest.approx(expected.total_cost.mean())
    assert metrics["measurements"] == pytest.approx(expected.test_count.mean())
    assert metrics["identified_before_onset"] == pytest.approx(
        expected.query("is_converter").called_converter.mean()
    )


def test_weights_remove_the_bias_of_dropping_censored_subjects():
    patients = simulate_patients(4000, seed=4, mortality=True)
    censoring_times = np.random.default_rng(0).uniform(0.01, 6, len(patients))
    source, _ = read_cohort(build_complete_table(patients, censoring_times).query("time == 0"), STUDY)
    cohort = build_horizon_cohort(source, to_event_cohort(source).outcomes, HORIZON)
    weights, true_risk = compute_subject_weights(cohort), np.mean(patients.onset_times <= HORIZON)
    assert cohort.outcomes[weights > 0].mean() > true_risk + 0.05
    assert np.average(cohort.outcomes, weights=weights) == pytest.approx(true_risk, abs=0.015)


def test_validation_of_a_two_class_model_weights_the_censored_subjects(cohort_and_study, tmp_path):
    model, patients = fit_model(*cohort_and_study, "linear"), simulate_patients(300, seed=4, mortality=True)
    censoring_times = np.where(np.arange(300) % 2, np.random.default_rng(0).uniform(0.01, 3, 300), 6)
    cohort, study = read_cohort(
        build_complete_table(patients, censoring_times).query("time == 0"), SMALL_STUDY
    )
    evaluation = validate_model(model, cohort, study, **FAST_OPTIONS)
    true_risk = np.mean(patients.onset_times <= HORIZON)
    figures = evaluation.build_validation().figures
    assert figures["observed_risk"] == pytest.approx(true_risk, abs=0.03)
    evaluation.write_files(tmp_path)
    assert not re.search(r"\b(nan|inf|None|joint)\b", ReportParser(tmp_path / "report.html").text)


def test_held_out_risks_are_the_served_risks_of_a_fit_on_the_other_folds(table, cohort_and_study, evaluation):
    (cohort, study), risks = cohort_and_study, evaluation.tables["risks"]
    is_training = np.isin(cohort.subjects, risks.query("fold == 1").subject)
    model = fit_model(
        cohort.take(is_training), study, "joint", follow_up=evaluation.results.run.model.follow_up
    )
    for row in risks.query("fold == 2 and landmark == 2").head(5).itertuples():
        rows = table[(table.subject == row.subject) & (table.time <= 2)]
        request = AssessmentRequest(
            model="any",
            age=float(rows.age.iloc[0]),
            covariates={"sex": rows.sex.iloc[0], "apoe4": float(rows.apoe4.iloc[0])},
            measurements=rows[["marker", "time", "value"]].to_dict("records"),
            undiagnosed_at=2,
            horizons=[3],
            rule="forced",
        )
        (expected,) = assess_patient(model, request, SitePolicy())["risks"]
        assert (row.event, row.competing) == pytest.approx((expected["event"], expected["competing"]))


def test_landmark_metrics_match_a_direct_calculation_from_the_risk_table(evaluation):
    risks, metrics = evaluation.tables["risks"], evaluation.tables["landmarks"].query("group == ''")
    metrics, brier_scores = metrics.set_index(["model", "landmark"]), []
    for landmark, rows in risks.groupby("landmark"):
        times, is_censored, end = rows.event_time.to_numpy(), rows.status.to_numpy() == 0, landmark + 3
        survival = [
            np.prod(
                [
                    1
                    - np.sum(is_censored & (times == t)) / np.sum((times > t) | (is_censored & (times == t)))
                    for t in set(times[is_censored & (times < time)])
                ]
            )
            for time in np.minimum(times, end)
        ]
        weights, is_case = (
            (~is_censored | (times >= end)) / np.array(survival),
            (rows.status == 1) & (times <= end),
        )
        predictions = rows.event, rows.event_by_landmarking, np.mean(weights * is_case)
        brier_scores.append([np.mean(weights * (is_case - risk) ** 2) for risk in predictions])
        actual = [
            metrics.brier[model, f"{landmark:g}"] for model in ("fitted model", "landmarking", "null model")
        ]
        assert actual == pytest.approx(brier_scores[-1])
        curve = evaluation.tables["decision_curve"].query("landmark == @landmark and threshold == 0.2")
        benefit = np.mean(weights * (rows.event >= 0.2) * np.where(is_case, 1, -0.25))
        assert curve.query("predictor == 'fitted model'").net_benefit.item() == pytest.approx(benefit)
    joint, landmarking, null = np.sum(brier_scores, axis=0)
    difference = metrics.loc["fitted model less landmarking", "pooled"]
    assert metrics.ipa["fitted model", "pooled"] == pytest.approx(1 - joint / null)
    assert difference.ipa_lower < difference.ipa == pytest.approx((landmarking - joint) / null)
    assert difference.ipa < difference.ipa_upper


def test_every_variant_is_scored_on_all_subjects_and_the_report_describes_joint(cohort_and_study, evaluation):
    predictions = evaluation.tables["predictions"].query("strategy == 'lookahead'")
    assert predictions.groupby("variant", sort=False).size().to_dict() == dict.fromkeys(
        ("joint", "auto"), len(cohort_and_study[0].subjects)
    )
    assert predictions.outcome.isna().tolist() == (predictions.weight == 0).tolist()
    assert evaluation.summary[0].endswith("Variant joint.")
    assert set(evaluation.tables["landmarks"].level) == {"", "female", "male"}


def test_characteristics_and_missingness_match_pandas(table, evaluation):
    subjects = table.groupby("subject").first()
    characteristics = evaluation.tables["characteristics"].fillna({"level": ""})
    characteristics = characteristics.set_index(["variable", "level", "outcome"])
    events = subjects.query("status == 1")
    assert characteristics["median"]["Age (years)", "", "event"] == events.age.median()
    assert characteristics["count"]["sex", "female", "event"] == (events.sex == "female").sum()
    baseline = table[table.time == table.groupby("subject").time.transform("min")].query("marker == 'ravlt'")
    assert characteristics["mean"]["ravlt", "", "all"] == pytest.approx(baseline.value.mean())
    assert characteristics["missing"]["ravlt", "", "all"] == len(subjects) - len(baseline)

    visit = evaluation.tables["missingness"].set_index(["marker", "time"]).loc["spare_ad", 4]
    later_results = table.query("time >= 3.5")
    assert visit.measured == later_results.query("marker == 'spare_ad' and time < 4.5").subject.nunique()
    assert visit.expected == ((subjects.event_time >= 4) | subjects.index.isin(later_results.subject)).sum()


def test_validate_writes_the_report_and_attaches_the_metrics(table, tmp_path):
    (study := tmp_path / "study.toml").write_text("horizon = 3\nschedule.step = 1\n")
    options = ("--study", study, "--store", tmp_path / "store")
    run_train("fit", save_csv(table, tmp_path / "a.csv"), "--name", "m", "--covariates", "sex", *options)
    other = simulate_clinic_table(simulate_patients(60, seed=5, mortality=True), seed=5)
    other = other.drop(columns="age").assign(
        site=lambda rows: np.where(rows.subject < "clinic-0003", "<b>", "large")
    )
    arguments = ("--model", "m", "--attach", "--by", "site", "--out", tmp_path, "--no-sweep", "--workers", 1)
    result = run_train("validate", save_csv(other, tmp_path / "b.csv"), *arguments, *options)

    assert "landmark regression" in result.stdout
    page = ReportParser(tmp_path / "report.html")
    assert "site: <b>" in page.text
    assert not re.search(r"\b(nan|inf|None)\b|clinic-00", page.text)
    store = Store(tmp_path / "store")
    (validation,) = artifacts.build_model_card(store, artifacts.find_artifact(store, "m"))["validations"]
    pooled = pd.read_csv(tmp_path / "landmarks.csv").query("landmark == 'pooled'").iloc[0]
    assert validation["figures"]["ipa"] == pytest.approx(pooled.ipa, abs=1e-4)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({}, "needs a `horizon`"),
        ({"horizon": 30}, "past the follow-up"),
        ({"horizon": 3, "evaluation": {"landmarks": [20]}}, "Lower evaluation.landmarks"),
    ],
)
def test_times_outside_the_follow_up_are_rejected(table, study, message):
    with pytest.raises(InputError, match=message):
        cross_validate(*read_cohort(table, study))


def test_joint_is_rejected_for_a_two_class_cohort(demo):
    with pytest.raises(InputError, match="event_time"):
        cross_validate(*demo, variants=["joint"])
