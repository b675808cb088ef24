"""What real cohorts hold, through the command that users run."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from benchmarks.studies.populations import Population, build_plain_table
from nextmarker import artifacts
from nextmarker_store.store import Store
from nextmarker_training.cli import main
from nextmarker_training.prognosis.estimation.sample import MAX_MARKERS

TABLE = build_plain_table(Population(subjects=90, informative=3).simulate_cohort(seed=5)).astype(
    {"subject": int}
)
IS_M0 = TABLE.marker == "m0"
NOISE = np.random.default_rng(0).normal(size=len(TABLE))
FIRST_CONVERTER = TABLE.subject[TABLE.outcome == 1].min()


def replace_m0_values(values):
    return TABLE.assign(value=TABLE.value.mask(IS_M0, values))


@pytest.fixture
def fit(tmp_path):
    def run_fit(table, variant, *options):
        table.to_csv(tmp_path / "cohort.csv", index=False)
        arguments = [
            "fit",
            tmp_path / "cohort.csv",
            "--name",
            "m",
            "--variant",
            variant,
            "--store",
            store.root,
            *options,
        ]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        return result, artifacts.find_artifact(store, "m").model if store.list_names() else None

    store = Store(tmp_path / "store")
    return run_fit


ACCEPTED_CASES = {
    "half the results missed": (TABLE[NOISE > 0], ""),
    "many with one result": (TABLE[(TABLE.subject % 3 == 0) | ~TABLE.subject.duplicated()], ""),
    "many without a marker": (TABLE[~IS_M0 | (TABLE.subject % 3 == 0)], ""),
    "a marker never repeated": (TABLE[~IS_M0 | (TABLE.time == 0)], "m0 that change over time"),
    "a marker once, at any time": (
        TABLE.sample(frac=1, random_state=0).loc[
            lambda t: (t.marker != "m0") | ~t.duplicated(["subject", "marker"])
        ],
        "m0 that change",
    ),
    "no marker repeated": (TABLE[TABLE.time == 0], "m2 that change over time"),
    "a genotype copied to each visit": (replace_m0_values(TABLE.subject % 3), "m0 that change over time"),
    "repeats in one class": (TABLE[~IS_M0 | (TABLE.time == 0) | (TABLE.outcome == 0)], "share its slope"),
    "repeats in one subject": (TABLE[~IS_M0 | (TABLE.time == 0) | (TABLE.subject == 1)], "share its slope"),
    "two visits at the same times": (
        TABLE.assign(time=TABLE.time.round(0))[(TABLE.time == 0) | TABLE.time.between(0.8, 1.2)],
        "leave some variances open",
    ),
    "markers that never meet": (
        TABLE[(TABLE.marker == "m2") | ((TABLE.subject % 2 == 0) == IS_M0)],
        "leave some variances open",
    ),
    "one converter with a marker": (
        TABLE[~IS_M0 | (TABLE.outcome == 0) | (TABLE.subject == FIRST_CONVERTER)],
        "only 1 of the subjects",
    ),
    "one age": (TABLE.assign(age=70), "of one age"),
    "a marker that is yes or no": (
        replace_m0_values(TABLE.value > TABLE.value[IS_M0].median()).astype({"value": float}),
        "",
    ),
    "a slip of the decimal point": (
        replace_m0_values(TABLE.value * np.where(TABLE.index == TABLE.index[IS_M0][7], 1e3, 1)),
        "",
    ),
    "twelve subjects": (TABLE[TABLE.groupby("outcome").subject.rank(method="dense") <= 6], "rest on only"),
}


@pytest.mark.parametrize("variant", ["linear", "quadratic", "auto"])
@pytest.mark.parametrize("case", ACCEPTED_CASES)
def test_is_fitted(fit, case, variant):
    table, note = ACCEPTED_CASES[case]
    if (case, variant) == ("repeats in one subject", "auto"):
        note = "m0 that change over time"
    result, model = fit(table, variant)
    assert result.exit_code == 0, result.output
    assert note in " ".join(model.card.notes)
    assert ("m0" in model.unrepeated) == ("that change" in note)
    assert all(np.linalg.eigvalsh(block).min() > -1e-9 * block.max() for block in model.covariances)


REJECTED_CASES = {
    "no converter": (TABLE.assign(outcome=0), "converter"),
    "no stable subject": (TABLE.assign(outcome=1), "stable"),
    "one converter": (TABLE[(TABLE.outcome == 0) | (TABLE.subject == FIRST_CONVERTER)], "only one converter"),
    "a marker twice, in two units": (
        pd.concat([TABLE, TABLE[IS_M0][5:].assign(marker="m3", value=lambda t: (4.5 * t.value).round(2))]),
        "'m3' repeats the results of 'm0'",
    ),
    "a constant marker": (replace_m0_values(0.1), "'m0' is constant"),
    "a marker in one class": (
        TABLE[~IS_M0 | (TABLE.outcome == 1)],
        "No stable subject has a result of the marker 'm0'",
    ),
    "the outcome as a marker": (replace_m0_values(TABLE.outcome), "'m0' has no noise"),
    "current age as a marker": (replace_m0_values(TABLE.age + TABLE.time), "'m0' has no noise"),
    "age tells the classes apart": (
        TABLE.assign(age=60 + 20 * TABLE.outcome + TABLE.subject / 10),
        "linear-constant",
    ),
    "too many markers": (
        TABLE.assign(marker=TABLE.marker + (TABLE.subject % 7).astype(str)),
        f"at most {MAX_MARKERS}",
    ),
}


@pytest.mark.parametrize("variant", ["linear", "auto"])
@pytest.mark.parametrize("case", REJECTED_CASES)
def test_rejection_names_the_cause(fit, case, variant):
    table, expected_text = REJECTED_CASES[case]
    result, model = fit(table, variant)
    assert (result.exit_code, result.stdout, model) == (2, "", None)
    assert expected_text in result.stderr
    assert "cohort.csv" in result.stderr


def test_marker_constant_in_one_class_is_rejected_only_by_quadratic(fit):
    table = replace_m0_values(TABLE.value * TABLE.outcome)
    assert "'m0' has no noise in one class" in fit(table, "quadratic")[0].stderr
    assert fit(table, "linear")[0].exit_code == 0


def test_a_slope_variance_of_zero(fit):
    # Noise from which each subject's own line is taken out leaves the slopes no spread at all.
    rows = TABLE[IS_M0].assign(noise=NOISE[IS_M0])
    lag = rows.time - rows.groupby("subject").time.transform("mean")
    sums = pd.DataFrame({"xy": lag * rows.noise, "xx": lag**2}).groupby(rows.subject).transform("sum")
    values = rows.subject % 7 + rows.outcome + rows.noise - lag * (sums.xy / sums.xx).fillna(0)
    _, model = fit(rows.assign(value=values).drop(columns="noise"), "linear")
    level_sd, slope_sd = np.linalg.norm(model.parameters.random_factor, axis=1)
    assert slope_sd < 0.01 * level_sd
    assert model.card.details["covariance_rank"] == 1


@pytest.mark.parametrize("variant", ["linear", "quadratic", "auto"])
def test_the_markers_units_change_nothing(fit, variant):
    units = {"m0": 1e-6, "m1": 1.0, "m2": 1e6}
    replay_values = []
    for scales in (dict.fromkeys(units, 1.0), units):
        _, model = fit(TABLE.assign(value=(TABLE.value + 100) * TABLE.marker.map(scales)), variant)
        values = np.array([101.0, 99.5, 130]) * list(scales.values())
        replay_values.append(
            model.compute_replay_values(
                {"age": 70, "markers": [0, 1, 2], "times": [0, 1, 2], "values": values}
            )
        )
    assert replay_values[1] == pytest.approx(replay_values[0], abs=1e-4)


def test_summary_matches_json(fit):
    summary, model = fit(TABLE.replace({"m0": "[bold]x"}), "linear")
    answer = json.loads(fit(TABLE, "linear", "--json")[0].stdout)
    assert (answer["name"], answer["subjects"], answer["measurements"]) == ("m", 90, len(TABLE))
    assert answer["version"].startswith("2-")
    assert answer["fit_seconds"] > 0
    slope, error = model.parameters.effects[1][0][2], model.uncertainty.effects[11][11] ** 0.5
    for expected_text in (
        f"{answer['reml_log_likelihood']:.3f}",
        f"{slope:.4g} ({error:.2g})",
        "[bold]x",
        "Converged",
    ):
        assert expected_text in summary.stdout


def test_notes_go_to_standard_error(fit):
    result, model = fit(TABLE, "auto")
    assert result.stderr.splitlines() == [f"Note: {note}" for note in model.notes] != []
    assert "Note:" not in result.stdout


@pytest.mark.parametrize(
    ("study", "onset", "decide_by"),
    [
        ("horizon = 3", None, 2),
        ("horizon = 3\nschedule.decide_by = 1.25", 1.5, 1.25),
        ("", 1.5, 1.5),
        ("", None, TABLE.groupby("subject").time.max().median()),
    ],
)
def test_decide_by_default(fit, tmp_path, study, onset, decide_by):
    (tmp_path / "study.toml").write_text(study)
    table = TABLE.assign(onset=TABLE.outcome.map({1: onset}))
    _, model = fit(table, "linear", "--study", tmp_path / "study.toml")
    assert model.schedule.decide_by == pytest.approx(decide_by)
    assert any("No horizon" in note for note in model.card.notes) == (not study)
