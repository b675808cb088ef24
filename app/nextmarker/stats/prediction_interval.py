"""A point estimate's 95% interval, and its probability of reaching a threshold.

Each estimate has a lower and an upper spread. An error is standardized by the spread on its side.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nextmarker.stats.arrays import Floats

# Quantile models can cross the estimate. In units of the typical error.
MIN_SPREAD = 0.2


class Forecast(NamedTuple):
    estimate: Floats
    typical_error: float
    imputation_variance: Floats
    """The variance added by missing features."""
    quantiles: Floats | None = None
    """The quantile models' bounds (n, 2). If None, both spreads are `typical_error`."""

    def compute_spreads(self) -> Floats:
        """(2, n): below and above."""
        spreads = np.full((2, len(self.estimate)), self.typical_error)
        if self.quantiles is not None:
            # A normal distribution's 97.5% point is about two standard deviations out.
            quantile_spreads = (self.quantiles.T - self.estimate) * [[-0.5], [0.5]]
            spreads = np.maximum(quantile_spreads, MIN_SPREAD * self.typical_error)
        return np.sqrt(spreads**2 + self.imputation_variance)

    def standardize_errors(self, observed: Floats) -> Floats:
        error = observed - self.estimate
        return error / np.where(error < 0, *self.compute_spreads())

    def compute_interval(self, multipliers: tuple[float, float]) -> tuple[Floats, Floats]:
        """`multipliers` are the non-negative half-widths below and above, in spreads."""
        below, above = self.compute_spreads()
        return self.estimate - multipliers[0] * below, self.estimate + multipliers[1] * above

    def compute_margins(self, threshold: float) -> Floats:
        """(n, 2): the terms of the log-odds of reaching the threshold, shrunk for missing features."""
        spread = np.sqrt(self.typical_error**2 + self.imputation_variance)
        return np.column_stack([self.typical_error / spread, (self.estimate - threshold) / spread])

    def compute_exceedance_probability(self, threshold: float, link: tuple[float, float]) -> Floats:
        """It does not use the quantile models, so it obeys the estimate's monotone constraints."""
        return expit(self.compute_margins(threshold) @ link)
