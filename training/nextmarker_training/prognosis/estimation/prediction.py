"""Risks for a whole cohort at once, from a model of any variant. They equal the server's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from nextmarker.clinical.prognosis.discriminant import DiscriminantModel
from nextmarker.clinical.prognosis.joint import JointPrognosisModel
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.model import MarkerTransform, transform_results
from nextmarker.stats.joint.serial import Results, accumulate_gram
from nextmarker.stats.mixed_model.evidence import Discriminant
from nextmarker.stats.survival.censoring import Outcomes
from nextmarker_training.cohort.cohort import TIME_TOLERANCE, BaseCohort, Cohort, SurvivalCohort
from nextmarker_training.prognosis.estimation.joint.stored_model import build_results, to_event_cohort

# Matrix entries per batch of subjects, which bounds the memory.
BATCH_ENTRY_COUNT = 1_000_000
IDENTITY = MarkerTransform(x=np.array([0.0, 1.0]), y=np.array([0.0, 1.0]))


class LandmarkRisks(NamedTuple):
    subject_indices: Integers
    event: Floats
    """(subjects, end times)."""
    competing: Floats
    """Like `event`. NaN where the model has no competing event."""


def predict_landmark_risks(
    model: PrognosisModel,
    cohort: Cohort | SurvivalCohort,
    landmark: float,
    end_times: ArrayLike,
    is_at_risk: NDArray[np.bool_] | None = None,
) -> LandmarkRisks:
    """Risks by `end_times` (years since baseline), given results up to `landmark` and no event by then.

    `cohort` must be aligned with `model`. A two-class model's only end time is its horizon. `is_at_risk`
    defaults to the subjects whose right-censored outcome is after `landmark`.
    """
    is_at_risk = find_subjects_at_risk(cohort, landmark) if is_at_risk is None else is_at_risk
    cohort = select_results(model, cohort.take(is_at_risk), landmark)
    return LandmarkRisks(np.flatnonzero(is_at_risk), *predict_risks(model, cohort, landmark, end_times))


def find_subjects_at_risk(cohort: Cohort | SurvivalCohort, landmark: float) -> NDArray[np.bool_]:
    """An interval-censored onset counts at its midpoint. A converter with no onset counts as at risk."""
    if isinstance(cohort, Cohort):
        return ~(cohort.onsets <= landmark)
    return get_outcomes(cohort).times > landmark


def get_outcomes(cohort: SurvivalCohort) -> Outcomes:
    return to_event_cohort(cohort).outcomes


def select_results[T: BaseCohort](model: PrognosisModel, cohort: T, landmark: float) -> T:
    """Keeps the results up to `landmark`, and only the first of each of the model's unrepeated markers."""
    is_kept = cohort.tests.times <= landmark + TIME_TOLERANCE
    for name in model.unrepeated:
        rows = np.flatnonzero(cohort.tests.markers == model.marker_indices[name])
        is_kept[rows[1:][np.diff(cohort.subject_indices[rows]) == 0]] = False
    return replace(
        cohort,
        subject_indices=cohort.subject_indices[is_kept],
        tests=cohort.tests.take(is_kept),
        values=cohort.values[is_kept],
    )


def predict_risks(
    model: PrognosisModel, cohort: BaseCohort, confirmed_at: float, end_times: ArrayLike
) -> tuple[Floats, Floats]:
    """The event's and the competing risk of every subject, from all of the cohort's results."""
    if isinstance(model, JointPrognosisModel):
        event, competing = model.parameters.predict_cohort_risks(
            encode_covariates(model, cohort), build_results(cohort), confirmed_at, confirmed_at, end_times
        )
        return event, competing if model.has_competing_event else np.full_like(event, np.nan)
    assert isinstance(model, DiscriminantModel)
    log_odds = _compute_two_class_log_odds(model, cohort)
    log_odds += model.onset_distribution.compute_log_ratio(confirmed_at) if confirmed_at else 0
    return expit(log_odds)[:, None], np.full((len(log_odds), 1), np.nan)


def encode_covariates(model: JointPrognosisModel, cohort: BaseCohort) -> Floats:
    """(subjects, covariates) in the model's order, NaN where the cohort has no value."""
    if isinstance(cohort, SurvivalCohort):
        values = cohort.encode_covariates(model.covariates)
    else:
        values = np.full((len(cohort.subjects), len(model.covariates)), np.nan)
    return values if model.age_range is None else np.column_stack([cohort.ages, values])


def transform_two_class_results(model: DiscriminantModel, cohort: BaseCohort) -> Results:
    """The cohort's results on the modelled scales of value and time."""
    curves = [model.transforms.get(marker.name) for marker in model.markers]
    transforms = tuple(
        MarkerTransform(x=np.array(curve.x), y=np.array(curve.y)) if curve else IDENTITY for curve in curves
    )
    results = transform_results(transforms, build_results(cohort))
    return results._replace(times=model.untempered.transform_times(cohort.tests).times)


def _compute_two_class_log_odds(model: DiscriminantModel, cohort: BaseCohort) -> Floats:
    if (missing_count := int(np.isnan(cohort.ages).sum())) > 0:
        raise InputError(
            f"{cohort.title}: {missing_count:,} subjects have no `age`, which a two-class model requires.",
            "age",
        )
    results, (intercept, slope) = transform_two_class_results(model, cohort), model.parameters.prior
    log_odds = intercept + slope * cohort.ages
    batch_size = BATCH_ENTRY_COUNT // (2 * len(model.markers)) ** 2
    for start in range(0, len(log_odds), batch_size):
        batch = slice(start, start + batch_size)
        rows = results.select_rows(slice(*np.searchsorted(results.subject_indices, [start, batch.stop])))
        rows = rows._replace(subject_indices=rows.subject_indices - start)
        stable, converter = (
            _compute_log_densities(model.discriminant, outcome, cohort.ages[batch], rows)
            for outcome in (0, 1)
        )
        log_odds[batch] += converter - stable
    return log_odds


def _compute_log_densities(
    discriminant: Discriminant, outcome: int, ages: Floats, results: Results
) -> Floats:
    """Each subject's log f(results | class `outcome`), up to a constant, by Woodbury's identity."""
    subject_indices, markers, times, values = results
    factor, effects = discriminant.random_factor, discriminant.effects[outcome][markers]
    noise_sd, marker_count = discriminant.noise_sd[outcome][markers], len(factor) // 2
    residuals = values - effects[:, 0] - effects[:, 1] * ages[subject_indices] - effects[:, 2] * times
    columns = np.column_stack([np.ones(len(times)), times, residuals]) / noise_sd[:, None]
    gram = accumulate_gram(subject_indices * marker_count + markers, columns, len(ages) * marker_count)
    gram = gram.reshape(len(ages), marker_count, 3, 3)
    blocks = factor.reshape(marker_count, 2, -1)
    precision = factor.T @ (gram[:, :, :2, :2] @ blocks).reshape(len(ages), *factor.shape)
    precision += np.eye(factor.shape[1])
    scores = gram[:, :, :2, 2].reshape(len(ages), -1) @ factor
    explained = np.vecdot(scores, np.linalg.solve(precision, scores[..., None])[..., 0])
    deviance = gram[:, :, 2, 2].sum(axis=1) - explained + np.linalg.slogdet(precision)[1]
    return -deviance / 2 - np.bincount(subject_indices, np.log(noise_sd), len(ages))
