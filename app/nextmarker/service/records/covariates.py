"""A patient's covariates: validation on entry, and selection for a model."""

from collections.abc import Mapping

from nextmarker.clinical.common.covariates import MAX_COVARIATES
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.result import LeftOut
from nextmarker.errors import InputError

# Covariates become columns of an exported cohort, beside these.
RESERVED_NAMES = (
    "subject",
    "time",
    "marker",
    "value",
    "outcome",
    "onset",
    "event_time",
    "status",
    "last_confirmed",
)


def apply_covariate_changes(
    model: PrognosisModel | None, stored: Mapping[str, float | str], changes: Mapping[str, float | str | None]
) -> dict[str, float | str]:
    """Return `stored` with `changes` in canonical form. A None value removes that covariate.

    A model without covariates accepts any name, so that a site can collect them for a refit. A stored value
    stays valid even if the model has changed.
    """
    definitions = {covariate.name: covariate for covariate in model.covariates} if model else {}
    covariates = dict(stored)
    for name, value in changes.items():
        field = f"covariates.{name}"
        if value is None:
            covariates.pop(name, None)
        elif value == stored.get(name):
            continue
        elif name in definitions:
            covariates[name] = definitions[name].parse_value(value)
        elif name == "age":
            raise InputError("`age` is computed from `birth_date`, and cannot be set.", field)
        elif definitions and name not in stored:
            raise InputError(f"Unknown covariate. This model has: {', '.join(definitions)}.", field)
        elif name in RESERVED_NAMES or not name.isprintable():
            raise InputError(
                f"A name must be printable, and none of: {', '.join(sorted(RESERVED_NAMES))}.", field
            )
        else:
            covariates[name] = value
    if len(covariates) > MAX_COVARIATES:
        raise InputError(f"A patient has at most {MAX_COVARIATES} covariates.", "covariates")
    return dict(sorted(covariates.items()))


def select_covariates(
    model: PrognosisModel, stored: Mapping[str, float | str]
) -> tuple[dict[str, float | str], list[LeftOut]]:
    """The values that `model` uses, and those that it rejects because it has changed since their entry."""
    selected: dict[str, float | str] = {}
    left_out: list[LeftOut] = []
    for covariate in model.covariates:
        if covariate.name in stored:
            try:
                selected[covariate.name] = covariate.parse_value(stored[covariate.name])
            except InputError as error:
                left_out.append({"kind": "covariate", "covariate": covariate.name, "reason": str(error)})
    return selected, left_out
