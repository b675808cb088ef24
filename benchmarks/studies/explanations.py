"""How often the 95% interval covers the true probability, and how often an ordinary patient is flagged.

Cohorts and new patients are drawn from a bundled model, which stands as the truth, and each cohort is fitted.
"""

import click
import numpy as np

from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.decision.costs import compute_probability
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.study.prognosis import Study
from tests.support import generated
from tests.support.models import load_bundled_model, replace_model_fields

ALL_TESTS = generated.build_visit_grid([0, 0.5, 1, 1.5, 2, 3])


def build_true_model(variant):
    model = load_bundled_model("demo-quadratic" if variant == "quadratic" else "demo-linear")
    # Without ranges, since a normal variable respects none.
    unbounded = [marker.model_copy(update={"minimum": None, "maximum": None}) for marker in model.markers]
    return replace_model_fields(model, markers=tuple(unbounded))


def simulate_subject(rng, true_model: PrognosisModel, tests):
    age = float(rng.uniform(60, 86))
    outcome = int(rng.random() < compute_probability(true_model.compute_prior_log_odds(age)))
    values = generated.draw_values(rng, true_model.untempered, outcome, age, tests)
    return (
        age,
        outcome,
        list(map(true_model.invert_transform, tests.markers.tolist(), values.tolist(), strict=True)),
    )


def simulate_cohort(rng, true_model, subject_count):
    subject_tests = [ALL_TESTS.take(rng.random(len(ALL_TESTS.times)) < 0.7) for _ in range(subject_count)]
    ages, outcomes, values = zip(
        *(simulate_subject(rng, true_model, tests) for tests in subject_tests), strict=True
    )
    return Cohort(
        title="Simulated",
        markers=true_model.markers,
        subjects=np.arange(subject_count).astype(str),
        outcomes=np.array(outcomes),
        ages=np.array(ages),
        onsets=np.full(subject_count, np.nan),
        last_seen=np.full(subject_count, 3.0),
        groups={},
        subject_indices=np.repeat(np.arange(subject_count), list(map(len, values))),
        tests=MarkerTimes(*map(np.concatenate, zip(*subject_tests, strict=True))),
        values=np.concatenate(values),
    )


def measure_coverage(variant, subject_count, cohort_count, patient_count, seed=0):
    """The shares covered and flagged, among new patients with their first 1 to 24 results."""
    rng, true_model, findings = np.random.default_rng(seed), build_true_model(variant), []
    for _ in range(cohort_count):
        fitted = fit_model(simulate_cohort(rng, true_model, subject_count), Study(), variant)
        for count in rng.integers(1, len(ALL_TESTS.times) + 1, patient_count):
            tests = ALL_TESTS.take(slice(count))
            age, _, values = simulate_subject(rng, true_model, tests)
            results = [
                {"marker": true_model.markers[marker].name, "time": float(time), "value": value}
                for marker, time, value in zip(*tests, values, strict=True)
            ]
            request = AssessmentRequest(
                model="any", age=age, measurements=results, rule="forced", explain=True
            )
            expected, answer = (
                assess_patient(true_model, request, SitePolicy()),
                assess_patient(fitted, request, SitePolicy()),
            )
            interval = answer["explanation"]["interval"]
            covered = interval["lower"] <= expected["probability"] <= interval["upper"]
            findings.append((covered, any(flag["kind"].startswith("unlikely") for flag in answer["flags"])))
    return np.mean(findings, axis=0)


@click.command(help=__doc__)
@click.option("--cohorts", "cohort_count", default=200, show_default=True)
def main(cohort_count):
    click.echo("| variant | subjects | covered | flagged |\n|---|---|---|---|")
    for variant in ("linear", "quadratic", "auto"):
        for subject_count in (150, 600):
            covered, flagged = measure_coverage(variant, subject_count, cohort_count, 25)
            click.echo(f"| `{variant}` | {subject_count} | {covered:.1%} | {flagged:.1%} |")


if __name__ == "__main__":
    main()
