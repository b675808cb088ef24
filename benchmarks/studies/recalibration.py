"""Recalibration at synthetic sites: `python -m benchmarks.studies.recalibration`.

The parent is fitted on 800 patients of the synthetic clinic. It is recalibrated on a small censored cohort of
each site, and both models are scored on that site's new, uncensored patients.
"""

from collections.abc import Callable
from dataclasses import fields, replace

import click
import numpy as np
import pandas as pd

from nextmarker_training import FittedPrognosisModel, LoadedCohort, fit_model, load_cohort
from nextmarker_training.demo.clinic import STUDY, simulate_clinic_table
from nextmarker_training.demo.synthetic_clinic import (
    HORIZON,
    MARKERS,
    Patients,
    simulate_cohort,
    simulate_patients,
)
from nextmarker_training.prognosis.alignment import align_cohort_to_model
from nextmarker_training.prognosis.estimation.adjustment import apply_adjustment
from nextmarker_training.prognosis.recalibration.estimation import build_problem, estimate_adjustment

PARENT_SUBJECT_COUNT = 800
LANDMARKS = (0, 1, 2)
# Each halves the risk by the horizon.
SLOW_RATE_FACTOR, EARLY_ONSET_SHARE = 0.47, 0.42


def slow_progression(patients: Patients) -> Patients:
    return replace(patients, stage_rates=SLOW_RATE_FACTOR * patients.stage_rates)


def undersample_early_onsets(patients: Patients) -> Patients:
    is_sampled = np.random.default_rng(len(patients)).random(len(patients)) < EARLY_ONSET_SHARE
    is_kept = is_sampled | (patients.onset_times > HORIZON + 1)
    return Patients(**{field.name: getattr(patients, field.name)[is_kept] for field in fields(patients)})


# The change to the patients, and the marker with its factor and offset.
SITES: dict[str, tuple[Callable[[Patients], Patients], str, float, float]] = {
    "like the cohort": (lambda patients: patients, "ravlt", 1, 0),
    "slower progression, RAVLT 8 points lower": (slow_progression, "ravlt", 1, -8),
    "fewer converters, p-tau217 doubled": (undersample_early_onsets, "ptau217", 2, 0),
}


def simulate_site(site: str, subject_count: int, seed: int, *, is_censored: bool) -> pd.DataFrame:
    change_patients, marker, factor, offset = SITES[site]
    patients = change_patients(simulate_patients(2 * subject_count, seed, mortality=True))
    if is_censored:
        table = simulate_clinic_table(patients, seed)
    else:
        table = simulate_cohort(patients, seed, markers=list(MARKERS), study_years=HORIZON + 0.5)
    table = table[table["subject"].isin(table["subject"].unique()[:subject_count])]
    values = table["value"].mask(table["marker"] == marker, (factor * table["value"] + offset).clip(lower=0))
    return table.assign(value=values).drop(columns="last_confirmed", errors="ignore")


def fit_parent(variant, seed: int, subject_count: int = PARENT_SUBJECT_COUNT) -> FittedPrognosisModel:
    table = simulate_site("like the cohort", subject_count, 1000 + seed, is_censored=True)
    return fit_model(load_cohort(table, STUDY), variant)


def score_model(model: FittedPrognosisModel, cohort: LoadedCohort) -> dict[str, float]:
    """The IPA over all landmarks, and at baseline the true risk and the error of the mean risk."""
    is_case = pd.Series(cohort.arrays.onsets <= HORIZON, cohort.arrays.subjects)
    scores = []
    for landmark in LANDMARKS:
        risks = model.predict_risk(cohort, landmark, [HORIZON - landmark]).set_index("subject")["event"]
        cases = is_case[risks.index]
        scores.append((((risks - cases) ** 2).mean(), cases.var(ddof=0), cases.mean(), risks.mean()))
    brier, null_brier, true_risk, mean_risk = np.transpose(scores)
    return {
        "true risk": true_risk[0],
        "risk error": mean_risk[0] - true_risk[0],
        "IPA": 1 - brier.sum() / null_brier.sum(),
    }


def simulate_cohorts(
    site: str, seed: int, local_count: int, new_count: int
) -> tuple[LoadedCohort, LoadedCohort]:
    """The site's local cohort, and its new patients."""
    return (
        load_cohort(simulate_site(site, local_count, 2000 + seed, is_censored=True), STUDY),
        load_cohort(simulate_site(site, new_count, 3000 + seed, is_censored=False), STUDY),
    )


def compare_models(
    parent: FittedPrognosisModel, local_cohort: LoadedCohort, new_patients: LoadedCohort
) -> dict[str, float]:
    """Computes the model of `recalibrate_model`, without the cross-validation for its card."""
    model = parent.model
    problem = build_problem(model, align_cohort_to_model(model, local_cohort.arrays), HORIZON)
    recalibrated = FittedPrognosisModel(apply_adjustment(model, estimate_adjustment(problem)))
    before, after = score_model(parent, new_patients), score_model(recalibrated, new_patients)
    return {
        "true risk": before["true risk"],
        "error before": before["risk error"],
        "error after": after["risk error"],
        "|error| after": abs(after["risk error"]),
        "IPA before": before["IPA"],
        "IPA after": after["IPA"],
    }


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", default=20, show_default=True)
@click.option("--subjects", "subject_count", default=200, show_default=True, help="Per local cohort.")
def main(seed_count: int, subject_count: int) -> None:
    rows = []
    for seed in range(seed_count):
        parents = [fit_parent(variant, seed) for variant in ("joint", "auto")]
        for site in SITES:
            cohorts = simulate_cohorts(site, seed, subject_count, 2000)
            rows += [
                {"variant": parent.model.variant, "site": site, **compare_models(parent, *cohorts)}
                for parent in parents
            ]
    click.echo(pd.DataFrame(rows).groupby(["variant", "site"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
