"""The checked building blocks of models, requests and settings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

# Far beyond any laboratory's value, yet small enough that every square and sum stays finite.
MAX_MAGNITUDE = 1e15
DAYS_IN_YEAR = 365.25
# Years. Here, so that reading a study file does not import the models and SciPy.
DEFAULT_MAX_WAIT = 1.0
# A spreadsheet evaluates a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Years = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=0, le=200)]
Period = Annotated[float, Field(strict=True, allow_inf_nan=False, gt=0, le=200)]
Probability = Annotated[float, Field(strict=True, gt=0, lt=1)]
# No control characters: they have no place in a name, and PostgreSQL cannot store a NUL.
ShortText = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
MarkerName = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=200)
]


def escape_formula(cell: str) -> str:
    """A spreadsheet shows the result as text. The cohort reader removes the apostrophe."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell


class FrozenModel(BaseModel):
    """Immutable, and refuses unknown fields so that a misspelling is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)
