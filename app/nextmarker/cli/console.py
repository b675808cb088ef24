"""Error handling shared by both command-line programs."""

from typing import Any

import click

from nextmarker.errors import NextmarkerError
from nextmarker_store.errors import StoreError

EXTRA_BY_MODULE = {
    **dict.fromkeys(
        (
            "joblib",
            "matplotlib",
            "openpyxl",
            "pandas",
            "pyarrow",
            "pyreadstat",
            "sklearn",
            "statsmodels",
            "threadpoolctl",
        ),
        "train",
    ),
    "psycopg": "postgres",
    "xgboost": "screening",
}


class CommandError(click.ClickException):
    exit_code = 2


class ErrorHandlingGroup(click.Group):
    """Turns bad input and a missing extra into a message and exit status 2, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (NextmarkerError, StoreError) as error:
            raise CommandError(str(error)) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise CommandError(f"{error.filename}: {error.strerror}.") from error
        except ModuleNotFoundError as error:
            extra = EXTRA_BY_MODULE.get((error.name or "").partition(".")[0])
            if extra is None:
                raise
            raise CommandError(
                f"This needs the extra nextmarker[{extra}]. In a clone, run: pip install '.[{extra}]'"
            ) from error
