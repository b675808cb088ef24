"""Arguments and options that several commands take."""

from pathlib import Path

import click

VARIANTS = ("auto", "linear", "linear-constant", "quadratic")
ALL_VARIANTS = ("joint", *VARIANTS)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)


def split_names(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    """The callback of a repeatable option whose values are comma-separated names."""
    return tuple(name.strip() for names in lists for name in names.split(",") if name.strip())


name = click.option("--name", required=True, help="The name to store the model under.")
study = click.option("--study", "study_file", type=EXISTING_FILE, help="A TOML study file.")
encoding = click.option(
    "--encoding", metavar="NAME", help="The table's text encoding, such as cp1252.  [default: UTF-8]"
)
covariates = click.option(
    "--covariates",
    multiple=True,
    callback=split_names,
    metavar="A,B",
    help="Columns that are constant within a subject, for the variant joint.",
)
store = click.option(
    "--store",
    "store_directory",
    type=DIRECTORY,
    default="model_store/models",
    envvar="NEXTMARKER_STORE",
    show_default=True,
    help="The model store.",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object in place of the summary."
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="Seeds every random step."
)
