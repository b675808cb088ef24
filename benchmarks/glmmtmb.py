"""The same mixed model in glmmTMB, the fastest other program that can fit it. Needs R with that package."""

import os
import subprocess
from pathlib import Path

import pandas as pd

from nextmarker_training.demo.cohort import simulate_demo_cohort

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "tests/unit/training/prognosis/estimation/evidence/glmmtmb.R"
SAMPLE = Path(os.environ.get("NEXTMARKER_SAMPLES", ROOT.parent / "shared" / "data")) / "simulated-612.csv"


def write_cohort_file(directory: Path, copies: int = 1) -> Path:
    """A plain cohort of 612 subjects with 4 markers, repeated `copies` times: SAMPLE, or a simulation."""
    table = pd.read_csv(SAMPLE) if SAMPLE.exists() else _simulate_sample()
    path = directory / f"cohort-{copies}.csv"
    parts = (table.assign(subject=f"{copy}-" + table["subject"].astype(str)) for copy in range(copies))
    pd.concat(parts).to_csv(path, index=False)
    return path


def _simulate_sample() -> pd.DataFrame:
    table = simulate_demo_cohort(612, seed=612).drop(columns="onset")
    # glmmTMB does not standardise, and fails to converge on markers of such different sizes.
    table.loc[table["marker"] == "abeta42", "value"] /= 100
    return table


def run_glmmtmb(cohort: Path, variant: str = "linear") -> str:
    command = ["Rscript", str(SCRIPT), str(cohort), variant]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def parse_output(output: str) -> dict[str, list[float]]:
    lines = (line.split() for line in output.splitlines() if not line.startswith("#"))
    return {name: list(map(float, numbers)) for name, *numbers in lines}


def time_glmmtmb(cohort: Path) -> float:
    """Seconds for one fit, excluding R's startup and reading the file."""
    return parse_output(run_glmmtmb(cohort))["seconds"][0]
