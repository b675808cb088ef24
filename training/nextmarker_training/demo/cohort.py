"""The demo cohort: synthetic, loosely based on published summaries. Most parameters are assumptions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import truncnorm

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats

STUDY = Path(__file__).with_name("demo-study.toml")
HORIZON = 3.0
PREVALENCE = 0.4
VISITS = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6])

Pair = tuple[float, float]


class MarkerTrajectory(NamedTuple):
    """Pairs are for the stable and for converters, on the modelled scale."""

    baseline: Pair
    baseline_sd: Pair
    slope: Pair
    slope_sd: Pair
    noise_sd: Pair
    visits: tuple[float, ...]
    limits: Pair
    decimals: int
    log: bool = False


EVERY_VISIT = tuple(VISITS)
TRAJECTORIES = {
    "mmse": MarkerTrajectory(
        (28, 26.6), (1.7, 1.8), (-0.1, -1.5), (0.3, 1), (1.1, 1.5), EVERY_VISIT, (0, 30), 0
    ),
    "ravlt": MarkerTrajectory((38, 29), (10, 7), (-0.5, -2.3), (1, 1.3), (4.5, 4), EVERY_VISIT, (0, 75), 0),
    "spare_ad": MarkerTrajectory(
        (-0.4, 0.6), (1, 0.9), (0.08, 0.25), (0.08, 0.08), (0.2, 0.2), (0, 1, 2, 3, 4, 5, 6), (-10, 10), 2
    ),
    "abeta42": MarkerTrajectory(
        (np.log(1100), np.log(700)),
        (0.45, 0.35),
        (-0.01, -0.01),
        (0.02, 0.02),
        (0.1, 0.1),
        (0, 2, 4),
        (50, 10000),
        0,
        True,
    ),
}


def simulate_demo_cohort(subject_count: int, seed: int) -> pd.DataFrame:
    """In the plain form, with onsets."""
    random = np.random.default_rng(seed)
    ages = truncnorm.rvs((55 - 73) / 7.5, (90 - 73) / 7.5, 73, 7.5, subject_count, random_state=random).round(
        1
    )
    outcomes = (random.random(subject_count) < expit(logit(PREVALENCE) + 0.03 * (ages - 73))).astype(int)
    onsets = np.where(outcomes, HORIZON * random.beta(2.5, 2, subject_count), np.nan).round(2)

    times = np.where(VISITS > 0, VISITS + random.uniform(-0.08, 0.08, (subject_count, len(VISITS))), 0).round(
        3
    )
    # Stable subjects are followed to the horizon, since their class would otherwise be unknown.
    exit_times = np.where(outcomes, onsets + 0.5, HORIZON) + random.exponential(2, subject_count)
    attended = (exit_times[:, None] >= VISITS) & ((VISITS == 0) | (random.random(times.shape) > 0.12))

    def select_by_class(pair: Pair) -> Floats:
        return np.array(pair)[outcomes, None]

    # A subject's markers share a latent severity and progression rate, correlated at 0.4.
    severity = random.normal(size=(subject_count, 1))
    progression_rate = 0.4 * severity + np.sqrt(1 - 0.4**2) * random.normal(size=(subject_count, 1))
    tables = []
    for name, trajectory in TRAJECTORIES.items():
        direction = np.sign(trajectory.baseline[1] - trajectory.baseline[0])
        level_deviation, slope_deviation = random.normal(size=(2, subject_count, 1))
        noise_sd = select_by_class(trajectory.noise_sd)
        level_sd = np.sqrt(select_by_class(trajectory.baseline_sd) ** 2 - noise_sd**2)
        level = level_sd * (
            np.sqrt(0.4) * severity + np.sqrt(0.6) * level_deviation + 0.02 * (ages[:, None] - 73)
        )
        slope = select_by_class(trajectory.slope_sd) * np.sqrt(0.5) * (progression_rate + slope_deviation)
        values = (
            select_by_class(trajectory.baseline)
            + select_by_class(trajectory.slope) * times
            + direction * (level + slope * times)
        )
        values += noise_sd * random.normal(size=times.shape)
        values = np.clip(np.exp(values) if trajectory.log else values, *trajectory.limits).round(
            trajectory.decimals
        )
        is_measured = attended & np.isin(VISITS, trajectory.visits) & (random.random(times.shape) > 0.03)
        subject_indices = is_measured.nonzero()[0]
        columns = {
            "outcome": outcomes[subject_indices],
            "age": ages[subject_indices],
            "time": times[is_measured],
            "marker": name,
        }
        tables.append(
            pd.DataFrame(
                {
                    "subject": subject_indices,
                    **columns,
                    "value": values[is_measured],
                    "onset": onsets[subject_indices],
                }
            )
        )
    table = pd.concat(tables).sort_values(["subject", "time"], kind="stable", ignore_index=True)
    return table.assign(subject=table["subject"].map(lambda index: f"demo-{index + 1:04d}"))


def write_demo(directory: Path, subject_count: int, seed: int) -> tuple[Path, Path]:
    """Returns the cohort's path and the study file's."""
    return write_cohort_files(directory / "demo-cohort.csv", simulate_demo_cohort(subject_count, seed), STUDY)


def write_cohort_files(cohort: Path, table: pd.DataFrame, study_template: Path) -> tuple[Path, Path]:
    """Writes `table` and a copy of `study_template`. Raises InputError rather than replace other contents."""
    study = cohort.with_name(study_template.name)
    rows = table.to_csv(index=False, float_format="%g", lineterminator="\n")
    contents = {cohort: rows.encode(), study: study_template.read_bytes()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists, with other contents. Remove it, or choose another --out.")
    cohort.parent.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return cohort, study
