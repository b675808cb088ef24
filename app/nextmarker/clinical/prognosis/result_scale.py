"""The values that a test can give, as far as a cohort shows them."""

import math

import numpy as np

from nextmarker.clinical.common.values import FrozenModel
from nextmarker.stats.arrays import Floats

MAX_LEVEL_COUNT = 12
# A value that fewer results share may identify a subject, and is weak evidence of a level or a limit.
MIN_TIE_COUNT = 5


class ResultScale(FrozenModel):
    levels: tuple[float, ...] | None = None
    """Every possible value, for a marker with few."""
    is_integer: bool = False
    floor: float | None = None
    ceiling: float | None = None

    def restrict_range(
        self, lower: float | None, upper: float | None
    ) -> tuple[float | None, float | None] | None:
        """Moves the bounds inward to possible values. None is unbounded, and as the result, empty."""
        start, end = -math.inf if lower is None else lower, math.inf if upper is None else upper
        if self.levels is not None:
            inside = [level for level in self.levels if start <= level <= end]
            if not inside:
                return None
            start, end = inside[0], inside[-1]
        elif self.is_integer:
            start, end = float(np.ceil(start)), float(np.floor(end))
        if max(start, -math.inf if self.floor is None else self.floor) > min(
            end, math.inf if self.ceiling is None else self.ceiling
        ):
            return None
        return None if lower is None else start, None if upper is None else end


def infer_result_scale(values: Floats) -> ResultScale:
    """From one marker's results as the laboratory reported them."""
    levels, counts = np.unique(values, return_counts=True)
    if not len(levels):
        return ResultScale()
    has_few_levels = len(levels) <= MAX_LEVEL_COUNT and np.median(counts) >= MIN_TIE_COUNT
    return ResultScale(
        levels=tuple(levels.tolist()) if has_few_levels else None,
        is_integer=bool((levels == levels.round()).all()),
        floor=levels[0] if counts[0] >= MIN_TIE_COUNT else None,
        ceiling=levels[-1] if counts[-1] >= MIN_TIE_COUNT else None,
    )
