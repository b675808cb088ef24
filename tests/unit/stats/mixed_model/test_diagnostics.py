import numpy as np
import pytest

from nextmarker.stats.mixed_model.diagnostics import (
    compute_log_ratio_gradient,
    compute_outlier_thresholds,
    find_outliers,
)
from nextmarker.stats.mixed_model.evidence import Discriminant
from tests.support import dense, generated

AGE = 70.0


@pytest.mark.parametrize(("quadratic", "clock"), [(False, None), (True, None), (False, dense.CLOCK)])
def test_the_log_ratios_gradient_matches_finite_differences(quadratic, clock):
    rng = np.random.default_rng(4)
    model, tests = generated.generate_discriminant(rng, 2, quadratic), generated.generate_tests(rng, 9, 2)
    model.clock = clock
    values, lower = generated.draw_values(rng, model, 1, AGE, tests), np.tril_indices(4)

    def compute_log_ratio(parameters):
        psi = np.zeros((4, 4))
        psi[lower] = parameters[12:22]
        moved = Discriminant(
            parameters[:12].reshape(2, 2, 3),
            np.linalg.cholesky(psi),
            np.sqrt(parameters[22:]).reshape(2, 2),
            clock,
        )
        return dense.compute_log_ratio(moved, AGE, tests, values)

    psi = model.random_factor @ model.random_factor.T
    point = np.concatenate([model.effects.ravel(), psi[lower], model.noise_sd.ravel() ** 2])
    numerical = [
        (compute_log_ratio(point + step) - compute_log_ratio(point - step)) / 2e-6
        for step in 1e-6 * np.eye(26)
    ]
    assert np.concatenate(compute_log_ratio_gradient(model, AGE, tests, values)[:2]) == pytest.approx(
        numerical, abs=1e-5
    )


@pytest.mark.parametrize("wrong", [[5], [1, 5, 9], [2, 7]])
def test_wrong_values_are_found_and_their_neighbours_are_not(wrong):
    rng = np.random.default_rng(5)
    model, tests = generated.generate_discriminant(rng), generated.build_visit_grid([0, 1, 2])
    values = generated.draw_values(rng, model, 0, AGE, tests)
    assert find_outliers(model, AGE, tests, values) == ([], False)
    values[wrong] += 12
    assert find_outliers(model, AGE, tests, values) == (wrong, True)


@pytest.mark.parametrize("seed", range(12))
def test_setting_results_aside_matches_starting_again_without_them(seed):
    rng = np.random.default_rng(seed)
    model, tests = (
        generated.generate_discriminant(rng, quadratic=seed % 2),
        generated.build_visit_grid([0, 1, 2]),
    )
    values = generated.draw_values(rng, model, 0, AGE, tests) + 3 * rng.normal(size=12)
    kept = list(range(12))
    while len(kept) > 2:
        scores = []
        for z in (0, 1):
            mean, covariance = dense.compute_joint_distribution(model, z, AGE, *tests.take(kept))
            residual, inverse = values[kept] - mean, np.linalg.inv(covariance)
            given_others = (inverse @ residual) ** 2 / inverse.diagonal()
            scores.append(np.maximum(given_others, residual**2 / covariance.diagonal()))
        if np.minimum(*scores).max() <= compute_outlier_thresholds(12)[0]:
            break
        del kept[np.minimum(*scores).argmax()]
    assert find_outliers(model, AGE, tests, values)[0] == sorted(set(range(12)) - set(kept))
