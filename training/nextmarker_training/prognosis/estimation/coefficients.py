"""A prognosis model's coefficients with 95% Wald intervals, as a table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from nextmarker.clinical.prognosis.discriminant import DiscriminantModel
from nextmarker.clinical.prognosis.joint import JointPrognosisModel
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.stats.arrays import Floats
from nextmarker.stats.mixed_model.diagnostics import Z_95

HAZARD_COMPONENTS = ("event hazard ratio", "competing hazard ratio")
MEAN_COMPONENT, SHIFT_COMPONENT = "marker mean", "marker shift toward the event"
# The standard error of a coefficient that the fit fixed at zero is below this.
MIN_JOINT_STANDARD_ERROR = 1e-5


class Coefficient(NamedTuple):
    component: str
    marker: str
    term: str
    estimate: float
    standard_error: float


def build_coefficient_table(model: PrognosisModel) -> pd.DataFrame:
    """Columns: component, marker, term, estimate, lower, upper. Terms that were not estimated are omitted.

    Marker coefficients are on the modelled scale, which has unit variance in a joint model.
    """
    if isinstance(model, JointPrognosisModel):
        coefficients = _iter_joint_coefficients(model)
    else:
        assert isinstance(model, DiscriminantModel)
        coefficients = _iter_two_class_coefficients(model)
    table = pd.DataFrame(list(coefficients), columns=list(Coefficient._fields))
    table = table[table["standard_error"] > 0].reset_index(drop=True)
    margins = Z_95 * table.pop("standard_error")
    table = table.assign(lower=table["estimate"] - margins, upper=table["estimate"] + margins)
    is_ratio, columns = table["component"].isin(HAZARD_COMPONENTS), ["estimate", "lower", "upper"]
    table.loc[is_ratio, columns] = np.exp(table.loc[is_ratio, columns])
    return table


def _iter_two_class_coefficients(model: DiscriminantModel) -> Iterator[Coefficient]:
    prior_covariance, effects_covariance, _ = model.covariances
    for index, term in enumerate(("intercept", "age")):
        error = np.sqrt(prior_covariance[index, index])
        yield Coefficient("prior log-odds", "", term, model.parameters.prior[index], error)
    effects = model.untempered.effects
    errors = np.sqrt(effects_covariance.diagonal().clip(0)).reshape(effects.shape)
    for marker_index, marker in enumerate(model.markers):
        for outcome, component in enumerate(("stable mean", "converter mean")):
            for term_index, term in enumerate(("intercept", "age", "time")):
                key = outcome, marker_index, term_index
                yield Coefficient(component, marker.name, term, effects[key], errors[key])


def _build_covariate_contrasts(model: JointPrognosisModel) -> dict[str, Floats]:
    """By term, the change in the design row without its intercept: per unit, or from the first level."""
    encoder = model.parameters.encoder
    columns, contrasts = np.diag(encoder.inverse_scales), {}
    levels_by_name = {covariate.name: covariate.levels for covariate in model.covariates}
    for index, name in enumerate(model.covariate_names):
        first, *others = columns[encoder.column_sources == index]
        if (levels := levels_by_name.get(name)) is None:
            contrasts[name] = first
            continue
        for level, column in zip(levels[1:], others, strict=True):
            contrasts[f"{name}: {level} vs {levels[0]}"] = column - first
    return contrasts


def _iter_joint_coefficients(model: JointPrognosisModel) -> Iterator[Coefficient]:
    joint, contrasts = model.parameters, _build_covariate_contrasts(model)
    ratios = slice(len(joint.hazards.knots), None)
    for cause, component in enumerate(HAZARD_COMPONENTS):
        values, covariance = (
            joint.hazards.coefficients[cause, ratios],
            joint.hazards.covariance[cause, ratios, ratios],
        )
        for term, contrast in contrasts.items():
            yield Coefficient(
                component, "", term, contrast @ values, np.sqrt(contrast @ covariance @ contrast)
            )
    size = joint.coefficients.shape[1]
    intercept, *_, time, shift_level, shift_slope = np.eye(size)
    marker_terms = [
        (MEAN_COMPONENT, "intercept", intercept),
        *((MEAN_COMPONENT, term, np.pad(contrast, (1, 3))) for term, contrast in contrasts.items()),
        (MEAN_COMPONENT, "time", time),
        (SHIFT_COMPONENT, "intercept", shift_level),
        (SHIFT_COMPONENT, "time", shift_slope),
    ]
    for index, marker in enumerate(model.markers):
        block = slice(index * size, (index + 1) * size)
        for component, term, contrast in marker_terms:
            error = np.sqrt(contrast @ joint.coefficient_covariance[block, block] @ contrast)
            if error > MIN_JOINT_STANDARD_ERROR * np.linalg.norm(contrast):
                yield Coefficient(component, marker.name, term, contrast @ joint.coefficients[index], error)
