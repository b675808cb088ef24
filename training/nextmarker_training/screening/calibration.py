"""Calibration of intervals and probabilities on out-of-fold predictions."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import skewtest

from nextmarker.stats.arrays import Floats
from nextmarker.stats.prediction_interval import Forecast
from nextmarker_training.model_selection.logistic_regression import fit_logistic_regression

TAIL_PROBABILITY = 0.025
SKEW_SIGNIFICANCE = 0.01
# The logistic curve that is closest to the normal distribution function.
NORMAL_LINK = np.array([0, 1.7])


def compute_conformal_quantiles(errors: Floats) -> tuple[float, float]:
    """The errors at rank (n + 1)·level, below which a new exchangeable one falls with that probability.

    A small cohort has few errors in each tail, so the tails are pooled unless the skewness is significant.
    """
    if np.ptp(errors) > 1e-9 and skewtest(errors).pvalue < SKEW_SIGNIFICANCE:
        low, high = np.quantile(errors, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], method="weibull").tolist()
        return max(-low, 0), max(high, 0)
    half_width = float(np.quantile(np.abs(errors), 1 - 2 * TAIL_PROBABILITY, method="weibull"))
    return half_width, half_width


def compute_interval_scores(lower: Floats, upper: Floats, observed: Floats) -> Floats:
    """The width, plus 40 times any miss: a proper score for a 95% interval. Lower is better."""
    return (
        upper - lower + (np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)) / TAIL_PROBABILITY
    )


def fit_threshold_link(
    forecast: Forecast, threshold: float, reaches_threshold: NDArray[np.bool_]
) -> tuple[float, float]:
    """Fit the link, with a ridge penalty that shrinks it towards the link for normal errors."""
    margins = forecast.compute_margins(threshold)
    intercept, slope = fit_logistic_regression(
        margins, reaches_threshold, 0, np.ones(len(reaches_threshold)), NORMAL_LINK, 1, [None, 0]
    )
    return float(intercept), float(slope)
