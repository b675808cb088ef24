"""One module per command. Each parses options, calls the public API and prints.

Numerical libraries are imported lazily, so that --help is quick.
"""

from nextmarker_training.cli.program import main

__all__ = ["main"]
