"""How much of the expected cost of error further results would remove (S10, S14, S22).

A `Gain` maps the margin x to that share, between 0 and 1. For x < 0 the current class is stable, and results
with log-ratio Λ reverse it when x + Λ ≥ 0. So the gain is P(that | converter) − e^−x·P(that | stable),
and its mirror image for x ≥ 0. These are scalar functions because the zone's root-finder calls them one
point at a time, where NumPy's overhead would be most of the work.
"""

import math
from collections.abc import Callable
from math import erfc, exp, inf

import numpy as np
from scipy.linalg import eigh

from nextmarker.stats.arrays import Floats
from nextmarker.stats.mixed_model.evidence import PredictiveDistribution

Gain = Callable[[float], float]
Interval = tuple[float, float]

SQRT_HALF = math.sqrt(0.5)
# Past this margin exp() overflows, and the cost of deciding is below 1e-300.
MAX_MARGIN = 700.0


def build_single_test_gains(distribution: PredictiveDistribution) -> list[Gain]:
    """Each candidate as the only further test."""
    if distribution.pooled is None:
        return list(map(build_linear_gain, distribution.discriminability.tolist()))
    stable, converter = distribution.sd
    return list(
        map(
            build_quadratic_gain,
            (distribution.shift / stable).tolist(),
            (converter / stable).tolist(),
            strict=True,
        )
    )


def build_panel_gain(distribution: PredictiveDistribution) -> Gain:
    """All candidates together."""
    if len(distribution.shift) == 1:
        return build_single_test_gains(distribution)[0]
    if distribution.pooled is None:
        return build_linear_gain(distribution.panel_discriminability)
    variances, axes = eigh(distribution.compute_covariance(1), distribution.compute_covariance(0))
    return _build_quadratic_panel_gain(distribution.shift @ axes, variances)


def build_linear_gain(discriminability: float) -> Gain:
    """Φ(Δ/2 − |x|/Δ) − e^|x|·Φ(−Δ/2 − |x|/Δ)."""
    if discriminability < 1e-150:
        return lambda _margin: 0.0
    half, scale = discriminability * SQRT_HALF / 2, SQRT_HALF / discriminability

    def compute_gain(margin: float) -> float:
        distance = abs(margin)
        if distance > MAX_MARGIN:
            return 0.0
        return (erfc(distance * scale - half) - exp(distance) * erfc(distance * scale + half)) / 2

    return compute_gain


def compute_log_ratio_coefficients(shift: float, spread: float) -> tuple[float, float, float]:
    """Λ(u) = au² + bu + c, for a result u that is N(0, 1) if stable and N(shift, spread²) if a converter."""
    precision = 1 / (spread * spread)
    return (1 - precision) / 2, shift * precision, -math.log(spread) - shift * shift * precision / 2


def find_nonnegative_intervals(a: float, b: float, c: float) -> list[Interval]:
    """The intervals of u on which au² + bu + c ≥ 0."""
    discriminant = b * b - 4 * a * c
    if discriminant <= 0:
        return [(-inf, inf)] if (a or c) >= 0 else []
    if a == 0:
        return [(-c / b, inf)] if b > 0 else [(-inf, -c / b)]
    # This form of the roots keeps its accuracy as a approaches 0.
    pivot = -(b + math.copysign(math.sqrt(discriminant), b)) / 2
    lower, upper = sorted((pivot / a, c / pivot))
    return [(-inf, lower), (upper, inf)] if a > 0 else [(lower, upper)]


def build_quadratic_gain(shift: float, spread: float) -> Gain:
    """Exact for one test: the results that reverse the class are bounded by a quadratic's roots."""
    a, b, c = compute_log_ratio_coefficients(shift, spread)

    def compute_gain(margin: float) -> float:
        if abs(margin) > MAX_MARGIN:
            return 0.0
        sign = 1 if margin < 0 else -1
        stable = converter = 0.0
        for lower, upper in find_nonnegative_intervals(sign * a, sign * b, sign * (c + margin)):
            stable += _compute_normal_mass(lower, upper)
            converter += _compute_normal_mass((lower - shift) / spread, (upper - shift) / spread)
        return converter - exp(-margin) * stable if margin < 0 else stable - exp(margin) * converter

    return compute_gain


def _compute_normal_mass(lower: float, upper: float) -> float:
    if upper < -lower:  # Measure from the nearer tail, where erfc is accurate.
        lower, upper = -upper, -lower
    return (erfc(lower * SQRT_HALF) - erfc(upper * SQRT_HALF)) / 2


FREQUENCY_STEP = 0.08
FREQUENCY_BLOCK = 256
MAX_FREQUENCIES = 256 * FREQUENCY_BLOCK
MAX_TERMS = 1_000_000
# The trapezoid rule repeats with period 2π / FREQUENCY_STEP, so it is only accurate well inside that.
MAX_PANEL_MARGIN = 30.0


def _build_quadratic_panel_gain(shifts: Floats, variances: Floats) -> Gain:
    """For independent results that are N(0, 1) if stable and N(shift, variance) if a converter.

    The remaining risk is e^(|x|/2)/π · ∫₀^∞ Re[e^(iωx)·m(½ + iω)] / (ω² + ¼) dω of the cost of deciding now,
    where m(s) = E[e^(sΛ) | stable]. It follows from the Fourier transform of e^(−|u|/2), and replaces
    the simulation of S22.
    """
    blocks = []
    for start in range(0, min(MAX_FREQUENCIES, MAX_TERMS // len(shifts)), FREQUENCY_BLOCK):
        block = FREQUENCY_STEP * np.arange(start, start + FREQUENCY_BLOCK)
        s = 0.5 + 1j * block[:, None]
        mixed = s + (1 - s) * variances
        log_moments = (1 - s) * np.log(variances) - np.log(mixed) - s * (1 - s) * shifts**2 / mixed
        blocks.append(np.exp(log_moments.sum(axis=1) / 2) / (block**2 + 0.25))
        if abs(blocks[-1][-1]) * block[-1] < 1e-13:  # The modulus only falls, so this bounds the tail.
            break
    weights = np.concatenate(blocks) * FREQUENCY_STEP / math.pi
    weights[0] /= 2
    frequencies = FREQUENCY_STEP * np.arange(len(weights))
    # No gain exceeds the total variation distance. Pinsker's bound on it keeps the truncated tail from
    # giving an uninformative panel a positive gain.
    max_gain = math.sqrt(max(0.0, float((variances - 1 - np.log(variances) + shifts**2).sum())) / 4)

    def compute_gain(margin: float) -> float:
        if abs(margin) > MAX_PANEL_MARGIN:
            return 0.0
        remaining = exp(abs(margin) / 2) * float((weights @ np.exp(1j * margin * frequencies)).real)
        return min(max(1 - remaining, 0.0), 1.0, max_gain)

    return compute_gain
