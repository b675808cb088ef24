import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.mixed_model.evidence import Discriminant
from tests.support import dense, generated

AGE = 71.5


@st.composite
def draw_patient(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    markers = draw(st.integers(1, 5))
    model = generated.generate_discriminant(
        rng, markers, quadratic=draw(st.booleans()), singular=draw(st.booleans())
    )
    model.clock = draw(st.sampled_from([None, dense.CLOCK]))
    taken = generated.generate_tests(rng, draw(st.integers(0, 25)), markers)
    values = generated.draw_values(rng, model, draw(st.integers(0, 1)), AGE, taken)
    return model, taken, values, generated.generate_tests(rng, 5, markers, start=2.5)


@given(draw_patient())
def test_evidence_and_predictions_match_the_dense_reference(patient):
    model, taken, values, candidates = patient
    distribution = model.condition_on_results(AGE, taken, values, candidates)
    assert distribution.log_ratio == pytest.approx(
        dense.compute_log_ratio(model, AGE, taken, values), abs=1e-9
    )
    assert distribution.candidates is candidates, "Delays and dates are in years, whatever the clock."
    distances = []
    for z in (0, 1):
        mean, covariance = dense.compute_conditional_distribution(model, z, AGE, taken, values, candidates)
        assert_allclose(distribution.means[z], mean, atol=1e-9)
        assert_allclose(distribution.compute_covariance(z), covariance, atol=1e-9)
        assert_allclose(distribution.sd[z] ** 2, covariance.diagonal(), atol=1e-9)
        mean, covariance = dense.compute_joint_distribution(model, z, AGE, *taken)
        assert_allclose(model.compute_means(AGE, taken)[z], mean, atol=1e-9)
        assert_allclose(model.compute_variances(taken)[z], covariance.diagonal(), atol=1e-9)
        distances.append((values - mean) @ np.linalg.solve(covariance, values - mean))
    assert distribution.misfit == pytest.approx(min(distances), abs=1e-8)


@given(draw_patient())
def test_each_innovation_is_the_change_in_evidence_from_one_more_result(patient):
    model, taken, values, _ = patient
    running = [
        dense.compute_log_ratio(model, AGE, taken.take(slice(n)), values[:n]) for n in range(len(values) + 1)
    ]
    assert_allclose(model.compute_innovations(AGE, taken, values)[1], np.diff(running), atol=1e-8)


@pytest.mark.parametrize("quadratic", [False, True])
def test_a_long_record_is_explained_as_a_short_one_is(quadratic):
    rng = np.random.default_rng(2)
    model, taken = (
        generated.generate_discriminant(rng, 4, quadratic),
        generated.build_visit_grid(np.linspace(0, 3, 40)),
    )
    values = generated.draw_values(rng, model, 1, AGE, taken)
    running = [
        model.condition_on_results(AGE, taken.take(slice(n)), values[:n]).log_ratio for n in range(161)
    ]
    assert_allclose(model.compute_innovations(AGE, taken, values)[1], np.diff(running), atol=1e-8)


def test_tempering_scales_the_evidence_and_the_discriminability():
    rng = np.random.default_rng(0)
    model, taken, candidates = (
        generated.generate_discriminant(rng),
        generated.build_visit_grid([0, 1]),
        generated.build_visit_grid([2]),
    )
    model.clock = dense.CLOCK
    values = generated.draw_values(rng, model, 1, AGE, taken)
    full, tempered = (
        variant.condition_on_results(AGE, taken, values, candidates)
        for variant in (model, model.apply_tempering(0.6))
    )
    assert tempered.log_ratio == pytest.approx(0.6 * full.log_ratio)
    assert_allclose(tempered.discriminability, 0.6 * full.discriminability)


@pytest.mark.parametrize("quadratic", [False, True])
def test_markers_a_million_times_apart_in_scale_give_the_same_evidence(quadratic):
    rng = np.random.default_rng(1)
    model, taken = (
        generated.generate_discriminant(rng, 2, quadratic),
        generated.build_visit_grid([0, 1, 2], 2),
    )
    values, scale = generated.draw_values(rng, model, 0, AGE, taken), np.array([1e-6, 1e6])
    scaled = Discriminant(
        model.effects * scale[:, None], model.random_factor * scale.repeat(2)[:, None], model.noise_sd * scale
    )
    expected = model.condition_on_results(AGE, taken, values).log_ratio
    assert scaled.condition_on_results(AGE, taken, values * scale[taken.markers]).log_ratio == pytest.approx(
        expected
    )


def build_one_marker_model():
    """Level 0 if stable and 2 if a converter, with a level variance and a noise variance of 1."""
    return Discriminant(np.array([[[0.0, 0, 0]], [[2.0, 0, 0]]]), np.array([[1.0], [0.0]]), np.ones((2, 1)))


ONE_TEST = MarkerTimes(np.array([0]), np.array([0.0]))


def test_misprint_s1_a_high_result_raises_the_next_prediction():
    assert_allclose(
        build_one_marker_model().condition_on_results(AGE, ONE_TEST, np.array([4.0]), ONE_TEST).means,
        [[2.0], [3.0]],
    )


@pytest.mark.parametrize(("value", "log_ratio"), [(2.0, 1.0), (0.0, -1.0)])
def test_misprint_s4_a_result_like_a_converters_counts_toward_conversion(value, log_ratio):
    assert build_one_marker_model().condition_on_results(
        AGE, ONE_TEST, np.array([value])
    ).log_ratio == pytest.approx(log_ratio)


def test_misprint_s13_a_result_midway_between_the_classes_is_no_evidence():
    assert build_one_marker_model().condition_on_results(
        AGE, ONE_TEST, np.array([1.0])
    ).log_ratio == pytest.approx(0)


def test_misprint_s18_noise_is_given_as_a_standard_deviation():
    model = Discriminant(build_one_marker_model().effects, np.zeros((2, 1)), np.full((2, 1), 3.0))
    assert model.condition_on_results(AGE, ONE_TEST, np.array([0.0]), ONE_TEST).compute_covariance(
        0
    ) == pytest.approx(9)
