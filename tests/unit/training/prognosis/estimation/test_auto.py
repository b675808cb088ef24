"""Quick versions of benchmarks/studies/calibration.py, and the parts that `auto` is made of."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from benchmarks.studies import calibration
from benchmarks.studies.calibration import ALL, BASELINE, ONE_TEST, PRIOR, fit_variant, score_new_patients
from benchmarks.studies.populations import MISSPECIFIED, WELL_SPECIFIED, Population
from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.interpolation import interpolate_linear
from nextmarker_training.prognosis.estimation import transforms
from nextmarker_training.prognosis.estimation.auto import TEMPERING_PENALTY, fit_tempering
from nextmarker_training.prognosis.estimation.onset import fit_onset_curve
from tests.support.cohorts import load_paquid, load_pbcseq

SKEWED = Population(subjects=150, skew=True).simulate_cohort(seed=0)
CURVED = Population(subjects=150, curved=True).simulate_cohort(seed=0)


@pytest.fixture(scope="module")
def model():
    return fit_variant(SKEWED, "auto")


@pytest.mark.parametrize("cohort", [SKEWED, CURVED])
def test_batched_evidence_is_what_the_server_computes(cohort):
    model, rows = fit_variant(cohort, "auto"), np.random.default_rng(0).random(len(cohort.values)) < 0.15
    (batched,) = calibration.compute_log_odds(model, cohort, [rows])
    for subject, age in enumerate(cohort.ages):
        subject_rows = rows & (cohort.subject_indices == subject)
        tests = cohort.tests.take(subject_rows)
        distribution = model.discriminant.condition_on_results(
            age, tests, model.transform_values(tests, cohort.values[subject_rows])
        )
        assert batched[subject] == pytest.approx(
            model.compute_prior_log_odds(age) + distribution.log_ratio, abs=1e-9
        )


def test_card_records_selection(model):
    choices = model.card.details["choices"]
    assert model.discriminant.linear
    assert choices["tempering"] == model.parameters.tempering
    assert choices["transforms"]["m0"] != "none"
    assert f"{choices['transforms']['m0']} for m0" in " ".join(model.card.notes)
    assert fit_variant(SKEWED, "auto").parameters == model.parameters


@pytest.mark.parametrize("variant", ["linear", "linear-constant", "quadratic"])
def test_published_variants_have_no_transform_or_tempering(variant):
    published = fit_variant(Population(subjects=150, skew=True, curved=True).simulate_cohort(seed=0), variant)
    assert (published.transforms, published.parameters.tempering) == ({}, 1)
    assert (published.clock, published.onset_distribution.source) == (None, "cohort")


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_recovers_power_of_time(power):
    linear_cohort = Population().simulate_cohort(seed=0)
    curved_cohort = replace(
        linear_cohort,
        tests=MarkerTimes(linear_cohort.tests.markers, linear_cohort.tests.times ** (1 / power)),
    )
    model = fit_variant(curved_cohort, "auto")
    assert model.card.details["choices"]["power_of_time"] == power
    assert (model.clock is None) == (power == 1)
    assert (f"time to the power {power} " in " ".join(model.card.notes)) == (power != 1)


def test_curved_trajectory_is_extrapolated_linearly():
    model = fit_variant(CURVED, "auto")
    late_tests = MarkerTimes(np.zeros(3, np.intp), model.follow_up + np.array([0, 90, 180]))
    steps = np.diff(model.untempered.compute_means(73, late_tests))
    assert model.clock is not None
    assert steps.all()
    assert steps[:, 0] == pytest.approx(steps[:, 1])


def test_a_value_beyond_the_training_range_still_moves_the_evidence(model):
    for marker in range(4):
        training_values, test = (
            SKEWED.values[SKEWED.tests.markers == marker],
            MarkerTimes(np.array([marker]), np.zeros(1)),
        )
        offsets = np.ptp(training_values) * np.array([0.01, 1, 100, 1e4])
        values = [
            *(training_values.min() - offsets[::-1]),
            training_values.min(),
            training_values.max(),
            *(training_values.max() + offsets),
        ]
        ratios = [
            model.discriminant.condition_on_results(
                73, test, model.transform_values(test, np.array([value]))
            ).log_ratio
            for value in values
        ]
        converts = SKEWED.outcomes[SKEWED.subject_indices[SKEWED.tests.markers == marker]] == 1
        assert (
            np.sign(np.diff(ratios))
            == np.sign(training_values[converts].mean() - training_values[~converts].mean())
        ).all()


@given(
    st.lists(
        st.one_of(st.integers(0, 3), st.floats(-1e6, 1e6).map(lambda x: round(x, 6))), min_size=4, max_size=60
    ).filter(lambda x: len(set(x)) > 1),
    st.sampled_from(transforms.FAMILIES),
)
def test_transforms_are_strictly_increasing(values, family):
    values, rows = np.array(values, float), np.arange(len(values))
    transform = family(
        transforms.MarkerResults(rows // 2, rows % 2 * 1.0, values, rows[: (len(rows) + 1) // 2] % 2)
    )
    assert (np.diff(transform.x) > 0).all()
    assert (np.diff(transform.y) > 0).all()
    assert transform.transform_values(values) == pytest.approx(
        [interpolate_linear(value, transform.curve.x, transform.curve.y) for value in values]
    )


@pytest.mark.parametrize("overconfidence", [0.7, 1, 3])
def test_tempering_minimises_the_penalised_loss(overconfidence):
    random = np.random.default_rng(0)
    outcomes, offset = random.integers(0, 2, 200), random.normal(0, 0.3, 200)
    ratios = overconfidence * random.normal(2 * outcomes - 1, np.sqrt(2), (3, 200))

    def compute_penalized_loss(factor):
        odds = np.exp(offset + factor * ratios)
        return -np.log(odds**outcomes / (1 + odds)).sum() / 3 + (factor - 1) ** 2 * TEMPERING_PENALTY / 2

    (factor,), _ = fit_tempering(ratios[None], offset, outcomes)
    assert factor == pytest.approx(minimize_scalar(compute_penalized_loss, bounds=(0, 2)).x, abs=1e-3)


@cache
def fit_cached_folds(load, variant):
    return calibration.fit_folds(*load(), variant, seeds=[0])


@pytest.mark.parametrize(
    ("load", "at_baseline", "with_all"), [(load_pbcseq, 0.365, 0.34), (load_paquid, 0.535, 0.50)]
)
def test_log_loss_on_the_real_cohorts(load, at_baseline, with_all):
    losses = calibration.compute_cross_validated_losses(load()[0], fit_cached_folds(load, "auto")).mean(
        axis=1
    )
    # The tolerance allows for using one seed of the five.
    assert losses[BASELINE] < at_baseline + 0.005
    assert losses[ALL] < with_all + 0.005


def test_total_cost_on_pbcseq():
    linear_costs = calibration.compute_cross_validated_costs(
        load_pbcseq()[0], fit_cached_folds(load_pbcseq, "linear"), "exhaustive"
    )
    auto_costs = calibration.compute_cross_validated_costs(
        load_pbcseq()[0], fit_cached_folds(load_pbcseq, "auto"), "lookahead"
    )
    assert (auto_costs.mean(axis=1) < 0.95 * linear_costs.mean(axis=1)).all()


@pytest.mark.parametrize("name", WELL_SPECIFIED)
def test_loss_is_near_linear_when_well_specified(name):
    linear, auto, _ = score_new_patients(WELL_SPECIFIED[name], seeds=[0], patients=2000)
    assert auto[0, ALL] < linear[0, ALL] + 0.01


@pytest.mark.parametrize(
    "name", ["skew", "heavy tails", "ceilings", "curved decline", "100 subjects", "only noise, 100 subjects"]
)
def test_is_calibrated_when_misspecified(name):
    _, losses, slopes = score_new_patients(MISSPECIFIED[name], seeds=range(4), patients=1500)
    assert (losses[:, ONE_TEST:] < losses[:, [PRIOR]] + 0.015).all()
    if MISSPECIFIED[name].informative:
        at_baseline, with_all = slopes[:, [BASELINE, ALL]].mean(axis=0)
        assert 0.8 < with_all < 1.2
        assert 0.8 < at_baseline < 1.2


def test_card_notes_uninformative_markers():
    notes = fit_variant(MISSPECIFIED["only noise"].simulate_cohort(seed=0), "auto").card.notes
    assert any("do not clearly tell the classes apart" in note for note in notes)


@pytest.mark.parametrize("year", [1, 2])
def test_a_confirmation_improves_the_log_loss(year):
    without, confirmed, predicted, observed = calibration.score_undiagnosed(
        Population(), [0], year, patients=3000
    )
    assert confirmed < without
    assert predicted == pytest.approx(observed, abs=0.04)


def test_the_onset_curve_follows_the_onsets():
    curve, times = (
        fit_onset_curve(np.random.default_rng(0).uniform(0, 3, 4000)),
        np.array([0, 0.5, 1, 2, 2.5]),
    )
    assert np.exp(np.interp(times, curve.x, curve.y)) == pytest.approx(1 - times / 3, abs=0.02)
    assert curve.y[0] == 0
    assert (np.diff(curve.y) <= 0).all()
    assert curve.y[-1] >= -np.log(4001)


def test_without_onsets_a_confirmation_changes_nothing():
    assert (
        fit_variant(
            replace(SKEWED, onsets=np.full(150, np.nan)), "auto"
        ).onset_distribution.compute_log_ratio(2)
        == 0
    )


def test_a_tiny_cohort_gets_a_prior_without_age():
    small_cohort = SKEWED.take((np.cumsum(SKEWED.outcomes) <= 8) | (SKEWED.outcomes == 0))
    assert fit_variant(small_cohort, "auto").parameters.prior[1] == 0
    assert fit_variant(small_cohort, "linear").parameters.prior[1] != 0


def test_the_card_holds_no_subjects_exact_age(model):
    assert model.age_range == (np.floor(SKEWED.ages.min()), np.ceil(SKEWED.ages.max()))
