"""The log-likelihood ratio of a patient's results, and the conditional distribution of further tests.

In class z a result is y = mean[z] + a′w + noise, where w ~ N(0, I) is the patient's whitened random
effect and a = L[level] + t·L[slope]. Given results whose rows a/σ form A, w has precision M = I + A′A.
So the work is linear in the number of results, and Ψ = LL′ may be singular.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nextmarker.stats.arrays import EMPTY_MARKER_TIMES, Floats, MarkerTimes

HALVES = np.array([[-0.5], [0.5]])
# A dense factor's work grows with the cube of its side, so a long record is factored this many at a time.
BLOCK_SIZE = 64


@dataclass(slots=True)
class PredictiveDistribution:
    """The evidence, and the distribution of n candidates' results in each class given it (S1).

    In class z the results have mean `means[z]` and covariance WW′ + diag(`noise[z]`²), W = `loadings[z]`.
    """

    candidates: MarkerTimes
    taken: int
    """The number of results conditioned on."""
    log_ratio: float
    """log f(results | converter) − log f(results | stable). NaN for a model with more than two scores."""
    misfit: float
    """The squared Mahalanobis distance of the results from the nearer class."""
    midpoint: Floats
    shift: Floats
    """The converters' mean less the stable patients'."""
    loadings: tuple[Floats, Floats]
    noise: tuple[Floats, Floats]
    sd: tuple[Floats, Floats]
    pooled: Callable[[], PredictiveDistribution] | None = None
    """For a quadratic model, the same distribution with the classes' noise pooled. None for a linear one."""

    @property
    def means(self) -> Floats:
        return self.midpoint + HALVES * self.shift

    @property
    def discriminability(self) -> Floats:
        """Each candidate's Δ (S13). Where the classes' variances differ, their mean is used."""
        stable, converter = self.sd
        return abs(self.shift) / (stable if self.pooled is None else np.sqrt((stable**2 + converter**2) / 2))

    @property
    def panel_discriminability(self) -> float:
        """The Δ of all candidates together, where the classes share a covariance."""
        return math.sqrt(self.shift @ np.linalg.solve(self.compute_covariance(0), self.shift))

    def compute_covariance(self, outcome: int) -> Floats:
        loadings, noise = self.loadings[outcome], self.noise[outcome]
        covariance = loadings.dot(loadings.T)
        covariance.flat[:: len(noise) + 1] += noise * noise
        return covariance


class _Conditional(NamedTuple):
    products: list[list[float]]
    """X′V⁻¹X, where X's columns are the residual from the centre and the shift."""
    cholesky: Floats
    centre: Floats
    shift: Floats
    loadings: Floats
    noise: Floats
    sd: Floats


class _Gaussian:
    """One covariance, with a centre and a shift that are each linear in age and time."""

    def __init__(self, centre: Floats, shift: Floats, factor: Floats, noise_sd: Floats) -> None:
        level, slope = factor[0::2], factor[1::2]
        self.noise_sd = noise_sd
        self.rank = factor.shape[1]
        self.identity = np.eye(self.rank)
        self.constant, self.per_age, self.per_year = (
            np.column_stack([loading, centre[:, term], shift[:, term]]) / noise_sd[:, None]
            for term, loading in enumerate([level, np.zeros_like(level), slope])
        )

    def condition_on_results(
        self, age: float, taken: MarkerTimes, values: Floats, candidates: MarkerTimes
    ) -> _Conditional:
        rank, count = self.rank, len(values)
        markers = np.concatenate([taken.markers, candidates.markers])
        # Each test's loadings, centre and shift, in units of its noise.
        rows = self.per_year.take(markers, 0)
        rows *= np.concatenate([taken.times, candidates.times])[:, None]
        rows += (self.constant + age * self.per_age).take(markers, 0)
        noise_sd = self.noise_sd[markers]
        observed, noise = rows[:count], noise_sd[count:]
        predicted = rows[count:] * noise[:, None]
        observed[:, rank] = values / noise_sd[:count] - observed[:, rank]
        gram = observed.T.dot(observed)
        # LAPACK directly: at these sizes the checks of the usual wrappers cost more than the work.
        cholesky, status = lapack.dpotrf(gram[:rank, :rank] + self.identity)
        if status:
            raise np.linalg.LinAlgError("The random effects' precision is not positive definite.")
        whitener, _ = lapack.dtrtri(cholesky)
        explained = gram[rank:, :rank].dot(whitener)
        loadings = predicted[:, :rank].dot(whitener)
        corrections = explained.dot(loadings.T)
        return _Conditional(
            products=(gram[rank:, rank:] - explained.dot(explained.T)).tolist(),
            cholesky=cholesky,
            centre=predicted[:, rank] + corrections[0],
            shift=predicted[:, rank + 1] - corrections[1],
            loadings=loadings,
            noise=noise,
            sd=np.sqrt(np.vecdot(loadings, loadings) + noise * noise),
        )


class Discriminant:
    """Two mixed models with one random-effect covariance (S19).

    `effects` is (class, marker, term) for the terms 1, age and time; `random_factor` is L, (2r, k);
    `noise_sd` is (class, marker). Trajectories are linear in time, after the transform `clock` if given:
    its rows are the x and y knots of an increasing piecewise-linear function.
    """

    def __init__(
        self, effects: Floats, random_factor: Floats, noise_sd: Floats, clock: Floats | None = None
    ) -> None:
        self.effects, self.random_factor, self.noise_sd, self.clock = effects, random_factor, noise_sd, clock
        self.linear = bool(np.array_equal(noise_sd[0], noise_sd[1]))

    @cached_property
    def _pooled(self) -> _Gaussian:
        stable, converter = self.effects
        noise = np.sqrt((self.noise_sd**2).mean(axis=0))
        return _Gaussian((stable + converter) / 2, converter - stable, self.random_factor, noise)

    @cached_property
    def _classes(self) -> list[_Gaussian]:
        return [
            _Gaussian(effects, np.zeros_like(effects), self.random_factor, noise)
            for effects, noise in zip(self.effects, self.noise_sd, strict=True)
        ]

    def apply_tempering(self, factor: float) -> Discriminant:
        """With the classes' difference scaled about its midpoint, which scales a linear model's log-ratio."""
        if factor == 1:
            return self
        midpoint = self.effects.mean(axis=0)
        effects = midpoint + factor * (self.effects - midpoint)
        return Discriminant(effects, self.random_factor, self.noise_sd, self.clock)

    def transform_times(self, tests: MarkerTimes) -> MarkerTimes:
        """With the times by which slopes are multiplied. Delays and dates never use these."""
        return (
            tests if self.clock is None else MarkerTimes(tests.markers, np.interp(tests.times, *self.clock))
        )

    def compute_means(self, age: float, tests: MarkerTimes) -> Floats:
        """(class, test), before any result is known."""
        effects = self.effects.take(tests.markers, 1)
        return effects[..., 0] + effects[..., 1] * age + effects[..., 2] * self.transform_times(tests).times

    def compute_variances(self, tests: MarkerTimes) -> Floats:
        """(class, test), before any result is known."""
        loadings = self.random_factor[0::2].take(tests.markers, 0)
        loadings += (
            self.random_factor[1::2].take(tests.markers, 0) * self.transform_times(tests).times[:, None]
        )
        return np.vecdot(loadings, loadings) + self.noise_sd.take(tests.markers, 1) ** 2

    def condition_on_results(
        self, age: float, taken: MarkerTimes, values: Floats, candidates: MarkerTimes = EMPTY_MARKER_TIMES
    ) -> PredictiveDistribution:
        if self.linear:
            return self._condition_pooled(age, taken, values, candidates)
        observed, predicted = self.transform_times(taken), self.transform_times(candidates)
        stable, converter = (
            gaussian.condition_on_results(age, observed, values, predicted) for gaussian in self._classes
        )
        distances = stable.products[0][0], converter.products[0][0]
        log_sd_ratio = np.log(converter.cholesky.diagonal() / stable.cholesky.diagonal()).sum()
        log_sd_ratio += np.log(self.noise_sd[1] / self.noise_sd[0])[taken.markers].sum()
        return PredictiveDistribution(
            candidates=candidates,
            taken=len(values),
            log_ratio=(distances[0] - distances[1]) / 2 - float(log_sd_ratio),
            misfit=min(distances),
            midpoint=(stable.centre + converter.centre) / 2,
            shift=converter.centre - stable.centre,
            loadings=(stable.loadings, converter.loadings),
            noise=(stable.noise, converter.noise),
            sd=(stable.sd, converter.sd),
            pooled=lambda: self._condition_pooled(age, taken, values, candidates),
        )

    def _condition_pooled(
        self, age: float, taken: MarkerTimes, values: Floats, candidates: MarkerTimes
    ) -> PredictiveDistribution:
        conditional = self._pooled.condition_on_results(
            age, self.transform_times(taken), values, self.transform_times(candidates)
        )
        (midpoint_distance, log_ratio), (_, separation) = conditional.products
        return PredictiveDistribution(
            candidates=candidates,
            taken=len(values),
            log_ratio=log_ratio,
            misfit=midpoint_distance - math.fabs(log_ratio) + separation / 4,
            midpoint=conditional.centre,
            shift=conditional.shift,
            loadings=(conditional.loadings, conditional.loadings),
            noise=(conditional.noise, conditional.noise),
            sd=(conditional.sd, conditional.sd),
        )

    def compute_innovations(self, age: float, tests: MarkerTimes, values: Floats) -> tuple[Floats, Floats]:
        """Each result given those before it: its z-score in each class, (2, n), and its log-ratio, (n,)."""
        scores, sds = np.empty((2, 2, len(values)))
        for start in range(0, len(values), BLOCK_SIZE):
            earlier, block = slice(start), slice(start, start + BLOCK_SIZE)
            distribution = self.condition_on_results(
                age, tests.take(earlier), values[earlier], tests.take(block)
            )
            for outcome, residuals in enumerate(values[block] - distribution.means):
                if outcome == 0 or not self.linear:
                    cholesky = np.linalg.cholesky(distribution.compute_covariance(outcome))
                scores[outcome, block], _ = lapack.dtrtrs(cholesky, residuals, lower=True)
                sds[outcome, block] = cholesky.diagonal()
        return scores, (scores[0] - scores[1]) * (scores[0] + scores[1]) / 2 - np.log(sds[1] / sds[0])
