import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.studies.calibration import ALL, BASELINE, compute_log_odds_by_stage
from nextmarker_training.cli import main
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.demo.bundle import fit_demo_models
from nextmarker_training.demo.cohort import write_demo
from tests.support.models import load_bundled_model


def test_the_bundled_models_are_what_the_command_makes():
    for name, model in fit_demo_models():
        stored = load_bundled_model(name)
        assert stored.card.synthetic
        assert (stored.markers, stored.card.notes) == (model.markers, model.card.notes)
        if stored.onset_source != "cohort":  # Release 0.1.0 stored the onset curve only for auto.
            model = model.model_copy(update={"onset": None})
        for inputs in stored.generate_replay_inputs():
            assert model.compute_replay_values(inputs) == pytest.approx(
                stored.compute_replay_values(inputs), abs=1e-3
            )


def test_the_demo_is_as_hard_as_intended(tmp_path):
    new, _ = load_cohort(*write_demo(tmp_path, 3000, seed=1))
    accuracy = ((compute_log_odds_by_stage(load_bundled_model("demo-linear"), new) > 0) == new.outcomes).mean(
        axis=1
    )
    assert 0.70 < accuracy[BASELINE] < 0.80
    assert accuracy[ALL] == pytest.approx(0.89, abs=0.02)
    assert new.outcomes.mean() == pytest.approx(0.4, abs=0.03)
    assert np.array_equal(new.onsets <= 3, new.outcomes == 1)


def test_simulate_repeats_itself_and_overwrites_nothing_else(tmp_path):
    def run_simulate(seed):
        return CliRunner().invoke(
            main, ["simulate", "--out", str(tmp_path), "--subjects", "20", "--seed", seed]
        )

    assert run_simulate("1").exit_code == 0
    written = (tmp_path / "demo-cohort.csv").read_bytes()
    assert [run_simulate(seed).exit_code for seed in "12"] == [0, 2]
    assert (tmp_path / "demo-cohort.csv").read_bytes() == written
