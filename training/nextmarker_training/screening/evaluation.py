"""Nested cross-validation of a screening model, with ridge regression and the mean as baselines."""

from dataclasses import dataclass

import numpy as np
from joblib import Parallel, cpu_count, delayed
from numpy.typing import NDArray
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nextmarker.clinical.screening import Estimates, ScreeningModel
from nextmarker.stats.arrays import Floats
from nextmarker.stats.prediction_interval import Forecast
from nextmarker_training.reporting.progress import iter_with_progress
from nextmarker_training.screening.calibration import (
    compute_conformal_quantiles,
    compute_interval_scores,
    fit_threshold_link,
)
from nextmarker_training.screening.fit import FOLD_COUNT, ScreeningPlan, assign_target_folds, fit_screening
from nextmarker_training.study.tabular import ScreeningCosts
from nextmarker_training.tabular.dataset import TabularDataset

CURVE_POINTS = 25
CURVE_SAMPLE_SIZE = 300
SCANNED_FRACTIONS = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)


@dataclass(frozen=True)
class OuterFoldPredictions:
    target: Floats
    positives: NDArray[np.bool_] | None
    estimates: dict[str, Estimates]
    """Per row, by method: `xgboost`, `ridge` and `no-features`."""
    curves: dict[str, tuple[Floats, Floats]]
    """For each constrained feature, a grid of values and each fold's mean estimate there (fold, grid)."""

    def compute_metrics(self, method: str) -> dict[str, float]:
        estimate, lower, upper, probability = self.estimates[method]
        squared_error = np.mean((estimate - self.target) ** 2)
        metrics = {
            "rmse": np.sqrt(squared_error),
            "r_squared": 1 - squared_error / self.target.var(),
            "coverage": np.mean((lower <= self.target) & (self.target <= upper)),
            "interval_width": np.mean(upper - lower),
            "interval_score": compute_interval_scores(lower, upper, self.target).mean(),
        }
        if probability is not None and self.positives is not None:
            metrics["auc"] = roc_auc_score(self.positives, probability)
            metrics["brier"] = np.mean((probability - self.positives) ** 2)
        return {name: float(value) for name, value in metrics.items()}

    def compute_card_metrics(self) -> dict[str, float]:
        """The model's metrics, the baselines' RMSE, and the yield of scanning the likelier half."""
        metrics = self.compute_metrics("xgboost")
        for method in sorted(self.estimates.keys() - {"xgboost"}):
            metrics[f"{method}.rmse"] = self.compute_metrics(method)["rmse"]
        probability = self.estimates["xgboost"].probability_positive
        if probability is not None and self.positives is not None:
            is_scanned = probability >= np.median(probability)
            metrics |= {
                "positive_share": float(self.positives.mean()),
                "selected.share": float(is_scanned.mean()),
                "selected.positive_share": float(self.positives[is_scanned].mean()),
                "selected.sensitivity": float(is_scanned[self.positives].mean()),
            }
        return metrics

    def tabulate_cut_offs(self, costs: ScreeningCosts) -> list[dict[str, float]]:
        """The yield and cost per positive when rows at or above each probability cut-off are scanned."""
        probability = self.estimates["xgboost"].probability_positive
        if probability is None or self.positives is None:
            return []
        rows = []
        for cut_off in np.unique(np.quantile(probability, 1 - np.array(SCANNED_FRACTIONS), method="lower")):
            scanned = probability >= cut_off
            true_positive_count = int(self.positives[scanned].sum())
            if true_positive_count:
                # Scanning all rows incurs no screening cost.
                screening_cost = 0 if scanned.all() else costs.screening * len(scanned)
                rows.append(
                    {
                        "cut_off": 0.0 if scanned.all() else float(cut_off),
                        "share_scanned": float(scanned.mean()),
                        "sensitivity": true_positive_count / int(self.positives.sum()),
                        "screened_per_positive": len(scanned) / true_positive_count,
                        "scans_per_positive": int(scanned.sum()) / true_positive_count,
                        "cost_per_positive": (screening_cost + costs.scan * int(scanned.sum()))
                        / true_positive_count,
                    }
                )
        return rows


def _calibrate_estimates(
    estimate: Floats, inner_estimate: Floats, observed: Floats, plan: ScreeningPlan
) -> Estimates:
    """Calibrate a baseline's `estimate` on its out-of-fold `inner_estimate`, as for the model."""
    error = max(float(np.std(observed - inner_estimate)), 1e-12)
    forecast, inner_forecast = (
        Forecast(values, error, np.zeros(len(values))) for values in (estimate, inner_estimate)
    )
    probability = None
    if plan.threshold is not None:
        link = fit_threshold_link(inner_forecast, plan.threshold, observed >= plan.threshold)
        exceedance_probability = forecast.compute_exceedance_probability(plan.threshold, link)
        probability = exceedance_probability if plan.positive == "above" else 1 - exceedance_probability
    return Estimates(
        estimate,
        *forecast.compute_interval(compute_conformal_quantiles(inner_forecast.standardize_errors(observed))),
        probability,
    )


def _predict_with_ridge(
    training_set: TabularDataset, rows: Floats, plan: ScreeningPlan, seed: int
) -> Estimates:
    categorical = np.array([feature.categories is not None for feature in training_set.features])
    columns = make_column_transformer(
        (SimpleImputer(strategy="median", keep_empty_features=True), ~categorical),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categorical),
    )
    ridge = make_pipeline(columns, StandardScaler(), RidgeCV(np.geomspace(0.01, 1e5, 30)))
    inner_estimate = cross_val_predict(
        ridge, training_set.rows, training_set.outcome, cv=KFold(FOLD_COUNT, shuffle=True, random_state=seed)
    )
    return _calibrate_estimates(
        ridge.fit(training_set.rows, training_set.outcome).predict(rows),
        inner_estimate,
        training_set.outcome,
        plan,
    )


def _compute_partial_dependence(
    model: ScreeningModel, rows: Floats, feature_index: int, grid: Floats
) -> Floats:
    """Partial dependence: the mean estimate with the feature set to each value of `grid`."""
    is_feature = np.arange(rows.shape[1]) == feature_index
    return np.array(
        [model.predict_estimates(np.where(is_feature, value, rows)).estimate.mean() for value in grid]
    )


def cross_validate(
    dataset: TabularDataset, plan: ScreeningPlan, seed: int, *, show_progress: bool = False
) -> OuterFoldPredictions:
    folds = assign_target_folds(dataset.outcome, FOLD_COUNT, seed)
    grids = {
        feature_index: np.unique(
            np.nanquantile(
                dataset.rows[:, feature_index], np.linspace(0.01, 0.99, CURVE_POINTS), method="nearest"
            )
        )
        for feature_index in np.flatnonzero(plan.get_monotone_constraints(dataset)).tolist()
    }

    def run_outer_fold(fold: int) -> tuple[dict[str, Estimates], dict[int, Floats]]:
        training_set, rows = dataset.take(folds != fold), dataset.rows[folds == fold]
        model, mean = fit_screening(training_set, plan, seed), training_set.outcome.mean()
        estimates = {
            "xgboost": model.predict_estimates(rows),
            "ridge": _predict_with_ridge(training_set, rows, plan, seed),
            "no-features": _calibrate_estimates(
                np.full(len(rows), mean), np.full(len(training_set), mean), training_set.outcome, plan
            ),
        }
        sample_rows = np.random.default_rng(seed).permutation(rows)[:CURVE_SAMPLE_SIZE]
        return estimates, {
            feature_index: _compute_partial_dependence(model, sample_rows, feature_index, grid)
            for feature_index, grid in grids.items()
        }

    fold_results = Parallel(min(FOLD_COUNT, cpu_count()), return_as="generator")(
        map(delayed(run_outer_fold), range(FOLD_COUNT))
    )
    if show_progress:
        fold_results = iter_with_progress(fold_results, "Tuning in each outer fold", FOLD_COUNT)
    estimates, curves = zip(*fold_results, strict=True)
    row_order = np.argsort(np.argsort(folds, kind="stable"))

    def join_folds(method: str) -> Estimates:
        estimate, lower, upper, probability = zip(*(fold[method] for fold in estimates), strict=True)
        return Estimates(
            np.concatenate(estimate)[row_order],
            np.concatenate(lower)[row_order],
            np.concatenate(upper)[row_order],
            None if plan.threshold is None else np.concatenate(probability)[row_order],
        )

    return OuterFoldPredictions(
        dataset.outcome,
        plan.mask_positives(dataset.outcome),
        {method: join_folds(method) for method in estimates[0]},
        {
            dataset.features[feature_index].title: (grid, np.array([fold[feature_index] for fold in curves]))
            for feature_index, grid in grids.items()
        },
    )
