"""Moving a prior that is logistic in age to another population's average."""

import math

import numpy as np
from scipy.special import expit, logit
lazy from scipy.optimize import brentq

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
NODE_WEIGHTS /= NODE_WEIGHTS.sum()


def find_mean_log_odds(mean_probability: float, log_odds_sd: float) -> float:
    """The mean of normal log-odds with SD `log_odds_sd` whose probabilities average `mean_probability`."""
    if mean_probability > 0.5:
        return -find_mean_log_odds(1 - mean_probability, log_odds_sd)

    def compute_log_error(mean: float) -> float:
        return math.log(max(expit(mean + log_odds_sd * NODES) @ NODE_WEIGHTS, 5e-324) / mean_probability)

    centre, half_width = float(logit(mean_probability)), NODES.max() * log_odds_sd + 1
    return float(brentq(compute_log_error, centre - half_width, centre + half_width, xtol=1e-12))
