"""Commands for tables with one row per person: differential diagnosis, and screening."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import nextmarker_training as api
from nextmarker.errors import InputError
from nextmarker_store.store import check_name
from nextmarker_training.cli import options
from nextmarker_training.cli.notes import print_notes
from nextmarker_training.screening.defaults import DEFAULT_TUNING_BUDGET
lazy from nextmarker.clinical.screening import PositiveSide
lazy from nextmarker_training.api.tabular import FittedTabularModel
lazy from nextmarker_training.demo.tables import ROW_COUNTS, write_demo_table
lazy from nextmarker_training.io.writing import create_private_directory, write_delimited, write_table

table_argument = click.argument("table", type=options.EXISTING_FILE)
report_option = click.option(
    "--out", type=options.DIRECTORY, help="Also cross-validate, and write the report to this directory."
)


def build_columns_option(flag: str, description: str) -> Callable[..., Any]:
    return click.option(flag, multiple=True, callback=options.split_names, metavar="A,B", help=description)


ignore_option = build_columns_option("--ignore", "Columns that are not features.")


def _check_destination(name: str, report_directory: Path | None) -> None:
    """Reject an invalid name or directory before a fit that may take minutes."""
    check_name(name)
    if report_directory:
        create_private_directory(report_directory)


def _publish_fit(
    fit: FittedTabularModel[Any], store_directory: Path, name: str, report_directory: Path | None
) -> None:
    """The model is stored last, so that a failure leaves the store unchanged."""
    click.echo(f"{fit.model.card.subjects:,} people, {len(fit.model.features):,} features")
    if fit.report and report_directory:
        report_path = fit.write_report(report_directory)
        for metric, value in fit.report.metrics.items():
            click.echo(f"  {metric:<32}{value:9.3f}")
        click.echo(f"These figures are out of fold. The report is {report_path}")
    else:
        click.echo("Not validated: add --out DIR for a cross-validated report.")
    click.echo(f"Stored in {store_directory} as {name}@{fit.save(store_directory, name)}")


@click.command("fit-differential")
@table_argument
@click.option("--label", required=True, help="The column of diagnoses.")
@options.name
@ignore_option
@options.study
@options.encoding
@options.store
@report_option
@options.seed
def fit_differential(
    table: Path,
    label: str,
    name: str,
    ignore: tuple[str, ...],
    study_file: Path | None,
    encoding: str | None,
    store_directory: Path,
    out: Path | None,
    seed: int,
) -> None:
    """Fit a differential-diagnosis model (DSI and PCC), and store it as a new version."""
    _check_destination(name, out)
    fit = api.fit_differential_model(
        table,
        label,
        study=study_file,
        ignore=ignore,
        encoding=encoding,
        seed=seed,
        cross_validate=out is not None,
        show_progress=True,
        on_notes=print_notes,
    )
    click.echo(f"Classes: {', '.join(fit.model.classes)}")
    _publish_fit(fit, store_directory, name, out)


@click.command("fit-screening")
@table_argument
@click.option("--target", required=True, help="The column to estimate, such as PET SUVR.")
@options.name
@ignore_option
@build_columns_option("--increasing", "Features that may only raise the estimate.")
@build_columns_option("--decreasing", "Features that may only lower it.")
@click.option("--threshold", type=float, help="The target's value that separates positive from negative.")
@click.option(
    "--positive",
    type=click.Choice(["above", "below"]),
    default="above",
    show_default=True,
    help="Positive is at or above the threshold, or else below it.",
)
@click.option(
    "--budget",
    type=click.IntRange(1, 200),
    default=DEFAULT_TUNING_BUDGET,
    show_default=True,
    help="The number of hyperparameter trials.",
)
@options.study
@options.encoding
@options.store
@report_option
@options.seed
def fit_screening(
    table: Path,
    target: str,
    name: str,
    ignore: tuple[str, ...],
    increasing: tuple[str, ...],
    decreasing: tuple[str, ...],
    threshold: float | None,
    positive: PositiveSide,
    budget: int,
    study_file: Path | None,
    encoding: str | None,
    store_directory: Path,
    out: Path | None,
    seed: int,
) -> None:
    """Fit a screening model (monotone XGBoost), and store it as a new version."""
    _check_destination(name, out)
    fit = api.fit_screening_model(
        table,
        target,
        study=study_file,
        ignore=ignore,
        increasing=increasing,
        decreasing=decreasing,
        threshold=threshold,
        positive=positive,
        budget=budget,
        encoding=encoding,
        seed=seed,
        cross_validate=out is not None,
        show_progress=True,
        on_notes=print_notes,
    )
    click.echo(f"Target: {fit.model.target}, with a 95% {fit.model.describe_inputs()['interval']} interval")
    _publish_fit(fit, store_directory, name, out)


@click.command("rank")
@table_argument
@click.option("--model", "reference", required=True, help="A screening model: NAME or NAME@VERSION.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv, .tsv or .xlsx file. By default, CSV goes to standard output.",
)
@options.study
@options.encoding
@options.store
def rank_people(
    table: Path,
    reference: str,
    out: Path | None,
    study_file: Path | None,
    encoding: str | None,
    store_directory: Path,
) -> None:
    """Rank a table of people by a screening model, the likeliest positive first."""
    if out and out.exists() and out.samefile(table):
        raise InputError(f"--out would overwrite {table}. Give another file.")
    fitted = api.load_model(store_directory, reference)
    if fitted.model.kind != "screening":
        raise InputError(f"{fitted.reference} is a {fitted.model.kind} model; expected a screening model.")
    ranked = fitted.rank(table, study=study_file, encoding=encoding)
    print_notes(ranked.attrs["notes"])
    if out:
        write_table(out, ranked)
        click.echo(f"Ranked {len(ranked):,} people by {fitted.reference} in {out}")
    else:
        write_delimited(sys.stdout.buffer, ranked)


@click.command("simulate-tables")
@click.option(
    "--out", type=options.DIRECTORY, default=".", show_default=True, help="The directory to write to."
)
@options.seed
def simulate_tables(out: Path, seed: int) -> None:
    """Write the synthetic differential and screening tables, and their study files."""
    for kind in ROW_COUNTS:
        table, study = write_demo_table(kind, out, seed)
        click.echo(f"Wrote {table} and {study}. The table is synthetic.")


COMMANDS: list[click.Command] = [fit_differential, fit_screening, rank_people, simulate_tables]
