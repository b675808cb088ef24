"""Fit and evaluate models offline. This module is the public API; nothing in it prints.

>>> cohort = load_cohort("cohort.csv", study="study.toml", covariates=["sex"])
>>> model = fit_model(cohort)
>>> model.predict_risk(cohort, landmark=1, horizons=[1, 3])
>>> model.save("model_store/models", "clinic")
"""

lazy from nextmarker.errors import InputError, NextmarkerError
lazy from nextmarker_training.api.cohorts import LoadedCohort, draft_study, load_cohort
lazy from nextmarker_training.api.differential import FittedDifferentialModel, fit_differential_model
lazy from nextmarker_training.api.evaluation import cross_validate, validate_model
lazy from nextmarker_training.api.loading import load_model
lazy from nextmarker_training.api.prognosis import (
    FittedPrognosisModel,
    fit_model,
    recalibrate_model,
)
lazy from nextmarker_training.api.screening import FittedScreeningModel, fit_screening_model

__all__ = [
    "FittedDifferentialModel",
    "FittedPrognosisModel",
    "FittedScreeningModel",
    "InputError",
    "LoadedCohort",
    "NextmarkerError",
    "cross_validate",
    "draft_study",
    "fit_differential_model",
    "fit_model",
    "fit_screening_model",
    "load_cohort",
    "load_model",
    "recalibrate_model",
    "validate_model",
]
