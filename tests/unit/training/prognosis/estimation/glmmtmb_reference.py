"""The cohort given to glmmTMB. Run this module with `python -m` to regenerate the files in `evidence`."""

import tempfile
from pathlib import Path

from benchmarks.glmmtmb import SCRIPT, run_glmmtmb
from benchmarks.studies.populations import Population, write_plain

COHORT = Population(subjects=250, informative=3, age_by_class=True, uneven_spread=True).simulate_cohort(
    seed=1
)
OUTPUTS = {variant: SCRIPT.with_name(f"glmmtmb-{variant}.txt") for variant in ("linear", "quadratic")}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for variant, output in OUTPUTS.items():
            output.write_text(run_glmmtmb(write_plain(COHORT, Path(directory) / "cohort.csv"), variant))
