"""The `nextmarker-train` program."""

import click

from nextmarker.cli.console import ErrorHandlingGroup
from nextmarker.startup_time import defer_numpy_tools
from nextmarker_training.cli import cohort, evaluate, fit, init, models, patient_import, recalibrate, tabular


@click.group(
    cls=ErrorHandlingGroup,
    commands=[
        *init.COMMANDS,
        *cohort.COMMANDS,
        *fit.COMMANDS,
        *recalibrate.COMMANDS,
        *evaluate.COMMANDS,
        *patient_import.COMMANDS,
        *tabular.COMMANDS,
        *models.COMMANDS,
    ],
)
@click.version_option(package_name="nextmarker")
def main() -> None:
    """Fit, evaluate and inspect nextmarker's models."""
    defer_numpy_tools()
