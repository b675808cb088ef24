import numpy as np
import pytest

from benchmarks.studies.tables import compute_differential_metrics, evaluate_dermatology
from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.differential.diagnosis import diagnose_patient
from nextmarker.stats.pcc import ClassRanking
from nextmarker_training.demo.tables import simulate_differential_table
from nextmarker_training.differential import evaluation
from nextmarker_training.differential.fit import fit_differential
from nextmarker_training.differential.pcc_estimation import fit_surface
from nextmarker_training.study.tabular import DifferentialStudy
from nextmarker_training.tabular.reading import read_labelled
from tests.support.models import load_bundled_model
from tests.support.samples import get_sample_path
from tests.support.tables import build_dataset


def test_the_map_recovers_a_known_probability_that_no_logistic_curve_could():
    random = np.random.default_rng(0)
    top, gap = random.uniform(0.5, 1, 8000), random.uniform(0, 0.5, 8000)
    truth = 0.55 + 0.35 * np.sin(4 * np.pi * gap)
    ranked, weights, splits = ClassRanking(None, None, top, gap), np.ones(8000), [np.arange(8000) % 5]
    surface, narrow = fit_surface(ranked, random.random(8000) < truth, weights, 0.5, splits)
    _, wide = fit_surface(ranked, random.random(8000) < 0.7, weights, 0.5, splits)
    assert np.abs(surface.interpolate_pcc(top, gap) - truth).mean() < 0.04
    assert wide > narrow


def test_pcc_weighs_classes_equally():
    """The rare class is the harder, so that plain accuracy would be well above the balanced one."""
    random = np.random.default_rng(1)
    labels = np.repeat([0, 1], [2700, 300])
    marker = (random.random(3000) < np.where(labels, 0.4, 0.05)).astype(float)
    model = fit_differential(build_dataset(marker[:, None], labels), DifferentialStudy())
    assert model.classify_rows(model.compute_cells(np.array([[0.0], [1.0]]))).pcc == pytest.approx(
        [0.95 / (0.95 + 0.6), 0.4 / (0.4 + 0.05)], abs=0.04
    )


@pytest.mark.parametrize("feature_count", [1, 2, 4, 7, 13])
def test_pcc_is_calibrated_for_any_feature_count(feature_count):
    model, table = load_bundled_model("demo-differential"), simulate_differential_table(3000, seed=7)
    table = table.groupby("diagnosis").head(250).astype(object)
    truth = table.pop("diagnosis").map(model.classes.index).to_numpy()
    rows = np.array(
        [model.encode_features(row) for row in table.where(table.notna(), None).to_dict("records")]
    )
    rows[np.random.default_rng(feature_count).random(rows.shape).argsort(1) >= feature_count] = np.nan
    classification = model.classify_rows(model.compute_cells(rows))
    is_correct, confident = classification.ranked.leader == truth, classification.pcc >= 0.8
    assert classification.pcc.mean() == pytest.approx(is_correct.mean(), abs=0.06)
    assert confident.sum() < 20 or is_correct[confident].mean() > 0.78


def test_a_test_is_advised_only_if_a_result_could_reach_the_cut_off():
    model, advised = load_bundled_model("demo-differential"), set()
    table = (
        simulate_differential_table(60, seed=3)
        .drop(columns=["diagnosis", "abeta42", "ptau", "total_tau"])
        .dropna()
    )
    for features in table.to_dict("records"):
        answer = diagnose_patient(model, FeatureRequest(model="m", features=features))
        (test,) = answer["tests"]
        for side in ("positive", "negative"):
            result = getattr(model.tests["lumbar_puncture"], side)
            after = diagnose_patient(model, FeatureRequest(model="m", features=features | result))
            assert test[side] == {"diagnosis": after["diagnosis"], "pcc": pytest.approx(after["pcc"])}
            assert after["tests"][0]["done"]
            assert not after["tests"][0]["advised"]
        assert test["advised"] == (
            answer["pcc"] < 0.8 <= max(test["positive"]["pcc"], test["negative"]["pcc"])
        )
        advised.add(test["advised"])
    assert advised == {True, False}


def test_cross_validation_gives_chance_accuracy_on_noise():
    dataset = build_dataset(np.random.default_rng(2).normal(size=(150, 30)), np.arange(150) % 3)
    metrics = evaluation.cross_validate(dataset, DifferentialStudy(), 0)["all"].compute_metrics()
    assert metrics["balanced_accuracy"] < 0.43
    assert metrics["confident"] < 0.05


def test_dermatology():
    all_columns, clinical, selective = evaluate_dermatology(
        get_sample_path("dermatology.csv"), seeds=[0]
    ).values()
    assert all_columns.loc["all", "balanced_accuracy"] >= 0.96
    assert clinical.loc["all", "calibration_error"] <= 0.05
    assert clinical.loc["all", "brier"] <= 0.115
    assert selective.loc["advised", "tested"] < 0.5
    assert selective.loc["advised", "confident"] > 0.9


def test_neuropsychology():
    study = DifferentialStudy()
    dataset = read_labelled(get_sample_path("neuropsychology.csv"), "group", (), study)
    assert compute_differential_metrics(dataset, study, [0]).loc["all", "balanced_accuracy"] > 0.7
