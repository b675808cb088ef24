"""A synthetic memory clinic whose data-generating mechanism is none of the fitted models.

Each patient has a latent stage that rises at an individual rate. Dementia starts when the stage reaches 1,
and the markers are sigmoid in it, with serial correlation, rounding and ceilings. The parameters were set
to reproduce the published summaries listed in docs/reference/evaluation.md; the others are assumptions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, ndtri
from scipy.stats import truncnorm

from nextmarker.stats.arrays import Floats, Integers

# The demo's study file describes DEFAULT_MARKERS, their placeholder costs and this horizon.
STUDY_FILE = Path(__file__).with_name("demo-study.toml")
HORIZON = 3.0
DEFAULT_MARKERS = ("mmse", "ravlt", "spare_ad", "abeta42")
MEAN_AGE = 73.0
VISIT_TIMES = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8])
VISIT_JITTER = 0.08
MISSED_VISIT_PROBABILITY = 0.12
MISSED_TEST_PROBABILITY = 0.03
# Gompertz mortality: the yearly hazard at MEAN_AGE, its log-slope in age, and the hazard ratio after onset.
DEATH_HAZARD, DEATH_AGE_SLOPE, DEATH_HAZARD_RATIO = 0.022, 0.09, 2.5
SERIAL_TERM_COUNT = 4


class MarkerParameters(NamedTuple):
    """The mean is `intercept + amplitude * expit(steepness * (stage - midpoint))` plus linear terms."""

    intercept: float
    amplitude: float
    midpoint: float
    steepness: float
    subject_sd: float
    serial_sd: float
    noise_sd: float
    limits: tuple[float, float]
    decimals: int
    visit_interval: float
    """Years between results in a simulated cohort."""
    amyloid_effect: float = 0
    age_effect: float = 0
    education_effect: float = 0
    female_effect: float = 0
    log_scale: bool = False


# fmt: off
MARKERS = {
    "mmse": MarkerParameters(
        29.3, -26, 1.55, 3.0, 0.95, 0.5, 1.1, (0, 30), 0, 0.5,
        age_effect=-0.03, education_effect=0.1,
    ),
    "ravlt": MarkerParameters(
        46, -30, 0.75, 3.2, 6.5, 2, 4, (0, 75), 0, 0.5,
        age_effect=-0.25, education_effect=0.5, female_effect=4,
    ),
    "spare_ad": MarkerParameters(
        -1.4, 3.6, 0.8, 2.8, 0.75, 0.1, 0.17, (-10, 10), 2, 1, age_effect=0.03,
    ),
    "abeta42": MarkerParameters(
        math.log(1480), -0.3, 0, 2, 0.28, 0.03, 0.1, (200, 1700), 0, 2, amyloid_effect=-0.6, log_scale=True,
    ),
    "ptau217": MarkerParameters(
        math.log(0.09), 1.1, 0.5, 2.5, 0.38, 0.08, 0.15, (0.01, 10), 3, 1,
        amyloid_effect=0.84, age_effect=0.005, log_scale=True,
    ),
}
# fmt: on


@dataclass(frozen=True)
class Patients:
    """One array element per patient. Times are years since that patient's baseline."""

    ages: Floats
    is_female: NDArray[np.bool_]
    education_years: Integers
    apoe4_counts: Integers
    is_amyloid_positive: NDArray[np.bool_]
    baseline_stages: Floats
    stage_rates: Floats
    death_times: Floats
    """Includes deaths after onset. Infinite if mortality is off."""
    marker_offsets: Floats
    """Standard normal, (patient, marker)."""
    serial_frequencies: Floats
    """With `serial_phases`, a stationary process as a sum of cosines: (patient, marker, term)."""
    serial_phases: Floats
    noise_keys: NDArray[np.uint64]
    """(patient, marker)."""

    def __len__(self) -> int:
        return len(self.ages)

    @property
    def onset_times(self) -> Floats:
        """Infinite if the patient dies first."""
        latent_times = (1 - self.baseline_stages) / self.stage_rates
        return np.where(latent_times < self.death_times, latent_times, np.inf)

    def measure_marker(self, marker: str, patient_indices: ArrayLike, times: ArrayLike) -> Floats:
        """Results in the instrument's unit. Arguments broadcast; equal arguments give equal results."""
        parameters, column = MARKERS[marker], list(MARKERS).index(marker)
        rows, years = np.broadcast_arrays(np.atleast_1d(patient_indices), np.asarray(times, float))
        stages = self.baseline_stages[rows] + self.stage_rates[rows] * years
        angles = self.serial_frequencies[rows, column] * years[..., None] + self.serial_phases[rows, column]
        values = (
            parameters.intercept
            + parameters.amplitude * expit(parameters.steepness * (stages - parameters.midpoint))
            + parameters.amyloid_effect * self.is_amyloid_positive[rows]
            + parameters.age_effect * (self.ages[rows] + years - MEAN_AGE)
            + parameters.education_effect * (self.education_years[rows] - 15)
            + parameters.female_effect * (self.is_female[rows] - 0.5)
            + parameters.subject_sd * self.marker_offsets[rows, column]
            + parameters.serial_sd * math.sqrt(2 / SERIAL_TERM_COUNT) * np.cos(angles).sum(axis=-1)
            + parameters.noise_sd * _compute_noise(self.noise_keys[rows, column], years)
        )
        values = np.exp(values) if parameters.log_scale else values
        return np.clip(values, *parameters.limits).round(parameters.decimals)


def _compute_noise(keys: NDArray[np.uint64], years: Floats) -> Floats:
    """One standard normal per key and day, by SplitMix64, so that every rule sees the same results."""
    state = keys + np.round(years * 365.25).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return ndtri(((state >> np.uint64(12)) + 0.5) / 2**52)


def simulate_patients(patient_count: int, seed: int, *, mortality: bool = False) -> Patients:
    """`mortality` changes only `death_times`, and the onsets that a death precedes."""
    rng = np.random.default_rng([seed, 0])
    bounds = (np.array([55, 90]) - MEAN_AGE) / 7.5
    ages = truncnorm.rvs(*bounds, MEAN_AGE, 7.5, patient_count, random_state=rng).round(1)
    amyloid = rng.random(patient_count) < expit(0.51 + 0.04 * (ages - MEAN_AGE))
    carrier = rng.random(patient_count) < np.where(amyloid, 0.65, 0.23)
    apoe4_counts = carrier * (1 + (rng.random(patient_count) < np.where(amyloid, 0.24, 0.08)))
    baseline_stages = rng.beta(np.where(amyloid, 2.2, 1.3), np.where(amyloid, 1.35, 2.0))
    stage_rates = np.exp(
        np.where(amyloid, -2.55, -3.15)
        + 0.12 * apoe4_counts
        + 0.015 * (ages - MEAN_AGE)
        + 0.7 * rng.normal(size=patient_count)
    )
    death_times = _simulate_death_times(rng, ages, (1 - baseline_stages) / stage_rates)
    shape = (patient_count, len(MARKERS))
    # The two cognitive scores share part of their offset: premorbid ability.
    offsets = rng.normal(size=shape)
    offsets[:, 1] = 0.3 * offsets[:, 0] + math.sqrt(1 - 0.3**2) * offsets[:, 1]
    return Patients(
        ages=ages,
        is_female=rng.random(patient_count) < 0.48,
        education_years=np.clip(rng.normal(15, 3, patient_count).round(), 6, 20).astype(np.intp),
        apoe4_counts=apoe4_counts,
        is_amyloid_positive=amyloid,
        baseline_stages=baseline_stages,
        stage_rates=stage_rates,
        death_times=death_times if mortality else np.full(patient_count, np.inf),
        marker_offsets=offsets,
        serial_frequencies=rng.normal(size=(*shape, SERIAL_TERM_COUNT)),
        serial_phases=rng.uniform(0, 2 * np.pi, (*shape, SERIAL_TERM_COUNT)),
        noise_keys=rng.integers(2**64, size=shape, dtype=np.uint64),
    )


def _simulate_death_times(rng: np.random.Generator, ages: Floats, onset_times: Floats) -> Floats:
    """Inverts the cumulative hazard, which grows DEATH_HAZARD_RATIO times as fast after onset."""
    scale = DEATH_HAZARD * np.exp(DEATH_AGE_SLOPE * (ages - MEAN_AGE)) / DEATH_AGE_SLOPE
    hazard_at_onset = scale * np.expm1(DEATH_AGE_SLOPE * np.minimum(onset_times, 100))
    draws = rng.exponential(size=len(ages))
    hazards = np.minimum(draws, hazard_at_onset + (draws - hazard_at_onset) / DEATH_HAZARD_RATIO)
    return np.log1p(hazards / scale) / DEATH_AGE_SLOPE


def simulate_cohort(
    patients: Patients,
    seed: int,
    *,
    markers: Sequence[str] = DEFAULT_MARKERS,
    study_years: float = 6.0,
    entry_years: float = 0.0,
    dropout_rate: float = 0.0,
    years_after_onset: float = 0.0,
) -> pd.DataFrame:
    """A plain cohort with `event_time`, `status`, `last_confirmed` and covariates: one row per result.

    Patients enter uniformly over `entry_years`, drop out at `dropout_rate` a year, and are censored
    `study_years` after the first entry. Results continue for `years_after_onset` after onset. `event_time`
    is exact; `last_confirmed` is the last attended visit before it.
    """
    rng, patient_count = np.random.default_rng([seed, 1]), len(patients)
    censoring_times = study_years - entry_years * rng.random(patient_count)
    if dropout_rate:
        censoring_times = np.minimum(censoring_times, rng.exponential(1 / dropout_rate, patient_count))
    # The columns are in the order of the status codes.
    end_times = np.column_stack([censoring_times, patients.onset_times, patients.death_times])
    event_times = np.maximum(end_times.min(axis=1).round(3), 0.001)
    last_times = (end_times + np.array([0, years_after_onset, 0])).min(axis=1)

    jitter = rng.uniform(-VISIT_JITTER, VISIT_JITTER, (patient_count, len(VISIT_TIMES)))
    times = np.where(VISIT_TIMES > 0, VISIT_TIMES + jitter, 0).round(3)
    attended = (times < last_times.round(3)[:, None]) & (rng.random(times.shape) > MISSED_VISIT_PROBABILITY)
    attended[:, 0] = True
    subjects = pd.DataFrame(
        {
            "subject": [f"clinic-{index + 1:04d}" for index in range(patient_count)],
            "event_time": event_times,
            "status": end_times.argmin(axis=1),
            "last_confirmed": (times * (attended & (times < event_times[:, None]))).max(axis=1),
            "age": patients.ages,
            "sex": np.where(patients.is_female, "female", "male"),
            "education": patients.education_years,
            "apoe4": patients.apoe4_counts,
        }
    )
    tables = []
    for marker in markers:
        is_due = VISIT_TIMES % MARKERS[marker].visit_interval == 0
        measured = attended & is_due & (rng.random(times.shape) > MISSED_TEST_PROBABILITY)
        rows = measured.nonzero()[0]
        values = patients.measure_marker(marker, rows, times[measured])
        tables.append(subjects.iloc[rows].assign(time=times[measured], marker=marker, value=values))
    return pd.concat(tables).sort_values(["subject", "time"], kind="stable", ignore_index=True)


def convert_to_two_class_cohort(cohort: pd.DataFrame, horizon: float = HORIZON) -> pd.DataFrame:
    """`outcome` and `onset` replace the event columns. Subjects censored before `horizon` are dropped."""
    converts = (cohort["status"] == 1) & (cohort["event_time"] <= horizon)
    is_known = (cohort["status"] != 0) | (cohort["event_time"] >= horizon)
    labelled = cohort.assign(outcome=converts.astype(int), onset=cohort["event_time"].where(converts))
    return labelled[is_known].drop(columns=["event_time", "status", "last_confirmed"]).reset_index(drop=True)
