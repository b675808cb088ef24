from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from benchmarks.glmmtmb import parse_output
from benchmarks.studies.populations import Population
from nextmarker.errors import InputError
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.prognosis.estimation import newton
from nextmarker_training.prognosis.estimation.design import ModelDesign
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.prognosis.estimation.likelihood import evaluate_deviance
from nextmarker_training.prognosis.estimation.reml import fit_mixed
from nextmarker_training.prognosis.estimation.sample import build_sample
from nextmarker_training.study.prognosis import Study
from tests.support.cohorts import load_paquid, load_pbcseq, select_results
from tests.support.samples import get_sample_path
from tests.unit.training.prognosis.estimation import dense, glmmtmb_reference

SMALL = Population(subjects=30, informative=2, uneven_spread=True)


@pytest.mark.parametrize(
    ("load", "log_likelihood", "singular"),
    [
        (lambda: load_cohort(get_sample_path("simulated-612.csv")), -28455.499, False),
        (load_pbcseq, -8832.551, True),
        (load_paquid, -4321.098, True),
    ],
    ids=["simulated-612", "pbcseq", "paquid"],
)
def test_reaches_the_known_maximum(load, log_likelihood, singular):
    model = fit_model(*load(), "linear")
    assert model.card.details["reml_log_likelihood"] == pytest.approx(log_likelihood, abs=0.002)
    assert any("singular" in note for note in model.card.notes) == singular


@pytest.mark.parametrize("variant", glmmtmb_reference.OUTPUTS)
def test_agrees_with_glmmtmb(variant):
    expected = {
        name: np.array(numbers)
        for name, numbers in parse_output(glmmtmb_reference.OUTPUTS[variant].read_text()).items()
    }
    assert expected["sum_of_values"] == pytest.approx(glmmtmb_reference.COHORT.values.sum()), (
        "Run tests/unit/training/prognosis/estimation/glmmtmb_reference.py"
    )
    assert not expected["not_converged"]
    model = fit_model(glmmtmb_reference.COHORT, Study(), variant)
    covariance, noise_variances = dense.get_variances(model)
    effects, errors = (
        np.reshape(actual, (2, 3, 3)).transpose(2, 0, 1).ravel()
        for actual in (model.parameters.effects, np.sqrt(np.diag(model.uncertainty.effects)))
    )
    levels_first = [0, 2, 4, 1, 3, 5]
    assert model.card.details["reml_log_likelihood"] == pytest.approx(expected["log_likelihood"][0], abs=1e-4)
    assert effects == pytest.approx(expected["effects"], abs=1e-4)
    assert covariance[np.ix_(levels_first, levels_first)].ravel() == pytest.approx(
        expected["covariance"], abs=1e-4
    )
    assert np.sqrt(noise_variances).ravel() == pytest.approx(expected["noise_sd"], abs=1e-4)
    # glmmTMB's standard errors include the uncertainty of the variances.
    assert errors == pytest.approx(expected["standard_errors"], rel=0.02)


def test_agrees_with_statsmodels_on_one_marker():
    cohort = Population(subjects=80, informative=1).simulate_cohort(seed=3)
    model = fit_model(cohort, Study(), "linear")
    x, _ = dense.build_matrices(cohort, *dense.get_variances(model))
    expected = sm.MixedLM(cohort.values, x, cohort.subject_indices, sm.add_constant(cohort.tests.times)).fit()
    assert model.card.details["reml_log_likelihood"] == pytest.approx(expected.llf, abs=1e-4)
    assert np.ravel(model.parameters.effects) == pytest.approx(expected.fe_params, abs=1e-3)


@pytest.mark.parametrize("variant", ["linear", "quadratic"])
@pytest.mark.parametrize("seed", range(4))
def test_is_a_maximum_of_the_dense_likelihood(variant, seed):
    cohort, random = SMALL.simulate_cohort(seed), np.random.default_rng(seed)
    model = fit_model(cohort, Study(), variant)
    covariance, noise = dense.get_variances(model)
    maximum, effects, effects_covariance = dense.fit_restricted(cohort, covariance, noise)
    assert model.card.details["reml_log_likelihood"] == pytest.approx(maximum, abs=1e-8)
    assert np.ravel(model.parameters.effects) == pytest.approx(effects, abs=1e-8)
    assert np.array(model.uncertainty.effects) == pytest.approx(effects_covariance, abs=1e-8)
    for _ in range(5):
        factor = np.array(model.parameters.random_factor) + random.normal(0, 0.003, covariance.shape)
        perturbed_noise = noise * np.exp(random.normal(0, 0.003, (1 + (variant == "quadratic"), 2)))
        assert dense.fit_restricted(cohort, factor @ factor.T, perturbed_noise)[0] < maximum


def build_random_point(subjects, noise_by_class, rank=4):
    cohort, random = replace(SMALL, subjects=subjects).simulate_cohort(seed=0), np.random.default_rng(1)
    sample = build_sample(cohort, cohort.values)
    problem = ModelDesign.from_sample(sample, noise_by_class).build_problem(sample)
    factor = random.normal(0, 0.3, (4, 4)) * (np.arange(4) < rank)
    return problem, evaluate_deviance(problem, factor, random.uniform(0.1, 0.5, len(problem.residual_df)))


@pytest.mark.parametrize("noise_by_class", [False, True])
@pytest.mark.parametrize("rank", [4, 2])
def test_derivatives_match_differences(noise_by_class, rank):
    parameterization = newton.LocalParameterization(*build_random_point(30, noise_by_class, rank), exact=True)
    for step in np.random.default_rng(2).normal(size=(8, len(parameterization.gradient))):
        lower, centre, upper = (
            parameterization.evaluate_step(size * step).deviance for size in (-1e-5, 0, 1e-5)
        )
        assert parameterization.gradient @ step == pytest.approx((upper - lower) / 2e-5, rel=1e-5)
        assert step @ parameterization.hessian @ step == pytest.approx(
            (upper - 2 * centre + lower) / 1e-10, rel=1e-3
        )


def test_converges_from_zero_variances():
    problem, point = build_random_point(100, noise_by_class=False)
    expected = newton.minimize_deviance(problem, point, 1e-7)
    from_zero = newton.minimize_deviance(
        problem, evaluate_deviance(problem, np.zeros((4, 4)), point.noise), 1e-7
    )
    assert from_zero.converged
    assert from_zero.point.deviance == pytest.approx(expected.point.deviance, abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_few_repeats_do_not_give_a_noise_of_zero(seed):
    """The reference is the fit to every visit. Only 12 subjects keep a second one."""
    cohort = Population(subjects=120, informative=2).simulate_cohort(seed)
    times = cohort.tests.times
    sparse = select_results(cohort, (times == 0) | ((abs(times - 1) < 0.2) & (cohort.subject_indices < 12)))
    actual, expected = (fit_mixed(build_sample(rows, rows.values)).noise_sd for rows in (sparse, cohort))
    assert (actual / expected).min() > 0.35


def test_a_warm_start_ends_at_the_same_fit():
    sample = build_sample(glmmtmb_reference.COHORT, glmmtmb_reference.COHORT.values)
    subset = sample.take(np.arange(50, 250))
    assert fit_mixed(subset, initial_fit=fit_mixed(sample)).effects == pytest.approx(
        fit_mixed(subset).effects, abs=1e-4
    )


def test_unconverged_fit_is_rejected(monkeypatch):
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    with pytest.raises(InputError, match="did not converge"):
        fit_model(glmmtmb_reference.COHORT, Study(), "linear")


@pytest.mark.parametrize("variant", ["linear", "quadratic"])
def test_uncertainty_of_the_variances_is_the_dense_inverse_information(variant):
    cohort = SMALL.simulate_cohort(seed=1)
    model = fit_model(cohort, Study(), variant)
    precision = np.linalg.inv(dense.build_matrices(cohort, *dense.get_variances(model))[1])
    # Which of the 10 entries of Ψ and the 4 noise variances each free parameter moves.
    free = (
        np.eye(14)
        if variant == "quadratic"
        else np.eye(14)[:12] + np.eye(14, k=2)[:12] * (np.arange(12) > 9)[:, None]
    )
    changes = []
    for entries in free:
        covariance = np.zeros((4, 4))
        covariance[np.tril_indices(4)] = covariance.T[np.tril_indices(4)] = entries[:10]
        changes.append(precision @ dense.build_matrices(cohort, covariance, entries[10:].reshape(2, 2))[1])
    information = np.einsum("aij,bji->ab", changes, changes) / 2
    assert np.array(model.uncertainty.variances) == pytest.approx(
        free.T @ np.linalg.inv(information) @ free, abs=1e-9
    )


def test_priors_match_logistic_regression_and_frequency():
    cohort = glmmtmb_reference.COHORT
    linear, constant = (fit_model(cohort, Study(), variant) for variant in ("linear", "linear-constant"))
    expected = sm.GLM(cohort.outcomes, sm.add_constant(cohort.ages), sm.families.Binomial()).fit()
    assert linear.parameters.prior == pytest.approx(expected.params)
    assert np.array(linear.uncertainty.prior) == pytest.approx(expected.cov_params(), rel=1e-4)
    assert 1 / (1 + np.exp(-constant.compute_prior_log_odds(90))) == pytest.approx(cohort.outcomes.mean())
    assert constant.parameters.effects == linear.parameters.effects
