"""Commands that fit a prognosis model, and that write the demo cohort."""

import json
import shlex
from pathlib import Path

import click
lazy from rich.console import Console, Group

import nextmarker_training as api
from nextmarker_store.store import check_name
from nextmarker_training.cli import options
from nextmarker_training.cli.notes import print_notes
from nextmarker_training.demo.defaults import CLINIC_SUBJECTS, DEMO_SUBJECTS
lazy from nextmarker.clinical.prognosis.model import Variant
lazy from nextmarker_training.demo.clinic import write_clinic
lazy from nextmarker_training.demo.cohort import write_demo
lazy from nextmarker_training.prognosis.estimation.summary import render_fit_summary


@click.command("fit")
@click.argument("cohort_file", metavar="COHORT", type=options.EXISTING_FILE)
@options.name
@options.study
@options.encoding
@click.option(
    "--variant",
    type=click.Choice(options.ALL_VARIANTS),
    help="joint models the time to the event, and auto two calibrated classes. The others are the published "
    "models.  [default: joint for a cohort with event times, else auto]",
)
@options.covariates
@options.store
@options.seed
@options.as_json
def fit_model(
    cohort_file: Path,
    name: str,
    study_file: Path | None,
    encoding: str | None,
    variant: Variant | None,
    covariates: tuple[str, ...],
    store_directory: Path,
    seed: int,
    as_json: bool,
) -> None:
    """Fit a prognosis model to a cohort, and store it as a new version."""
    check_name(name)
    cohort = api.load_cohort(cohort_file, study_file, covariates=covariates, encoding=encoding)
    fitted = api.fit_model(cohort, variant, seed=seed)
    model, seconds, version = fitted.model, fitted.fit_seconds, fitted.save(store_directory, name)
    if as_json:
        result = {"name": name, "version": version, "variant": model.variant, "subjects": model.card.subjects}
        click.echo(json.dumps({**result, **model.card.details, "fit_seconds": seconds, "notes": model.notes}))
    else:
        Console().print(Group(*render_fit_summary(model, cohort.arrays)))
        click.echo(f"\nFitted in {seconds:.2f} s, and stored in {store_directory} as {name}@{version}")
    print_notes(model.notes)


@click.command("simulate")
@click.option(
    "--out",
    "output_directory",
    type=options.DIRECTORY,
    default=".",
    show_default=True,
    help="The output directory.",
)
@click.option(
    "--subjects",
    "subject_count",
    type=click.IntRange(10, 100_000),
    help=f"The number of subjects.  [default: {DEMO_SUBJECTS}, or {CLINIC_SUBJECTS} with --clinic]",
)
@click.option(
    "--clinic",
    "is_clinic",
    is_flag=True,
    help="Write the synthetic clinic, with event times, deaths and covariates.",
)
@options.seed
def simulate_cohort(output_directory: Path, subject_count: int | None, is_clinic: bool, seed: int) -> None:
    """Write a synthetic cohort and its study file."""
    write_files, default_count = (write_clinic, CLINIC_SUBJECTS) if is_clinic else (write_demo, DEMO_SUBJECTS)
    cohort, study = write_files(output_directory, subject_count or default_count, seed)
    command = shlex.join(["nextmarker-train", "fit", str(cohort), "--study", str(study), "--name", "my-demo"])
    click.echo(f"Wrote {cohort} and {study}. The cohort is synthetic. To fit it:\n  {command}")


COMMANDS: list[click.Command] = [fit_model, simulate_cohort]
