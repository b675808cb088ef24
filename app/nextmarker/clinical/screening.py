"""A fitted screening model: boosted trees that estimate a costly measurement from cheap ones."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator
from pydantic_core import to_json
from typing_extensions import TypedDict
lazy import xgboost

from nextmarker.clinical.common.card import ModelReference
from nextmarker.clinical.common.features import FeatureFlag, FeatureModel, FeatureRequest
from nextmarker.clinical.common.values import ShortText
from nextmarker.errors import UnavailableError
from nextmarker.stats.arrays import Floats
from nextmarker.stats.prediction_interval import Forecast

PositiveSide = Literal["above", "below"]
ROWS_PER_BATCH = 500
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Estimates(NamedTuple):
    estimate: Floats
    lower: Floats
    upper: Floats
    probability_positive: Floats | None


class ScreeningFindings(TypedDict):
    """The interval is 95%. Positive is at or `above` the threshold, or else `below` it."""

    estimate: float
    lower: float
    upper: float
    probability_positive: float | None
    target: str
    threshold: float | None
    positive: PositiveSide
    left_out: list[str]
    flags: list[FeatureFlag]


class Screening(ScreeningFindings):
    id: str
    model: ModelReference


def predict_with_imputation(
    booster: xgboost.Booster, rows: Floats, imputation_rows: Floats
) -> tuple[Floats, Floats]:
    """The mean and variance of the prediction, over imputations of each row from `imputation_rows`.

    The first set of `imputation_rows` gives the mean, and the last the variance.
    XGBoost treats NaN as informative, and takes an arbitrary branch if the training data had no NaN.
    """
    mean = booster.inplace_predict(rows).astype(float)
    variance = np.zeros_like(mean)
    incomplete_indices = np.flatnonzero(np.isnan(rows).any(1))
    for start in range(0, len(incomplete_indices), ROWS_PER_BATCH):
        batch = incomplete_indices[start : start + ROWS_PER_BATCH]
        imputed_rows = np.where(np.isnan(rows[batch, None, None]), imputation_rows, rows[batch, None, None])
        draws = booster.inplace_predict(imputed_rows.reshape(-1, rows.shape[1])).astype(float)
        draws = draws.reshape(*imputed_rows.shape[:3], *mean.shape[1:])
        mean[batch], variance[batch] = draws[:, 0].mean(1), draws[:, -1].var(1)
    return mean, variance


def _load_booster(document: dict[str, Any]) -> xgboost.Booster:
    try:
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(to_json(document)))
    except ModuleNotFoundError as error:
        raise UnavailableError(
            "A screening model needs the extra nextmarker[screening]. "
            "In a clone, run: pip install '.[screening]'"
        ) from error


def _replace_infinite_splits(document: dict[str, Any]) -> dict[str, Any]:
    """XGBoost 3.4 separates missing values from all others by a split at infinity, which JSON lacks.

    Release 0.1.0 stored null there. The sign follows from `default_left`, the side of the missing values.
    """
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        for index, condition in enumerate(tree["split_conditions"]):
            if condition is None or not math.isfinite(condition):
                tree["split_conditions"][index] = -FLOAT32_MAX if tree["default_left"][index] else FLOAT32_MAX
    return document


BoosterDocument = Annotated[dict[str, Any], AfterValidator(_replace_infinite_splits)]


class ScreeningModel(FeatureModel):
    kind: Literal["screening"] = "screening"
    target: ShortText
    threshold: float | None
    positive: PositiveSide
    increasing: tuple[str, ...]
    decreasing: tuple[str, ...]
    centre: float
    scale: float
    """The trees, and the errors below, are on the scale (target − centre) / scale."""
    trees: BoosterDocument
    """XGBoost's own JSON."""
    quantile_trees: BoosterDocument | None
    """The 2.5% and 97.5% models of the error, or null where the conformal interval did better."""
    stand_ins: tuple[list[list[float | None]], list[list[float]]]
    """Synthetic rows for imputation: evenly spaced quantiles of each feature, shuffled independently.

    The first set gives the mean. It has the cohort's fraction of missing values, because missingness may be
    informative. The second set is complete, and gives the variance.
    """
    overlap: float
    """Ratio of the prediction variance on the training rows to that on rows with independent features."""
    typical_error: float
    reach: tuple[float, float]
    link: tuple[float, float] | None
    """The coefficients of `Forecast.compute_exceedance_probability`; null without a threshold."""

    @cached_property
    def boosters(self) -> tuple[xgboost.Booster, xgboost.Booster | None]:
        quantile_booster = None if self.quantile_trees is None else _load_booster(self.quantile_trees)
        return _load_booster(self.trees), quantile_booster

    @cached_property
    def imputation_rows(self) -> Floats:
        return np.array(self.stand_ins, float)

    def predict_estimates(self, rows: Floats) -> Estimates:
        mean_booster, quantile_booster = self.boosters
        estimate, variance = predict_with_imputation(mean_booster, rows, self.imputation_rows)
        bounds = (
            None
            if quantile_booster is None
            else estimate[:, None]
            + predict_with_imputation(quantile_booster, rows, self.imputation_rows[:1])[0]
        )
        forecast = Forecast(estimate, self.typical_error, self.overlap * variance, bounds)
        probability = None
        if self.threshold is not None and self.link is not None:
            exceedance_probability = forecast.compute_exceedance_probability(
                (self.threshold - self.centre) / self.scale, self.link
            )
            probability = exceedance_probability if self.positive == "above" else 1 - exceedance_probability
        unscaled = self.centre + self.scale * np.array(
            [forecast.estimate, *forecast.compute_interval(self.reach)]
        )
        return Estimates(unscaled[0], unscaled[1], unscaled[2], probability)

    def describe_inputs(self) -> dict[str, Any]:
        card_fields = {"target", "threshold", "positive", "increasing", "decreasing"}
        interval = "conformal" if self.quantile_trees is None else "quantile"
        return (
            self.describe_features()
            | self.model_dump(mode="json", include=card_fields)
            | {"interval": interval}
        )

    def compute_replay_values(self, inputs: dict[str, Any]) -> list[float]:
        return [
            output.item()
            for output in self.predict_estimates(self.encode_features(inputs)[None])
            if output is not None
        ]


def screen_patient(model: ScreeningModel, request: FeatureRequest) -> ScreeningFindings:
    row = model.encode_features(request.features)
    estimate, lower, upper, probability = model.predict_estimates(row[None])
    return {
        "estimate": estimate.item(),
        "lower": lower.item(),
        "upper": upper.item(),
        "probability_positive": None if probability is None else probability.item(),
        "target": model.target,
        "threshold": model.threshold,
        "positive": model.positive,
        "left_out": model.list_missing_features(row),
        "flags": model.find_flags(request.features),
    }
