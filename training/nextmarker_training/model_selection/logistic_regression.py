"""Penalized logistic regression with bounded coefficients."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from nextmarker.stats.arrays import Floats


def fit_logistic_regression(
    design: Floats,
    outcome: NDArray[np.bool_],
    offset: float,
    weights: Floats,
    prior: Floats,
    penalty: float,
    lower_bounds: list[float | None],
) -> Floats:
    """Logistic regression with lower bounds, and a ridge penalty about `prior`."""

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        log_odds, penalty_gradient = offset + design @ coefficients, penalty * (coefficients - prior)
        value = (
            weights @ (np.logaddexp(0, log_odds) - outcome * log_odds)
            + penalty_gradient @ (coefficients - prior) / 2
        )
        return float(value), design.T @ (weights * (expit(log_odds) - outcome)) + penalty_gradient

    return minimize(compute_loss, prior, jac=True, bounds=[(bound, None) for bound in lower_bounds]).x
