"""Random models, and patients drawn from them."""

import numpy as np

from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.decision.costs import DecisionCosts
from nextmarker.stats.mixed_model.evidence import Discriminant


def generate_discriminant(rng, markers=4, quadratic=False, singular=False):
    """With the classes about as far apart as in a memory clinic."""
    stable = rng.normal(size=(markers, 3)) * [3, 0.02, 0.1]
    converter = stable + rng.uniform(0.2, 1, (markers, 3)) * [1, 0, 0.5] * rng.choice([-1, 1], (markers, 1))
    converter += rng.normal(size=(markers, 1)) * [-0.007 * 72, 0.007, 0]
    factor = np.eye(2 * markers) + 0.25 * rng.normal(size=(2 * markers, 2 * markers))
    factor *= np.tile([0.7, 0.2], markers)[:, None]
    if singular:
        factor[1] = 0
        factor = factor[:, :-1]
    noise = np.tile(rng.uniform(0.2, 1, markers), (2, 1))
    if quadratic:
        noise[1] *= rng.uniform(0.6, 1.8, markers)
    return Discriminant(np.array([stable, converter]), factor, noise)


def generate_decision_costs(rng, markers=4):
    prices = rng.uniform(0.5, 4, markers) * rng.choice([0.25, 1, 1, 2])
    return DecisionCosts(
        100.0, float(rng.choice([50, 100, 100, 300])), float(rng.choice([0, 2, 2, 6])), prices
    )


def generate_tests(rng, count, markers=4, start=0.0):
    return MarkerTimes(rng.integers(0, markers, count), np.sort(start + rng.integers(0, 6, count) / 2))


def build_visit_grid(times, markers=4):
    return MarkerTimes(np.tile(np.arange(markers), len(times)), np.repeat(np.array(times, float), markers))


def draw_values(rng, model, z, age, tests):
    effects = model.random_factor @ rng.normal(size=model.random_factor.shape[1])
    subject_effects = effects[2 * tests.markers] + effects[2 * tests.markers + 1] * tests.times
    return (
        model.compute_means(age, tests)[z]
        + subject_effects
        + model.noise_sd[z, tests.markers] * rng.normal(size=len(subject_effects))
    )
