"""A validated table with one row per person."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.common.card import ModelCard
from nextmarker.clinical.common.features import Feature, normalize_name
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers


@dataclass(frozen=True)
class TabularDataset:
    title: str
    synthetic: bool
    features: tuple[Feature, ...]
    rows: Floats
    """(people, features): numbers, category indices, and NaN where missing."""
    outcome: NDArray[Any]
    """Each person's class, as an index into `classes`, or else their target value."""
    lines: Integers
    """Each person's row in the file."""
    outcome_name: str
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Complete sentences on the excluded rows and columns."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def missing_shares(self) -> Floats:
        return np.isnan(self.rows).mean(0)

    def take(self, selection: Any) -> Self:
        return replace(
            self, rows=self.rows[selection], outcome=self.outcome[selection], lines=self.lines[selection]
        )

    def get_feature_indices(self, names: Iterable[str], source: str) -> list[int]:
        """Return the indices of `names`. `source` is the option or study key that lists them."""
        index_by_name = {normalize_name(feature.name): index for index, feature in enumerate(self.features)}
        for name in names:
            if normalize_name(name) not in index_by_name:
                suggestions = [
                    self.features[index_by_name[key]].name
                    for key in get_close_matches(normalize_name(name), index_by_name, 1)
                ]
                hint = (
                    f"Did you mean {suggestions[0]}?"
                    if suggestions
                    else "It must be a column that is not left out."
                )
                raise InputError(f"{source} names {name}, which is not a feature of {self.title}. {hint}")
        return [index_by_name[normalize_name(name)] for name in names]

    def build_card(self, notes: Iterable[str], details: dict[str, Any]) -> ModelCard:
        return ModelCard(
            cohort=self.title,
            subjects=len(self),
            synthetic=self.synthetic,
            notes=(*self.notes, *notes),
            details=details,
        )
