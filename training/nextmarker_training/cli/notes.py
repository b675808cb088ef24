"""Warnings, which go to standard error so that results can be piped."""

from collections.abc import Iterable

import click


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"Note: {note}", err=True)
