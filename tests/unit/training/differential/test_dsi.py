"""The index against a direct, unoptimized implementation of its definition."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.differential.diagnosis import diagnose_patient
from nextmarker.clinical.differential.model import FeatureGroup
from nextmarker_training.differential.fit import fit_differential
from nextmarker_training.study.tabular import DifferentialStudy
from tests.support.tables import build_dataset


def compute_youden_index(cases, controls):
    return max(np.mean(cases >= cut) + np.mean(controls < cut) - 1 for cut in [*cases, *controls])


def compute_reference_fitness(value, cases, controls, categorical):
    """Fitness and relevance."""
    cases, controls = cases[~np.isnan(cases)], controls[~np.isnan(controls)]
    if min(len(cases), len(controls)) < 3:
        return np.nan, 0
    if categorical:

        def compute_odds(code):
            case_rate, control_rate = np.mean(cases == code), np.mean(controls == code)
            return (
                np.nan
                if np.isnan(code)
                else round(case_rate / (case_rate + control_rate), 9)
                if case_rate + control_rate
                else 0.5
            )

        value, cases, controls = (
            compute_odds(value),
            *(np.array(list(map(compute_odds, side))) for side in (cases, controls)),
        )
    up, down = (round(compute_youden_index(sign * cases, sign * controls), 9) for sign in (1, -1))
    if down > up or (down == up and np.sign(cases[:, None] - controls).sum() < 0):
        value, cases, controls = -value, -cases, -controls
    false_negative_rate = np.mean(cases < value) + np.mean(cases == value) / 2
    false_positive_rate = np.mean(controls > value) + np.mean(controls == value) / 2
    return np.nan if np.isnan(value) else false_negative_rate / (
        false_negative_rate + false_positive_rate
    ) if false_negative_rate + false_positive_rate else 0.5, max(up, down)


def compute_reference_index(row, cases, controls, tree):
    """`tree` is nested lists of columns, of which column 0 is a category."""
    members = []
    for member in tree:
        if isinstance(member, int):
            members.append(
                compute_reference_fitness(row[member], cases[:, member], controls[:, member], member == 0)
            )
        else:
            group_scores = [
                np.array([compute_reference_index(r, cases, controls, member) for r in s])
                for s in (cases, controls)
            ]
            group_scores = [scores[~np.isnan(scores)].round(9) for scores in group_scores]
            relevance = compute_youden_index(*group_scores) if min(map(len, group_scores)) >= 3 else 0
            members.append((compute_reference_index(row, cases, controls, member), relevance))
    observed = [(fitness, weight) for fitness, weight in members if not np.isnan(fitness) and weight > 1e-9]
    return sum(f * w for f, w in observed) / sum(w for _, w in observed) if observed else np.nan


def simulate_dataset(seed, classes=3, class_size=8):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), class_size)
    rows = random.normal(size=(classes, 5))[labels] + random.normal(size=(len(labels), 5))
    rows[:, 0], rows[:, 1] = rows[:, 0].round() % 3, rows[:, 1].round()
    return build_dataset(np.where(random.random(rows.shape) < 0.1, np.nan, rows), labels, categorical=[0])


def bin_rows(model, rows):
    """Replaces each number by the count of cut points below it, with a tie as a half."""
    binned = rows.copy()
    for index, histogram in enumerate(model.histograms):
        if histogram.cuts is not None:
            signs = np.sign(rows[:, index, None] - [-np.inf, *histogram.cuts])
            binned[:, index] = (signs + 1).sum(axis=1) / 2
    return binned


NESTED = {"outer": FeatureGroup(features=("x0",), groups={"inner": FeatureGroup(features=("x1", "x2"))})}


@pytest.mark.parametrize(("groups", "tree"), [({}, [0, 1, 2, 3, 4]), (NESTED, [[0, [1, 2]], 3, 4])])
@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 3), (2, 4)])
def test_scores_follow_the_definition(groups, tree, seed, classes):
    dataset = simulate_dataset(seed, classes)
    model = fit_differential(dataset, DifferentialStudy(groups=groups))
    rows = np.vstack([dataset.rows[0], simulate_dataset(seed + 10).rows[0], [np.nan, 0.5, 99, -99, np.nan]])
    all_scores, training = (
        model.classify_rows(model.compute_cells(rows)).scores,
        bin_rows(model, dataset.rows),
    )
    for row, scores in zip(bin_rows(model, rows), all_scores, strict=True):
        expected = np.zeros(classes)
        for a, b in itertools.combinations(range(classes), 2):
            pair = compute_reference_index(row, *(training[dataset.outcome == c] for c in (a, b)), tree)
            expected[[a, b]] += np.nan_to_num([pair, 1 - pair], nan=0.5) / (classes - 1)
        assert scores == pytest.approx(expected)


@pytest.mark.parametrize("class_size", [8, 400])
def test_no_stored_bin_gives_the_class_of_one_person(class_size):
    dataset = simulate_dataset(0, 2, class_size)
    model = fit_differential(dataset, DifferentialStudy())
    for histogram, values in zip(model.histograms[1:], dataset.rows.T[1:], strict=True):
        sizes = np.sum(histogram.counts, axis=0)
        assert sizes[sizes > 0].min() >= 5
        assert not np.isin(histogram.cuts, values).any()


def test_a_feature_with_one_bin_gives_no_evidence():
    labels = np.repeat([0, 1], 10)
    model = fit_differential(
        build_dataset(np.c_[labels, np.arange(20) < 2] * 1.0, labels), DifferentialStudy()
    )
    assert model.histograms[1].cuts == []
    answer = diagnose_patient(model, FeatureRequest(model="m", features={"x1": 1}))
    assert answer["diagnosis"] is None


def test_binning_a_large_cohort_changes_fitness_little():
    labels = np.repeat([0, 1], 400)
    values = np.random.default_rng(0).normal(-1.0 * labels)
    model = fit_differential(build_dataset(values[:, None], labels), DifferentialStudy())
    test_values = np.linspace(-3, 2, 11)
    exact = [
        compute_reference_fitness(test_value, values[:400], values[400:], False)[0]
        for test_value in test_values
    ]
    assert len(model.histograms[0].cuts) == 99
    assert model.classify_rows(model.compute_cells(test_values[:, None])).scores[:, 0] == pytest.approx(
        exact, abs=0.01
    )


@pytest.fixture(scope="module")
def model():
    return fit_differential(simulate_dataset(3), DifferentialStudy(groups=NESTED))


def test_the_tree_has_scores_for_the_leading_classes_only():
    model = fit_differential(simulate_dataset(4, classes=8), DifferentialStudy(groups=NESTED))
    default, complete = (
        diagnose_patient(model, FeatureRequest(model="m", features={"x1": 1, "x3": 0.5}, **fields))
        for fields in ({}, {"tree_classes": 8})
    )
    leading_classes = sorted(default["scores"], key=default["scores"].get)[2:]
    assert len(complete["tree"][0]["scores"]) == 8
    assert default["tree"][0]["scores"] == {
        name: complete["tree"][0]["scores"][name] for name in leading_classes
    }


@given(st.dictionaries(st.sampled_from(["x1", "x2", "x3", "x4"]), st.floats(-1e15, 1e15), min_size=1))
def test_the_tree_accounts_for_the_diagnosis(model, features):
    answer = diagnose_patient(model, FeatureRequest(model="m", features=features))
    assert np.mean(list(answer["scores"].values())) == pytest.approx(0.5)
    assert 0 < answer["pcc"] < 1
    outer = answer["tree"][0]
    observed_leaves = [leaf for leaf in outer["children"][0]["children"] if leaf["fitness"] is not None]
    if observed_leaves:
        weights, fitness = ([leaf[key] for leaf in observed_leaves] for key in ("relevance", "fitness"))
        assert outer["fitness"] == pytest.approx(np.average(fitness, weights=weights))
    else:
        assert outer["scores"] is None
