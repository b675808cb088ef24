"""Closed-form standard errors of censoring-weighted metrics.

The weights are treated as known, which overestimates the variance where they come from Kaplan-Meier.
"""

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.survival.censoring import Outcomes, compute_censoring_weights


def compute_calibration_error_se(outcomes: Outcomes, risks: Floats, end_time: float) -> float:
    """Of the observed cumulative incidence by `end_time` minus the mean of `risks`."""
    residuals = compute_censoring_weights(outcomes, end_time) * outcomes.find_cases(end_time) - risks
    return float(residuals.std(ddof=1) / np.sqrt(len(risks)))


def compute_auc_se(outcomes: Outcomes, risks: Floats, end_time: float) -> float:
    """DeLong's placement values, weighted. Requires a case and a control with positive weight."""
    weights, is_case = compute_censoring_weights(outcomes, end_time), outcomes.find_cases(end_time)
    _, ranks = np.unique(risks, return_inverse=True)
    case_weights, control_weights = (weights * mask / (weights @ mask) for mask in (is_case, ~is_case))
    cases, controls = np.bincount(ranks, case_weights), np.bincount(ranks, control_weights)
    case_placements = (controls.cumsum() - controls / 2)[ranks]
    control_placements = (1 - cases.cumsum() + cases / 2)[ranks]
    auc = case_weights @ case_placements
    influences = case_weights * (case_placements - auc) + control_weights * (control_placements - auc)
    return float(np.linalg.norm(influences))
