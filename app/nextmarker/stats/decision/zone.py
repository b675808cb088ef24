"""The root search for a boundary of the neutral zone.

From the planner's estimate of the root and the slope, the secant method needs two or three evaluations.
SciPy's bracketing methods can use neither, and their overhead exceeds the cost of a published rule's saving.
"""

import math
from collections.abc import Callable
from itertools import count

BISECTION_PERIOD = 12
# The secant method's error is about the product of its last two steps.
MAX_LAST_STEP, MAX_STEP_PRODUCT = 1e-2, 2e-8
MIN_BRACKET_WIDTH = 1e-8


def estimate_root(before: float, positive: float, after: float) -> tuple[float, float]:
    """The root in [0, 1] of the parabola through these values at −1, 0 and 1, and its slope there.

    `after` must be at most 0.
    """
    linear, quadratic = (after - before) / 2, (after + before) / 2 - positive
    slope = -math.sqrt(max(linear * linear - 4 * quadratic * positive, 0.0))
    return 2 * positive / max(-linear - slope, 2 * positive), slope


def find_boundary(
    compute_saving: Callable[[float], float], inside: float, outside: float, start: float, slope: float
) -> float:
    """The position between `inside` and `outside` at which the saving stops being positive.

    `slope` estimates the saving's derivative at `start`, or is 0. A step that leaves the bracket bisects it.
    """
    side = math.copysign(1, outside - inside)
    position, saving, last_step = start, compute_saving(start), math.inf
    for step_count in count(1):
        inside, outside = (position, outside) if saving > 0 else (inside, position)
        step = -saving / slope if side * slope < 0 else math.inf
        # A zone is as narrow as its tests are weak, and the saving's curvature grows accordingly.
        scale = min(abs(position), 1.0)
        if (
            abs(last_step) < MAX_LAST_STEP * scale
            and abs(step * last_step) < MAX_STEP_PRODUCT * scale * scale
        ):
            break
        if saving == 0:
            return position
        if (
            step_count % BISECTION_PERIOD == 0
            or not side * inside < side * (position + step) < side * outside
        ):
            step = (inside + outside) / 2 - position
        if abs(outside - inside) < MIN_BRACKET_WIDTH:
            break
        last_saving, position, last_step = saving, position + step, step
        saving = compute_saving(position)
        slope = (saving - last_saving) / step
    return position + step
