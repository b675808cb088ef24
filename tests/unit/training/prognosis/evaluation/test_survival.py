from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nextmarker_training.prognosis.evaluation.survival import (
    COMPARISONS,
    GROUPS,
    INTERACTION,
    compute_survival,
)

EVIDENCE = Path(__file__).with_name("evidence")
R_LABELS = dict(
    zip(
        [*COMPARISONS, INTERACTION],
        ["easy", "uncertain", "called_stable", "called_converter", "interaction"],
        strict=True,
    )
)


@pytest.mark.parametrize("sample", ["even", "lopsided"])
def test_every_statistic_matches_r(sample):
    lines = (line.split() for line in (EVIDENCE / "survival.txt").read_text().splitlines()[1:])
    expected = {name.removeprefix(f"{sample}."): list(map(float, numbers)) for name, *numbers in lines}
    cases = pd.read_csv(EVIDENCE / "cases.csv").query("sample == @sample")
    actual = compute_survival(
        cases.time.to_numpy(), *(cases[name].to_numpy(bool) for name in ("event", "uncertain", "called"))
    )

    for group in GROUPS:
        key = f"{group.uncertain:d}.{group.called_converter:d}"
        assert actual.curves[group].times[1:-1] == pytest.approx(expected[f"times.{key}"])
        assert actual.curves[group].shares[1:-1] == pytest.approx(expected[f"shares.{key}"])
    for name in COMPARISONS:
        assert list(actual.log_ranks[name]) == pytest.approx(expected[f"log_rank.{R_LABELS[name]}"], rel=1e-6)
    for name, label in R_LABELS.items():
        assert list(actual.hazard_ratios[name]) == pytest.approx(expected[f"hazard_ratio.{label}"], rel=1e-6)


@pytest.mark.parametrize(
    ("last_group", "has_hazard_ratios"),
    [
        ([(1, True), (3, True)], True),
        ([(1, False), (3, False)], False),  # No event.
        ([(0.1, True), (0.2, True)], False),  # All gone before any other group's first event.
        ([(9, True)], False),  # Its one event comes after everyone else has left.
        ([], False),
    ],
)
def test_an_infinite_hazard_ratio_is_not_reported(last_group, has_hazard_ratios):
    default_cases = [(1, True), (2, True), (4, False)]
    rows = [(*case, *group) for group in GROUPS for case in (last_group if all(group) else default_cases)]
    times, *flags = zip(*rows, strict=True)
    actual = compute_survival(np.array(times, float), *map(np.array, flags))
    assert bool(actual.hazard_ratios) == has_hazard_ratios
    assert next(iter(actual.log_ranks.values())).chi_square == pytest.approx(0)


@pytest.mark.filterwarnings("error")
def test_tiny_samples_give_finite_statistics_or_none():
    rng = np.random.default_rng(0)
    for size in rng.integers(2, 30, 60):
        actual = compute_survival(
            rng.integers(1, 6, size) / 2, *(rng.random((3, size)) < [[0.7], [0.5], [0.5]])
        )
        assert np.isfinite([*actual.log_ranks.values()]).all()
        assert all(0 < ratio.lower < ratio.upper < 1e4 for ratio in actual.hazard_ratios.values())
