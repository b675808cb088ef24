"""Inner cross-validation of a form: the censoring-weighted log-loss at landmarks, and the tempering κ.

Each fold refits the mean coefficients and the scores. The folds share the transforms, V and the hazards.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.hazards import HazardModel
from nextmarker.stats.joint.states import (
    EVENT,
    build_states,
    compute_elapsed_fractions,
    normalize_log_weights,
    truncate_states,
)
from nextmarker.stats.joint.trajectories import compute_mean_columns
from nextmarker.stats.survival.censoring import compute_censoring_weights
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.estimation.joint.forms import FormFit, FormFitter

FOLD_COUNT = 5
FOLD_ITERATION_COUNT = 2
TEMPERINGS = np.array([0.4, 0.7, 1.0, 1.4])
# κ's normal prior. Its mean is below 1 because the folds share V and the hazards, which favours a high κ.
TEMPERING_MEAN, TEMPERING_SD = 0.9, 0.25
MIN_AT_RISK_COUNT = 20
MIN_PROBABILITY = 1e-6


class ValidationScore(NamedTuple):
    tempering: float
    tempering_variance: float
    subject_losses: Floats
    """At `tempering`; their sum is the mean log-loss per landmark, times the number of subjects."""


class _Landmark(NamedTuple):
    subjects: Integers
    rows: Integers
    """Of the results that these subjects had by the landmark."""
    states: Integers
    """Those that remain possible."""
    log_priors: Floats
    case_fractions: Floats
    """(states, end times)."""
    is_case: np.ndarray
    weights: Floats
    """(subjects, end times), for censoring."""


def list_questions(horizon: float, decide_by: float, follow_up: float) -> list[tuple[float, Floats]]:
    """(landmark, end times): the decision's own question, then the same from later origins.

    Each also has a shorter and a longer window, since the model serves the whole risk curve.
    """
    origins = np.linspace(0, follow_up - horizon, 4)[1:] if follow_up > 1.1 * horizon else np.empty(0)
    questions = [(time, horizon) for time in np.linspace(0, min(decide_by, 0.9 * horizon), 3)]
    questions += [(origin, origin + horizon) for origin in origins]
    return [
        (time, np.minimum([end_time, time + horizon / 3, time + 5 * horizon / 3], follow_up))
        for time, end_time in questions
    ]


class CrossValidator:
    def __init__(
        self, fitter: FormFitter, hazards: HazardModel, questions: list[tuple[float, Floats]], seed: int
    ) -> None:
        self.fitter, self.folds = fitter, assign_folds(fitter.cohort.statuses, FOLD_COUNT, seed)
        outcomes, results = fitter.cohort.outcomes, fitter.results
        log_priors = hazards.compute_log_priors(fitter.design)
        states = build_states(hazards.edges, np.zeros(log_priors.shape[1]))
        self.landmarks = []
        for time, end_times in questions:
            is_at_risk = outcomes.times > time
            if time > 0 and is_at_risk.sum() < MIN_AT_RISK_COUNT:
                continue
            at_risk = outcomes.select_subjects(is_at_risk)
            truncated, log_fractions = truncate_states(states, time, time)
            is_possible = log_fractions > -np.inf
            fractions = compute_elapsed_fractions(truncated, end_times) * (states.causes == EVENT)
            # Baseline results are often dated some days after the baseline itself.
            is_known = results.times <= time + 0.01 * fitter.follow_up
            self.landmarks.append(
                _Landmark(
                    subjects=np.flatnonzero(is_at_risk),
                    rows=np.flatnonzero(is_known & is_at_risk[results.subject_indices]),
                    states=np.flatnonzero(is_possible),
                    log_priors=(log_priors[is_at_risk] + log_fractions)[:, is_possible],
                    case_fractions=fractions[:, is_possible].T,
                    is_case=np.column_stack([at_risk.find_cases(end) for end in end_times]),
                    weights=np.column_stack([compute_censoring_weights(at_risk, end) for end in end_times]),
                )
            )

    def score_form(self, fit: FormFit) -> ValidationScore:
        problem, results, folds = fit.problem, fit.results, self.folds
        fold_fits = [
            problem.fit_parameters(fit.products, fit.parameters, FOLD_ITERATION_COUNT, 1.0 * (folds != fold))
            for fold in range(FOLD_COUNT)
        ]
        coefficients = np.array([parameters.coefficients for parameters in fold_fits])
        scores = np.array(
            [problem.score_basis @ [1, *parameters.competing_score] for parameters in fold_fits]
        )
        means, shifts = compute_mean_columns(
            coefficients[folds[results.subject_indices], results.markers],
            problem.design[results.subject_indices],
            results.times,
            fit.form.relative_growth_rate / self.fitter.follow_up,
        )
        residuals, losses = results.values - means, np.zeros((len(TEMPERINGS), len(folds)))
        for landmark in self.landmarks:
            rows = results.select_rows(landmark.rows)
            rows = rows._replace(subject_indices=np.searchsorted(landmark.subjects, rows.subject_indices))
            statistic, information = fit.covariance.compute_cohort_evidence(
                rows, residuals[landmark.rows], shifts[landmark.rows], len(landmark.subjects)
            )
            own_scores = scores[:, landmark.states][folds[landmark.subjects]]
            log_ratios = own_scores * (statistic[:, None] - own_scores * information[:, None] / 2)
            for index, tempering in enumerate(TEMPERINGS.tolist()):
                risks = (
                    normalize_log_weights(landmark.log_priors + tempering * log_ratios)
                    @ landmark.case_fractions
                )
                likelihoods = np.where(landmark.is_case, risks, 1 - risks).clip(MIN_PROBABILITY)
                losses[index, landmark.subjects] -= (landmark.weights * np.log(likelihoods)).mean(axis=1)
        losses /= len(self.landmarks)
        candidates = np.linspace(TEMPERINGS[0], TEMPERINGS[-1], 101)
        objective = CubicSpline(TEMPERINGS, losses.sum(axis=1))(candidates)
        objective += ((candidates - TEMPERING_MEAN) / TEMPERING_SD) ** 2 / 2
        tempering = float(candidates[objective.argmin()])
        variance = np.average((candidates - tempering) ** 2, weights=np.exp(objective.min() - objective))
        return ValidationScore(tempering, float(variance), CubicSpline(TEMPERINGS, losses)(tempering))
