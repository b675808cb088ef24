"""Synthetic tables for the demo models. Every figure here is an assumption, not a finding."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from nextmarker_training.io.writing import write_table

STUDIES = Path(__file__).with_name("studies")
ROW_COUNTS = {"differential": 600, "screening": 3000}
CLASS_SHARES = {"AD": 0.42, "FTD": 0.17, "VaD": 0.11, "control": 0.30}
# Each class's mean, the spread, its correlation with the severity of disease, the range and the decimals.
FEATURE_PARAMETERS = {
    "mmse": ((23, 25, 24.5, 28), 2.6, -0.6, (0, 30), 0),
    "ravlt_learning": ((25, 31, 28, 40), 8, -0.6, (0, 75), 0),
    "ravlt_recall": ((2.5, 5, 4.5, 8), 2.8, -0.5, (0, 15), 0),
    "animal_fluency": ((14, 12, 12, 21), 5, -0.5, (0, 60), 0),
    "trail_making_b": ((170, 150, 215, 90), 60, 0.5, (25, 300), 0),
    "npi": ((10, 21, 14, 7), 9, 0.2, (0, 144), 0),
    "medial_temporal_atrophy": ((1.6, 1.6, 1.4, 0.5), 0.8, 0.4, (0, 4), 0),
    "frontal_atrophy": ((0.9, 1.8, 1.0, 0.4), 0.7, 0.3, (0, 3), 0),
    "fazekas": ((1.0, 0.7, 2.5, 0.7), 0.7, 0.1, (0, 3), 0),
    "abeta42": ((620, 1150, 1000, 1200), 230, -0.1, (200, 1700), 0),
    "ptau": ((35, 19, 19, 18), 8, 0.1, (8, 120), 1),
    "total_tau": ((360, 260, 220, 210), 85, 0.1, (80, 1300), 0),
}
GENOTYPES = ("E2/E2", "E2/E3", "E2/E4", "E3/E3", "E3/E4", "E4/E4")
GENOTYPE_SHARES = {
    "AD": (0.005, 0.04, 0.03, 0.315, 0.44, 0.17),
    "other": (0.015, 0.125, 0.03, 0.58, 0.22, 0.03),
}


def simulate_differential_table(people: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    classes = random.choice(len(CLASS_SHARES), people, p=list(CLASS_SHARES.values()))
    severity = random.normal(size=people)
    table = pd.DataFrame({"diagnosis": np.array(list(CLASS_SHARES))[classes]})
    for name, (means, spread, correlation, bounds, decimals) in FEATURE_PARAMETERS.items():
        deviation = correlation * severity + np.sqrt(1 - correlation**2) * random.normal(size=people)
        values = (np.array(means)[classes] + spread * deviation).clip(*bounds).round(decimals) + 0.0
        table[name] = np.where(random.random(people) < 0.03, np.nan, values)
    genotypes = [random.choice(GENOTYPES, people, p=shares) for shares in GENOTYPE_SHARES.values()]
    table["apoe"] = np.where(table["diagnosis"] == "AD", *genotypes)
    return table


def simulate_screening_table(people: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    age = (65 + random.gamma(1.9, 3.4, people)).clip(65, 90)
    apoe4 = random.choice(3, people, p=(0.65, 0.315, 0.035))
    history = random.random(people) < 0.55 + 0.1 * apoe4
    log_odds = -1.75 + 0.085 * (age - 71) + 1.45 * apoe4 + 0.2 * history
    burden = (random.logistic(size=people) < log_odds) * random.gamma(4, 0.075, people)
    return pd.DataFrame(
        {
            "suvr": (1.01 + burden + random.normal(0, 0.065, people)).round(3),
            "age": age.round(1),
            "apoe4": np.where(random.random(people) < 0.1, np.nan, apoe4),
            "cfi_participant": random.gamma(1.2, 1.4 + 1.6 * burden).clip(0, 14).round(),
            "cfi_partner": random.gamma(0.7, 1.5 + 2.2 * burden).clip(0, 14).round(),
            "memory": (random.normal(size=people) - 0.9 * burden - 0.04 * (age - 71)).round(2),
            "education": random.normal(16, 2.8, people).clip(6, 25).round(),
            "sex": random.choice(["female", "male"], people, p=(0.6, 0.4)),
            "family_history": np.where(history, "yes", "no"),
        }
    )


def write_demo_table(kind: str, directory: Path, seed: int) -> tuple[Path, Path]:
    """The table of that kind, and its study file."""
    directory.mkdir(parents=True, exist_ok=True)
    table = directory / f"demo-{kind}.csv"
    simulate = simulate_differential_table if kind == "differential" else simulate_screening_table
    write_table(table, simulate(ROW_COUNTS[kind], seed))
    return table, Path(shutil.copyfile(STUDIES / f"{kind}.toml", table.with_suffix(".toml")))
