"""Seeded folds for cross-validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextmarker.stats.arrays import Integers


def assign_folds(classes: NDArray[Any], fold_count: int, seed: int) -> Integers:
    """Each subject's fold, from 0 to `fold_count` − 1.

    Subjects are shuffled within their class and assigned round-robin, so the folds' sizes differ by at most
    one, and so do their counts of any class.
    """
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    stratified = shuffled[np.argsort(classes[shuffled], kind="stable")]
    folds = np.empty(len(classes), np.intp)
    folds[stratified] = np.arange(len(classes)) % fold_count
    return folds
