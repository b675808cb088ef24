"""The restricted log-likelihood written out with full matrices, sharing no arithmetic with the fitter."""

import numpy as np
from scipy.linalg import block_diag


def build_matrices(cohort, covariance, noise_variances):
    """X, with a column for each class, marker and term, and V."""
    markers, rows = len(cohort.markers), np.arange(len(cohort.values))
    classes, (marker, time) = cohort.outcomes[cohort.subject_indices], cohort.tests
    fixed = np.zeros((len(rows), 2, markers, 3))
    fixed[rows, classes, marker] = np.column_stack(
        [np.ones(len(rows)), cohort.ages[cohort.subject_indices], time]
    )
    random = np.zeros((len(rows), 2 * markers))
    random[rows, 2 * marker], random[rows, 2 * marker + 1] = 1, time
    blocks = (random[cohort.get_row_slice(subject)] for subject in range(len(cohort.subjects)))
    variance = block_diag(*(z @ covariance @ z.T for z in blocks)) + np.diag(noise_variances[classes, marker])
    return fixed.reshape(len(rows), -1), variance


def fit_restricted(cohort, covariance, noise_variances):
    """The log-likelihood, the effects and their covariance."""
    x, variance = build_matrices(cohort, covariance, noise_variances)
    precision = np.linalg.inv(variance)
    information = x.T @ precision @ x
    effects = np.linalg.solve(information, x.T @ precision @ cohort.values)
    residuals = cohort.values - x @ effects
    deviance = (
        (len(x) - x.shape[1]) * np.log(2 * np.pi)
        + np.linalg.slogdet(variance)[1]
        + np.linalg.slogdet(information)[1]
        + residuals @ precision @ residuals
    )
    return -deviance / 2, effects, np.linalg.inv(information)


def get_variances(model):
    factor = np.array(model.parameters.random_factor)
    return factor @ factor.T, np.array(model.parameters.noise_sd) ** 2
