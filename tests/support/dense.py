"""The model in a slow reference implementation with full matrices, sharing no arithmetic with the product."""

import numpy as np
from scipy import integrate, interpolate, optimize, stats

# Knots of a course that speeds up.
CLOCK = np.array([[0, 0.7, 2.2, 200], [0, 0.1, 1.5, 400]])


def compute_joint_distribution(model, z, age, markers, times):
    psi = model.random_factor @ model.random_factor.T
    if model.clock is not None:
        times = interpolate.make_interp_spline(*model.clock, k=1)(times)
    design = np.zeros((len(markers), len(psi)))
    mean = np.zeros(len(markers))
    for row, (marker, time) in enumerate(zip(markers, times, strict=True)):
        design[row, 2 * marker : 2 * marker + 2] = 1, time
        mean[row] = model.effects[z, marker] @ [1, age, time]
    return mean, design @ psi @ design.T + np.diag([model.noise_sd[z, marker] ** 2 for marker in markers])


def compute_log_ratio(model, age, tests, values):
    if not len(values):
        return 0.0
    stable, converter = (
        stats.multivariate_normal(*compute_joint_distribution(model, z, age, *tests)).logpdf(values)
        for z in (0, 1)
    )
    return converter - stable


def compute_conditional_distribution(model, z, age, observed_tests, values, candidates):
    mean, covariance = compute_joint_distribution(
        model,
        z,
        age,
        [*observed_tests.markers, *candidates.markers],
        [*observed_tests.times, *candidates.times],
    )
    n = len(values)
    weights = covariance[n:, :n] @ np.linalg.inv(covariance[:n, :n])
    return mean[n:] + weights @ (values - mean[:n]), covariance[n:, n:] - weights @ covariance[:n, n:]


def compute_linear_risk(p, distance, false_positive, false_negative):
    b = (np.log((1 - p) / p) + np.log(false_positive / false_negative)) / distance
    phi = stats.norm.cdf
    return (1 - p) * false_positive * phi(-b - distance / 2) + p * false_negative * phi(b - distance / 2)


def compute_single_test_risk(p, means, sds, false_positive, false_negative):
    """The integral of the lesser of the two weighted densities, split where a scan finds that they cross."""

    def compute_weighted_density(y, z):
        weight = p * false_negative if z else (1 - p) * false_positive
        return np.log(weight / sds[z] / np.sqrt(2 * np.pi)) - ((y - means[z]) / sds[z]) ** 2 / 2

    def compute_density_difference(y):
        return compute_weighted_density(y, 1) - compute_weighted_density(y, 0)

    scan = np.linspace(min(means) - 12 * max(sds), max(means) + 12 * max(sds), 4001)
    changes = np.flatnonzero(np.diff(np.sign(compute_density_difference(scan))))
    crossings = [optimize.brentq(compute_density_difference, scan[at], scan[at + 1]) for at in changes]
    return integrate.quad(
        lambda y: np.exp(min(compute_weighted_density(y, 0), compute_weighted_density(y, 1))),
        scan[0],
        scan[-1],
        points=[*crossings, *means],
        epsabs=1e-11,
        epsrel=1e-12,
        limit=200,
    )[0]
