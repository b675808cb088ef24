from bisect import bisect_right
from collections.abc import Sequence


def interpolate_linear(value: float, x: Sequence[float], y: Sequence[float]) -> float:
    """Linear between knots. The end segments continue, so that a more extreme value stays more extreme."""
    right = bisect_right(x, value, 1, len(x) - 1)
    left = right - 1
    return y[left] + (value - x[left]) * (y[right] - y[left]) / (x[right] - x[left])
