"""Calibration and net benefit of predicted probabilities of a binary outcome."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.stats.proportion import proportion_confint

from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.prognosis.estimation.prior import has_separation
from nextmarker_training.prognosis.evaluation.bootstrap import Estimate
from nextmarker_training.prognosis.evaluation.design import Mask

THRESHOLDS = np.arange(1, 91) / 100
EVERYONE, NO_ONE = "act on everyone", "act on no one"


class CalibrationBins(NamedTuple):
    """Quantile bins of the predicted probability. `lower` and `upper` bound `observed` (95% interval)."""

    predicted: Floats
    observed: Floats
    lower: Floats
    upper: Floats


def assign_quantile_bins(probabilities: Floats, subjects_per_bin: int) -> Integers:
    """2 to 10 bins, cut at values so that equal probabilities share a bin."""
    bin_count = int(np.clip(len(probabilities) // subjects_per_bin, 2, 10))
    edges = np.quantile(probabilities, np.arange(1, bin_count) / bin_count)
    return np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]


def estimate_proportion(is_success: Mask, weights: Floats) -> Estimate:
    """The weighted proportion, with a Wilson interval on Kish's effective sample size."""
    if not weights.any():
        return Estimate(np.nan, np.nan, np.nan)
    proportion, size = np.average(is_success, weights=weights), weights.sum() ** 2 / (weights**2).sum()
    return Estimate(
        float(proportion), *map(float, proportion_confint(proportion * size, size, method="wilson"))
    )


def compute_calibration_bins(outcomes: Integers, probabilities: Floats) -> CalibrationBins:
    bins = assign_quantile_bins(probabilities, subjects_per_bin=30)
    sizes, converter_counts = np.bincount(bins), np.bincount(bins, outcomes)
    return CalibrationBins(
        np.bincount(bins, probabilities) / sizes,
        converter_counts / sizes,
        *proportion_confint(converter_counts, sizes, method="wilson"),
    )


def estimate_calibration_slope(outcomes: Integers, log_odds: Floats) -> Estimate:
    """The logistic regression slope of `outcomes` on `log_odds`. NaN under complete separation."""
    if has_separation(outcomes, log_odds):
        return Estimate(np.nan, np.nan, np.nan)
    # Extreme log-odds overflow harmlessly.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        fitted = GLM(outcomes, np.column_stack([np.ones(len(log_odds)), log_odds]), family=Binomial()).fit()
    return Estimate(float(fitted.params[1]), *fitted.conf_int()[1].tolist())


def compute_net_benefit(
    outcomes: Integers | Mask, probabilities: Floats, thresholds: Floats, weights: Floats | None = None
) -> Floats:
    """(TP − FP · odds(threshold)) / n at each of the ascending `thresholds`, with subjects weighted."""
    weights = np.ones(len(outcomes)) if weights is None else weights
    reached_counts = np.searchsorted(thresholds, probabilities, "right")
    false_positives, true_positives = (
        np.bincount(reached_counts, weights * (outcomes == outcome), len(thresholds) + 1)[:0:-1].cumsum()[
            ::-1
        ]
        for outcome in (0, 1)
    )
    return (true_positives - false_positives * thresholds / (1 - thresholds)) / len(outcomes)


def build_decision_curves(
    outcomes: Integers | Mask, probabilities: Mapping[str, Floats], weights: Floats | None = None
) -> pd.DataFrame:
    """Columns `predictor`, `threshold` and `net_benefit`, with acting on everyone and on no one last."""
    defaults = {EVERYONE: np.ones(len(outcomes)), NO_ONE: np.zeros(len(outcomes))}
    return pd.concat(
        pd.DataFrame(
            {
                "predictor": name,
                "threshold": THRESHOLDS,
                "net_benefit": compute_net_benefit(outcomes, values, THRESHOLDS, weights),
            }
        )
        for name, values in {**probabilities, **defaults}.items()
    ).reset_index(drop=True)
