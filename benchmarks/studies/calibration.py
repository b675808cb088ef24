"""Calibration of `auto`: `python -m benchmarks.studies.calibration [STUDY]...`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import click
import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from benchmarks.studies.populations import MISSPECIFIED, WELL_SPECIFIED, Population
from nextmarker.clinical.prognosis.costs import Costs
from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel, Variant
from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.rules import Rule
from nextmarker.stats.decision.workup import simulate_workup
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.estimation.auto import compute_log_loss, mask_first_visit
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.prognosis.estimation.ratios import compute_log_ratios
from nextmarker_training.prognosis.estimation.sums import compute_sufficient_statistics
from nextmarker_training.prognosis.evaluation.calibration import estimate_calibration_slope
from nextmarker_training.study.prognosis import Study

PRIOR, ONE_TEST, BASELINE, ALL = range(4)
NEW_PATIENTS = 5000
FOLDS = 20
Row = Sequence[str]
Folds = list[tuple[PrognosisModel, np.ndarray]]
"""Each fold's model, and the subjects that it has not seen."""


def compute_log_odds(model: PrognosisModel, cohort: Cohort, selections: Iterable[np.ndarray]) -> Floats:
    """(selection of results, subject), under a linear model."""
    values, shape = (
        model.transform_values(cohort.tests, cohort.values),
        (len(cohort.subjects), len(cohort.markers)),
    )
    discriminant, log_ratios = model.discriminant, []
    for rows in selections:
        sums = compute_sufficient_statistics(
            cohort.subject_indices[rows],
            discriminant.transform_times(cohort.tests.take(rows)),
            values[rows],
            shape,
        )
        log_ratios.append(
            compute_log_ratios(
                sums, cohort.ages, discriminant.effects, discriminant.random_factor, discriminant.noise_sd[0]
            )
        )
    return model.compute_prior_log_odds(cohort.ages) + np.array(log_ratios)


def compute_log_odds_by_stage(model: PrognosisModel, cohort: Cohort) -> Floats:
    """The log-odds with no result, one marker's first, the first visit's and all."""
    baseline = mask_first_visit(cohort)
    single_test = baseline & (cohort.tests.markers == cohort.subject_indices % len(cohort.markers))
    return compute_log_odds(
        model, cohort, (np.zeros_like(baseline), single_test, baseline, np.ones_like(baseline))
    )


def fit_variant(cohort: Cohort, variant: Variant, seed: int = 0) -> PrognosisModel:
    return fit_model(cohort, Study(), variant, seed=seed, with_uncertainty=False)


def score_new_patients(
    population: Population, seeds: Iterable[int], patients: int = NEW_PATIENTS
) -> tuple[Floats, Floats, Floats]:
    """(cohort, stage): the log-loss of `linear`, that of `auto`, and `auto`'s calibration slope."""
    results = []
    for seed in seeds:
        cohort, test_cohort = population.simulate_train_test(seed, patients)
        linear, auto = (
            compute_log_odds_by_stage(fit_variant(cohort, variant), test_cohort)
            for variant in ("linear", "auto")
        )
        slopes = [estimate_calibration_slope(test_cohort.outcomes, stage)[0] for stage in auto]
        results.append(
            [*(compute_log_loss(odds, test_cohort.outcomes).mean(axis=1) for odds in (linear, auto)), slopes]
        )
    linear, auto, slopes = np.array(results).transpose(1, 0, 2)
    return linear, auto, slopes


def run_published(cohort_count: int) -> Iterator[Row]:
    yield "population", "linear, all data", "auto less linear: mean", "worst"
    for population_index, (name, population) in enumerate(WELL_SPECIFIED.items()):
        linear, auto, _ = score_new_patients(population, _get_seeds(population_index, cohort_count))
        excess_losses = (auto - linear)[:, ALL]
        yield (
            name,
            f"{linear[:, ALL].mean():.3f}",
            f"{excess_losses.mean():+.4f}",
            f"{excess_losses.max():+.4f}",
        )


def run_broken(cohort_count: int) -> Iterator[Row]:
    yield (
        "population",
        "prior",
        "linear, all data",
        "auto, all data",
        "auto less prior, worst",
        "slope: one test",
        "baseline",
        "all data",
    )
    for population_index, (name, population) in enumerate(MISSPECIFIED.items(), len(WELL_SPECIFIED)):
        linear, auto, slopes = score_new_patients(population, _get_seeds(population_index, cohort_count))
        losses = (f"{loss.mean():.3f}" for loss in (auto[:, PRIOR], linear[:, ALL], auto[:, ALL]))
        slope_cells = (
            f"{slope:.2f}" if population.informative else "-" for slope in slopes[:, ONE_TEST:].mean(axis=0)
        )
        yield name, *losses, f"{(auto[:, ONE_TEST:] - auto[:, [PRIOR]]).max():+.3f}", *slope_cells


def run_borderline(cohort_count: int) -> Iterator[Row]:
    """Where chance is hardest to tell from signal, rare cohorts matter. So this draws ten times as many."""
    yield "population", "cohorts", "over 0.015 worse than the prior", "worst", "slope: baseline", "all data"
    for name in ("weak markers, 150 subjects", "only noise, 100 subjects"):
        seeds = _get_seeds([*WELL_SPECIFIED, *MISSPECIFIED].index(name), 10 * cohort_count)
        _, auto, slopes = score_new_patients(MISSPECIFIED[name], seeds)
        excess_losses = (auto[:, ONE_TEST:] - auto[:, [PRIOR]]).max(axis=1)
        slope_cells = (
            f"{slope:.2f}" if MISSPECIFIED[name].informative else "-"
            for slope in slopes[:, BASELINE:].mean(0)
        )
        yield (
            name,
            str(len(seeds)),
            str((excess_losses > 0.015).sum()),
            f"{excess_losses.max():+.3f}",
            *slope_cells,
        )


def score_undiagnosed(
    population: Population, seeds: Iterable[int], year: float, patients: int = NEW_PATIENTS
) -> Floats:
    """Of those, on results so far: log-loss without and with the confirmation; risk given and seen."""
    results = []
    for seed in seeds:
        cohort, test_cohort = population.simulate_train_test(seed, patients)
        model, test_cohort = fit_variant(cohort, "auto"), test_cohort.take(~(test_cohort.onsets <= year))
        (without,) = compute_log_odds(model, test_cohort, [test_cohort.tests.times <= year])
        confirmed = without + model.onset_distribution.compute_log_ratio(year)
        losses = (compute_log_loss(odds, test_cohort.outcomes).mean() for odds in (without, confirmed))
        results.append([*losses, expit(confirmed).mean(), test_cohort.outcomes.mean()])
    return np.mean(results, axis=0)


def run_onset(cohort_count: int) -> Iterator[Row]:
    yield (
        "onset",
        "year",
        "log-loss without",
        "with the confirmation",
        "mean probability",
        "share who convert",
    )
    for name, is_rate_dependent in (
        ("independent of the markers", False),
        ("sooner in fast decliners", True),
    ):
        for year in (1, 2):
            metrics = score_undiagnosed(
                Population(fast_convert_sooner=is_rate_dependent), range(cohort_count), year
            )
            yield name, str(year), *(f"{metric:.3f}" for metric in metrics)


def _get_seeds(population_index: int, cohort_count: int) -> range:
    # The search space was settled on seeds from 1,000 to 7,500, so none of these shaped it.
    return range(10_000 * (population_index + 1), 10_000 * (population_index + 1) + cohort_count)


def fit_folds(cohort: Cohort, study: Study, variant: Variant, seeds: Iterable[int] = range(5)) -> Folds:
    return [
        (fit_model(cohort.take(~held_out), study, variant, seed=seed, with_uncertainty=False), held_out)
        for seed in seeds
        for held_out in assign_folds(cohort.outcomes, FOLDS, seed) == np.arange(FOLDS)[:, None]
    ]


def compute_cross_validated_losses(cohort: Cohort, folds: Folds) -> Floats:
    """(stage, subject), averaged over the seeds."""
    losses = np.zeros((4, len(cohort.subjects)))
    for model, held_out in folds:
        losses[:, held_out] += compute_log_loss(
            compute_log_odds_by_stage(model, cohort.take(held_out)), cohort.outcomes[held_out]
        )
    return losses * FOLDS / len(folds)


def predict_subject(model, subject, taken, candidates, _now):
    patient = PatientData(subject.covariates, subject.tests.take(taken), subject.values[taken])
    return model.predict_candidates(patient, candidates)


def compute_total_costs(model: PrognosisModel, cohort: Cohort, rule: Rule, costs: Costs) -> Floats:
    """By subject: tests, delay and errors."""
    decision_costs, values = (
        model.get_decision_costs(costs),
        model.transform_values(cohort.tests, cohort.values),
    )
    total_costs = np.zeros(len(cohort.subjects))
    for subject, (age, outcome) in enumerate(zip(cohort.ages, cohort.outcomes, strict=True)):
        rows = cohort.get_row_slice(subject)
        tests = cohort.tests.take(rows)
        predict = partial(predict_subject, model, PatientData({"age": age}, tests, values[rows]))
        workup = simulate_workup(rule, predict, tests, decision_costs)
        taken = tests.take(list(workup.taken))
        error = (decision_costs.false_positive, decision_costs.false_negative)[outcome] * (
            (workup.decision == "converter") != outcome
        )
        total_costs[subject] = (
            decision_costs.prices[taken.markers].sum()
            + decision_costs.delay_per_year * taken.times.max(initial=0)
            + error
        )
    return total_costs


COSTS = {"default": Costs(), "FN × 3": Costs(false_negative=300)}


def compute_cross_validated_costs(cohort: Cohort, folds: Folds, rule: Rule) -> Floats:
    """(cost setting, subject), averaged over the seeds."""
    total_costs = np.zeros((len(COSTS), len(cohort.subjects)))
    for model, held_out in folds:
        total_costs[:, held_out] += [
            compute_total_costs(model, cohort.take(held_out), rule, costs) for costs in COSTS.values()
        ]
    return total_costs * FOLDS / len(folds)


def _format_paired_difference(differences: Floats, decimals: int) -> str:
    """The mean, with a 95% interval from resampling the subjects."""
    means = np.random.default_rng(0).choice(differences, (5000, len(differences))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return f"{differences.mean():+.{decimals}f} ({low:+.{decimals}f} to {high:+.{decimals}f})"


def run_real(_: int) -> Iterator[Row]:
    from tests.support.cohorts import load_paquid, load_pbcseq
    from tests.support.samples import SAMPLE_DIRECTORY

    yield "cohort", "results", "age alone", "linear", "auto", "auto less linear", "auto less age alone"
    for load in (load_pbcseq, load_paquid) if (SAMPLE_DIRECTORY / "paquid.csv").exists() else (load_pbcseq,):
        cohort, study = load()
        linear, auto = (
            compute_cross_validated_losses(cohort, fit_folds(cohort, study, variant))
            for variant in ("linear", "auto")
        )
        for name, stage in (("one test", ONE_TEST), ("baseline", BASELINE), ("all", ALL)):
            means = (f"{loss.mean():.3f}" for loss in (auto[PRIOR], linear[stage], auto[stage]))
            yield (
                load.__name__.removeprefix("load_"),
                name,
                *means,
                _format_paired_difference(auto[stage] - linear[stage], 3),
                _format_paired_difference(auto[stage] - auto[PRIOR], 3),
            )


def run_costs(_: int) -> Iterator[Row]:
    from tests.support.cohorts import load_pbcseq

    yield "costs", "linear, exhaustive", "auto, lookahead", "change", "difference"
    cohort, study = load_pbcseq()
    before = compute_cross_validated_costs(cohort, fit_folds(cohort, study, "linear"), "exhaustive")
    after = compute_cross_validated_costs(cohort, fit_folds(cohort, study, "auto"), "lookahead")
    for name, old, new in zip(COSTS, before, after, strict=True):
        yield (
            name,
            f"{old.mean():.1f}",
            f"{new.mean():.1f}",
            f"{new.mean() / old.mean() - 1:+.1%}",
            _format_paired_difference(new - old, 1),
        )


STUDIES = {
    study.__name__.removeprefix("run_"): study
    for study in (run_published, run_broken, run_borderline, run_onset, run_real, run_costs)
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(STUDIES)))
@click.option(
    "--cohorts", "cohort_count", default=20, show_default=True, help="Simulated cohorts from each population."
)
def main(names: tuple[str, ...], cohort_count: int) -> None:
    with threadpool_limits(1):
        for name in names or STUDIES:
            rows = STUDIES[name](cohort_count)
            heading = next(rows)
            click.echo(f"\n## {name}\n\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}")
            for row in rows:
                click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
