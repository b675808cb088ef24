"""Fits a prognosis model of any variant."""

from typing import get_args

from nextmarker.clinical.prognosis.model import PrognosisModel, Variant
from nextmarker.errors import InputError
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.cohort.load import MISSING_EVENT_TIMES, restrict_study
from nextmarker_training.cohort.two_classes import derive_two_classes
from nextmarker_training.prognosis.estimation.joint.stored_model import fit_joint_prognosis_model
from nextmarker_training.prognosis.estimation.two_class import fit_two_class_model
from nextmarker_training.study.prognosis import Study


def select_default_variant(cohort: Cohort | SurvivalCohort) -> Variant:
    return "joint" if isinstance(cohort, SurvivalCohort) else "auto"


def fit_model(
    cohort: Cohort | SurvivalCohort,
    study: Study,
    variant: Variant,
    *,
    seed: int = 0,
    with_uncertainty: bool = True,
    follow_up: float | None = None,
) -> PrognosisModel:
    """Without `with_uncertainty`, the sampling covariances of a two-class mixed model are zero.

    `follow_up` replaces a joint model's T95. Pass the whole cohort's when fitting a fold of it.
    """
    if variant not in get_args(Variant):
        raise InputError(
            f"Unknown variant {variant!r}; expected one of {', '.join(get_args(Variant))}.", "variant"
        )
    if variant == "joint":
        if not isinstance(cohort, SurvivalCohort):
            raise InputError(MISSING_EVENT_TIMES, "variant")
        return fit_joint_prognosis_model(cohort, study, seed=seed, follow_up=follow_up)
    cohort = derive_two_classes(cohort, study.horizon)
    return fit_two_class_model(
        cohort, restrict_study(study, cohort), variant, seed=seed, with_uncertainty=with_uncertainty
    )
