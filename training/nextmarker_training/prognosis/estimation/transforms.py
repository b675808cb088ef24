"""Monotone transforms that normalize a marker's errors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from nextmarker.clinical.prognosis.discriminant import PiecewiseLinearCurve
from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.estimation.sums import compute_sufficient_statistics

KNOTS = np.array([0.005, 0.02, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.98, 0.995])
# How far beyond the outer knot a logarithm's pole may lie, in widths of the knots' range.
POLES = (3, 1, 0.3, 0.1, 0.03, 0.01)
TAIL = np.array([1.0, 4, 20, 100])


class MarkerTransform(NamedTuple):
    name: str
    x: Floats
    y: Floats

    @property
    def curve(self) -> PiecewiseLinearCurve:
        return PiecewiseLinearCurve(x=self.x.tolist(), y=self.y.tolist())

    def transform_values(self, values: Floats) -> Floats:
        """Vectorized `interpolate_linear`."""
        segment_indices = np.searchsorted(self.x[1:-1], values, "right")
        return self.y[segment_indices] + (values - self.x[segment_indices]) * self.slopes[segment_indices]

    @property
    def slopes(self) -> Floats:
        return np.diff(self.y) / np.diff(self.x)


class MarkerResults(NamedTuple):
    """The results of one marker."""

    subject_indices: Integers
    times: Floats
    values: Floats
    outcomes: Integers
    """One element per subject."""

    @property
    def knots(self) -> Floats:
        """Quantiles that exclude the extremes, so that a single outlier cannot affect the transform."""
        min_quantile = min(2.5 / len(self.values), 0.25)
        x = np.unique(
            np.quantile(self.values, KNOTS.clip(min_quantile, 1 - min_quantile), method="inverted_cdf")
        )
        x = x[np.diff(x, prepend=-np.inf) > 1e-6 * np.ptp(x) + 1e-12 * np.abs(x)]
        return x if len(x) > 1 else np.array([self.values.min(), self.values.max()])


def _add_tails(name: str, x: Floats, y: Floats) -> MarkerTransform:
    """Extends the curve logarithmically beyond its outer knots, which limits an outlier's influence."""
    tail_scale = (y[-1] - y[0]) / 8
    lower_width, upper_width = tail_scale / MarkerTransform(name, x, y).slopes[[0, -1]]
    return MarkerTransform(
        name,
        np.concatenate([x[0] - lower_width * TAIL[::-1], x, x[-1] + upper_width * TAIL]),
        np.concatenate([y[0] - tail_scale * np.log1p(TAIL[::-1]), y, y[-1] + tail_scale * np.log1p(TAIL)]),
    )


def fit_identity(results: MarkerResults) -> MarkerTransform:
    ends = results.knots[[0, -1]]
    return _add_tails("none", ends, ends)


def select_transform(results: MarkerResults) -> MarkerTransform:
    """Selects among x, log(x − c), −log(c − x) and normal scores by BIC."""
    x = results.knots
    relative_knots = (x - x[0]) / (x[-1] - x[0])
    transforms = [
        fit_identity(results),
        *(_add_tails("shifted logarithm", x, np.log(relative_knots + pole)) for pole in POLES),
        *(_add_tails("reflected logarithm", x, -np.log(1 - relative_knots + pole)) for pole in POLES),
        fit_normal_scores(results),
    ]
    deviances = np.array([_compute_deviance(results, transform) for transform in transforms])
    # The BIC penalty, for the pole and for each inner knot.
    deviances += np.log(len(results.values)) * np.array([0, *[1] * 2 * len(POLES), len(x) - 2])
    return transforms[deviances.argmin() if len(x) > 2 else 0]


def fit_normal_scores(results: MarkerResults) -> MarkerTransform:
    """Each knot goes to the normal quantile of its rank, with ties at their middle rank."""
    x, ordered = results.knots, np.sort(results.values)
    ranks = (np.searchsorted(ordered, x) + np.searchsorted(ordered, x, "right")) / 2
    return _add_tails("normal scores", x, ndtri(ranks / len(ordered)))


Family = Callable[[MarkerResults], MarkerTransform]
# The simplest first.
FAMILIES: tuple[Family, ...] = (select_transform, fit_normal_scores)


def fit_transforms(family: Family, cohort: Cohort, values: Floats) -> tuple[list[MarkerTransform], Floats]:
    """Returns each marker's transform, and the transformed `values`."""
    transforms, transformed = [], np.empty_like(values)
    for marker in range(len(cohort.markers)):
        rows = cohort.tests.markers == marker
        transforms.append(
            family(
                MarkerResults(
                    cohort.subject_indices[rows], cohort.tests.times[rows], values[rows], cohort.outcomes
                )
            )
        )
        transformed[rows] = transforms[-1].transform_values(values[rows])
    return transforms, transformed


def _compute_deviance(results: MarkerResults, transform: MarkerTransform) -> float:
    """The deviance of the untransformed values, with independent levels, slopes and residuals."""
    values, outcomes = transform.transform_values(results.values), results.outcomes
    tests = MarkerTimes(np.zeros(len(values), np.intp), results.times)
    sums = compute_sufficient_statistics(results.subject_indices, tests, values, (len(outcomes), 1))
    components: list[tuple[float | np.integer, float]] = [(sums.residual_df.sum(), sums.scatter.sum())]
    for weight, contrast in (
        (np.sign(sums.count[:, 0]), sums.mean[:, 0]),
        (sums.time_spread[:, 0], sums.trend[:, 0]),
    ):
        means = np.bincount(outcomes, weight * contrast) / np.bincount(outcomes, weight**2).clip(1e-300)
        components.append((np.count_nonzero(weight), np.sum((contrast - weight * means[outcomes]) ** 2)))
    # A value on a knot, as rounded scores often are, takes the mean log-slope of both sides.
    log_jacobian = sum(
        np.log(transform.slopes)[np.searchsorted(transform.x[1:-1], results.values, side)].sum()
        for side in ("left", "right")
    )
    return float(
        sum(count * np.log(squares + 1e-12 * values.var()) for count, squares in components) - log_jacobian
    )
