"""The fit of a screening model."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost

from nextmarker.clinical.screening import PositiveSide, ScreeningModel, predict_with_imputation
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.prediction_interval import Forecast
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.model_selection.threads import map_in_threads
from nextmarker_training.model_selection.tuning import iter_trials
from nextmarker_training.reporting.progress import iter_with_progress
from nextmarker_training.screening.boosting import (
    INITIAL_POINT,
    SEARCH_SPACE,
    BoosterTrainer,
    Hyperparameters,
    decode_hyperparameters,
)
from nextmarker_training.screening.calibration import (
    compute_conformal_quantiles,
    compute_interval_scores,
    fit_threshold_link,
)
from nextmarker_training.tabular.dataset import TabularDataset

FOLD_COUNT = 5
MIN_TRIAL_ROWS = 900
FINALIST_COUNT = 2
REFINEMENT_FACTOR = 2
IMPUTATION_ROW_COUNT = 32
INTERVAL_NOTES = {
    "quantile": "The interval is from the calibrated quantile models: out of fold, they scored better.",
    "conformal": "The interval is conformal: out of fold, the quantile models did not score clearly better.",
}
PRIVACY_NOTE = (
    "The model holds no person's row. It has the trees, whose split points are single values of one feature, "
    "32 quantiles of each feature with no link between features, and summaries of the out-of-fold errors."
)


@dataclass(frozen=True)
class ScreeningPlan:
    budget: int
    """The number of hyperparameter trials."""
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    threshold: float | None = None
    positive: PositiveSide = "above"

    def get_monotone_constraints(self, dataset: TabularDataset) -> tuple[int, ...]:
        constraints = [0] * len(dataset.features)
        for option, names, sign in (
            ("--increasing", self.increasing, 1),
            ("--decreasing", self.decreasing, -1),
        ):
            for index in dataset.get_feature_indices(names, option):
                feature = dataset.features[index]
                if feature.categories is not None:
                    raise InputError(
                        f"{option} names {feature.name}, whose categories have no order. Code it as a number."
                    )
                if constraints[index] == -sign:
                    raise InputError(f"{feature.name} cannot be both --increasing and --decreasing.")
                constraints[index] = sign
        return tuple(constraints)

    def mask_positives(self, target: Floats) -> Any:
        return None if self.threshold is None else (target >= self.threshold) == (self.positive == "above")

    def check_dataset(self, dataset: TabularDataset) -> None:
        if self.budget < 1 or self.positive not in ("above", "below"):
            raise InputError("budget must be at least 1, and positive must be 'above' or 'below'.")
        self.get_monotone_constraints(dataset)
        if self.threshold is not None and len(np.unique(self.mask_positives(dataset.outcome))) < 2:
            raise InputError(
                f"--threshold {self.threshold:g} puts everyone on one side: {dataset.outcome_name} runs from "
                f"{dataset.outcome.min():g} to {dataset.outcome.max():g}. Give it in that column's unit."
            )


def assign_target_folds(target: Floats, fold_count: int, seed: int) -> Integers:
    """Folds stratified by quintile of `target`."""
    return assign_folds(np.digitize(target, np.quantile(target, [0.2, 0.4, 0.6, 0.8])), fold_count, seed)


def _count_trial_folds(row_count: int, budget: int) -> int:
    """As many folds as hold `MIN_TRIAL_ROWS` rows, unless every trial is a finalist."""
    if budget <= FINALIST_COUNT:
        return FOLD_COUNT
    return min(FOLD_COUNT, math.ceil(FOLD_COUNT * MIN_TRIAL_ROWS / row_count))


def _refine_steps(hyperparameters: Hyperparameters, tree_count: int) -> tuple[Hyperparameters, int]:
    """More trees with a smaller learning rate, which recover the accuracy lost by tuning on few folds."""
    learning_rate = hyperparameters["learning_rate"] / REFINEMENT_FACTOR
    if learning_rate < SEARCH_SPACE["learning_rate"][0]:
        return hyperparameters, tree_count
    return hyperparameters | {"learning_rate": learning_rate}, REFINEMENT_FACTOR * tree_count


def _tune_hyperparameters(
    trainer: BoosterTrainer, budget: int, fold_count: int, show_progress: bool
) -> tuple[Hyperparameters, int, Floats]:
    """The best hyperparameters, their tree count, and the loss of each trial.

    Each trial runs on `fold_count` folds. The best trials then run on all folds.
    """
    results: list[tuple[float, int]] = []

    def compute_loss(point: Floats) -> float:
        results.append(trainer.cross_validate(decode_hyperparameters(point), fold_count))
        return results[-1][0]

    trials = iter_trials(compute_loss, INITIAL_POINT, budget, trainer.seed)
    tracked_trials = iter_with_progress(trials, "Tuning", budget) if show_progress else trials
    points, losses = map(np.array, zip(*tracked_trials, strict=True))

    def score_finalist(trial: int) -> tuple[float, int]:
        if fold_count == FOLD_COUNT:
            return results[trial]
        # A copy has its own matrices, which XGBoost does not let threads share.
        return replace(trainer).cross_validate(decode_hyperparameters(points[trial]), FOLD_COUNT)

    finalists = losses.argsort(kind="stable")[:FINALIST_COUNT].tolist()
    scores = dict(zip(finalists, map_in_threads(score_finalist, finalists), strict=True))
    winner = min(finalists, key=lambda trial: scores[trial][0])
    return decode_hyperparameters(points[winner]), scores[winner][1], losses


def fit_screening(
    dataset: TabularDataset, plan: ScreeningPlan, seed: int = 0, *, show_progress: bool = False
) -> ScreeningModel:
    constraints = plan.get_monotone_constraints(dataset)
    centre, scale = float(dataset.outcome.mean()), float(dataset.outcome.std()) or 1.0
    target = (dataset.outcome - centre) / scale
    trainer = BoosterTrainer(
        dataset.rows,
        target,
        [feature.categories is not None for feature in dataset.features],
        constraints,
        assign_target_folds(target, FOLD_COUNT, seed),
        seed,
    )
    trial_fold_count = _count_trial_folds(len(target), plan.budget)
    tuned, tuned_tree_count, losses = _tune_hyperparameters(
        trainer, plan.budget, trial_fold_count, show_progress
    )
    hyperparameters, tree_count = (
        _refine_steps(tuned, tuned_tree_count) if trial_fold_count < FOLD_COUNT else (tuned, tuned_tree_count)
    )
    booster = trainer.train_booster(hyperparameters, tree_count)
    imputation_rows = _build_imputation_rows(dataset.rows, IMPUTATION_ROW_COUNT, seed)
    training_variance, independent_variance = (
        booster.inplace_predict(rows).var()
        for rows in (dataset.rows, _build_imputation_rows(dataset.rows, 50 * IMPUTATION_ROW_COUNT, seed)[0])
    )
    overlap = max(1.0, float(training_variance / max(independent_variance, 1e-12)))

    # Use new folds: errors on the tuning folds are biased low.
    folds = assign_target_folds(target, FOLD_COUNT, seed + 1)
    (estimate, variance), bounds = np.empty((2, len(dataset))), np.empty((len(dataset), 2))

    def predict_fold(fold: int) -> None:
        is_held_out = folds == fold
        # Unrefined, which halves the work and overstates the errors by about 1%.
        fold_booster = trainer.train_booster(tuned, tuned_tree_count, ~is_held_out)
        estimate[is_held_out], variance[is_held_out] = predict_with_imputation(
            fold_booster, dataset.rows[is_held_out], imputation_rows
        )
        offsets, _ = predict_with_imputation(
            trainer.train_quantiles(fold_booster, tuned, tuned_tree_count, ~is_held_out),
            dataset.rows[is_held_out],
            imputation_rows[:1],
        )
        bounds[is_held_out] = estimate[is_held_out, None] + offsets

    map_in_threads(predict_fold, range(FOLD_COUNT))
    # The error of a complete row: subtract the imputation variance, but at most 75% of the total.
    squared_error = np.mean((target - estimate) ** 2)
    typical_error = float(np.sqrt(max(squared_error - overlap * variance.mean(), squared_error / 4, 1e-12)))
    multipliers, scores = {}, {}
    for interval_kind, quantiles in (("conformal", None), ("quantile", bounds)):
        forecast = Forecast(estimate, typical_error, overlap * variance, quantiles)
        multipliers[interval_kind] = compute_conformal_quantiles(forecast.standardize_errors(target))
        scores[interval_kind] = scale * compute_interval_scores(
            *forecast.compute_interval(multipliers[interval_kind]), target
        )
    link = None
    if plan.threshold is not None:
        link = fit_threshold_link(
            forecast, (plan.threshold - centre) / scale, dataset.outcome >= plan.threshold
        )
    gain = scores["conformal"] - scores["quantile"]
    interval_kind = "quantile" if gain.mean() > gain.std() / np.sqrt(len(gain)) else "conformal"

    details = {
        "settings": hyperparameters | {"trees": tree_count},
        "trial_rmse": (scale * losses).tolist(),
        "interval_scores": {name: float(score.mean()) for name, score in scores.items()},
        "seed": seed,
    }
    return ScreeningModel(
        card=dataset.build_card([INTERVAL_NOTES[interval_kind], PRIVACY_NOTE], details),
        features=dataset.features,
        target=dataset.outcome_name,
        threshold=plan.threshold,
        positive=plan.positive,
        increasing=tuple(
            feature.name for feature, sign in zip(dataset.features, constraints, strict=True) if sign > 0
        ),
        decreasing=tuple(
            feature.name for feature, sign in zip(dataset.features, constraints, strict=True) if sign < 0
        ),
        centre=centre,
        scale=scale,
        trees=_serialize_booster(booster),
        quantile_trees=_serialize_booster(trainer.train_quantiles(booster, tuned, tuned_tree_count))
        if interval_kind == "quantile"
        else None,
        stand_ins=tuple(np.ma.masked_invalid(imputation_rows).tolist()),
        overlap=overlap,
        typical_error=typical_error,
        reach=multipliers[interval_kind],
        link=link,
    )


def _serialize_booster(booster: xgboost.Booster) -> dict[str, Any]:
    return json.loads(booster.save_raw("json"))


def _build_imputation_rows(rows: Floats, row_count: int, seed: int) -> Floats:
    """(2, row_count, features): with the cohort's fraction of missing values, and with none."""
    # A feature can be wholly missing from an outer fold's training part. No tree then uses it.
    ordered = np.sort(np.where(np.isnan(rows).all(0), 0, rows), axis=0)  # NaN sorts last.
    levels = np.tile((np.arange(row_count)[:, None] + 0.5) / row_count, rows.shape[1])
    levels = np.random.default_rng(seed).permuted(levels, axis=0)
    sizes = len(rows), (~np.isnan(ordered)).sum(0)
    return np.array(
        [np.take_along_axis(ordered, np.ceil(levels * size).astype(int) - 1, 0) for size in sizes]
    )
