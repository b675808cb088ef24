"""The probability of conversion before any test."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers

MAX_NEWTON_STEPS = 100
NEWTON_TOLERANCE = 1e-8


class Prior(NamedTuple):
    coefficients: Floats
    """The log-odds at age zero, and the slope per year."""
    covariance: Floats

    def compute_log_odds(self, ages: Floats) -> Floats:
        return self.coefficients[0] + self.coefficients[1] * ages


def fit_constant_prior(converter_count: int, subject_count: int) -> Prior:
    stable_count = subject_count - converter_count
    variance = 1 / converter_count + 1 / stable_count
    return Prior(np.array([np.log(converter_count / stable_count), 0.0]), np.diag([variance, 0.0]))


def has_separation(outcomes: Integers, values: Floats) -> bool:
    """Whether a logistic regression on these values would have no finite slope."""
    stable, converters = values[outcomes == 0], values[outcomes == 1]
    return bool(stable.max() <= converters.min() or converters.max() <= stable.min())


def fit_age_prior(outcomes: Integers, ages: Floats) -> Prior:
    """Logistic in age. If `ages` is constant, the cohort's frequency."""
    if np.ptp(ages) == 0:
        return fit_constant_prior(int(outcomes.sum()), len(outcomes))
    centre, age_sd = ages.mean(), ages.std()
    if not has_separation(outcomes, ages):
        # Newton's method, because importing statsmodels for it would take a fifth of the `fit` command.
        design, coefficients = np.column_stack([np.ones(len(ages)), (ages - centre) / age_sd]), np.zeros(2)
        for _ in range(MAX_NEWTON_STEPS):
            probabilities = expit(design @ coefficients)
            covariance = np.linalg.inv((design.T * (probabilities * (1 - probabilities))) @ design)
            step = covariance @ (design.T @ (outcomes - probabilities))
            coefficients = coefficients + step
            if abs(step).max() < NEWTON_TOLERANCE:
                to_raw_scale = np.array([[1, -centre / age_sd], [0, 1 / age_sd]])
                return Prior(to_raw_scale @ coefficients, to_raw_scale @ covariance @ to_raw_scale.T)
    raise InputError(
        "The column 'age' alone separates the converters from the stable subjects, so a prior that is "
        "logistic in age cannot be estimated. Use the variant linear-constant."
    )
