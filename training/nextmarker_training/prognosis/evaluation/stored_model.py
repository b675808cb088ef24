"""Checks that a cohort's metrics describe a stored model."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from nextmarker.artifacts import Artifact, find_artifact
from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker_store.store import Store
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.cohort.fingerprint import compute_fingerprint
from nextmarker_training.study.prognosis import Study

type PrognosisArtifact = Artifact[PrognosisModel]


def find_prognosis_model(store: Store, reference: str) -> PrognosisArtifact:
    artifact = find_artifact(store, reference)
    if not isinstance(artifact.model, PrognosisModel):
        raise InputError(
            f"Model {artifact.reference} has kind {artifact.model.kind!r}; expected 'prognosis'."
        )
    return Artifact(artifact.name, artifact.version, artifact.model)


def is_fitted_on(model: PrognosisModel, cohort: Cohort | SurvivalCohort) -> bool:
    """Whether the fit, or a later recalibration, used `cohort`."""
    details = model.card.details
    recalibrations = cast("list[str]", details.get("recalibration_fingerprints", []))
    return compute_fingerprint(cohort) in (details.get("cohort_fingerprint"), *recalibrations)


def check_cross_validation_applies(
    artifact: PrognosisArtifact, cohort: Cohort | SurvivalCohort, study: Study, variants: Sequence[str]
) -> None:
    """Cross-validation evaluates a fitting procedure, so the model must come from the same one."""
    model = artifact.model
    if other_variants := [variant for variant in variants if variant != model.variant]:
        reason = f"as the variant {model.variant}, not {other_variants[0]}. Leave out --variant"
    elif "parent" in model.card.details:
        reason = "elsewhere and then recalibrated. Use validate to score it on another cohort"
    elif not is_fitted_on(model, cohort):
        reason = f"on another cohort ({model.card.cohort}). Use validate to score it on this one"
    elif _get_log_markers(model.markers) != _get_log_markers(cohort.markers):
        reason = "with other markers on the log scale. Give the study file that it was fitted with"
    elif model.variant == "joint" and model.horizon != study.horizon:
        reason = "with another horizon. Give the study file that it was fitted with"
    elif model.costs != study.declared_costs:
        reason = "with other costs. Give the study file that it was fitted with"
    elif model.schedule != model.schedule.model_copy(update=study.schedule.model_dump(exclude_none=True)):
        reason = "with another schedule. Give the study file that it was fitted with"
    else:
        return
    raise InputError(f"These metrics cannot be attached to {artifact.reference}, which was fitted {reason}.")


def check_validation_applies(
    artifact: PrognosisArtifact, cohort: Cohort | SurvivalCohort, study: Study
) -> None:
    model = artifact.model
    if is_fitted_on(model, cohort):
        reason = (
            "it was fitted on this very cohort. Cross-validate instead: nextmarker-train evaluate --attach"
        )
    elif study.synthetic and not model.card.synthetic:
        reason = "a synthetic cohort cannot validate a model of real patients"
    elif _has_different_horizon(model, study):
        reason = "this cohort's outcome has another horizon than the model's"
    else:
        return
    raise InputError(f"These metrics cannot be attached to {artifact.reference}: {reason}.")


def iter_validation_warnings(
    model: PrognosisModel, cohort: Cohort | SurvivalCohort, study: Study
) -> Iterator[str]:
    """Mismatches between `model` and `cohort` that affect the interpretation of the metrics."""
    min_age, max_age = model.age_range or (-np.inf, np.inf)
    model_markers, cohort_markers = (
        {marker.name for marker in markers} for markers in (model.markers, cohort.markers)
    )
    if is_fitted_on(model, cohort):
        yield "The model was fitted on this very cohort, so these metrics are optimistic."
    if _has_different_horizon(model, study):
        yield f"The model's horizon is {model.horizon:g} years, and this cohort's {study.horizon:g}."
    if missing := model_markers - cohort_markers:
        yield f"The cohort has no results for the model's {', '.join(sorted(missing))}."
    if unknown := cohort_markers - model_markers:
        yield f"The model does not know {', '.join(sorted(unknown))}, so those results are not used."
    if outside_count := int(((cohort.ages < min_age - 1) | (cohort.ages > max_age + 1)).sum()):
        yield f"{outside_count:,} subjects are outside the model's ages, {min_age:.0f} to {max_age:.0f}."


def _get_log_markers(markers: Sequence[Marker]) -> set[str]:
    return {marker.name for marker in markers if marker.log}


def _has_different_horizon(model: PrognosisModel, study: Study) -> bool:
    """A `joint` model is scored at its own horizon, whatever the study file's."""
    return (
        model.variant != "joint"
        and None not in (model.horizon, study.horizon)
        and model.horizon != study.horizon
    )
