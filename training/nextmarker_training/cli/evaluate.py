"""`evaluate` and `validate`."""

from collections.abc import Callable
from pathlib import Path

import click

from nextmarker_training.cli import options
from nextmarker_training.cli.notes import print_notes
lazy from nextmarker.artifacts import attach_validation
lazy from nextmarker_store.store import Store
lazy from nextmarker_training.cohort.load import read_cohort
lazy from nextmarker_training.io.writing import create_private_directory
lazy from nextmarker_training.prognosis.evaluate import (
    Evaluation,
    convert_cohort,
    cross_validate,
    validate_model,
)
lazy from nextmarker_training.prognosis.evaluation.stored_model import (
    PrognosisArtifact,
    check_cross_validation_applies,
    check_validation_applies,
    find_prognosis_model,
)
lazy from nextmarker_training.reporting.progress import enable_progress

SHARED_OPTIONS = [
    click.argument("cohort_file", metavar="COHORT", type=options.EXISTING_FILE),
    click.option(
        "--out",
        "output_directory",
        required=True,
        type=options.DIRECTORY,
        help="The directory for the report and its tables.",
    ),
    options.study,
    options.encoding,
    click.option(
        "--by",
        "groups",
        multiple=True,
        metavar="COLUMN",
        help="Also report by this subgroup. May be repeated.",
    ),
    click.option(
        "--sweep/--no-sweep",
        default=True,
        show_default=True,
        help="Repeat under five other settings of the costs, for the reported variant and any named one.",
    ),
    click.option("--workers", type=click.IntRange(1, 256), help="Processes to use.  [default: one per core]"),
    options.seed,
    options.store,
]


def add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(SHARED_OPTIONS):
        command = option(command)
    return command


@click.command()
@add_shared_options
@click.option(
    "--variant",
    "variants",
    multiple=True,
    type=click.Choice(options.ALL_VARIANTS),
    help="May be repeated; the report is about joint, or else the first.  "
    "[default: joint with event times, otherwise the other four]",
)
@options.covariates
@click.option(
    "--folds",
    "fold_count",
    type=click.IntRange(2),
    default=20,
    show_default=True,
    help="Folds, split by subject.",
)
@click.option(
    "--attach",
    "attach_to",
    metavar="MODEL",
    help="Put the metrics on the card of this model, fitted on COHORT.",
)
def evaluate(
    *,
    cohort_file: Path,
    output_directory: Path,
    study_file: Path | None,
    encoding: str | None,
    groups: tuple[str, ...],
    sweep: bool,
    workers: int | None,
    seed: int,
    store_directory: Path,
    variants: tuple[str, ...],
    covariates: tuple[str, ...],
    fold_count: int,
    attach_to: str | None,
) -> None:
    """Cross-validate every testing strategy on a cohort, and write a report."""
    store = Store(store_directory)
    artifact = find_prognosis_model(store, attach_to) if attach_to else None
    if artifact and not covariates:
        covariates = tuple(covariate.name for covariate in artifact.model.covariates)
    cohort, study = read_cohort(cohort_file, study_file, groups, encoding, covariates=covariates)
    if artifact:
        cohort, study = convert_cohort(cohort, study, artifact.model.variant, study.horizon)
        check_cross_validation_applies(artifact, cohort, study, variants)
        variants = (artifact.model.variant,)
    create_private_directory(output_directory)
    with enable_progress():
        evaluation = cross_validate(
            cohort, study, variants=variants, fold_count=fold_count, sweep=sweep, seed=seed, workers=workers
        )
    _publish_evaluation(evaluation, output_directory, store, artifact)


@click.command()
@add_shared_options
@click.option(
    "--model",
    "reference",
    required=True,
    metavar="MODEL",
    help="NAME@VERSION, or NAME for its latest version.",
)
@click.option("--attach", is_flag=True, help="Put the metrics on the model's card.")
def validate(
    *,
    cohort_file: Path,
    output_directory: Path,
    study_file: Path | None,
    encoding: str | None,
    groups: tuple[str, ...],
    sweep: bool,
    workers: int | None,
    seed: int,
    store_directory: Path,
    reference: str,
    attach: bool,
) -> None:
    """Score a stored model on another cohort, without refitting, and write a report."""
    store = Store(store_directory)
    artifact = find_prognosis_model(store, reference)
    model = artifact.model
    cohort, study = read_cohort(cohort_file, study_file, groups, encoding, covariates=model.covariates)
    if attach:
        horizon = study.horizon or model.horizon
        check_validation_applies(artifact, *convert_cohort(cohort, study, model.variant, horizon))
    create_private_directory(output_directory)
    with enable_progress():
        evaluation = validate_model(
            model,
            cohort,
            study,
            reference=artifact.reference,
            sweep=sweep,
            seed=seed,
            workers=workers,
        )
    _publish_evaluation(evaluation, output_directory, store, artifact if attach else None)


def _publish_evaluation(
    evaluation: Evaluation, output_directory: Path, store: Store, artifact: PrognosisArtifact | None
) -> None:
    """Writes the files, prints the summary, and attaches the metrics to `artifact` if there is one."""
    print_notes([*evaluation.results.run.cohort.notes, *evaluation.warnings])
    evaluation.write_files(output_directory)
    click.echo("\n".join([*evaluation.summary, f"Report: {output_directory / 'report.html'}"]))
    if artifact:
        attach_validation(store, artifact.name, artifact.version, evaluation.build_validation())
        click.echo(f"Attached to {artifact.reference}.")


COMMANDS: list[click.Command] = [evaluate, validate]
