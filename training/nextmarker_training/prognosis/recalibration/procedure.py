"""From a stored model and a local cohort to the recalibrated model."""

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.cohort.fingerprint import compute_fingerprint
from nextmarker_training.prognosis.alignment import align_cohort_to_model
from nextmarker_training.prognosis.estimation.adjustment import apply_adjustment, replace_fields
from nextmarker_training.prognosis.evaluation.stored_model import is_fitted_on
from nextmarker_training.prognosis.recalibration.card import build_recalibrated_card
from nextmarker_training.prognosis.recalibration.estimation import (
    build_problem,
    cross_validate_adjustment,
    estimate_adjustment,
)
from nextmarker_training.prognosis.risk_table import check_ages, iter_input_notes
from nextmarker_training.study.prognosis import Study


def recalibrate_on_cohort(
    model: PrognosisModel, cohort: Cohort | SurvivalCohort, study: Study, *, parent: str, seed: int
) -> PrognosisModel:
    """`parent` is the reference of `model`. Markers, costs, horizon and schedule stay the parent's."""
    check_ages(model, cohort)
    problem = build_problem(model, align_cohort_to_model(model, cohort), study.horizon)
    adjustment, input_notes = estimate_adjustment(problem), [*cohort.notes, *iter_input_notes(model, cohort)]
    if is_fitted_on(model, cohort):
        input_notes.append("The parent was fitted on this very cohort, so the metrics are optimistic.")
    card = build_recalibrated_card(
        problem,
        adjustment,
        cross_validate_adjustment(problem, seed),
        parent=parent,
        fingerprint=compute_fingerprint(cohort),
        is_synthetic=study.synthetic,
        seed=seed,
        input_notes=input_notes,
    )
    return replace_fields(apply_adjustment(model, adjustment), card=card)
