"""Cross-validation and external validation of prognosis models. Nothing here prints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import cast, get_args

import numpy as np
import pandas as pd

from nextmarker.clinical.common.card import Validation
from nextmarker.clinical.prognosis.costs import (
    CostsUsed,
    build_decision_costs,
    build_placeholder_costs,
    override_costs,
)
from nextmarker.clinical.prognosis.model import PrognosisModel, Variant
from nextmarker.errors import InputError
from nextmarker_training.cohort.cohort import CENSORED, TIME_TOLERANCE, Cohort, SurvivalCohort
from nextmarker_training.cohort.load import MISSING_EVENT_TIMES, restrict_study
from nextmarker_training.cohort.two_classes import derive_two_classes
from nextmarker_training.prognosis.alignment import align_cohort_to_model
from nextmarker_training.prognosis.estimation.joint.stored_model import to_event_cohort
from nextmarker_training.prognosis.evaluation.card_metrics import build_card_metrics
from nextmarker_training.prognosis.evaluation.design import build_design
from nextmarker_training.prognosis.evaluation.horizon_cohort import HorizonCohort, build_horizon_cohort
from nextmarker_training.prognosis.evaluation.landmark_metrics import LandmarkResults
from nextmarker_training.prognosis.evaluation.landmark_risks import (
    LandmarkDesign,
    build_landmark_design,
    predict_held_out_risks,
)
from nextmarker_training.prognosis.evaluation.parallel import run_single_threaded
from nextmarker_training.prognosis.evaluation.results import EvaluationResults
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun, run_cross_validation, score_model
from nextmarker_training.prognosis.evaluation.stored_model import (
    iter_validation_warnings,
)
from nextmarker_training.prognosis.report.output import build_tables, write_output
from nextmarker_training.prognosis.report.summary import describe_conclusion, describe_findings
from nextmarker_training.reporting.page import embed_document
from nextmarker_training.study.evaluation_plan import EvaluationPlan
from nextmarker_training.study.prognosis import Study
lazy from nextmarker_training.prognosis.report.document import render_report

JOINT = "joint"
TWO_CLASS_VARIANTS = ("auto", "linear", "linear-constant", "quadratic")


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `cross_validate` or `validate_model`. A notebook displays its report."""

    results: EvaluationResults
    study: Study
    costs: CostsUsed
    cohort_warnings: Sequence[str]
    model_reference: str | None = None
    """The validated model's name. None for cross-validation."""

    @property
    def warnings(self) -> list[str]:
        notices = self.results.run.model.get_notices(is_planning=True)
        return [*self.cohort_warnings, *(notice["message"] for notice in notices)]

    @property
    def summary(self) -> list[str]:
        """The conclusion and the main findings, as sentences."""
        run = self.results.run
        return [
            f"{run.cohort.title}. {'Synthetic data. ' * self.study.synthetic}Variant {run.variant}.",
            describe_conclusion(self.results),
            *describe_findings(self.results),
        ]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Keyed by the stem of the CSV file that `write_files` writes each to."""
        return build_tables(self.results)

    def render_report(self) -> str:
        """A self-contained HTML document."""
        return render_report(
            self.results, self.tables, self.study, self.costs, self.warnings, self.model_reference
        )

    def write_files(self, directory: str | PathLike[str]) -> None:
        """Writes `report.html`, `metrics.xlsx` and one CSV file per table."""
        write_output(Path(directory), self.tables, self.render_report())

    def build_validation(self) -> Validation:
        """The entry for a model's card."""
        run = self.results.run
        needs_label = self.study.synthetic and "synthetic" not in run.cohort.title.casefold()
        return Validation(
            method="validation" if run.folds is None else "cross-validation",
            cohort=run.cohort.title + " (synthetic)" * needs_label,
            subjects=len(run.cohort.subjects),
            figures=build_card_metrics(self.results),
        )

    def __repr__(self) -> str:
        return "\n".join(self.summary)

    def _repr_html_(self) -> str:
        return embed_document(self.render_report(), "Evaluation report")


def cross_validate(
    cohort: Cohort | SurvivalCohort,
    study: Study,
    *,
    variants: Sequence[str] = (),
    fold_count: int = 20,
    sweep: bool = True,
    seed: int = 0,
    workers: int | None = None,
) -> Evaluation:
    """Scores each subject with models fitted on the other folds.

    `variants` defaults to `joint` for a cohort with event times, and otherwise to the two-class variants.
    The report describes `joint` if it is among them, and otherwise the first. `sweep` covers the named
    variants, or by default only the reported one.
    """
    if unknown := [variant for variant in variants if variant not in get_args(Variant)]:
        raise InputError(f"Unknown variant {unknown[0]!r}; expected one of {', '.join(get_args(Variant))}.")
    if fold_count < 2:
        raise InputError(f"`fold_count` is {fold_count}; it must be at least 2.")
    defaults = (JOINT,) if isinstance(cohort, SurvivalCohort) else TWO_CLASS_VARIANTS
    selected = cast(
        "list[Variant]", sorted(dict.fromkeys(variants or defaults), key=lambda name: name != JOINT)
    )
    cohort, study = convert_cohort(cohort, study, selected[0], study.horizon)
    labelled, landmark_design = _label_cohort(cohort, study, study.horizon)
    placeholders = build_placeholder_costs(marker.name for marker in cohort.markers)
    costs = override_costs(placeholders, study.declared_costs, "study")
    design = build_design(labelled, study, build_decision_costs(costs), sweep=sweep)
    run = run_cross_validation(
        labelled,
        study,
        design,
        selected,
        fold_count=fold_count,
        seed=seed,
        workers=workers,
        unswept_variants=() if variants else defaults[1:],
    )
    return Evaluation(
        _compute_results(run, landmark_design, workers), study, costs, list(run.failures.values())
    )


def validate_model(
    model: PrognosisModel,
    cohort: Cohort | SurvivalCohort,
    study: Study,
    *,
    reference: str | None = None,
    sweep: bool = True,
    seed: int = 0,
    workers: int | None = None,
) -> Evaluation:
    """Scores `model` on `cohort` without refitting. `reference` names the model in the report."""
    horizon = study.horizon or model.horizon
    converted, converted_study = convert_cohort(cohort, study, model.variant, horizon)
    warnings = list(iter_validation_warnings(model, converted, converted_study))
    landmark_design: LandmarkDesign | None
    if (
        model.variant != JOINT
        and horizon
        and isinstance(cohort, SurvivalCohort)
        and _is_censored(cohort, horizon)
    ):
        # Two classes would leave out the censored subjects, which inflates the observed risk.
        cohort = align_cohort_to_model(model, cohort.take(~np.isnan(cohort.ages)))
        labelled, _ = _label_cohort(
            cohort, study.model_copy(update={"evaluation": EvaluationPlan()}), horizon
        )
        landmark_design = LandmarkDesign((0.0,), horizon)
    else:
        cohort, study = align_cohort_to_model(model, converted), converted_study
        labelled, landmark_design = _label_cohort(cohort, study, model.horizon, model.follow_up)
    costs = override_costs(model.default_costs, study.declared_costs, "study")
    design = build_design(labelled, study, build_decision_costs(costs), sweep=sweep)
    run = score_model(model, labelled, design, seed=seed, workers=workers)
    results = _compute_results(run, landmark_design, workers)
    return Evaluation(results, study, costs, warnings, reference or "the model")


def convert_cohort(
    cohort: Cohort | SurvivalCohort, study: Study, variant: str, horizon: float | None
) -> tuple[Cohort | SurvivalCohort, Study]:
    """The cohort in the form that `variant` is fitted on: with event times, or two classes by `horizon`."""
    if variant != JOINT:
        two_classes = derive_two_classes(cohort, horizon)
        return two_classes, restrict_study(study, two_classes)
    if not isinstance(cohort, SurvivalCohort):
        raise InputError(MISSING_EVENT_TIMES)
    return cohort, study


def _is_censored(cohort: SurvivalCohort, horizon: float) -> bool:
    """Whether any subject is censored before `horizon`."""
    return bool(((cohort.statuses == CENSORED) & (cohort.event_free_times < horizon - TIME_TOLERANCE)).any())


def _label_cohort(
    cohort: Cohort | SurvivalCohort, study: Study, horizon: float | None, max_time: float = math.inf
) -> tuple[Cohort, LandmarkDesign | None]:
    """Labels a cohort with event times by `horizon`, and chooses landmark windows that end by `max_time`."""
    if isinstance(cohort, Cohort):
        return cohort, None
    if horizon is None:
        raise InputError(f"{cohort.title} has event times, so the study file needs a `horizon`.", "horizon")
    events = to_event_cohort(cohort)
    if horizon > events.follow_up + 1e-9:
        raise InputError(
            f"{cohort.title}: the `horizon`, {horizon:g} years, is past the follow-up, "
            f"{events.follow_up:.3g} years (the 95% quantile of `event_time`).",
            "horizon",
        )
    labelled = build_horizon_cohort(cohort, events.outcomes, horizon)
    return labelled, build_landmark_design(labelled, study.evaluation, min(events.follow_up, max_time))


def _compute_results(
    run: EvaluationRun, design: LandmarkDesign | None, workers: int | None
) -> EvaluationResults:
    if design is None or not isinstance(run.cohort, HorizonCohort):
        return run_single_threaded(EvaluationResults, run)
    models = run.fold_models or [run.model]
    risks = run_single_threaded(predict_held_out_risks, run.cohort, design, models, run.folds, run.seed)
    return run_single_threaded(EvaluationResults, run, LandmarkResults(risks, run.cohort, run.seed, workers))
