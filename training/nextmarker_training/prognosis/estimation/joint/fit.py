"""Fits the joint model, with its form chosen by inner cross-validation."""

from typing import NamedTuple

import numpy as np

from nextmarker.errors import InputError
from nextmarker.stats.joint.model import JointModel
from nextmarker_training.prognosis.estimation.joint.data import EventCohort, validate_cohort
from nextmarker_training.prognosis.estimation.joint.forms import Form, FormFit, FormFitter
from nextmarker_training.prognosis.estimation.joint.hazards import (
    compute_follow_up_weights,
    fit_covariate_encoder,
    fit_hazards,
)
from nextmarker_training.prognosis.estimation.joint.selection import (
    CrossValidator,
    ValidationScore,
    list_questions,
)
from nextmarker_training.prognosis.estimation.joint.variances import estimate_random_effect_error

# (τ / T95, γ·T95), besides the default form's.
SCORE_SHAPES = ((0.35, 0.0), (0.75, 0.0), (1.2, 0.0), (0.25, 4.0), (0.5, 2.0))
# Standard errors by which a form must beat the default's log-loss to replace it.
SELECTION_MARGIN = 0.5


class JointFit(NamedTuple):
    model: JointModel
    form: Form
    log_losses: dict[Form, float]
    """Cross-validated, per subject and landmark, of every form that was tried."""


class _Candidate(NamedTuple):
    fit: FormFit
    score: ValidationScore


def _select_candidate(default: _Candidate, alternatives: list[_Candidate]) -> _Candidate:
    def compute_upper_bound(candidate: _Candidate) -> float:
        differences = candidate.score.subject_losses - default.score.subject_losses
        return float(differences.mean() + SELECTION_MARGIN * differences.std() / np.sqrt(len(differences)))

    return min([default, *alternatives], key=compute_upper_bound)


def fit_joint_model(
    cohort: EventCohort,
    horizon: float,
    *,
    decide_by: float | None = None,
    follow_up: float | None = None,
    form: Form | None = None,
    seed: int = 0,
) -> JointFit:
    """`decide_by` defaults to two thirds of `horizon`. A given `form` is fitted without selection.

    `follow_up` defaults to the cohort's T95. Pass the whole cohort's when fitting a fold of it.
    """
    follow_up = validate_cohort(cohort, horizon, follow_up)
    results = cohort.select_training_results()
    if not len(results.values):
        raise InputError("No subject has a result from before `event_time`.", "time")
    encoder = fit_covariate_encoder(cohort.covariates, cohort.level_counts)
    design = encoder.encode_covariates(cohort.covariates)
    hazards = fit_hazards(cohort, design, follow_up)
    weights = compute_follow_up_weights(cohort, design, hazards)
    fitter = FormFitter(cohort, results, design, hazards.edges, follow_up, weights)
    questions = list_questions(horizon, 2 * horizon / 3 if decide_by is None else decide_by, follow_up)
    validator, log_losses = CrossValidator(fitter, hazards, questions, seed), {}

    def validate_fit(fit: FormFit) -> _Candidate:
        score = validator.score_form(fit)
        log_losses[fit.form] = float(score.subject_losses.mean())
        return _Candidate(fit, score)

    best = validate_fit(fitter.fit_form(form or Form()))
    if form is None:
        best = _select_candidate(
            best, [validate_fit(fitter.fit_form(Form(transform_family="normal-scores")))]
        )
        shapes = [
            best.fit.form._replace(relative_time_scale=time_scale, relative_growth_rate=growth_rate)
            for time_scale, growth_rate in SCORE_SHAPES
        ]
        best = _select_candidate(
            best, [validate_fit(fitter.refit_means(best.fit, shape)) for shape in shapes]
        )
    fit, is_repeated = best.fit, fitter.find_repeated_markers()
    model = JointModel(
        follow_up=follow_up,
        encoder=encoder,
        hazards=hazards,
        transforms=fit.transforms,
        score_time_scale=fit.form.relative_time_scale * follow_up,
        competing_score=tuple(fit.parameters.competing_score.tolist()),
        growth_rate=fit.form.relative_growth_rate / follow_up,
        coefficients=fit.parameters.coefficients,
        entry_offsets=fit.entry_offsets,
        covariance=fit.covariance,
        tempering=best.score.tempering,
        tempering_variance=best.score.tempering_variance,
        unrepeated_markers=tuple(np.flatnonzero(~is_repeated).tolist()),
        coefficient_covariance=fit.problem.estimate_covariance(fit.products, fit.parameters),
        random_effect_error=estimate_random_effect_error(fit.products, is_repeated),
    )
    return JointFit(model, fit.form, log_losses)
