"""`nextmarker-train cohort`."""

from pathlib import Path

import click

from nextmarker.errors import InputError
from nextmarker_training.cli import options
from nextmarker_training.cli.notes import print_notes
lazy from nextmarker_training.cohort.cohort import COMPETING, EVENT, Cohort, SurvivalCohort
lazy from nextmarker_training.cohort.load import read_cohort
lazy from nextmarker_training.cohort.plain import build_plain_table
lazy from nextmarker_training.io.writing import write_table


@click.command("cohort")
@click.argument("cohort_file", metavar="COHORT", type=options.EXISTING_FILE)
@options.study
@options.covariates
@options.encoding
@click.option(
    "--out",
    "output_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the plain cohort to this .csv, .tsv or .xlsx file.",
)
def build_cohort(
    cohort_file: Path,
    study_file: Path | None,
    covariates: tuple[str, ...],
    encoding: str | None,
    output_file: Path | None,
) -> None:
    """Check COHORT, show how its subjects were selected, and write it in the plain form."""
    cohort, study = read_cohort(cohort_file, study_file, encoding=encoding, covariates=covariates)
    if output_file is not None:
        joined_files = (
            [cohort_file.parent / join.file for join in study.export.join if join.file]
            if study.export
            else []
        )
        if output_file.exists() and any(
            output_file.samefile(file) for file in (cohort_file, study_file, *joined_files) if file
        ):
            raise InputError(f"{output_file} is one of the files being read. Choose another --out.")
        write_table(output_file, build_plain_table(cohort))

    click.echo(f"{'subjects':>9}  {'removed':>8}")
    previous_count = cohort.flow[0][1]
    for step, remaining_count in cohort.flow:
        click.echo(f"{remaining_count:>9,}  {previous_count - remaining_count:>8,}  {step}")
        previous_count = remaining_count
    click.echo(
        f"\n{_describe_outcomes(cohort)}, with {len(cohort.values):,} measurements of "
        f"{', '.join(marker.name for marker in cohort.markers)}."
    )
    if isinstance(cohort, SurvivalCohort):
        click.echo(f"Covariates: {_describe_covariates(cohort)}.")
    print_notes(cohort.notes)


def _describe_outcomes(cohort: Cohort | SurvivalCohort) -> str:
    if isinstance(cohort, SurvivalCohort):
        event_count, competing_count = (int((cohort.statuses == code).sum()) for code in (EVENT, COMPETING))
        censored_count = len(cohort.subjects) - event_count - competing_count
        return (
            f"{event_count:,} events, {competing_count:,} competing events and "
            f"{censored_count:,} censored subjects"
        )
    converter_count = int(cohort.outcomes.sum())
    return f"{converter_count:,} converters and {len(cohort.subjects) - converter_count:,} stable subjects"


def _describe_covariates(cohort: SurvivalCohort) -> str:
    descriptions = [
        f"{covariate.name} ({', '.join(covariate.levels or ['numeric'])})" for covariate in cohort.covariates
    ]
    return ", ".join(["age"] * cohort.has_age + descriptions) or "none"


COMMANDS: list[click.Command] = [build_cohort]
