"""Covariate values to design rows, with conditional-mean imputation of missing values."""

import math
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import lapack

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.parameters import Array, ArrayParameters

# Limits the extrapolation of the log-linear hazards, in standard deviations of the training cohort.
MAX_STANDARD_SCORE = 5.0


def get_column_sources(level_counts: tuple[int, ...]) -> Integers:
    """For each expanded column, the index of its covariate."""
    return np.repeat(np.arange(len(level_counts)), [max(count, 1) for count in level_counts])


@lru_cache
def _list_columns(level_counts: tuple[int, ...]) -> tuple[Integers, Floats]:
    """For each expanded column, its covariate's index, and its level or NaN for a numeric covariate."""
    levels = [level for count in level_counts for level in range(count) or [math.nan]]
    return get_column_sources(level_counts), np.array(levels, float)


def expand_covariates(covariates: Floats, level_counts: tuple[int, ...]) -> Floats:
    """One column per numeric covariate and one indicator per level of a categorical one. NaN propagates."""
    if covariates.shape[1] != len(level_counts):
        raise InputError(f"Expected {len(level_counts)} covariates, not {covariates.shape[1]}.", "covariates")
    if np.count_nonzero(np.isinf(covariates)):
        raise InputError("A covariate must be finite, or NaN where it is missing.", "covariates")
    for index, level_count in enumerate(level_counts):
        if level_count and not all(
            map(math.isnan, set(covariates[:, index].tolist()).difference(range(level_count)))
        ):
            raise InputError(
                f"Covariate {index} must be a level index from 0 to {level_count - 1}.", "covariates"
            )
    sources, levels = _list_columns(level_counts)
    columns = covariates.take(sources, 1)
    return np.where(np.isnan(columns - levels), columns, columns == levels)


def _group_equal_rows(mask: np.ndarray) -> list[Integers | slice]:
    """The row indices of each distinct row of the boolean `mask`."""
    if len(mask) <= 1:
        return [slice(None)] * len(mask)
    keys = np.packbits(mask, axis=1)
    keys = keys.view(f"V{keys.shape[1]}")[:, 0]
    order = np.argsort(keys)
    return [*np.split(order, np.flatnonzero(keys[order[1:]] != keys[order[:-1]]) + 1)]


class CovariateEncoder(ArrayParameters):
    level_counts: tuple[int, ...]
    """Per covariate: 0 if numeric, else its number of levels. A categorical value is its level's index."""
    means: Array
    """Per expanded column."""
    inverse_scales: Array
    """Per expanded column. Zero for a column that was constant in training."""
    covariance: Array
    """Of the standardized columns; positive definite."""

    @cached_property
    def column_sources(self) -> Integers:
        return get_column_sources(self.level_counts)

    @cached_property
    def precision(self) -> Floats:
        return np.linalg.inv(self.covariance).astype(float)

    def compute_imputation_variances(self, covariates: Floats, gradients: Floats) -> Floats | float:
        """The variances that one subject's missing `covariates` give to functions of its design row.

        `gradients` is (functions, p − 1), without the constant column.
        """
        (missing,) = np.isnan(covariates)[self.column_sources].nonzero()
        if not len(missing):
            return 0.0
        gradients = gradients.take(missing, axis=1)
        _, solution, _ = lapack.dposv(self.precision.take(missing, 0).take(missing, 1), gradients.T)
        return np.vecdot(gradients, solution.T)

    def encode_covariates(self, covariates: Floats) -> Floats:
        """(subjects, covariates) with NaN for missing, to (subjects, p) whose first column is 1."""
        columns = (expand_covariates(covariates, self.level_counts) - self.means) * self.inverse_scales
        design = np.ones((len(columns), 1 + len(self.means)))
        np.minimum(np.maximum(columns, -MAX_STANDARD_SCORE), MAX_STANDARD_SCORE, out=design[:, 1:])
        is_missing = np.isnan(design)
        if np.count_nonzero(is_missing):
            design[is_missing] = 0
            for rows in _group_equal_rows(is_missing):
                imputation = _compute_imputation(self.covariance.tobytes(), is_missing[rows][0].tobytes())
                design[rows] = design[rows].dot(imputation)
        return design


@lru_cache(maxsize=256)
def _compute_imputation(covariance_bytes: bytes, missing_bytes: bytes) -> Floats:
    """The matrix that fills in a design row's missing columns. Bytes, unlike arrays, are hashable."""
    is_observed = ~np.frombuffer(missing_bytes, bool)
    covariance, matrix = np.eye(len(is_observed)), np.zeros((len(is_observed), len(is_observed)))
    covariance[1:, 1:].flat = np.frombuffer(covariance_bytes)
    observed = covariance[is_observed]
    matrix[is_observed] = np.linalg.solve(observed[:, is_observed], observed)
    return matrix
