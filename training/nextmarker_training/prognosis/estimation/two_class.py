"""Fits a two-class prognosis model to a validated cohort."""

import numpy as np
from pydantic import JsonValue

from nextmarker.clinical.common.card import ModelCard
from nextmarker.clinical.prognosis.discriminant import DiscriminantModel, Parameters, Uncertainty
from nextmarker.clinical.prognosis.model import TwoClassVariant
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.cohort.fingerprint import compute_fingerprint
from nextmarker_training.prognosis.estimation import notes
from nextmarker_training.prognosis.estimation.auto import select_model
from nextmarker_training.prognosis.estimation.onset import fit_onset_curve
from nextmarker_training.prognosis.estimation.prior import fit_age_prior, fit_constant_prior
from nextmarker_training.prognosis.estimation.reml import fit_mixed
from nextmarker_training.prognosis.estimation.sample import (
    apply_log_transform,
    build_sample,
    check_estimable,
    drop_rare_repeats,
)
from nextmarker_training.prognosis.estimation.schedule import build_schedule
from nextmarker_training.study.prognosis import Study

# With fewer subjects in a class, the age slope is too noisy. The published variants always fit it.
MIN_CLASS_SIZE_FOR_AGE_PRIOR = 10


def fit_two_class_model(
    cohort: Cohort, study: Study, variant: TwoClassVariant, *, seed: int = 0, with_uncertainty: bool = True
) -> DiscriminantModel:
    """Without `with_uncertainty`, the sampling covariances of the mixed model are left at zero."""
    check_estimable(cohort)
    sample = build_sample(cohort, apply_log_transform(cohort))
    # Also for auto: its transforms would hide some of the degenerate markers that this fit rejects.
    fit = fit_mixed(sample, noise_by_class=variant == "quadratic")
    converter_count, fingerprint = int(cohort.outcomes.sum()), compute_fingerprint(cohort)
    if variant == "auto" and (reduced := drop_rare_repeats(cohort, sample)) is not cohort:
        cohort, sample = reduced, build_sample(reduced, apply_log_transform(reduced))
    has_small_class = (
        variant == "auto"
        and min(converter_count, len(cohort.subjects) - converter_count) < MIN_CLASS_SIZE_FOR_AGE_PRIOR
    )
    if variant == "linear-constant" or has_small_class:
        prior = fit_constant_prior(converter_count, len(cohort.subjects))
    else:
        prior = fit_age_prior(cohort.outcomes, cohort.ages)
    selection = select_model(cohort, prior.compute_log_odds(cohort.ages), seed) if variant == "auto" else None
    fit = selection.fit if selection else fit
    schedule, schedule_notes = build_schedule(cohort, study)
    card_notes = [
        *cohort.notes,
        *notes.describe_identification(sample, fit),
        *(notes.describe_selection(sample, selection) if selection else notes.describe_singularity(fit)),
        *(notes.describe_unidentified_variances(sample, fit) if with_uncertainty else ()),
        *schedule_notes,
    ]
    if has_small_class:
        card_notes.append(
            f"A class has under {MIN_CLASS_SIZE_FOR_AGE_PRIOR} subjects, so the prior does not use age."
        )
    details: dict[str, JsonValue] = {
        "cohort_fingerprint": fingerprint,
        "converters": converter_count,
        "measurements": len(cohort.values),
        "newton_steps": fit.minimum.steps,
        "remaining_gain": fit.minimum.remaining_gain,
        "covariance_rank": fit.rank,
    }
    if selection:
        details["choices"] = {
            "transforms": {
                name: transform.name
                for name, transform in zip(sample.names, selection.transforms, strict=True)
            },
            "power_of_time": selection.time_transform.power,
            "age_effects_by_class": selection.age_by_class,
            **selection.shrinkage._asdict(),
            "tempering": selection.tempering,
            "p_value_of_no_difference": selection.no_difference_p_value,
            "seed": seed,
        }
    else:
        details["reml_log_likelihood"] = fit.log_likelihood
    marker_count = len(cohort.markers)
    variance_count = marker_count * (2 * marker_count + 3)
    return DiscriminantModel(
        card=ModelCard(
            cohort=cohort.title,
            subjects=len(cohort.subjects),
            synthetic=study.synthetic,
            notes=tuple(card_notes),
            details=details,
        ),
        variant=variant,
        markers=cohort.markers,
        unrepeated=notes.find_unrepeated_markers(sample),
        transforms={
            name: transform.curve for name, transform in zip(sample.names, selection.transforms, strict=True)
        }
        if selection
        else {},
        clock=selection.time_transform.curve if selection else None,
        onset=fit_onset_curve(cohort.onsets),
        parameters=Parameters(
            prior=prior.coefficients.tolist(),
            effects=fit.effects.tolist(),
            random_factor=fit.random_factor.tolist(),
            noise_sd=fit.noise_sd.tolist(),
            tempering=selection.tempering if selection else 1.0,
        ),
        uncertainty=Uncertainty(
            prior=prior.covariance.tolist(),
            effects=(
                fit.effects_covariance if with_uncertainty else np.zeros((6 * marker_count,) * 2)
            ).tolist(),
            variances=(
                fit.variances_covariance if with_uncertainty else np.zeros((variance_count,) * 2)
            ).tolist(),
            tempering=selection.tempering_variance if selection else 0.0,
        ),
        costs=study.declared_costs,
        horizon=study.horizon,
        schedule=schedule,
        # Rounded outwards: the card is served, and an exact age would give one subject's birth date.
        age_range=(np.floor(cohort.ages.min()), np.ceil(cohort.ages.max())),
        follow_up=np.ceil(10 * cohort.tests.times.max()) / 10,
    )
