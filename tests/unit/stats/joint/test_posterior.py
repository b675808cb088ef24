"""The joint model's closed forms against dense multivariate normal densities and numerical integration."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, logit
from scipy.stats import multivariate_normal

from nextmarker.errors import InputError
from nextmarker.stats.joint.covariates import CovariateEncoder
from nextmarker.stats.joint.explanation import (
    compute_contributions,
    compute_outlier_scores,
    compute_risk_intervals,
)
from nextmarker.stats.joint.hazards import HazardModel
from nextmarker.stats.joint.model import JointModel, MarkerTransform
from nextmarker.stats.joint.posterior import PatientPosterior
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.joint.trajectories import MarkerCovariance

EDGES, END_TIMES = np.array([0, 0.7, 1.5, 2.5, 4, 6, 9]), np.array([2.2, 3.0, 5.5])
COVARIATES, DESIGN = np.array([80.0, 1]), np.array([1, 1, -0.4, 0.4])
CONFIRMED_AT, NOW = 1.0, 1.9


def generate_model(seed):
    rng = np.random.default_rng(seed)
    return JointModel(
        follow_up=6,
        encoder=CovariateEncoder(
            level_counts=(0, 2),
            means=[72, 0.4, 0.6],
            inverse_scales=[1 / 8, 1, 1],
            covariance=[[1, -0.1, 0.1], [-0.1, 0.25, -0.24], [0.1, -0.24, 0.25]],
        ),
        hazards=HazardModel(
            edges=EDGES,
            knots=[0, 6],
            coefficients=rng.normal([-2, -2, 0, 0, 0], 0.4, (2, 5)),
            covariance=np.tile(0.01 * np.eye(5) + 0.002, (2, 1, 1)),
        ),
        transforms=(MarkerTransform(x=[0, 1], y=[1, 3]),) * 3,
        score_time_scale=3,
        competing_score=(0.3, 0.1),
        growth_rate=0.3 * (seed % 2),
        coefficients=rng.normal(0, 0.6, (3, 7)),
        entry_offsets=np.array([0.4, 0, -0.3]) * (seed % 4 > 0),
        covariance=MarkerCovariance(
            random_factor=rng.normal(0, 0.4, (6, 4)),
            noise_variances=rng.uniform(0.2, 1, 3),
            serial_ratios=np.array([0.5, 0, 4]) * (seed % 3 > 0),
            serial_ranges=[1, 2, 3],
        ),
        tempering=0.8,
        tempering_variance=0.02,
        unrepeated_markers=(),
        coefficient_covariance=0.01 * np.eye(23) + 0.001,
        random_effect_error=0.02 * np.eye(6),
    )


def generate_results(seed, count=9):
    """Unsorted, and with tied times."""
    rng = np.random.default_rng([seed, 1])
    return rng.integers(3, size=count), rng.choice([0, 0.4, 1, 1.7], count), rng.normal(-0.5, 0.5, count)


def build_posterior(model, results, covariates=COVARIATES, **options):
    return PatientPosterior(
        model, covariates, *results, **{"confirmed_at": CONFIRMED_AT, "now": NOW} | options
    )


def compute_dense_moments(model, markers, times):
    """The mean at φ = 0, the shift, and the tempered covariance."""
    rows, parts, rate = model.coefficients[markers], model.covariance, model.growth_rate
    design = np.zeros((len(times), 6))
    design[np.arange(len(times)), 2 * markers], design[np.arange(len(times)), 2 * markers + 1] = 1, times
    covariance = design @ parts.random_factor @ parts.random_factor.T @ design.T
    for row, column in zip(*np.nonzero(markers[:, None] == markers), strict=True):
        marker = markers[row]
        serial = parts.serial_ratios[marker] * np.exp(
            -abs(times[row] - times[column]) / parts.serial_ranges[marker]
        )
        covariance[row, column] += parts.noise_variances[marker] * (serial + (row == column))
    shifts = rows[:, 5] + rows[:, 6] * ((np.exp(rate * times) - 1) / rate if rate else times)
    offsets = model.entry_offsets[markers] * np.exp(-times / 0.12)
    return rows[:, :4] @ DESIGN + rows[:, 4] * times + offsets, shifts, covariance / model.tempering


def compute_dense_risks(model, markers, times, values):
    midpoints, coefficients = (EDGES[1:] + EDGES[:-1]) / 2, model.hazards.coefficients
    rates = np.exp([np.interp(midpoints, [0, 6], row[:2]) + row[2:] @ DESIGN[1:] for row in coefficients])
    means, shifts, covariance = compute_dense_moments(model, markers, times)

    def compute_survival(time):
        return np.exp(-rates.sum(axis=0) @ (time - EDGES[:-1]).clip(0, np.diff(EDGES)))

    def compute_density(score):
        return (
            multivariate_normal(means + score * shifts, covariance).pdf(1 + 2 * values) if len(times) else 1
        )

    total, incidences = compute_survival(9) * compute_density(0), np.zeros((2, len(END_TIMES)))
    for cause, earliest in enumerate([CONFIRMED_AT, NOW]):
        for index, (start, end) in enumerate(pairwise(EDGES)):
            decay = np.exp(-midpoints[index] / 3)
            mass = rates[cause, index] * quad(compute_survival, start, end)[0]
            density = mass * compute_density(0.3 * decay + 0.1 if cause else decay) / (end - start)
            total += density * max(end - max(start, earliest), 0)
            incidences[cause] += density * (END_TIMES.clip(max=end) - max(start, earliest)).clip(0)
    return incidences / total


@pytest.mark.parametrize(("seed", "count"), [(0, 9), (1, 9), (2, 30), (4, 0), (5, 1), (7, 2)])
def test_risks_match_the_dense_reference(seed, count):
    model, results = generate_model(seed), generate_results(seed, count)
    risks = build_posterior(model, results).compute_risks(END_TIMES)
    np.testing.assert_allclose(risks, compute_dense_risks(model, *results), rtol=0, atol=1e-10)


@pytest.mark.parametrize(("seed", "count"), [(0, 9), (1, 9), (2, 0)])
def test_candidates_match_dense_conditioning(seed, count):
    model, (markers, times, values) = generate_model(seed), generate_results(seed, count)
    candidates = np.array([0, 2, 2, 1, 2]), np.array([2, 1.7, 2.5, 2, 3])
    means, shifts, covariance = compute_dense_moments(
        model, *np.hstack([markers, candidates[0]])[None], np.hstack([times, candidates[1]])
    )
    gain = np.linalg.solve(covariance[:count, :count], covariance[:count, count:]).T
    actual = build_posterior(model, (markers, times, values)).predict_candidates(*candidates)
    np.testing.assert_allclose(
        actual.means, means[count:] + gain @ (1 + 2 * values - means[:count]), atol=1e-10
    )
    np.testing.assert_allclose(actual.shifts, shifts[count:] - gain @ shifts[:count], atol=1e-10)
    expected = covariance[count:, count:] - gain @ covariance[:count, count:]
    np.testing.assert_allclose(actual.covariance, expected, atol=1e-10)


def test_cohort_risks_equal_each_patients(monkeypatch):
    monkeypatch.setattr("nextmarker.stats.joint.model.BATCH_SIZE", 2)
    model, counts = generate_model(1), [5, 0, 0, 0, 1, 0, 12]
    records = [generate_results(seed, count) for seed, count in enumerate(counts)]
    results = Results(np.repeat(np.arange(7), counts), *map(np.concatenate, zip(*records, strict=True)))
    covariates = np.array([[80, 1], [np.nan, 0], [60, np.nan], [np.nan] * 2, [70, 0], [np.nan, 1], [75, 1]])
    confirmed_at = np.linspace(0, 1.8, 7)
    risks = model.predict_cohort_risks(
        covariates, results.select_rows(slice(None, None, -1)), confirmed_at, NOW, END_TIMES
    )
    # Reversal changes the order of tied results, which must not matter.
    for index, record in enumerate(records):
        posterior = build_posterior(model, record, covariates[index], confirmed_at=confirmed_at[index])
        np.testing.assert_allclose(np.array(risks)[:, index], posterior.compute_risks(END_TIMES), atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_time_alone_never_lowers_the_risk_and_a_confirmation_does(seed):
    model, results = generate_model(seed), generate_results(seed)
    by_now = [
        build_posterior(model, results, now=now).compute_risks(END_TIMES).event
        for now in np.linspace(1, 10, 19)
    ]
    assert (np.diff(by_now, axis=0) >= -1e-15).all()
    assert (
        build_posterior(model, results, confirmed_at=NOW).compute_risks(END_TIMES).event < by_now[2]
    ).all()


@pytest.mark.parametrize("prior", [1e-6, 0.3, 0.999])
@pytest.mark.parametrize("origin", [0, 1.2])
def test_prior_is_the_risk_before_any_result(prior, origin):
    model = generate_model(0)
    log_ratio = model.solve_log_hazard_ratio(COVARIATES, prior, origin, origin + 3)
    posterior = build_posterior(
        model, generate_results(0, 0), confirmed_at=origin, now=origin, log_hazard_ratio=log_ratio
    )
    assert posterior.compute_risks(np.array([origin + 3])).event == pytest.approx([prior], rel=1e-7)


def test_contributions_are_the_steps_in_log_odds():
    model, covariates = generate_model(1), np.array([80, np.nan])
    markers, times, values = (
        np.array([2, 0, 1, 2]),
        np.array([1.5, 0.2, 0.9, 0]),
        np.array([0.3, -1, 0, -0.4]),
    )

    def compute_log_odds(rows, now, confirmed_at=0.0, known=covariates):
        results = markers[rows], times[rows], values[rows]
        posterior = build_posterior(model, results, known, confirmed_at=confirmed_at, now=now)
        return logit(posterior.compute_risks(np.array([3.0])).event[0])

    actual = compute_contributions(
        build_posterior(model, (markers, times, values), covariates), 3.0, 0, np.array([CONFIRMED_AT]), NOW
    )
    expected = [
        compute_log_odds(times < 0, 0, known=np.full(2, np.nan)),
        *[compute_log_odds(times < 0, 0)] * 2,
        *(compute_log_odds(times <= time, time) for time in (0, 0.2, 0.9)),
        *(compute_log_odds(times <= time, time, CONFIRMED_AT) for time in (CONFIRMED_AT, 1.5, NOW)),
    ]
    steps = [actual.baseline, *actual.covariates, *actual.results[[3, 1, 2]], *actual.confirmations]
    assert np.cumsum([*steps, actual.results[0], actual.survival]) == pytest.approx(expected)


def test_intervals_match_the_numerical_delta_method():
    model, results, step = generate_model(1), generate_results(1), 1e-6
    stored = model.model_dump()

    def compute_log_odds(**changes):
        return logit(build_posterior(JointModel(**stored | changes), results).compute_risks(END_TIMES).event)

    def compute_variances(evaluate, covariance):
        gradients = np.array(
            [evaluate(step * unit) - evaluate(-step * unit) for unit in np.eye(len(covariance))]
        )
        return np.diag(gradients.T @ covariance @ gradients) / (2 * step) ** 2

    def change_means(change):
        coefficients = model.coefficients + change[:21].reshape(3, 7)
        return compute_log_odds(
            coefficients=coefficients, competing_score=model.competing_score + change[21:]
        )

    def change_hazards(change):
        coefficients = model.hazards.coefficients + change.reshape(2, 5)
        return compute_log_odds(hazards=stored["hazards"] | {"coefficients": coefficients})

    def change_psi(change):
        factor, change = model.covariance.random_factor, change.reshape(6, 6)
        factor = np.linalg.cholesky(factor @ factor.T + 1e-5 * np.eye(6) + (change + change.T) / 2)
        return compute_log_odds(covariance=stored["covariance"] | {"random_factor": factor})

    variances = (
        compute_variances(change_means, model.coefficient_covariance)
        + compute_variances(change_hazards, np.kron(np.eye(2), model.hazards.covariance[0]))
        + compute_variances(change_psi, 2 * 0.02**2 * np.eye(36))
        + compute_variances(lambda change: compute_log_odds(tempering=0.8 + change[0]), [[0.02]])
    )
    expected = expit(compute_log_odds() + np.outer([-1, 1], 1.959963984540054 * np.sqrt(variances)))
    np.testing.assert_allclose(
        compute_risk_intervals(build_posterior(model, results), END_TIMES), expected, rtol=1e-4
    )


def test_missing_covariate_adds_the_variance_of_the_log_odds_over_its_values():
    model, results = generate_model(1), generate_results(1)
    covariance = model.encoder.covariance
    regression = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    mean_age = 72 + 8 * regression @ DESIGN[2:]
    age_sd = 8 * np.sqrt(covariance[0, 0] - regression @ covariance[1:, 0])

    def compute_bounds(age):
        return logit(compute_risk_intervals(build_posterior(model, results, np.array([age, 1])), END_TIMES))

    known, missing = (np.ptp(compute_bounds(age), axis=0) / 3.919928 for age in (mean_age, np.nan))
    slopes = (compute_bounds(mean_age + 0.01) - compute_bounds(mean_age - 0.01)).mean(axis=0) / 0.02
    np.testing.assert_allclose(missing**2 - known**2, (slopes * age_sd) ** 2, rtol=1e-3)


def test_extreme_result_is_an_outlier_and_stays_finite():
    markers, times, values = generate_results(1)
    times[3], values[3] = 1.8, 1e4
    posterior = build_posterior(generate_model(1), (markers, times, values))
    assert np.flatnonzero(compute_outlier_scores(posterior) > 100).tolist() == [3]
    assert np.isfinite(compute_risk_intervals(posterior, END_TIMES)).all()
    assert np.isfinite(compute_contributions(posterior, 3.0, 0, np.empty(0), NOW).results).all()


def test_missing_covariate_is_its_conditional_mean():
    design = generate_model(0).encoder.encode_covariates(np.array([[80, np.nan], [np.nan, np.nan]]))
    np.testing.assert_allclose(design, [[1, 1, -0.1, 0.1], [1, 0, 0, 0]], atol=1e-12)


def test_invalid_requests_are_rejected():
    model = generate_model(0)
    with pytest.raises(InputError, match="level index from 0 to 1"):
        model.encoder.encode_covariates(np.array([[80, 2.0]]))
