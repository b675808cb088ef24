"""Parameter-expanded EM for Ψ and the noise variances, on per-series Gram matrices."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from nextmarker.stats.arrays import Floats
from nextmarker.stats.joint.serial import Results, accumulate_gram, whiten_columns
from nextmarker.stats.joint.trajectories import MarkerCovariance, compute_shift_time
from nextmarker_training.prognosis.estimation.joint.means import MeanParameters, MeanProblem

# Of a standardized marker. A marker that never changes within a subject would otherwise have none.
MIN_NOISE_VARIANCE = 1e-3
# Pseudo-subjects whose markers are uncorrelated: keeps the correlations of a rare marker near zero.
PRIOR_SUBJECT_COUNT = 4.0


class Conditioning(NamedTuple):
    products: Floats
    """(subjects, 3r, 3r + 1): X′V⁻¹[X, y]."""
    gain: Floats
    """(subjects, 2r, 3r + 1): ΨZ′V⁻¹[X, y]."""
    random_covariance: Floats
    """(subjects, 2r, 2r): of u given the results and the state."""


def compute_gram(
    results: Results, subject_count: int, covariance: MarkerCovariance, growth_rate: float
) -> Floats:
    """(subjects, r, 4, 4): X′R⁻¹X at unit noise for the columns 1, t, g(t) and y of each series."""
    markers, times, marker_count = results.markers, results.times, len(covariance.noise_variances)
    series = results.subject_indices * marker_count + markers
    columns = np.array([np.ones(len(times)), times, compute_shift_time(times, growth_rate), results.values]).T
    whitened, _ = whiten_columns(
        series, times, columns, covariance.serial_ratios[markers], covariance.serial_ranges[markers]
    )
    return accumulate_gram(series, whitened, subject_count * marker_count).reshape(-1, marker_count, 4, 4)


def condition_random_effects(gram: Floats, covariance: MarkerCovariance) -> Conditioning:
    subject_count, marker_count = gram.shape[:2]
    gram = gram / covariance.noise_variances[:, None, None]
    blocks = np.zeros((subject_count, marker_count, 3, 3 * marker_count + 1))
    for marker in range(marker_count):
        blocks[:, marker, :, 3 * marker : 3 * marker + 3] = gram[:, marker, :3, :3]
    blocks[..., -1] = gram[:, :, :3, 3]
    cross = blocks[:, :, :2].reshape(subject_count, 2 * marker_count, -1)
    factor = covariance.random_factor
    precision = covariance.project_gram(gram[:, :, :2, :2]) + np.eye(factor.shape[1])
    random_covariance = factor @ np.linalg.inv(precision) @ factor.T.copy()
    gain = random_covariance @ cross
    products = blocks.reshape(subject_count, 3 * marker_count, -1) - cross[..., :-1].mT @ gain
    return Conditioning(products, gain, random_covariance)


def shrink_correlations(psi: Floats, fraction: float) -> Floats:
    """L for Ψ with `fraction` taken off its covariances between markers."""
    markers = np.arange(len(psi)) // 2
    eigenvalues, eigenvectors = np.linalg.eigh(psi * np.where(markers[:, None] == markers, 1, 1 - fraction))
    return eigenvectors * np.sqrt(eigenvalues.clip(0))


def replace_variances(covariance: MarkerCovariance, factor: Floats, noise: Floats) -> MarkerCovariance:
    return MarkerCovariance(
        random_factor=factor,
        noise_variances=noise,
        serial_ratios=covariance.serial_ratios,
        serial_ranges=covariance.serial_ranges,
    )


def update_covariance(
    gram: Floats,
    row_counts: Floats,
    covariance: MarkerCovariance,
    conditioning: Conditioning,
    problem: MeanProblem,
    parameters: MeanParameters,
) -> MarkerCovariance:
    """One step. Regressing each marker on its own imputed effects speeds EM where Ψ is near singular."""
    subject_count, marker_count = gram.shape[:2]
    posterior = problem.compute_posterior(conditioning.products, parameters)
    residual, shift = problem.compute_contrasts(parameters.coefficients)
    # E[e·e′] is the sum of two outer products: of the residual at φ's mean, and of the shift times φ's SD.
    deviations = np.sqrt((posterior.score_squares - posterior.score_means**2).clip(0))
    contrasts = np.zeros((subject_count, marker_count, 4, 2))
    contrasts[:, :, :3, 0] = residual - posterior.score_means[:, None, None] * shift
    contrasts[:, :, :3, 1] = deviations[:, None, None] * shift
    contrasts[:, :, 3, 0] = 1
    effects = conditioning.gain[..., :-1] @ contrasts[:, :, :3].reshape(subject_count, -1, 2)
    effects[..., 0] += conditioning.gain[..., -1]
    moments = conditioning.random_covariance + effects @ effects.mT.copy()
    expansions, noise = [], np.empty(marker_count)
    for marker in range(marker_count):
        own = slice(2 * marker, 2 * marker + 2)
        projected = gram[:, marker] @ contrasts[:, marker]
        normal_matrix = np.tensordot(gram[:, marker, :2, :2], moments[:, own, own], (0, 0))
        normal_matrix = normal_matrix.transpose(0, 2, 1, 3).reshape(4, 4)
        target = np.tensordot(projected[:, :2], effects[:, own], ((0, 2), (0, 2))).ravel()
        # A ridge toward the identity, for a marker without a slope or without results.
        ridge = 1e-3 * normal_matrix.diagonal() + 1e-6
        expansion = np.linalg.solve(normal_matrix + np.diag(ridge), target + ridge * np.eye(2).ravel())
        squares = np.vdot(projected, contrasts[:, marker]) + expansion @ (
            normal_matrix @ expansion - 2 * target
        )
        # One pseudo-result at half the marker's variance.
        noise[marker] = max((squares + 0.5) / (row_counts[marker] + 1), MIN_NOISE_VARIANCE)
        expansions.append(expansion.reshape(2, 2))
    scale = block_diag(*expansions)
    factor = shrink_correlations(
        scale @ moments.mean(axis=0) @ scale.T, PRIOR_SUBJECT_COUNT / (subject_count + PRIOR_SUBJECT_COUNT)
    )
    return replace_variances(covariance, factor, noise)


def estimate_random_effect_error(products: Floats, has_slope: np.ndarray) -> Floats:
    """`JointModel.random_effect_error`: from Ψ's information if every subject had the mean design."""
    columns = (3 * np.arange(len(has_slope))[:, None] + [0, 1]).ravel()
    is_estimated = np.column_stack([np.ones_like(has_slope), has_slope]).ravel()
    precision = products.mean(axis=0)[np.ix_(columns, columns)] * np.outer(is_estimated, is_estimated)
    return np.linalg.pinv(precision, hermitian=True) / np.sqrt(len(products))
