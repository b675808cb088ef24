"""The `nextmarker` program."""

from nextmarker.cli.program import main

__all__ = ["main"]
