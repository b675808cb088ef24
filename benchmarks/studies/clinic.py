"""Follows synthetic patients through the served advice: `python -m benchmarks.studies.clinic`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, get_args

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.model import PrognosisModel, TwoClassVariant, Variant
from nextmarker.clinical.prognosis.request import AssessmentRequest, Measurement, SitePolicy
from nextmarker.clinical.prognosis.result import Findings
from nextmarker.stats.decision.rules import Rule
from nextmarker_training.cohort.load import load_cohort, read_cohort
from nextmarker_training.demo.clinic import STUDY as CLINIC_STUDY_FILE
from nextmarker_training.demo.clinic import simulate_clinic_table
from nextmarker_training.demo.synthetic_clinic import (
    HORIZON,
    STUDY_FILE,
    Patients,
    convert_to_two_class_cohort,
    simulate_cohort,
    simulate_patients,
)
from nextmarker_training.prognosis.estimation.fit import fit_model

# `forced` decides on the prior, so it is the "no testing" arm.
RULES: tuple[Rule, ...] = ("forced", "prospective", "greedy", "exhaustive", "lookahead")
CENSORED_ARMS: tuple[tuple[Variant, Rule], ...] = (
    ("auto", "forced"),
    ("joint", "forced"),
    ("auto", "lookahead"),
    ("joint", "lookahead"),
)
TRAINING_SUBJECT_COUNT = 800
NEW_PATIENT_SEED_OFFSET = 1000

type Assessor = Callable[[int, tuple[Measurement, ...]], Findings]


class WorkupOutcome(NamedTuple):
    total_cost: float
    is_converter: bool
    called_converter: bool
    """False if an event preceded the decision."""
    is_interrupted: bool
    """Whether onset or death preceded the decision."""
    test_count: int
    years: float


def train_model(seed: int, variant: Variant = "auto", years_after_onset: float = 0) -> PrognosisModel:
    patients = simulate_patients(TRAINING_SUBJECT_COUNT, seed)
    table = convert_to_two_class_cohort(simulate_cohort(patients, seed, years_after_onset=years_after_onset))
    return fit_model(*load_cohort(table, STUDY_FILE), variant)


def train_censored_model(seed: int, variant: Variant) -> PrognosisModel:
    """On a cohort with staggered entry, dropout, deaths, covariates and all five markers."""
    table = simulate_clinic_table(simulate_patients(TRAINING_SUBJECT_COUNT, seed, mortality=True), seed)
    return fit_model(*read_cohort(table, CLINIC_STUDY_FILE), variant)


def simulate_workup(assess_patient: Assessor, patients: Patients, index: int) -> WorkupOutcome:
    """Takes each advised test until a decision, onset or death. An earlier onset is a false negative."""
    onset_time = float(patients.onset_times[index])
    event_time = min(onset_time, float(patients.death_times[index]))
    measurements: tuple[Measurement, ...] = ()
    years = 0.0
    while (next_test := (findings := assess_patient(index, measurements))["next"]) is not None:
        years = min(next_test["time"], event_time)
        if years == event_time:
            break
        is_panel = findings["rule"] == "prospective"
        for test in findings["options"] if is_panel else [next_test]:
            value = patients.measure_marker(test["marker"], index, years).item()
            measurements += (Measurement(marker=test["marker"], time=years, value=value),)
    costs, is_converter = findings["costs"], onset_time <= HORIZON
    called_converter = findings["decision"] == "converter"
    total_cost = (
        sum(costs["markers"][measurement.marker] for measurement in measurements)
        + costs["delay_per_year"] * years
        + costs["false_negative"] * (is_converter and not called_converter)
        + costs["false_positive"] * (called_converter and not is_converter)
    )
    is_interrupted = next_test is not None
    return WorkupOutcome(total_cost, is_converter, called_converter, is_interrupted, len(measurements), years)


def simulate_clinic(model: PrognosisModel, patients: Patients, rule: Rule) -> pd.DataFrame:
    """One `WorkupOutcome` per patient. Each attended visit confirms that there is no dementia."""

    def assess_simulated_patient(index: int, measurements: tuple[Measurement, ...]) -> Findings:
        covariates: dict[str, float | str] = {
            "sex": "female" if patients.is_female[index] else "male",
            "education": float(patients.education_years[index]),
            "apoe4": float(patients.apoe4_counts[index]),
        }
        request = AssessmentRequest(
            model="clinic",
            age=float(patients.ages[index]),
            covariates={covariate.name: covariates[covariate.name] for covariate in model.covariates},
            rule=rule,
            measurements=list(measurements),
            undiagnosed_at=measurements[-1].time if measurements else 0,
        )
        return assess_patient(model, request, SitePolicy())

    return pd.DataFrame(
        simulate_workup(assess_simulated_patient, patients, index) for index in range(len(patients))
    )


def format_summary(outcomes: pd.DataFrame) -> Iterator[str]:
    """A Markdown table from the rows of `simulate_clinic`, with `arm` and `seed` columns.

    The first arm is the reference for no testing. The last is compared with the best other arm.
    """
    yield (
        "| Advice | Total cost (SE) | By training cohort | Against no testing | Converters identified before "
        "onset | Onset before the decision | False alarms among the stable | Tests | Years |"
    )
    yield "|---" * 9 + "|"
    no_testing_cost = outcomes.groupby("arm", sort=False)["total_cost"].mean().iloc[0]
    for arm, rows in outcomes.groupby("arm", sort=False):
        costs, converters, stable = (
            rows["total_cost"],
            rows.query("is_converter"),
            rows.query("~is_converter"),
        )
        cells = (
            str(arm),
            f"{costs.mean():.1f} ({costs.std() / np.sqrt(len(rows)):.1f})",
            ", ".join(f"{cost:.1f}" for cost in costs.groupby(rows["seed"]).mean()),
            f"{costs.mean() / no_testing_cost - 1:+.1%}",
            f"{converters['called_converter'].mean():.1%}",
            f"{converters['is_interrupted'].mean():.1%}",
            f"{stable['called_converter'].mean():.1%}",
            f"{rows['test_count'].mean():.1f}",
            f"{rows['years'].mean():.2f}",
        )
        yield f"| {' | '.join(cells)} |"
    by_arm, last_arm = (
        outcomes.pivot(index=["seed", "patient"], columns="arm", values="total_cost"),
        outcomes["arm"].iloc[-1],
    )
    best_arm = by_arm.drop(columns=last_arm).mean().idxmin()
    differences = by_arm[last_arm] - by_arm[best_arm]
    yield (
        f"\n{last_arm} less {best_arm}: {differences.mean():+.2f} "
        f"(paired SE {differences.sem():.2f}), {differences.mean() / by_arm[best_arm].mean():+.1%}"
    )


@click.command(help=__doc__)
@click.option("--patients", "patient_count", default=3000, show_default=True, help="Per training cohort.")
@click.option("--cohorts", "cohort_count", default=3, show_default=True, help="Training cohorts.")
@click.option("--first-seed", default=1, show_default=True, help="The first training cohort's seed.")
@click.option("--variant", default="auto", show_default=True, type=click.Choice(get_args(TwoClassVariant)))
@click.option("--years-after-onset", default=0.0, show_default=True, help="Training results after onset.")
@click.option("--censored", "is_censored", is_flag=True, help="With dropout and deaths: joint against auto.")
def main(
    *,
    patient_count: int,
    cohort_count: int,
    first_seed: int,
    variant: Variant,
    years_after_onset: float,
    is_censored: bool,
) -> None:
    arms = CENSORED_ARMS if is_censored else [(variant, rule) for rule in RULES]
    train = train_censored_model if is_censored else partial(train_model, years_after_onset=years_after_onset)
    tables = []
    with threadpool_limits(1):
        for seed in range(first_seed, first_seed + cohort_count):
            models = {name: train(seed, name) for name in {name for name, _ in arms}}
            patients = simulate_patients(patient_count, NEW_PATIENT_SEED_OFFSET + seed, mortality=is_censored)
            tables += [
                simulate_clinic(models[name], patients, rule).assign(arm=f"`{name}`, `{rule}`", seed=seed)
                for name, rule in arms
            ]
    click.echo("\n".join(format_summary(pd.concat(tables).reset_index(names="patient"))))


if __name__ == "__main__":
    main()
