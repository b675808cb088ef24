"""The synthetic clinic as a time-to-event cohort, with deaths, staggered entry and dropout."""

from pathlib import Path

import pandas as pd

from nextmarker_training.demo.cohort import write_cohort_files
from nextmarker_training.demo.synthetic_clinic import MARKERS, Patients, simulate_cohort, simulate_patients

STUDY = Path(__file__).with_name("clinic-study.toml")


def simulate_clinic_table(patients: Patients, seed: int) -> pd.DataFrame:
    """The plain form, with every marker. Onsets are exact, so there is no `last_confirmed`."""
    table = simulate_cohort(
        patients, seed, markers=list(MARKERS), study_years=10, entry_years=4, dropout_rate=0.08
    )
    return table.drop(columns="last_confirmed")


def write_clinic(directory: Path, subject_count: int, seed: int) -> tuple[Path, Path]:
    """Returns the cohort's path and the study file's."""
    table = simulate_clinic_table(simulate_patients(subject_count, seed, mortality=True), seed)
    return write_cohort_files(directory / "clinic-cohort.csv", table, STUDY)
