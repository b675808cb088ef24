"""The identifiable terms of the mixed model, and the standardized scale on which they are fitted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker_training.prognosis.estimation.likelihood import Batch, RemlProblem
from nextmarker_training.prognosis.estimation.sample import CLASSES, Sample
from nextmarker_training.prognosis.estimation.sums import SufficientStatistics

# Matrix entries per batch, so that its arrays fit in the CPU cache for any cohort size.
BATCH_ENTRIES = 40_000
# Fractions of a marker's variance: with a positive within-subject residual sum of squares, and without.
MIN_NOISE = 1e-10, 1e-4
INTERCEPT, AGE, TIME = range(3)


class Term(NamedTuple):
    """A fixed effect: common to both classes, or the converters' difference from it."""

    marker: int
    kind: int
    converters_only: bool


class Scale(NamedTuple):
    centre: Floats
    unit: Floats


def _compute_scale(count: Floats, mean: Floats, squares: Floats | float) -> Scale:
    """Pooled mean and SD per marker, from each subject's count, mean and centred sum of squares."""
    centre = (count * mean).sum(axis=0) / count.sum(axis=0)
    unit = np.sqrt((count * (mean - centre) ** 2 + squares).sum(axis=0) / count.sum(axis=0))
    return Scale(centre, np.where(unit > 0, unit, 1.0))


@dataclass(frozen=True)
class ModelDesign:
    """Values and times are standardised by marker, so the fit is invariant to their units."""

    value: Scale
    time: Scale
    age: Scale
    terms: list[Term]
    random: Integers
    """Indices of the random effects, among the 2r levels and slopes."""
    noise: Integers
    """(class, marker): the index of the noise variance."""

    @classmethod
    def from_sample(cls, sample: Sample, noise_by_class: bool) -> ModelDesign:
        sums, markers = sample.sums, len(sample.names)
        class_statistics = [sums.take(sample.outcomes == outcome) for outcome in (0, 1)]
        repeated = np.array([statistics.time_spread.any(axis=0) for statistics in class_statistics])
        terms = [term for h in range(markers) for term in _find_identifiable_terms(sample, h, repeated[:, h])]
        random = np.flatnonzero(np.column_stack([np.ones(markers), repeated.any(axis=0)]))
        noise = np.arange(markers) + np.array([[0], [markers * noise_by_class]])
        return cls(
            _compute_scale(sums.count, sums.mean, sums.trend**2 + sums.scatter),
            _compute_scale(sums.count, sums.mean_time, sums.time_spread**2),
            _compute_scale(np.ones(len(sample.ages)), sample.ages, 0.0),
            terms,
            random,
            noise,
        )

    def build_problem(self, sample: Sample) -> RemlProblem:
        sums = sample.sums
        standardized = SufficientStatistics(
            sums.count,
            (sums.mean_time - self.time.centre) / self.time.unit,
            sums.time_spread / self.time.unit,
            (sums.mean - self.value.centre) / self.value.unit,
            sums.trend / self.value.unit,
            sums.scatter / self.value.unit**2,
        )
        covariates = np.column_stack(
            [np.ones(len(sample.ages)), (sample.ages - self.age.centre) / self.age.unit]
        )
        noise_of_marker = np.eye(self.noise.max() + 1)[self.noise]
        batches, scatter, residual_df = [], np.zeros(self.noise.max() + 1), np.zeros(self.noise.max() + 1)
        for outcome, effects in enumerate(self.build_term_basis()):
            effect_basis = np.zeros((2, 2 * len(sample.names), len(self.terms)))
            effect_basis[0, 0::2], effect_basis[1, 0::2], effect_basis[0, 1::2] = effects.transpose(1, 0, 2)
            basis = effect_basis[:, self.random].reshape(-1, len(self.terms))
            noise_of_row = noise_of_marker[outcome, self.random // 2]
            class_indices = np.flatnonzero(sample.outcomes == outcome)
            batch_size = max(BATCH_ENTRIES // len(self.random) ** 2, 100)
            for subjects in np.array_split(class_indices, len(class_indices) // batch_size + 1):
                statistics = standardized.take(subjects)
                design, values = statistics.compute_contrasts()
                design = np.ascontiguousarray(design[:, self.random[:, None], self.random])
                batches.append(
                    Batch(design, values[:, self.random], covariates[subjects], basis, noise_of_row)
                )
                scatter += statistics.scatter.sum(axis=0) @ noise_of_marker[outcome]
                residual_df += statistics.residual_df.sum(axis=0) @ noise_of_marker[outcome]
        return RemlProblem(
            batches, scatter, residual_df, np.where(scatter > 1e-9 * residual_df + 1e-20, *MIN_NOISE)
        )

    def build_term_basis(self) -> Floats:
        """(class, marker, kind, term), on the standard scale."""
        effects = np.zeros((*self.noise.shape, 3, len(self.terms)))
        for term_index, term in enumerate(self.terms):
            effects[int(term.converters_only) :, term.marker, term.kind, term_index] = 1
        return effects

    def build_raw_term_basis(self) -> Floats:
        """The term basis in the markers' units, with uncentred age and time, without `value.centre`."""
        effects = self.build_term_basis() * self.value.unit[:, None, None]
        effects[:, :, AGE] /= self.age.unit
        effects[:, :, TIME] /= self.time.unit[:, None]
        effects[:, :, INTERCEPT] -= self.age.centre * effects[:, :, AGE]
        effects[:, :, INTERCEPT] -= self.time.centre[:, None] * effects[:, :, TIME]
        return effects

    def compute_raw_effects(self, terms: Floats) -> Floats:
        """(class, marker, kind), from the terms' values on the standard scale."""
        effects = self.build_raw_term_basis() @ terms
        effects[:, :, INTERCEPT] += self.value.centre
        return effects

    def build_raw_random_basis(self) -> Floats:
        """(2r, q): maps standardized random effects to levels at time zero and slopes per year."""
        level = 2 * np.arange(len(self.value.unit))
        raw = np.zeros((2 * len(level), 2 * len(level)))
        raw[level, level] = self.value.unit
        raw[level + 1, level + 1] = self.value.unit / self.time.unit
        raw[level, level + 1] = -self.time.centre * self.value.unit / self.time.unit
        return raw[:, self.random]

    def compute_raw_log_likelihood(self, deviance: float, counts: Floats) -> float:
        """`counts` has the number of results of each marker."""
        residual_df = counts - np.bincount([term.marker for term in self.terms], minlength=len(counts))
        units = np.array(
            [(1.0, self.age.unit, self.time.unit[term.marker])[term.kind] for term in self.terms]
        )
        return float(
            -deviance / 2 - residual_df @ np.log(np.sqrt(2 * np.pi) * self.value.unit) - np.log(units).sum()
        )


def _find_identifiable_terms(sample: Sample, marker: int, repeated: NDArray[np.bool_]) -> list[Term]:
    """`repeated[z]` is true if a subject of class z has results of `marker` at two times."""
    name, measured = sample.names[marker], sample.sums.count[:, marker] > 0
    ages = [sample.ages[measured & (sample.outcomes == outcome)] for outcome in (0, 1)]
    for label, class_ages in zip(CLASSES, ages, strict=True):
        if not len(class_ages):
            raise InputError(
                f"No {label} has a result of the marker '{name}', so the classes cannot be compared on it. "
                "Remove the marker."
            )
    if measured.sum() < 3:
        raise InputError(
            f"Only two subjects have the marker '{name}'; estimating its variance needs at least 3. "
            "Remove the marker."
        )
    # An age effect fitted to two subjects leaves no degree of freedom for their variance.
    has_age_variation = [len(class_ages) > 2 and np.ptp(class_ages) > 0 for class_ages in ages]
    is_identifiable = {
        (INTERCEPT, False): True,
        (INTERCEPT, True): True,
        (AGE, False): any(has_age_variation),
        (AGE, True): all(has_age_variation),
        (TIME, False): repeated.any(),
        (TIME, True): repeated.all(),
    }
    return [Term(marker, *term) for term, identified in is_identifiable.items() if identified]
