"""`nextmarker-train recalibrate`."""

import json
from pathlib import Path

import click

import nextmarker_training as api
from nextmarker_store.store import check_name
from nextmarker_training.cli import options
from nextmarker_training.cli.notes import print_notes
lazy from nextmarker_training.api.cohorts import load_cohort_for_model
lazy from nextmarker_training.api.prognosis import check_prognosis_model


@click.command("recalibrate")
@click.argument("cohort_file", metavar="COHORT", type=options.EXISTING_FILE)
@click.option(
    "--model",
    "reference",
    required=True,
    metavar="MODEL",
    help="NAME@VERSION, or NAME for its latest version.",
)
@click.option("--name", help="The name to store the new version under.  [default: the model's]")
@options.study
@options.encoding
@options.store
@options.seed
@options.as_json
def recalibrate_model(
    cohort_file: Path,
    reference: str,
    name: str | None,
    study_file: Path | None,
    encoding: str | None,
    store_directory: Path,
    seed: int,
    as_json: bool,
) -> None:
    """Adapt a stored prognosis model to a small local cohort, and store it as a new version."""
    parent = api.load_model(store_directory, reference)
    check_prognosis_model(parent)
    name = name or parent.reference.partition("@")[0]
    check_name(name)
    cohort = load_cohort_for_model(parent.model, cohort_file, study_file, encoding=encoding)
    recalibrated = api.recalibrate_model(parent, cohort, seed=seed)
    version, details = recalibrated.save(store_directory, name), recalibrated.model.card.details
    if as_json:
        identity = {"name": name, "version": version, "parent": parent.reference}
        click.echo(json.dumps(identity | {"recalibration": details["recalibration"]}))
    else:
        metrics, *_ = recalibrated.summarize().values()
        click.echo(f"Recalibrated {parent.reference}. The metrics after it are cross-validated.\n")
        click.echo(metrics.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
        click.echo(f"\nStored in {store_directory} as {name}@{version}")
    print_notes(recalibrated.model.card.notes[len(parent.model.card.notes) :])


COMMANDS: list[click.Command] = [recalibrate_model]
