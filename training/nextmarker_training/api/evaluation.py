"""Cross-validation and external validation of prognosis models."""

from nextmarker_training.api.cohorts import LoadedCohort, check_loaded
from nextmarker_training.api.prognosis import FittedPrognosisModel, check_prognosis_model
from nextmarker_training.api.sources import Names, resolve_names
from nextmarker_training.prognosis import evaluate
from nextmarker_training.prognosis.evaluate import Evaluation


def cross_validate(
    cohort: LoadedCohort,
    variants: Names = (),
    *,
    fold_count: int = 20,
    sweep: bool = True,
    seed: int = 0,
    workers: int | None = None,
) -> Evaluation:
    """Scores each subject with models that were fitted on the other folds.

    Args:
        cohort: From `load_cohort`.
        variants: The variants to compare; the report describes the first. By default, the cohort's.
        fold_count: The number of folds, split by subject.
        sweep: Whether to repeat the simulation of the advice under other costs.
        seed: The seed of the folds and the bootstrap.
        workers: The number of processes; one per core by default.
    """
    check_loaded(cohort)
    return evaluate.cross_validate(
        cohort.arrays,
        cohort.study,
        variants=resolve_names(variants),
        fold_count=fold_count,
        sweep=sweep,
        seed=seed,
        workers=workers,
    )


def validate_model(
    model: FittedPrognosisModel,
    cohort: LoadedCohort,
    *,
    sweep: bool = True,
    seed: int = 0,
    workers: int | None = None,
) -> Evaluation:
    """Scores `model` on another cohort without refitting. The options are those of `cross_validate`."""
    check_prognosis_model(model)
    check_loaded(cohort)
    return evaluate.validate_model(
        model.model,
        cohort.include_covariates(model.model.covariates).arrays,
        cohort.study,
        reference=model.reference,
        sweep=sweep,
        seed=seed,
        workers=workers,
    )
