"""Datasets for the differential and screening methods, from arrays."""

import numpy as np

from nextmarker.clinical.common.features import Feature
from nextmarker_training.tabular.dataset import TabularDataset


def build_dataset(rows, outcome, categorical=()):
    """Features x0, x1 and so on. Whole-number outcomes are the classes c0, c1 and so on."""
    features = tuple(
        Feature(name=f"x{column}", categories=tuple("abc") if column in categorical else None)
        for column in range(rows.shape[1])
    )
    classes = tuple(f"c{c}" for c in range(outcome.max() + 1)) if outcome.dtype.kind == "i" else ()
    return TabularDataset("simulated", True, features, rows, outcome, np.arange(len(rows)) + 2, "y", classes)
