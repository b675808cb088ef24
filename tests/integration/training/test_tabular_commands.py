import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from nextmarker import artifacts
from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.screening import screen_patient
from nextmarker.errors import InputError
from nextmarker_store.store import BUNDLED, Store
from nextmarker_training.cli import main
from nextmarker_training.demo.tables import simulate_differential_table, simulate_screening_table
from nextmarker_training.io.table import read_table
from nextmarker_training.study.tabular import StudyFeature, TableStudy
from nextmarker_training.tabular.reading import parse_feature_values, read_labelled
from tests.support.models import load_bundled_model

CLINIC = (
    simulate_differential_table(120, seed=1)
    .replace(["E2/E2", "E2/E4"], "E2/E3")
    .sort_values("diagnosis", kind="stable")
    .reset_index(drop=True)
)
VOLUNTEERS = simulate_screening_table(120, seed=1)
DIFFERENTIAL = "fit-differential t.csv --name m --label diagnosis"
SCREENING = "fit-screening t.csv --name m --budget 1 --target suvr"
STORE = "model_store/models"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")

    def run_command(command, table, study=None):
        table.to_csv("t.csv", index=False)
        (tmp_path / "s.toml").write_text(study or "")
        return CliRunner().invoke(main, command.split() + ["--study", "s.toml"] * bool(study))

    return run_command


def replace_cell(table, column, value):
    table = table.astype({column: object})
    table.loc[3, column] = value
    return table


TEST = '[tests.csf]\nfeatures = ["ptau"]\n'


@pytest.mark.parametrize(
    ("command", "table", "study", "expected_parts"),
    [
        (DIFFERENTIAL, replace_cell(CLINIC, "diagnosis", "DLB"), None, ["'DLB'", "too few", "row 5"]),
        (DIFFERENTIAL, CLINIC.assign(diagnosis="AD"), None, ["'diagnosis'", "has 1"]),
        (DIFFERENTIAL + "x", CLINIC, None, ["'diagnosisx'", "--label"]),
        (DIFFERENTIAL + " --ignore mmse,nope", CLINIC, None, ["'nope'", "--ignore"]),
        (DIFFERENTIAL, replace_cell(CLINIC, "mmse", "refused"), None, ["'mmse'", "row 5", "not a number"]),
        (
            DIFFERENTIAL,
            CLINIC.assign(hb=[f"{n / 10} g/dL" for n in range(120)]),
            None,
            ["'hb'", "has a unit"],
        ),
        (
            DIFFERENTIAL,
            CLINIC.assign(ef=[f"{40 + n % 20}%" for n in range(120)]),
            None,
            ["'ef'", "has a unit"],
        ),
        (DIFFERENTIAL, CLINIC.assign(subject=np.arange(120) // 2), None, ["'subject'", "one row per person"]),
        (DIFFERENTIAL, CLINIC[["diagnosis"]].assign(id=range(120)), None, ["has 0", "'id'"]),
        (DIFFERENTIAL, CLINIC, 'groups.g.features = ["mmes"]', ["groups.g", "mmes", "mean mmse"]),
        (DIFFERENTIAL, CLINIC, 'groups.g.features = ["npi"]\ngroups.h.features = ["npi"]', ["npi in both"]),
        (DIFFERENTIAL, CLINIC, "features.nope.unit = 'g'", ["'nope'", "[features]"]),
        (DIFFERENTIAL, CLINIC, "features.mmse.maximum = 20", ["'mmse'", "at most 20"]),
        (DIFFERENTIAL, CLINIC, TEST + "positive = {npi = 1}", ["tests.csf.positive"]),
        (DIFFERENTIAL, CLINIC, TEST + "negative = {ptau = 'low'}", ["tests.csf.negative", "a number"]),
        (SCREENING, replace_cell(VOLUNTEERS, "suvr", "high"), None, ["'suvr'", "row 5", "not a number"]),
        (SCREENING.replace("suvr", "sex"), VOLUNTEERS, None, ["'sex'", "not a number"]),
        (
            SCREENING,
            replace_cell(VOLUNTEERS, "suvr", 115),
            "features.suvr.maximum = 4",
            ["row 5", "at most 4"],
        ),
        (SCREENING, VOLUNTEERS.head(20), None, ["'suvr'", "20 values"]),
        (SCREENING + " --increasing agee", VOLUNTEERS, None, ["--increasing", "agee"]),
        (SCREENING + " --decreasing sex", VOLUNTEERS, None, ["sex", "no order"]),
        (SCREENING + " --increasing age --decreasing AGE", VOLUNTEERS, None, ["age cannot be both"]),
        (SCREENING + " --threshold 115", VOLUNTEERS, None, ["--threshold 115", "one side"]),
        (SCREENING + " --threshold nan", VOLUNTEERS, None, ["--threshold nan"]),
    ],
)
def test_bad_input_is_named_and_stores_nothing(run, tmp_path, command, table, study, expected_parts):
    result = run(command, table, study)
    assert result.exit_code == 2
    assert [part for part in expected_parts if part not in result.stderr] == []
    assert not (tmp_path / STORE).exists()


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("header", "values", "is_kept"),
    [
        ("", range(120), False),
        ("n", range(120, 0, -1), False),
        ("n", RANDOM.permutation(120) + 5000, False),
        ("n", np.cumsum(RANDOM.integers(1, 10**5, 120)), False),
        ("StudyID", RANDOM.integers(10**9, size=120), False),
        ("who", [f"P{number}" for number in range(120)], False),
        ("volume", RANDOM.integers(10**6, 2 * 10**6, 120), True),
        ("age", np.sort(RANDOM.integers(50, 90, 120)), True),
        ("ratio", np.sort(RANDOM.random(120)), True),
        ("site_id", RANDOM.choice(["north", "south"], 120), True),
    ],
)
def test_a_column_that_only_identifies_rows_is_no_feature(tmp_path, header, values, is_kept):
    table = CLINIC.copy()
    table.insert(0, header, values)
    table.to_csv(tmp_path / "t.csv", index=False)
    dataset = read_labelled(tmp_path / "t.csv", "diagnosis", (), TableStudy())
    assert len(dataset.features) == 13 + is_kept
    assert any("numbers or names" in note for note in dataset.notes) != is_kept


def read_with_extra_column(tmp_path, values):
    CLINIC.assign(extra=values).to_csv(tmp_path / "t.csv", index=False)
    return read_labelled(tmp_path / "t.csv", "diagnosis", (), TableStudy())


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([f"{1 + n % 28}.03.1948" for n in range(120)], "it holds dates"),
        (["Roth"] * 30 + ["Roth's son called", "deaf", "lives in Thun"] + [""] * 87, "only once"),
    ],
)
def test_dates_and_remarks_stay_off_the_card(tmp_path, values, reason):
    dataset = read_with_extra_column(tmp_path, values)
    assert "extra" not in [feature.name for feature in dataset.features]
    assert reason in dataset.notes[0]


@pytest.mark.parametrize(
    ("values", "categories", "first"),
    [
        ([">1700"] * 80 + [*range(600, 640)], None, 1700),
        (["<5", ">5", "0"] * 40, ("0", "<5", ">5"), 1),
        (["e2/e2"] + ["e3/e3", "e3/e4"] * 59 + [""], ("e3/e3", "e3/e4", "other"), 2),
        (["3 months", "6 months"] * 60, ("3 months", "6 months"), 0),
        (["yes"] + ["no"] * 119, ("no", "yes"), 1),
        (
            ["mayor"] + ["Other"] * 2 + ["clerk", "farmer", "nurse"] * 39,
            ("clerk", "farmer", "nurse", "Other"),
            3,
        ),
    ],
)
def test_bounds_are_numbers_but_bands_are_categories_and_rare_ones_are_pooled(
    tmp_path, values, categories, first
):
    dataset = read_with_extra_column(tmp_path, values)
    assert (dataset.features[-1].categories, dataset.rows[0, -1]) == (categories, first)
    assert any("at that bound: 80." in note for note in dataset.notes) == (categories is None)


def test_rare_categories_stay_out_of_the_model_unless_asked_for(run, tmp_path):
    table = VOLUNTEERS.assign(job=["Mayor", "mayor"] + ["clerk", "nurse"] * 59)
    assert "'job' count as 'other'. People with one: 2, from row 2." in run(SCREENING, table).stderr
    assert not any("mayor" in path.read_text().lower() for path in (tmp_path / STORE).rglob("*.json"))
    model = artifacts.find_artifact(Store(tmp_path / STORE), "m").model
    assert model.encode_features({"job": "other"})[-1] == 2
    with pytest.raises(InputError, match=r"job must be one of: clerk, nurse, other\.$"):
        model.encode_features({"job": "mayor"})
    ranked = run("rank t.csv --model m", table)
    assert "Unlisted categories of 'job' count as 'other'. People with one: 2" in ranked.stderr
    assert ranked.stdout.lower().count("mayor") == 2
    column = read_table(table.replace("nurse", "RN"), ["job"]).get_column("job")
    with pytest.raises(InputError, match="'RN' is not one of clerk, nurse, other"):
        parse_feature_values(column, model.features[-1], [])
    # A model file from 0.1.0 names its pooled categories, so they are accepted at any frequency.
    released_feature = model.features[-1].model_copy(update={"pooled": ("rn",)})
    assert parse_feature_values(column, released_feature, [])[:4].tolist() == [2, 2, 0, 2]
    run(SCREENING, table, "features.job.categorical = true")
    assert read_stored_card(tmp_path)["features"][-1]["categories"] == ["clerk", "Mayor", "nurse"]


def test_a_studys_codes_for_a_missing_value_are_empty_cells(run, tmp_path):
    study = 'missing = [-999, "refused"]\nfeatures.Education.missing = 99'
    coded, empty = VOLUNTEERS.astype(object), VOLUNTEERS.astype(object)
    cells = [("suvr", -999), ("age", "-999.0"), ("sex", "Refused"), ("memory", "refused"), ("education", 99)]
    for row, (column, code) in enumerate(cells):
        coded.loc[row, column], empty.loc[row, column] = code, None
    coded.loc[9, "age"] = empty.loc[9, "age"] = 99
    ranks = []
    for table, study_file in ((empty, None), (coded, study)):
        notes = run(SCREENING, table, study_file).stderr
        ranks.append(pd.read_csv(io.StringIO(run("rank t.csv --model m", table, study_file).stdout)))
    assert "codes for a missing value: 5." in notes
    pd.testing.assert_frame_equal(*(ranked.iloc[:, :6] for ranked in ranks))
    assert -999 in set(ranks[1]["suvr"])


@pytest.mark.parametrize(
    ("first", "others", "is_rejected"),
    [
        (-999, (-3, 3), True),
        (99, (0, 30), True),
        (-9, (0, 30), True),
        (99, (60, 95), False),
        (-9, (-8, 8), False),
    ],
)
def test_an_undeclared_code_is_rejected(tmp_path, first, others, is_rejected):
    values = [first, *np.resize(np.linspace(*others, 12), 119)]
    if is_rejected:
        with pytest.raises(InputError, match=r"row 2, column 'extra'.*looks like a code"):
            read_with_extra_column(tmp_path, values)
    else:
        assert read_with_extra_column(tmp_path, values).rows[0, -1] == first


@pytest.mark.parametrize(
    ("values", "is_integer"), [([0, 1, 2], True), ([0, 1, 3], None), ([0, 0.5, 1], None)]
)
def test_a_column_of_counts_up_to_two_takes_whole_numbers_only(tmp_path, values, is_integer):
    assert read_with_extra_column(tmp_path, values * 40).features[-1].integer is is_integer


def test_a_repeated_column_is_pointed_out(tmp_path):
    assert "'extra' repeats 'mmse'" in read_with_extra_column(tmp_path, CLINIC["mmse"]).notes[0]


def test_the_study_file_names_the_target(run, tmp_path):
    run(SCREENING, VOLUNTEERS, 'features.SUVR = {label = "Amyloid load", unit = "SUVR"}')
    assert read_stored_card(tmp_path)["target"] == "Amyloid load (SUVR)"
    assert load_bundled_model("demo-screening").target == "Amyloid PET SUVR"


def test_codes_can_be_categories_and_unlabelled_rows_are_reported(tmp_path):
    replace_cell(CLINIC, "diagnosis", "NA").to_csv(tmp_path / "t.csv", index=False)
    study = TableStudy(features={"FAZEKAS": StudyFeature(categorical=True)})
    dataset = read_labelled(tmp_path / "t.csv", "Diagnosis", (), study)
    assert dataset.features[8].categories == ("0", "1", "2", "3")
    assert dataset.notes == ("Rows with no diagnosis were left out: 1, from row 5.",)


def read_stored_card(tmp_path):
    store = Store(tmp_path / STORE)
    return artifacts.build_model_card(store, artifacts.find_artifact(store, "m"))


def test_the_differential_report(run, tmp_path):
    table = CLINIC.replace({"FTD": "<b>$x$", "VaD": "=1+1"})
    assert run(DIFFERENTIAL + " --out r", table, TEST).exit_code == 0
    page, predictions = (tmp_path / "r/report.html").read_text(), pd.read_csv("r/predictions.csv")
    assert "<b>" not in page
    assert page.count("<svg") == 3
    assert page.count("Numbers: ") == 12
    assert "categories: e2/e3, e3/e3, e3/e4" in page.lower()
    assert "'=1+1" in set(predictions["label"])
    is_correct = (predictions["label"] == predictions["diagnosis"])[predictions["testing"] == "all"]
    metrics = read_stored_card(tmp_path)["validations"][0]["figures"]
    assert metrics["balanced_accuracy"] == pytest.approx(
        is_correct.groupby(predictions["label"]).mean().mean()
    )
    assert list(pd.read_csv("r/metrics.csv")["testing"]) == ["none", "advised", "all"]


@pytest.mark.parametrize(("options", "charts"), [("", 1), (" --threshold 1.15 --increasing age", 3)])
def test_the_screening_report(run, tmp_path, options, charts):
    assert run(f"{SCREENING}{options} --out r", VOLUNTEERS).exit_code == 0
    predictions = pd.read_csv("r/predictions.csv")
    assert list(predictions["target"]) == list(VOLUNTEERS["suvr"])
    rmse = np.sqrt(np.mean((predictions["estimate"] - predictions["target"]) ** 2))
    assert read_stored_card(tmp_path)["validations"][0]["figures"]["rmse"] == pytest.approx(rmse)
    assert (tmp_path / "r/report.html").read_text().count("<svg") == charts


RANK = f"rank t.csv --store {BUNDLED} --model demo-"


def test_rank_agrees_with_the_service_and_keeps_the_tables_columns(run):
    table = VOLUNTEERS.drop(columns=["suvr", "memory"]).assign(name=[f"=p{n}" for n in range(120)], rank="x")
    result = run(RANK + "screening", table)
    ranked = pd.read_csv(io.StringIO(result.stdout))
    assert "missing for everyone: memory" in result.stderr
    assert list(ranked["rank"]) == list(range(1, 121))
    assert ranked["probability_positive"].is_monotonic_decreasing
    first = table.iloc[int(ranked["name"][0].removeprefix("'=p"))].drop(["name", "rank"]).dropna()
    answer = screen_patient(
        load_bundled_model("demo-screening"), FeatureRequest(model="m", features=first.to_dict())
    )
    for field in ("estimate", "lower", "upper", "probability_positive"):
        assert ranked[field][0] == pytest.approx(answer[field])


def test_rank_makes_its_output_directory(run):
    assert run(RANK + "screening --out new/ranked.csv", VOLUNTEERS).exit_code == 0
    assert len(pd.read_csv("new/ranked.csv")) == len(VOLUNTEERS)


@pytest.mark.parametrize(
    ("command", "table", "expected_parts"),
    [
        ("differential", VOLUNTEERS, "is a differential model"),
        ("screening --out t.csv", VOLUNTEERS, "would overwrite"),
        ("screening", CLINIC, "none of the model's features"),
        ("screening", replace_cell(VOLUNTEERS, "sex", "f"), "row 5, column 'sex'"),
        ("screening", replace_cell(VOLUNTEERS, "age", 740), "from 50 to 105"),
        ("screening", replace_cell(VOLUNTEERS, "apoe4", 0.5), "not a whole number"),
    ],
)
def test_rank_rejects_bad_input(run, command, table, expected_parts):
    result = run(RANK + command, table)
    assert result.exit_code == 2
    assert expected_parts in result.stderr
