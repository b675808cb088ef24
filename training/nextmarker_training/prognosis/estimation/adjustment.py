"""The parameters that recalibration changes, in each family of prognosis models."""

import math
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from nextmarker.clinical.prognosis.discriminant import DiscriminantModel
from nextmarker.clinical.prognosis.joint import JointPrognosisModel
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.stats.arrays import Floats
from nextmarker.stats.joint.model import transform_results
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.survival.censoring import Outcomes, compute_censoring_weights
from nextmarker_training.cohort.cohort import COMPETING, EVENT, BaseCohort, SurvivalCohort
from nextmarker_training.prognosis.estimation.joint.hazards import (
    compute_exposures,
    compute_follow_up_weights,
)
from nextmarker_training.prognosis.estimation.joint.stored_model import to_event_cohort
from nextmarker_training.prognosis.estimation.prediction import (
    encode_covariates,
    select_results,
    transform_two_class_results,
)

MIN_OFFSET_SUBJECT_COUNT = 5


class Estimate(NamedTuple):
    value: float = 0.0
    variance: float = 0.0


class Adjustment(NamedTuple):
    marker_offsets: Floats
    """Added to each marker's mean, on the modelled scale."""
    baseline: Estimate = Estimate()
    """Added to the prior log-odds of a two-class model, or to a joint model's log-hazard of the event."""
    competing_baseline: Estimate = Estimate()
    """Added to a joint model's log-hazard of the competing event."""
    log_slope: Estimate = Estimate()
    """The log of the factor on the tempering."""


def shrink_estimate(estimate: Estimate, max_prior_sd: float = 1.0) -> Estimate:
    """Empirical Bayes, with a normal prior about zero: an estimate within one standard error becomes zero.

    The variance stays that of the unshrunk estimate, since a value shrunk to zero is not known to be zero.
    """
    prior_variance = min(max(estimate.value**2 - estimate.variance, 0), max_prior_sd**2)
    weight = prior_variance and prior_variance / (prior_variance + estimate.variance)
    return Estimate(weight * estimate.value + 0.0, min(estimate.variance, max_prior_sd**2))


def replace_fields[T: BaseModel](instance: T, **fields: Any) -> T:
    """Unlike `model_copy`, validates the fields and does not copy cached properties."""
    return type(instance)(**{name: getattr(instance, name) for name in type(instance).model_fields} | fields)


def apply_adjustment(model: PrognosisModel, adjustment: Adjustment) -> PrognosisModel:
    """The adjustment's variances are added to the model's, so that its intervals widen."""
    slope, baseline = math.exp(adjustment.log_slope.value), adjustment.baseline
    if isinstance(model, JointPrognosisModel):
        joint, hazards, knot_count = (
            model.parameters,
            model.parameters.hazards,
            len(model.parameters.hazards.knots),
        )
        means, log_hazards = joint.coefficients.copy(), hazards.coefficients.copy()
        covariance = hazards.covariance.copy()
        means[:, 0] += adjustment.marker_offsets
        for cause, shift in enumerate((baseline, adjustment.competing_baseline)):
            log_hazards[cause, :knot_count] += shift.value
            covariance[cause, :knot_count, :knot_count] += shift.variance
        hazards = replace_fields(hazards, coefficients=log_hazards, covariance=covariance)
        joint = replace_fields(
            joint,
            coefficients=means,
            hazards=hazards,
            tempering=slope * joint.tempering,
            tempering_variance=slope**2
            * (joint.tempering_variance + joint.tempering**2 * adjustment.log_slope.variance),
        )
        return replace_fields(model, parameters=joint)
    assert isinstance(model, DiscriminantModel)
    parameters, uncertainty, effects = model.parameters, model.uncertainty, np.array(model.parameters.effects)
    effects[:, :, 0] += adjustment.marker_offsets
    tempering = slope * parameters.tempering
    return replace_fields(
        model,
        parameters=replace_fields(
            parameters,
            prior=(parameters.prior[0] + baseline.value, parameters.prior[1]),
            prior_shift=parameters.prior_shift + baseline.value,
            effects=effects.tolist(),
            tempering=tempering,
        ),
        uncertainty=replace_fields(
            uncertainty,
            prior=(uncertainty.prior + np.diag([baseline.variance, 0])).tolist(),
            tempering=slope**2 * uncertainty.tempering + tempering**2 * adjustment.log_slope.variance,
        ),
    )


def estimate_hazard_ratios(model: PrognosisModel, cohort: BaseCohort, outcomes: Outcomes) -> Adjustment:
    """Each cause's shrunk log-ratio of observed to expected events. No change for a two-class model."""
    adjustment = Adjustment(np.zeros(len(model.markers)))
    if not isinstance(model, JointPrognosisModel):
        return adjustment
    hazards = model.parameters.hazards
    design = model.parameters.encoder.encode_covariates(encode_covariates(model, cohort))
    exposures = compute_exposures(hazards.edges, outcomes.times) / np.diff(hazards.edges)
    expected_counts = np.einsum("ncb,nb->c", np.exp(hazards.compute_log_hazards(design)), exposures)

    def estimate_log_ratio(cause: int) -> Estimate:
        count = float(outcomes.find_cases(hazards.edges[-1], cause).sum()) + 0.5
        return shrink_estimate(Estimate(math.log(count / (expected_counts[cause - 1] + 0.5)), 1 / count))

    # A cohort without any competing event most likely did not record it.
    has_competing_event = hazards.has_competing_event and (outcomes.statuses == COMPETING).any()
    return adjustment._replace(
        baseline=estimate_log_ratio(EVENT),
        competing_baseline=estimate_log_ratio(COMPETING) if has_competing_event else Estimate(),
    )


def estimate_marker_offsets(
    model: PrognosisModel, cohort: BaseCohort, outcomes: Outcomes, end_time: float
) -> Floats:
    """From the results up to `end_time`. Conditioning on the outcome separates an offset from case mix."""
    cohort = select_results(model, cohort, end_time)
    if isinstance(model, JointPrognosisModel):
        assert isinstance(cohort, SurvivalCohort)
        residuals = _compute_joint_residuals(model, cohort)
    else:
        assert isinstance(model, DiscriminantModel)
        results = transform_two_class_results(model, cohort)
        subjects, markers, times, values = results
        effects = model.untempered.effects[outcomes.find_cases(end_time).astype(np.intp)[subjects], markers]
        means = effects[:, 0] + effects[:, 1] * cohort.ages[subjects] + effects[:, 2] * times
        is_class_known = compute_censoring_weights(outcomes, end_time) > 0
        residuals = results._replace(values=values - means).select_rows(is_class_known[subjects])
    offsets = np.zeros(len(model.markers))
    for marker_index in range(len(offsets)):
        subjects, _, _, values = residuals.select_rows(residuals.markers == marker_index)
        counts = np.bincount(subjects)
        means = np.bincount(subjects, values)[counts > 0] / counts[counts > 0]
        if len(means) >= MIN_OFFSET_SUBJECT_COUNT:
            estimate = Estimate(float(means.mean()), float(means.var(ddof=1)) / len(means))
            offsets[marker_index] = shrink_estimate(estimate, float(means.std())).value
    return offsets


def _compute_joint_residuals(model: JointPrognosisModel, cohort: SurvivalCohort) -> Results:
    """About the means at each subject's expected score, given the covariates and the follow-up."""
    joint, event_cohort = model.parameters, to_event_cohort(cohort)
    design = joint.encoder.encode_covariates(encode_covariates(model, cohort))
    scores = compute_follow_up_weights(event_cohort, design, joint.hazards) @ joint.states.scores
    results = transform_results(joint.transforms, event_cohort.select_training_results())
    means, shifts = joint.compute_means(design[results.subject_indices], results.markers, results.times)
    return results._replace(values=results.values - means - scores[results.subject_indices] * shifts)
