"""`nextmarker-train import`."""

import os
from collections import Counter
from pathlib import Path

import click

from nextmarker.errors import InputError
from nextmarker_training.cli import options
from nextmarker_training.cli.notes import print_notes
from nextmarker_training.io.problems import Problems, collect_problems, format_location
lazy from nextmarker_training.api.patient_import import create_client, send_patients
lazy from nextmarker_training.cohort.patient_records import read_patient_entries
lazy from nextmarker_training.io.toml_file import read_toml
lazy from nextmarker_training.study.prognosis import Study

KEY_VARIABLE = "NEXTMARKER_API_KEY"
STATUSES = ("created", "updated", "unchanged", "erased", "rejected")


@click.command("import")
@click.argument("export_file", metavar="EXPORT", type=options.EXISTING_FILE)
@options.study
@options.encoding
@click.option("--url", required=True, help="The server's base URL.")
@click.option("--model", required=True, help="The model of new patients: NAME, or NAME@VERSION.")
@click.option(
    "--key-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"A file with an admin's API key.  [default: the variable {KEY_VARIABLE}]",
)
@click.option("--dry-run", is_flag=True, help="List every problem by row, and store nothing.")
def import_patients(
    *,
    export_file: Path,
    study_file: Path | None,
    encoding: str | None,
    url: str,
    model: str,
    key_file: Path | None,
    dry_run: bool,
) -> None:
    """Add the patients of a dated EXPORT to a running server. A repeat changes nothing."""
    with create_client(url, _read_api_key(key_file)) as client:
        study, counts = read_toml(study_file, Study), Counter[str]()
        with collect_problems() as problems:
            try:
                entries, notes = read_patient_entries(export_file, study, encoding)
            except InputError:
                _print_problems(problems)  # They may be the cause.
                raise
        if problems and not dry_run:
            _print_problems(problems)
            raise InputError(f"Problems: {len(problems):,}. Nothing was imported.")
        print_notes(notes)
        invalid_cells = set(problems)
        try:
            for entry, result in send_patients(client, model, entries, dry_run=dry_run):
                counts[result["status"]] += 1
                for problem in result["problems"]:
                    location, message = entry.find_location(problem["field"]), problem["message"]
                    if result["status"] != "rejected":
                        print_notes([f"{format_location(location)}: {message}"])
                    elif location not in invalid_cells:
                        problems[location] = f"{problems.get(location, '')} {message}".lstrip()
        finally:
            _print_problems(problems)
    summary = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES)
    click.echo(f"{'Dry run, nothing stored' if dry_run else 'Patients'}: {summary}.")
    if problems:
        raise InputError(f"Problems: {len(problems):,}. Correct them, and run the command again.")


def _read_api_key(key_file: Path | None) -> str:
    if key_file and not key_file.exists():
        raise InputError("The file of --key-file does not exist.")  # Its name may be a mistyped key.
    api_key = key_file.read_text("utf-8-sig", "replace") if key_file else os.environ.get(KEY_VARIABLE, "")
    if not api_key.strip():
        raise InputError(f"Put an admin's API key in the file of --key-file, or in {KEY_VARIABLE}.")
    return api_key.strip()


def _print_problems(problems: Problems) -> None:
    for location, message in sorted(problems.items()):
        click.echo(f"{format_location(location)}: {message}")


COMMANDS: list[click.Command] = [import_patients]
