"""Cross-validation, and the scoring of a stored model, in parallel."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched

import numpy as np
from joblib import cpu_count

from nextmarker.clinical.prognosis.model import PrognosisModel, Variant
from nextmarker.errors import InputError, NextmarkerError
from nextmarker.stats.arrays import Integers
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.cohort.two_classes import derive_two_classes
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.prognosis.estimation.joint.stored_model import to_event_cohort
from nextmarker_training.prognosis.evaluation.design import DEFAULT_COSTS, EvaluationDesign, Mask
from nextmarker_training.prognosis.evaluation.horizon_cohort import HorizonCohort
from nextmarker_training.prognosis.evaluation.parallel import run_in_parallel, run_single_threaded
from nextmarker_training.prognosis.evaluation.simulation import simulate_strategies
from nextmarker_training.prognosis.evaluation.workups import StrategySimulation
from nextmarker_training.study.prognosis import Study

MIN_SUBJECTS_PER_BATCH = 50
# Each batch starts with an empty plan cache, so there are only enough to balance the load.
BATCHES_PER_WORKER = 4


@dataclass(frozen=True)
class EvaluationRun:
    cohort: Cohort
    """The subjects who were scored."""
    design: EvaluationDesign
    simulations: dict[str, StrategySimulation]
    """Keyed by variant. The report describes the first."""
    model: PrognosisModel
    """The validated model, or the first variant fitted on the whole cohort."""
    seed: int
    folds: Integers | None = None
    """Each subject's fold index. None if a stored model was scored."""
    failures: dict[str, str] = field(default_factory=dict)
    """The error message of each variant that could not be fitted."""
    fold_models: Sequence[PrognosisModel] = ()
    """The first variant's model for each fold."""

    @property
    def variant(self) -> str:
        return next(iter(self.simulations))

    @property
    def simulation(self) -> StrategySimulation:
        return self.simulations[self.variant]


def run_cross_validation(
    cohort: Cohort,
    study: Study,
    design: EvaluationDesign,
    variants: Sequence[Variant],
    *,
    fold_count: int,
    seed: int,
    workers: int | None,
    unswept_variants: Collection[str] = (),
) -> EvaluationRun:
    """`unswept_variants` are simulated at the default costs only."""
    is_scored = design.mask_scored_subjects(cohort)
    if fold_count > is_scored.sum():
        raise InputError(
            f"{fold_count} folds are more than the {is_scored.sum()} subjects to score. Lower --folds."
        )
    # Scored subjects are assigned first, so that every fold contains some.
    strata = cohort.source.statuses if isinstance(cohort, HorizonCohort) else cohort.outcomes
    folds = assign_folds(strata + 3 * ~is_scored, fold_count, seed)
    unswept_design = replace(design, settings={DEFAULT_COSTS: design.decision_costs})
    jobs = [
        (
            cohort,
            study,
            unswept_design if variant in unswept_variants else design,
            variant,
            folds == fold,
            seed,
        )
        for variant in variants
        for fold in range(fold_count)
    ]
    results = run_in_parallel("Cross-validating", _run_fold, jobs, workers)

    scored, folds = cohort.take(is_scored), folds[is_scored]
    simulations, models, failures = {}, {}, {}
    for variant, variant_results in zip(variants, batched(results, fold_count, strict=True), strict=True):
        fitted = [result for result in variant_results if not isinstance(result, str)]
        if len(fitted) == fold_count:
            simulations[str(variant)] = StrategySimulation.join_folds(
                [part for _, part in fitted], scored, folds
            )
            models[variant] = [model for model, _ in fitted]
        else:
            fold, cause = next(item for item in enumerate(variant_results, 1) if isinstance(item[1], str))
            failures[str(variant)] = (
                f"The variant {variant} has no metrics: it cannot be fitted in {fold_count - len(fitted)} of "
                f"the {fold_count} folds. Without the subjects of fold {fold}: {cause}"
            )
    if not simulations or "joint" in failures:
        raise InputError(f"{cohort.title}: {failures[variants[0]]}")
    variant, fold_models = next(iter(models.items()))
    model = run_single_threaded(_fit_variant, cohort, np.ones(len(is_scored), bool), study, variant, seed)
    return EvaluationRun(
        scored, simulations[variant].design, simulations, model, seed, folds, failures, fold_models
    )


def score_model(
    model: PrognosisModel, cohort: Cohort, design: EvaluationDesign, *, seed: int, workers: int | None
) -> EvaluationRun:
    cohort = cohort.take(design.mask_scored_subjects(cohort))
    batch_count = BATCHES_PER_WORKER * (workers or cpu_count())
    batch_size = max(MIN_SUBJECTS_PER_BATCH, math.ceil(len(cohort.subjects) / batch_count))
    batches = np.arange(len(cohort.subjects)) // batch_size
    jobs = [([model], cohort.take(batches == batch), design) for batch in range(batches[-1] + 1)]
    parts = [part for (part,) in run_in_parallel("Scoring", simulate_strategies, jobs, workers)]
    return EvaluationRun(
        cohort, design, {model.variant: StrategySimulation.join_folds(parts, cohort, batches)}, model, seed
    )


def _run_fold(
    cohort: Cohort, study: Study, design: EvaluationDesign, variant: Variant, is_held_out: Mask, seed: int
) -> tuple[PrognosisModel, StrategySimulation] | str:
    """The model and its simulation of the held-out subjects, or the fit's error message."""
    try:
        model = _fit_variant(cohort, ~is_held_out, study, variant, seed)
    except NextmarkerError as error:
        return str(error)
    held_out = cohort.take(is_held_out & design.mask_scored_subjects(cohort))
    (simulation,) = simulate_strategies([model], held_out, design)
    model.lattice_cache.clear()  # Megabytes per fold, which the parent process does not need.
    return model, simulation


def _fit_variant(
    cohort: Cohort, is_training: Mask, study: Study, variant: Variant, seed: int
) -> PrognosisModel:
    """Only a fit on all subjects estimates the parameters' uncertainty."""
    fit = partial(
        fit_model, study=study, variant=variant, seed=seed, with_uncertainty=bool(is_training.all())
    )
    if not isinstance(cohort, HorizonCohort):
        return fit(cohort.take(is_training))
    if variant == "joint":
        # A fold's own T95 could fall below a horizon that the whole cohort supports.
        return fit(cohort.source.take(is_training), follow_up=to_event_cohort(cohort.source).follow_up)
    training = derive_two_classes(cohort.source.take(is_training), cohort.horizon)
    if training.markers != cohort.markers or np.isnan(cohort.ages).any():
        raise InputError("A two-class variant needs every subject's `age`, and results of every marker.")
    return fit(training)
