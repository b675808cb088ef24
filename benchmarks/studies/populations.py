"""Simulated populations that follow the published model, or violate a named assumption."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from nextmarker.clinical.common.markers import Marker
from nextmarker.stats.arrays import Floats, MarkerTimes
from nextmarker_training.cohort.cohort import Cohort

HORIZON = 3.0


@dataclass(frozen=True)
class Population:
    """The markers' strengths, noise and correlations are drawn anew for each `seed`."""

    subjects: int = 300
    informative: int = 4
    pure_noise: int = 0
    strength: float = 1.0
    age_by_class: bool = False
    skew: bool = False
    heavy_tails: bool = False
    ceilings: bool = False
    alike_at_baseline: bool = False
    curved: bool = False
    uneven_spread: bool = False
    """Converters' slopes and noise vary more than the stable subjects'."""
    fast_convert_sooner: bool = False

    def simulate_train_test(self, seed: int, new_patients: int) -> tuple[Cohort, Cohort]:
        """A training cohort and a test cohort."""
        cohort = self.simulate_cohort(seed, self.subjects + new_patients)
        is_training = np.arange(len(cohort.subjects)) < self.subjects
        return cohort.take(is_training), cohort.take(~is_training)

    def simulate_cohort(self, seed: int, subjects: int | None = None) -> Cohort:
        rng = np.random.default_rng(seed)
        count, markers = subjects or self.subjects, self.informative + self.pure_noise
        informative = np.arange(markers) < self.informative
        intercept_differences = (
            self.strength * informative * rng.uniform(0.3, 1.1, markers) * (not self.alike_at_baseline)
        )
        slope_differences = self.strength * informative * rng.uniform(0, 0.4, markers)
        age_effect = rng.normal(0, 0.02, markers)
        age_effect_differences = self.age_by_class * informative * rng.normal(0, 0.03, markers)
        noise_sd, slope_sd = rng.uniform(0.25, 0.7, markers), rng.uniform(0.08, 0.3, markers)
        shared = rng.uniform(0.2, 0.8, (markers, 2))
        direction, prevalence = rng.choice([-1, 1], markers), rng.uniform(0.25, 0.5)

        def draw_errors(*shape: int) -> Floats:
            return rng.standard_t(3, shape) / np.sqrt(3) if self.heavy_tails else rng.normal(size=shape)

        ages = rng.normal(73, 7, count)
        outcomes = (rng.random(count) < expit(np.log(prevalence / (1 - prevalence)) + 0.03 * (ages - 73))) * 1
        common = draw_errors(count, 1, 2) @ np.array([[1, 0.4], [0, np.sqrt(1 - 0.4**2)]])
        effects = shared * common + np.sqrt(1 - shared**2) * draw_errors(count, markers, 2)
        progression_rate = -common[:, 0, 1] * 0.7 + rng.normal(0, 0.7, count)
        onsets = HORIZON * (
            expit(1.5 * progression_rate) if self.fast_convert_sooner else rng.beta(2, 2, count)
        )

        visits = np.array([0, 0.5, 1, 1.5, 2, 3, 4])
        times = np.where(visits > 0, visits + rng.uniform(-0.1, 0.1, (count, len(visits))), 0)
        attended = (visits <= rng.uniform(1, 6, (count, 1))) & (rng.random(times.shape) > 0.1)
        is_measured = (attended | (visits == 0))[:, :, None] & (rng.random((*times.shape, markers)) > 0.05)
        subject_indices, visit, marker = is_measured.nonzero()
        time, is_converter, age = (
            times[subject_indices, visit],
            outcomes[subject_indices],
            ages[subject_indices] - 73,
        )
        spread = 1 + self.uneven_spread * informative[marker] * is_converter * 0.8
        time_effect = np.maximum(time - 1, 0) ** 2 / 1.5 if self.curved else time
        values = (
            is_converter
            * (
                intercept_differences[marker]
                + slope_differences[marker] * time_effect
                + age_effect_differences[marker] * age
            )
            + age_effect[marker] * age
            + effects[subject_indices, marker, 0]
            + spread * effects[subject_indices, marker, 1] * slope_sd[marker] * time_effect
            + spread * noise_sd[marker] * draw_errors(len(time))
        )
        if self.skew:  # One marker in four stays as it is.
            values = np.where(marker % 4 == 3, values, np.exp(0.7 * np.clip(values, -12, 12)))
        if self.ceilings:
            values = np.round(3 * np.maximum(values, np.where(marker % 2, -0.5, 0.3 + 0.7 * self.skew)))
        return Cohort(
            title="simulated",
            markers=tuple(Marker(name=f"m{marker_index}") for marker_index in range(markers)),
            subjects=np.arange(count).astype(str),
            outcomes=outcomes,
            ages=ages,
            onsets=np.where(outcomes, onsets, np.nan),
            last_seen=np.full(count, HORIZON),
            groups={},
            subject_indices=subject_indices,
            tests=MarkerTimes(marker, time),
            values=np.where(direction[marker] > 0, values, 30 - values),
        )


def build_plain_table(cohort: Cohort) -> pd.DataFrame:
    by_subject = {"subject": cohort.subjects, "outcome": cohort.outcomes, "age": cohort.ages}
    return pd.DataFrame({name: column[cohort.subject_indices] for name, column in by_subject.items()}).assign(
        time=cohort.tests.times,
        marker=np.array([marker.name for marker in cohort.markers])[cohort.tests.markers],
        value=cohort.values,
    )


def write_plain(cohort: Cohort, path: Path) -> Path:
    build_plain_table(cohort).to_csv(path, index=False)
    return path


WELL_SPECIFIED = {
    "as published": Population(),
    "as published, age effects by class": Population(age_by_class=True),
    "as published, 612 subjects": Population(subjects=612, age_by_class=True),
}
MISSPECIFIED = {
    "skew": Population(skew=True),
    "heavy tails": Population(heavy_tails=True),
    "ceilings": Population(ceilings=True),
    "curved decline": Population(curved=True),
    "uneven spread": Population(uneven_spread=True),
    "2 markers and 4 of noise": Population(informative=2, pure_noise=4),
    "100 subjects": Population(subjects=100),
    "weak markers, 150 subjects": Population(subjects=150, strength=0.5),
    "skew, tails and curves, 100 subjects": Population(
        subjects=100, skew=True, heavy_tails=True, curved=True
    ),
    "alike at baseline, 150 subjects": Population(subjects=150, alike_at_baseline=True),
    "only noise": Population(informative=0, pure_noise=4),
    "only noise, 100 subjects": Population(subjects=100, informative=0, pure_noise=4),
}
