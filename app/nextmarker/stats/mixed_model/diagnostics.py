"""Outlier detection, and the log-ratio's gradient for the delta method."""

from functools import cache, lru_cache

import numpy as np
from scipy.special import chdtri, ndtri

from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker.stats.mixed_model.evidence import Discriminant, PredictiveDistribution

# The probability that each of the two checks flags a patient who follows the model.
FALSE_POSITIVE_RATE = 0.004
MAX_OUTLIERS = 10
CLASS_SIGNS = np.array([[-1.0], [1.0]])
Z_95 = float(ndtri(0.975))


@lru_cache(maxsize=1024)
def compute_outlier_thresholds(count: int) -> tuple[float, float]:
    """The squared distances past which one of `count` results, and all of them together, are flagged."""
    # Two-sided, and each result is tested both marginally and conditionally.
    return float(ndtri(FALSE_POSITIVE_RATE / (4 * count))) ** 2, float(chdtri(count, FALSE_POSITIVE_RATE))


def may_have_outliers(result_count: int, misfit: float) -> bool:
    """No result's squared distance exceeds `misfit`, that of all results, so most patients need no search."""
    return result_count > 0 and misfit > min(compute_outlier_thresholds(result_count))


def find_outliers(
    discriminant: Discriminant, age: float, tests: MarkerTimes, values: Floats
) -> tuple[list[int], bool]:
    """The indices of results that fit neither class, and whether all of them together fit neither.

    A result is tested marginally and given the others. An outlier inflates the others' conditional distances,
    so the largest is removed, by one elimination step on V⁻¹, before the next iteration.
    """
    result_threshold, patient_threshold = compute_outlier_thresholds(len(values))
    fitted = discriminant.condition_on_results(age, tests, values, tests)
    weighted, precision, factors = _compute_precision_terms(fitted, values)
    marginal_distances = (
        values - discriminant.compute_means(age, tests)
    ) ** 2 / discriminant.compute_variances(tests)
    outlier_indices: list[int] = []
    eliminated: list[Floats] = []
    while len(outlier_indices) < MAX_OUTLIERS:
        distances = np.minimum(*np.maximum(weighted * weighted / precision, marginal_distances))
        index = int(distances.argmax())
        if distances[index] <= result_threshold:
            break
        outlier_indices.append(index)
        # Minus column `index` of V⁻¹, except its diagonal entry, which is not needed again.
        column = np.vecdot(factors, factors[:, index, None])
        for previous_column in eliminated:
            column += previous_column * previous_column[:, index, None]
        pivot = np.sqrt(precision[:, index, None])
        column /= pivot
        eliminated.append(column)
        weighted += column * (weighted[:, index, None] / pivot)
        precision = np.maximum(precision - column * column, 1e-12 * precision)
        precision[:, index], marginal_distances[:, index] = np.inf, 0
    return sorted(outlier_indices), fitted.misfit > patient_threshold


@cache
def _index_lower_triangle(size: int) -> tuple[Integers, Floats]:
    """Flat indices, and weights: an entry below the diagonal also counts for its transpose."""
    rows, columns = np.tril_indices(size)
    return rows * size + columns, np.where(rows == columns, 0.5, 1.0)


def compute_log_ratio_gradient(
    discriminant: Discriminant, age: float, tests: MarkerTimes, values: Floats
) -> tuple[Floats, Floats, float]:
    """The log-ratio's gradient in the effects, in Ψ's lower triangle and the noise variances; its value.

    With α = V⁻¹e, a class's log-density has the derivatives X′α, ½Z′(αα′ − V⁻¹)Z and ½Σ(α² − diag V⁻¹).
    """
    result_count, marker_count = len(values), discriminant.noise_sd.shape[1]
    fitted = discriminant.condition_on_results(age, tests, values, tests)
    weighted, precision, factors = _compute_precision_terms(fitted, values)
    design, rows = np.zeros((result_count, marker_count, 3)), (np.arange(result_count), tests.markers)
    design[rows] = 1, age, 0
    design[*rows, 2] = discriminant.transform_times(tests).times
    by_effects = (CLASS_SIGNS * weighted).dot(design.reshape(result_count, 3 * marker_count))
    by_noise = (CLASS_SIGNS * (weighted * weighted - precision)).dot(design[..., 0]) / 2

    random = design[..., ::2].reshape(result_count, 2 * marker_count)
    stable_scores, converter_scores = weighted.dot(random)
    by_covariance = converter_scores[:, None] * converter_scores - stable_scores[:, None] * stable_scores
    if not discriminant.linear:  # Otherwise Z′V⁻¹Z cancels between the classes.
        projected = random.T @ factors
        unexplained = (random.T / discriminant.noise_sd[:, None, tests.markers] ** 2) @ random
        stable, converter = projected @ projected.mT - unexplained
        by_covariance += converter - stable
    indices, multiplicities = _index_lower_triangle(2 * marker_count)
    by_variances = np.concatenate([by_covariance.take(indices) * multiplicities, by_noise.ravel()])
    return by_effects.ravel(), by_variances, fitted.log_ratio


def _compute_precision_terms(fitted: PredictiveDistribution, values: Floats) -> tuple[Floats, Floats, Floats]:
    """For each class: V⁻¹e, the diagonal of V⁻¹, and C such that V⁻¹ = R⁻¹ − CC′.

    `fitted` has the results themselves as its candidates.
    """
    variance = np.array(fitted.noise) ** 2
    factors = np.array(fitted.loadings) / variance[..., None]
    precision = np.maximum(1 / variance - np.vecdot(factors, factors), 1e-12 / variance)
    return (values - fitted.means) / variance, precision, factors
