"""`nextmarker-train init`."""

import shlex
from pathlib import Path

import click

from nextmarker.errors import InputError
from nextmarker_training.cli import options
lazy from nextmarker_training.cohort.draft.study import draft_study
lazy from nextmarker_training.io.writing import write_private_text


@click.command("init")
@click.argument("table_file", metavar="FILE", type=options.EXISTING_FILE)
@click.option("--sheet", help="The worksheet that holds the visits.")
@options.encoding
@click.option(
    "--out",
    "output_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the draft to this new file.  [default: standard output]",
)
def draft_study_file(
    table_file: Path, sheet: str | None, encoding: str | None, output_file: Path | None
) -> None:
    """Draft a commented study file for the cohort in FILE."""
    if output_file is not None and output_file.exists():
        raise InputError(f"{output_file} exists. Choose another --out, or remove it.")
    text = draft_study(table_file, sheet=sheet, encoding=encoding)
    if output_file is None:
        click.echo(text, nl=False)
        return
    write_private_text(output_file, text)
    command = ["nextmarker-train", "cohort", str(table_file), "--study", str(output_file)]
    command += ["--encoding", encoding] if encoding else []
    click.echo(
        f"Wrote {output_file}. Edit the lines marked CHECK and TODO, then run:\n  {shlex.join(command)}"
    )


COMMANDS: list[click.Command] = [draft_study_file]
