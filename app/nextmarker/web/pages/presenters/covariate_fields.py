"""Covariate inputs, shared by the registration, details and what-if forms."""

from collections.abc import Iterable, Mapping

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.service.assessments.from_record import PatientOverview
from nextmarker.web.pages.forms import Form

COVARIATE_PREFIX = "covariates."


def get_model_covariates(overview: PatientOverview) -> tuple[Covariate, ...]:
    return overview.artifact.model.covariates if overview.artifact else ()


def format_covariate_fields(
    covariates: Iterable[Covariate], values: Mapping[str, float | str | None]
) -> dict[str, str]:
    """The text of each covariate's input, by input name."""
    texts = {
        name: f"{value:.15g}" if isinstance(value, float | int) else value for name, value in values.items()
    }
    return {COVARIATE_PREFIX + covariate.name: texts.get(covariate.name) or "" for covariate in covariates}


def read_covariates(
    form: Form, covariates: Iterable[Covariate], prefix: str = COVARIATE_PREFIX
) -> dict[str, float | str | None]:
    """The value of each covariate whose input was submitted. It is None for an empty or invalid input."""
    values: dict[str, float | str | None] = {}
    for covariate in covariates:
        if (name := prefix + covariate.name) not in form.values:
            continue
        values[covariate.name] = None
        value = form.read_number(name) if covariate.levels is None else form.read_text(name)
        if value is not None:
            with form.capture_errors({COVARIATE_PREFIX + covariate.name: name}, name):
                values[covariate.name] = covariate.parse_value(value)
    return values
