"""Probabilities as counts in 100, rounded so that they never contradict a threshold shown with them."""

import math
from collections.abc import Iterable

MAX_DECIMAL_PLACES = 3


def format_per_hundred(probability: float, thresholds: Iterable[float] = ()) -> str:
    """A whole number, with decimals only where it would equal a threshold that `probability` differs from.

    Never 0 or 100, since a model cannot be certain.
    """
    distinct_thresholds = [threshold for threshold in thresholds if not math.isclose(threshold, probability)]
    for decimal_places in range(MAX_DECIMAL_PLACES + 1):
        count = round(100 * probability, decimal_places)
        if all(count != round(100 * threshold, decimal_places) for threshold in distinct_thresholds):
            break
    return "<1" if count <= 0 else ">99" if count >= 100 else f"{count:g}"


def format_frequency(probability: float, thresholds: Iterable[float] = ()) -> str:
    count = format_per_hundred(probability, thresholds)
    return f"{count.replace('<', 'fewer than ').replace('>', 'more than ')} in 100"
