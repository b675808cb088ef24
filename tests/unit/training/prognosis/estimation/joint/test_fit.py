from dataclasses import replace

import numpy as np
import pytest

from nextmarker.errors import InputError
from nextmarker.stats.joint.explanation import compute_risk_intervals
from nextmarker.stats.joint.model import JointModel
from nextmarker.stats.joint.posterior import PatientPosterior
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.survival.time_dependent import compute_time_dependent_metrics
from nextmarker_training.prognosis.estimation.joint.fit import fit_joint_model
from nextmarker_training.prognosis.estimation.joint.forms import Form
from nextmarker_training.prognosis.estimation.joint.hazards import compute_follow_up_weights, fit_hazards
from tests.support import joint
from tests.support.joint import remove_covariates, simulate_backward_cohort

COHORT = simulate_backward_cohort(200, 1)


def compute_ipa(model, cohort):
    _, at_risk = cohort.select_landmark(1)
    risks = model.predict_cohort_risks(at_risk.covariates, at_risk.results, 1, 1, [4]).event[:, 0]
    return compute_time_dependent_metrics(at_risk.outcomes, risks, 4).ipa


@pytest.fixture(scope="module")
def fitted():
    return fit_joint_model(COHORT, 3)


@pytest.mark.parametrize("serial_sd", [0, 0.65])
def test_parameters_are_recovered(serial_sd):
    model = fit_joint_model(simulate_backward_cohort(2000, 0, serial_sd=serial_sd), 3, form=Form()).model
    scales = np.array([np.diff(transform.invert(np.array([-0.5, 0.5]))) for transform in model.transforms])
    np.testing.assert_allclose(model.coefficients[:, -2:] * scales, joint.SHIFTS, rtol=0.2)
    np.testing.assert_allclose(model.coefficients[:, 1] * scales[:, 0], 0.3, atol=0.07)
    covariance = model.covariance
    np.testing.assert_allclose(np.sqrt(covariance.noise_variances) * scales[:, 0], joint.NOISE_SD, rtol=0.1)
    serial_sds = np.sqrt(covariance.serial_ratios * covariance.noise_variances) * scales[:, 0]
    np.testing.assert_allclose(serial_sds, serial_sd, atol=0.1)
    factor = covariance.random_factor * scales.repeat(2, axis=0)
    np.testing.assert_allclose(
        np.linalg.norm(factor, axis=1), np.linalg.norm(joint.RANDOM_FACTOR, axis=1), rtol=0.25
    )
    knot_count, hazards = len(model.hazards.knots), model.hazards.coefficients
    expected = [joint.EVENT_HAZARD, joint.COMPETING_HAZARD]
    np.testing.assert_allclose(np.exp(hazards[:, :knot_count].mean(axis=1)), expected, rtol=0.15)
    np.testing.assert_allclose(hazards[:, knot_count], [joint.LOG_HAZARD_RATIO, 0], atol=0.12)
    assert model.competing_score == pytest.approx((0.3, 0), abs=0.15)
    assert model.tempering == pytest.approx(1, abs=0.15)


def add_entry_effect(cohort):
    """The first marker is 0.8 higher at baseline than its line, in every state."""
    _, markers, times, values = cohort.results
    values = values + 0.8 * ((markers == 0) & (times == 0))
    return replace(cohort, results=cohort.results._replace(values=values))


def test_entry_effect_does_not_bias_the_mean_risk_at_baseline(fitted):
    assert not fitted.model.entry_offsets.any()
    cohort = add_entry_effect(simulate_backward_cohort(1500, 2))
    model = fit_joint_model(cohort, 3, form=Form()).model
    _, at_risk = cohort.select_landmark(0)
    risks = model.predict_cohort_risks(at_risk.covariates, at_risk.results, 0, 0, [3]).event[:, 0]
    metrics = compute_time_dependent_metrics(at_risk.outcomes, risks, 3)
    assert metrics.mean_risk == pytest.approx(metrics.observed_risk, abs=0.015)
    assert (model.entry_offsets != 0).tolist() == [True, False]


def test_model_survives_json_and_does_not_grow_with_the_cohort(fitted):
    text = fitted.model.model_dump_json()
    assert JointModel.model_validate_json(text) == fitted.model
    larger = fit_joint_model(simulate_backward_cohort(800, 1), 3, form=fitted.form).model
    assert larger != fitted.model
    assert len(larger.model_dump_json()) < 1.2 * len(text)


def test_fit_ignores_results_after_the_event_and_the_order_of_rows(fitted):
    subjects = np.flatnonzero(COHORT.statuses == 1)
    late = Results(subjects, 0 * subjects, COHORT.event_times[subjects], np.full(len(subjects), 50.0))
    results = Results(*(np.concatenate(pair)[::-1] for pair in zip(COHORT.results, late, strict=True)))
    assert fit_joint_model(replace(COHORT, results=results), 3).model == fitted.model


def simulate_visits(subject_count, *, is_found_at_visits):
    """Yearly visits until dropout, and an export that follows each subject for a year after the last."""
    rng = np.random.default_rng(0)
    onsets, deaths = rng.exponential([[1 / 0.15], [1 / 0.08]], (2, subject_count))
    last_visits = np.minimum(rng.integers(1, 7, subject_count), np.floor(deaths))
    if is_found_at_visits:
        is_diagnosed = onsets <= last_visits
        event_times = np.where(is_diagnosed, np.ceil(onsets), np.minimum(deaths, last_visits + 1))
        statuses = np.where(is_diagnosed, 1, 2 * (event_times == deaths))
        last_confirmed = np.minimum(np.floor(onsets), last_visits)
    else:
        ends = np.array([last_visits + 1, onsets, deaths])
        event_times, statuses, last_confirmed = (
            ends.min(axis=0),
            ends.argmin(axis=0),
            np.full(subject_count, np.nan),
        )
    return replace(COHORT, event_times=event_times, statuses=statuses, last_confirmed=last_confirmed)


@pytest.mark.parametrize("is_found_at_visits", [False, True])
def test_prior_risk_is_unbiased_however_onsets_are_found(is_found_at_visits):
    cohort, design = simulate_visits(8000, is_found_at_visits=is_found_at_visits), np.ones((8000, 1))
    hazards = fit_hazards(cohort, design, 6)
    bins = np.flatnonzero(hazards.edges[1:] <= 3 + 1e-9)
    expected = 0.15 / 0.23 * -np.expm1(-0.23 * hazards.edges[len(bins)])
    assert np.exp(hazards.compute_log_priors(design[0]))[bins].sum() == pytest.approx(expected, abs=0.012)
    assert compute_follow_up_weights(cohort, design, hazards)[:, bins].sum(axis=1).mean() == pytest.approx(
        expected, abs=0.012
    )


def test_death_long_after_the_last_assessment_allows_an_undiagnosed_onset():
    hazards = fit_hazards(simulate_visits(8000, is_found_at_visits=False), np.ones((8000, 1)), 6)
    cohort = replace(
        COHORT, event_times=np.full(2, 4.0), statuses=np.array([2, 2]), last_confirmed=np.array([1, np.nan])
    )
    weights = compute_follow_up_weights(cohort, np.ones((2, 1)), hazards)
    assert weights[:, : len(hazards.edges) - 1].sum(axis=1) == pytest.approx(
        [-np.expm1(-0.15 * 3), 0], abs=0.02
    )


AWKWARD_MARKERS = {
    "binary": lambda rows: rows._replace(values=1.0 * (rows.values > 0)),
    "ceiling": lambda rows: rows._replace(values=np.minimum(30, np.round(31 + rows.values))),
    "one value differs": lambda rows: rows._replace(values=1.0 * (np.arange(len(rows.values)) == 0)),
    "constant": lambda rows: rows._replace(values=np.full(len(rows.values), 7.0)),
    "constant within subject": lambda rows: rows._replace(values=rows.subject_indices % 3.0),
    "never repeated": lambda rows: rows.select_rows(rows.times == 0),
    "three subjects": lambda rows: rows.select_rows(rows.subject_indices < 3),
    "one result": lambda rows: rows.select_rows(slice(1)),
    "absent": lambda rows: rows.select_rows(slice(0)),
    "duplicated rows": lambda rows: rows.select_rows(np.arange(len(rows.values)).repeat(2)),
    "huge scale": lambda rows: rows._replace(values=1e12 + 1e9 * rows.values),
    "wild value": lambda rows: rows._replace(values=np.append(1e9, rows.values[1:])),
}


def replace_second_marker(cohort, name):
    first, second = (cohort.results.select_rows(cohort.results.markers == marker) for marker in (0, 1))
    parts = zip(first, AWKWARD_MARKERS[name](second), strict=True)
    return replace(cohort, results=Results(*map(np.concatenate, parts)))


@pytest.fixture(scope="module")
def new_subjects():
    return simulate_backward_cohort(1000, 2)


@pytest.fixture(scope="module")
def first_marker_ipa(new_subjects):
    training, testing = (
        replace(replace_second_marker(cohort, "absent"), marker_count=1) for cohort in (COHORT, new_subjects)
    )
    return compute_ipa(fit_joint_model(training, 3, form=Form()).model, testing)


@pytest.mark.parametrize("name", AWKWARD_MARKERS)
def test_awkward_marker_fits_and_does_no_harm(name, new_subjects, first_marker_ipa):
    model = fit_joint_model(replace_second_marker(COHORT, name), 3, form=Form()).model
    is_rare = name in {"three subjects", "one result", "absent"}
    testing = new_subjects if is_rare else replace_second_marker(new_subjects, name)
    assert compute_ipa(model, testing) > first_marker_ipa - 0.02
    assert model.unrepeated_markers == ((1,) if is_rare or name == "never repeated" else ())
    _, markers, times, values = testing.select_subjects(np.array([5])).results
    posterior = PatientPosterior(model, testing.covariates[5], markers, times, values)
    assert np.isfinite(compute_risk_intervals(posterior, np.array([3.0]))).all()
    assert (
        np.linalg.eigvalsh(
            posterior.predict_candidates(np.array([0, 1, 1]), np.array([1.0, 1, 2])).covariance
        )[0]
        > 0
    )


INCOMPLETE_COHORTS = {
    "missing covariates": remove_covariates(COHORT, 0.3, 0),
    "all covariates missing": remove_covariates(COHORT, 1, 0),
    "constant covariates": replace(COHORT, covariates=np.tile([0.1, 1], (200, 1))),
    "subjects without results": replace(
        COHORT, results=COHORT.results.select_rows(COHORT.results.subject_indices % 3 > 0)
    ),
    "no competing event": replace(COHORT, statuses=COHORT.statuses % 2),
    "interval censoring": replace(COHORT, last_confirmed=np.floor(COHORT.event_times)),
    "events at baseline": replace(COHORT, event_times=np.append([0.0] * 6, COHORT.event_times[6:])),
    "times beyond the grid": replace(COHORT, event_times=np.append([40.0] * 6, COHORT.event_times[6:])),
}


@pytest.mark.parametrize("name", INCOMPLETE_COHORTS)
def test_incomplete_cohort_predicts_nearly_as_well(name, fitted, new_subjects):
    model = fit_joint_model(INCOMPLETE_COHORTS[name], 3, form=fitted.form).model
    assert model.hazards.has_competing_event == (name != "no competing event")
    assert compute_ipa(model, new_subjects) > compute_ipa(fitted.model, new_subjects) - 0.06


def test_model_without_covariates_survives_json():
    model = fit_joint_model(
        replace(COHORT, covariates=np.empty((200, 0)), level_counts=()), 3, form=Form()
    ).model
    loaded = JointModel.model_validate_json(model.model_dump_json())
    arguments = np.empty((200, 0)), COHORT.results, 0, 0, [3]
    np.testing.assert_array_equal(
        loaded.predict_cohort_risks(*arguments), model.predict_cohort_risks(*arguments)
    )


@pytest.mark.parametrize(
    ("changes", "horizon", "message"),
    [
        ({"statuses": 1 * (np.arange(200) < 9)}, 3, "Too few events: 9"),
        ({"statuses": COHORT.statuses + 1}, 3, "`status` must be"),
        ({"last_confirmed": COHORT.event_times + 1}, 3, "`last_confirmed` must be"),
        ({"event_times": -COHORT.event_times}, 3, "`event_time` must be"),
        ({"level_counts": (0, 21)}, 3, "21 levels"),
        ({"results": COHORT.results.select_rows(slice(0))}, 3, "No subject has a result"),
        ({}, 9, "`horizon` is 9 years.*follow-up, 8 years"),
    ],
)
def test_invalid_cohort_is_rejected_with_its_cause(changes, horizon, message):
    with pytest.raises(InputError, match=message):
        fit_joint_model(replace(COHORT, **changes), horizon)
