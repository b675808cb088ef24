"""How often monitoring flags simulated sites: `python -m benchmarks.studies.monitoring`. All synthetic.

Each model is fitted on several cohorts of 612, so that the rates include the error of the fit.
"""

from collections import Counter

import click

from nextmarker_training import fit_model, load_cohort
from nextmarker_training.demo import synthetic_clinic
from nextmarker_training.demo.cohort import STUDY, simulate_demo_cohort
from tests.support.sites import build_records, monitor_records

COHORT_SIZE = 612
MMSE_SHIFT = -3


def simulate_clinic(size, seed):
    patients = synthetic_clinic.simulate_patients(size, seed, mortality=True)
    return synthetic_clinic.simulate_cohort(patients, seed, dropout_rate=0.05)


SCENARIOS = {
    "demo cohort, linear": (simulate_demo_cohort, "linear"),
    "demo cohort, auto": (simulate_demo_cohort, "auto"),
    "synthetic clinic, auto": (simulate_clinic, "auto"),
    "synthetic clinic, joint": (simulate_clinic, "joint"),
}


def count_flags(simulate, variant, fit_count, site_count, patient_count):
    counts = Counter()
    for fit_seed in range(fit_count):
        cohort = load_cohort(simulate(COHORT_SIZE, 1000 + fit_seed), study=STUDY)
        model = fit_model(cohort, variant=variant).model
        for site_index in range(fit_seed, site_count, fit_count):
            site = simulate(patient_count, 2000 + site_index)
            markers, performance = monitor_records(model, build_records(site, site_index))
            is_drifted = any(marker.drifted for marker in markers)
            is_miscalibrated = any(group.miscalibrated for group in performance)
            counts.update(any_flag=is_drifted or is_miscalibrated, drift=is_drifted)
            counts.update(evaluated=any(group.metrics for group in performance))
            markers, _ = monitor_records(model, build_records(site, site_index, mmse_shift=MMSE_SHIFT))
            drifted_names = {marker.marker for marker in markers if marker.drifted}
            counts.update(mmse="mmse" in drifted_names, other=bool(drifted_names - {"mmse"}))
    return counts


@click.command(help=__doc__)
@click.option("--sites", default=100, show_default=True)
@click.option("--fits", default=5, show_default=True)
@click.option("--patients", default=150, show_default=True)
def main(sites, fits, patients):
    headings = {
        "any_flag": "like the cohort: any flag",
        "drift": "of which drift",
        "evaluated": "enough outcomes",
        "mmse": "MMSE 3 low: MMSE flagged",
        "other": "another marker flagged",
    }
    click.echo(f"| scenario | {' | '.join(headings.values())} |\n{'|---' * (len(headings) + 1)}|")
    for name, (simulate, variant) in SCENARIOS.items():
        counts = count_flags(simulate, variant, fits, sites, patients)
        click.echo(f"| {name} | {' | '.join(f'{counts[key] / sites:.1%}' for key in headings)} |")


if __name__ == "__main__":
    main()
