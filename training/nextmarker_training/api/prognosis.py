"""Fitting, applying and recalibrating prognosis models."""

import time
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import override

import numpy as np
from threadpoolctl import threadpool_limits
lazy import pandas as pd

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel, Variant
from nextmarker.errors import InputError
from nextmarker_training.api.cohorts import LoadedCohort, check_loaded, load_cohort_for_model
from nextmarker_training.api.models import FittedModel
from nextmarker_training.api.sources import StudyInput, TableInput
from nextmarker_training.prognosis.estimation import fit
lazy from nextmarker_training.api import plots
lazy from nextmarker_training.prognosis.estimation.coefficients import build_coefficient_table
lazy from nextmarker_training.prognosis.recalibration.procedure import recalibrate_on_cohort
lazy from nextmarker_training.prognosis.risk_table import build_risk_table


class FittedPrognosisModel(FittedModel[PrognosisModel]):
    """A prognosis model of any variant."""

    fit_seconds: float | None = None
    """The duration of the estimation. None for a loaded model."""

    @property
    @override
    def notes(self) -> list[str]:
        return self.model.notes

    @property
    def coefficients(self) -> pd.DataFrame:
        """`component`, `marker`, `term`, `estimate`, and the 95% interval from `lower` to `upper`."""
        return build_coefficient_table(self.model)

    def predict_risk(
        self,
        cohort: LoadedCohort | TableInput,
        landmark: float = 0,
        horizons: float | Sequence[float] | None = None,
        *,
        study: StudyInput = None,
    ) -> pd.DataFrame:
        """The risks of the subjects still at risk at `landmark`, from their results up to it.

        Args:
            cohort: From `load_cohort`, or a DataFrame or path, which then needs no outcome columns.
            landmark: Years since baseline at which the subjects are alive and free of the event.
            horizons: Years after `landmark`. By default, those of 1, 2, 3 and 5 that the model supports.
                A two-class model supports only the time left to its own horizon.
            study: The study file of a DataFrame or path.

        Returns:
            One row per subject and horizon: `subject`, `years`, `event` and `competing`. `competing` is
            NaN for a model without a competing event. `attrs["notes"]` lists inputs that were missing.
        """
        loaded = load_cohort_for_model(self.model, cohort, study, require_outcome=False)
        return build_risk_table(self.model, loaded.arrays, landmark, horizons)

    def plot_risk(
        self, cohort: LoadedCohort | TableInput, landmark: float = 0, subjects: Sequence[object] = ()
    ) -> plots.Plot:
        """The risk curves of `subjects`, or their distribution in the whole cohort."""
        is_curve = self.model.has_risk_curve and isinstance(landmark, Real)
        horizons = np.linspace(0, self.model.follow_up - landmark, 31)[1:].tolist() if is_curve else None
        risks = self.predict_risk(cohort, landmark, horizons)
        if len(subjects):
            risks = risks[risks["subject"].isin([str(subject) for subject in subjects])]
        if risks.empty or risks["years"].isna().any():
            raise InputError("Nothing to plot: no such subject is at risk, or the model has no horizon.")
        return plots.plot_risks(risks, landmark)

    def plot_trajectories(self, covariates: Mapping[str, float | str] | None = None) -> plots.Plot:
        """Each marker's median and 95% range by outcome. Age defaults to the middle of the cohort's range."""
        age = {"age": sum(self.model.age_range) / 2} if self.model.age_range else {}
        return plots.plot_trajectories(self.model, PatientData({**age, **(covariates or {})}))

    @override
    def summarize(self) -> dict[str, pd.DataFrame]:
        tables = {"Coefficients, with 95% intervals": self.coefficients}
        if isinstance(details := self.model.card.details.get("recalibration"), dict):
            metrics = pd.DataFrame({stage: details[stage] for stage in ("before", "after")})
            return {"Recalibration, cross-validated": metrics.reset_index(names="metric"), **tables}
        return tables

    @override
    def _describe_kind(self) -> str:
        return f"prognosis model ({self.model.variant})"


def fit_model(cohort: LoadedCohort, variant: Variant | None = None, *, seed: int = 0) -> FittedPrognosisModel:
    """Estimates a prognosis model.

    Args:
        cohort: From `load_cohort`.
        variant: By default `joint` for a cohort with event times, and `auto` for one with two classes.
        seed: The seed of the inner cross-validation folds.
    """
    check_loaded(cohort)
    variant = variant or fit.select_default_variant(cohort.arrays)
    with threadpool_limits(1):  # For matrices this small, BLAS threads only add overhead.
        start_time = time.perf_counter()
        try:
            fitted = FittedPrognosisModel(fit.fit_model(cohort.arrays, cohort.study, variant, seed=seed))
        except InputError as error:
            raise InputError(f"{cohort.source}: {error}", error.field) from error
    fitted.fit_seconds = time.perf_counter() - start_time
    return fitted


def recalibrate_model(
    model: FittedPrognosisModel, cohort: LoadedCohort, *, seed: int = 0
) -> FittedPrognosisModel:
    """Adapts a saved or loaded model's baseline risk, slope and marker offsets to a local cohort.

    The new model's card names `model` as its parent, and has cross-validated metrics before and after.
    """
    check_prognosis_model(model)
    check_loaded(cohort)
    if model.reference is None:
        raise InputError("`model` must be saved first, so that the new card can name its parent.", "model")
    cohort = cohort.include_covariates(model.model.covariates)
    with threadpool_limits(1):
        return FittedPrognosisModel(
            recalibrate_on_cohort(model.model, cohort.arrays, cohort.study, parent=model.reference, seed=seed)
        )


def check_prognosis_model(model: object) -> None:
    if isinstance(model, FittedPrognosisModel):
        return
    if isinstance(model, FittedModel):
        raise InputError(
            f"Model {model.reference} has kind {model.model.kind!r}; expected 'prognosis'.", "model"
        )
    raise InputError(
        f"`model` is a {type(model).__name__}; expected one from fit_model or load_model.", "model"
    )
