"""XGBoost with monotone constraints: hyperparameters, training and out-of-fold error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xgboost

from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.screening.calibration import TAIL_PROBABILITY

# (lower bound, initial value, upper bound), searched on the log scale.
SEARCH_SPACE = {
    "max_depth": (1, 1, 6),
    "learning_rate": (0.02, 0.04, 0.3),
    "min_child_weight": (1, 10, 60),
    "subsample": (0.3, 0.5, 1),
    "colsample_bynode": (0.1, 0.4, 1),
    "reg_lambda": (0.1, 10, 100),
}
LOG_MIN, LOG_INITIAL, LOG_MAX = np.log(list(SEARCH_SPACE.values())).T
INITIAL_POINT = (LOG_INITIAL - LOG_MIN) / (LOG_MAX - LOG_MIN)
MAX_TREES = 600
TREES_PER_CHECK = 10
EARLY_STOPPING_ROUNDS = 40
BIN_COUNT = 64
QUANTILE_OBJECTIVE = {
    "objective": "reg:quantileerror",
    "quantile_alpha": [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY],
}
# Tail quantiles learn more slowly than the mean, and much more so with the smoothed loss of XGBoost 3.4.
QUANTILE_LEARNING_RATE_FACTOR = 4

Hyperparameters = dict[str, Any]


def decode_hyperparameters(point: Floats) -> Hyperparameters:
    values = np.exp(LOG_MIN + point * (LOG_MAX - LOG_MIN))
    hyperparameters = {name: float(f"{value:.3g}") for name, value in zip(SEARCH_SPACE, values, strict=True)}
    return hyperparameters | {"max_depth": round(hyperparameters["max_depth"])}


@dataclass(frozen=True)
class BoosterTrainer:
    rows: Floats
    target: Floats
    categorical: list[bool]
    monotone_constraints: tuple[int, ...]
    """1 for a feature that may only raise the estimate, −1 only lower it, and 0 either."""
    folds: Integers
    seed: int

    def _build_matrix(self, row_selection: Any) -> xgboost.DMatrix:
        types = ["c" if categorical else "q" for categorical in self.categorical]
        return xgboost.DMatrix(
            self.rows[row_selection],
            self.target[row_selection],
            feature_types=types,
            enable_categorical=True,
            nthread=1,
        )

    def _build_parameters(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        # XGBoost's random state is thread-local, so interleaved boosters must be seeded in every round.
        # One thread gives the same trees on any machine, and at this size more threads gain little.
        fixed = {"nthread": 1, "seed": self.seed, "seed_per_iteration": True, "max_bin": BIN_COUNT}
        return hyperparameters | fixed | {"monotone_constraints": self.monotone_constraints}

    @cached_property
    def _splits(self) -> list[tuple[xgboost.DMatrix, xgboost.DMatrix]]:
        return [
            (self._build_matrix(self.folds != fold), self._build_matrix(self.folds == fold))
            for fold in np.unique(self.folds)
        ]

    def cross_validate(self, hyperparameters: Hyperparameters, fold_count: int) -> tuple[float, int]:
        """The minimum RMSE on the first `fold_count` folds, and the tree count at that minimum."""
        splits = self._splits[:fold_count]
        boosters = [xgboost.Booster(self._build_parameters(hyperparameters), split) for split in splits]
        best = (np.inf, 0)
        for tree_count in range(TREES_PER_CHECK, MAX_TREES + 1, TREES_PER_CHECK):
            errors = []
            for booster, (training_matrix, test_matrix) in zip(boosters, splits, strict=True):
                for iteration in range(tree_count - TREES_PER_CHECK, tree_count):
                    booster.update(training_matrix, iteration)
                errors.append(booster.predict(test_matrix) - test_matrix.get_label())
            best = min(best, (float(np.sqrt(np.mean(np.concatenate(errors) ** 2))), tree_count))
            if tree_count >= best[1] + EARLY_STOPPING_ROUNDS:
                break
        return best

    def train_booster(
        self, hyperparameters: Hyperparameters, tree_count: int, row_selection: Any = slice(None)
    ) -> xgboost.Booster:
        return xgboost.train(
            self._build_parameters(hyperparameters), self._build_matrix(row_selection), tree_count
        )

    def train_quantiles(
        self,
        mean_booster: xgboost.Booster,
        hyperparameters: Hyperparameters,
        tree_count: int,
        row_selection: Any = slice(None),
    ) -> xgboost.Booster:
        """Fit the tail quantiles of the residuals of `mean_booster`."""
        errors = replace(
            self,
            target=self.target - mean_booster.inplace_predict(self.rows),
            monotone_constraints=(0,) * len(self.monotone_constraints),
        )
        learning_rate = {
            "learning_rate": min(1, QUANTILE_LEARNING_RATE_FACTOR * hyperparameters["learning_rate"])
        }
        return errors.train_booster(
            hyperparameters | QUANTILE_OBJECTIVE | learning_rate,
            tree_count,
            row_selection,
        )
