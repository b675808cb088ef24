"""From a time-to-event cohort to the stored joint model, with its card."""

import math

import numpy as np
from pydantic import JsonValue

from nextmarker.clinical.common.card import ModelCard
from nextmarker.clinical.prognosis.joint import JointPrognosisModel
from nextmarker.clinical.prognosis.result_scale import infer_result_scale
from nextmarker.errors import InputError
from nextmarker.stats.joint.serial import Results
from nextmarker_training.cohort.cohort import COMPETING, EVENT, BaseCohort, SurvivalCohort
from nextmarker_training.cohort.fingerprint import compute_fingerprint
from nextmarker_training.prognosis.estimation.joint.data import EventCohort
from nextmarker_training.prognosis.estimation.joint.fit import JointFit, fit_joint_model
from nextmarker_training.prognosis.estimation.joint.notes import iter_joint_notes
from nextmarker_training.prognosis.estimation.sample import apply_log_transform, check_markers
from nextmarker_training.prognosis.estimation.schedule import build_schedule
from nextmarker_training.study.prognosis import Study


def build_results(cohort: BaseCohort) -> Results:
    """The values are after any logarithm, and before the fitted transform."""
    return Results(cohort.subject_indices, *cohort.tests, apply_log_transform(cohort))


def to_event_cohort(cohort: SurvivalCohort) -> EventCohort:
    """Age is the first covariate, if any subject has one."""
    ages = [cohort.ages] * cohort.has_age
    return EventCohort(
        event_times=cohort.event_times,
        statuses=cohort.statuses,
        last_confirmed=cohort.last_confirmed,
        covariates=np.column_stack([*ages, cohort.covariate_values]),
        level_counts=(0,) * len(ages) + tuple(len(covariate.levels or ()) for covariate in cohort.covariates),
        results=build_results(cohort),
        marker_count=len(cohort.markers),
    )


def fit_joint_prognosis_model(
    cohort: SurvivalCohort, study: Study, *, seed: int = 0, follow_up: float | None = None
) -> JointPrognosisModel:
    if study.horizon is None:
        raise InputError("The variant joint needs a `horizon`, in years, in the study file.", "horizon")
    check_markers(cohort)
    (schedule, _), arrays = build_schedule(cohort, study), to_event_cohort(cohort)
    fit = fit_joint_model(arrays, study.horizon, decide_by=schedule.decide_by, follow_up=follow_up, seed=seed)
    names = [marker.name for marker in cohort.markers]
    return JointPrognosisModel(
        card=ModelCard(
            cohort=cohort.title,
            subjects=len(cohort.subjects),
            synthetic=study.synthetic,
            notes=(*cohort.notes, *iter_joint_notes(cohort, arrays, fit)),
            details=_build_details(cohort, arrays, fit, seed),
        ),
        markers=cohort.markers,
        unrepeated=tuple(names[index] for index in fit.model.unrepeated_markers),
        covariates=cohort.covariates,
        costs=study.declared_costs,
        horizon=study.horizon,
        schedule=schedule,
        # Rounded outwards: the card is served, and an exact age would give one subject's birth date.
        age_range=(math.floor(np.nanmin(cohort.ages)), math.ceil(np.nanmax(cohort.ages)))
        if cohort.has_age
        else None,
        follow_up=fit.model.follow_up,
        parameters=fit.model,
        result_scales={
            name: infer_result_scale(cohort.values[cohort.tests.markers == index])
            for index, name in enumerate(names)
        },
    )


def _build_details(
    cohort: SurvivalCohort, arrays: EventCohort, fit: JointFit, seed: int
) -> dict[str, JsonValue]:
    model = fit.model
    is_serial = zip(cohort.markers, model.covariance.serial_ratios > 0, strict=True)
    return {
        "cohort_fingerprint": compute_fingerprint(cohort),
        "events": int((cohort.statuses == EVENT).sum()),
        "competing_events": int((cohort.statuses == COMPETING).sum()),
        "measurements": len(arrays.select_training_results().values),
        "choices": {
            "transform_family": fit.form.transform_family,
            "score_time_scale": model.score_time_scale,
            "growth_rate": model.growth_rate,
            "serial_correlation": [marker.name for marker, has_term in is_serial if has_term],
            "tempering": model.tempering,
            "seed": seed,
        },
        "inner_log_loss": fit.log_losses[fit.form],
    }
