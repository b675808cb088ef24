"""Vectorized log-likelihood ratios under a linear model."""

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.prognosis.estimation.likelihood import invert_covariances
from nextmarker_training.prognosis.estimation.sums import SufficientStatistics


def compute_log_ratios(
    sums: SufficientStatistics, ages: Floats, effects: Floats, random_factor: Floats, noise_sd: Floats
) -> Floats:
    """(μ₁ − μ₀)′V⁻¹(y − (μ₀ + μ₁)/2) for each subject. `noise_sd` has one entry per marker."""
    design, values = sums.compute_contrasts()
    loadings = design @ random_factor
    precision, _ = invert_covariances(
        loadings @ loadings.transpose(0, 2, 1) + np.diag(np.repeat(noise_sd**2, 2))
    )
    trajectories = np.empty((len(ages), len(noise_sd), 2, 2))
    intercept, age_effect, slope = effects.T
    trajectories[:, :, 0], trajectories[:, :, 1] = intercept + ages[:, None, None] * age_effect, slope
    stable, converter = (design @ trajectories.reshape(*values.shape, 2)).transpose(2, 0, 1)
    return np.einsum("ni,nij,nj->n", converter - stable, precision, values - (stable + converter) / 2)
