import csv
import re
from html.parser import HTMLParser

import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

from nextmarker import artifacts
from nextmarker.errors import InputError
from nextmarker_store.store import Store
from nextmarker_training.cli import main
from nextmarker_training.demo.cohort import simulate_demo_cohort
from nextmarker_training.prognosis.evaluation import runs

FAST_OPTIONS = ("--folds", 2, "--no-sweep", "--workers", 1)


def run_train(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def save_csv(table, path):
    table.to_csv(path, index=False)
    return path


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


@pytest.fixture
def store(demo_files, tmp_path):
    cohort, study = demo_files
    run_train(
        "fit", cohort, "--study", study, "--name", "m", "--variant", "linear", "--store", tmp_path / "store"
    )
    return tmp_path / "store"


def read_card(store):
    return artifacts.build_model_card(Store(store), artifacts.find_artifact(Store(store), "m"))


def test_the_files_are_complete_and_do_not_depend_on_the_number_of_workers(tmp_path):
    cohort = save_csv(
        simulate_demo_cohort(40, seed=2).query("marker in ('mmse', 'spare_ad') and time < 1.2"),
        tmp_path / "c.csv",
    )
    for workers in (1, 2):
        run_train(
            "evaluate",
            cohort,
            "--out",
            tmp_path / str(workers),
            "--folds",
            2,
            "--workers",
            workers,
            "--seed",
            3,
        )
    serial, parallel = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "12"
    )
    assert serial == parallel

    metrics, predictions = (pd.read_csv(tmp_path / "1" / name) for name in ("metrics.csv", "predictions.csv"))
    variants = ["auto", "linear", "linear-constant", "quadratic"]
    assert metrics.groupby(["variant", "costs", "strategy"]).size().tolist() == [1] * ((6 + 3) * 10)
    assert openpyxl.load_workbook(tmp_path / "1" / "metrics.xlsx").sheetnames[:4] == variants
    is_correct = (predictions.decision == "converter") == predictions.outcome
    default = metrics[metrics.costs == "default"].set_index(["variant", "strategy"])
    assert is_correct.groupby([predictions.variant, predictions.strategy]).mean().to_dict() == pytest.approx(
        default.accuracy.to_dict()
    )
    in_time = predictions[predictions.outcome == 1].assign(
        is_identified=lambda rows: rows.decision_before_onset == "converter"
    )
    assert in_time.groupby(["variant", "strategy"]).is_identified.mean().to_dict() == pytest.approx(
        default.identified_before_onset.to_dict()
    )
    assert list(metrics)[3] == "total_cost_before_onset"
    assert (predictions.groupby("subject").fold.nunique() == 1).all()
    tests = (
        metrics.query("strategy == 'lookahead' and variant == 'auto'").groupby("costs").measurements.mean()
    )
    assert tests["tests x 4"] < tests["default"] < tests["tests x 0.25"]
    assert all(link.startswith(("#", "data:")) for link in ReportParser(tmp_path / "1" / "report.html").links)


def test_users_text_stays_text(tmp_path):
    table = simulate_demo_cohort(50, seed=2).query("marker != 'ravlt'")
    table["marker"] = table.marker.replace({"mmse": "=1+1", "spare_ad": "<b>", "abeta42": "$a^{$ 日本"})
    table["subject"] = "=" + table.subject.astype(str)
    table["site"] = table.outcome.map({0: "@site", 1: "</td><script>"})
    study = tmp_path / "study.toml"
    study.write_text('title = "</title><b>"\n[evaluation.strategies]\n"=2+2" = {baseline = ["<b>"]}\n')
    output_directory = tmp_path / "out"
    run_train(
        "evaluate",
        save_csv(table, tmp_path / "c.csv"),
        "--study",
        study,
        "--by",
        "site",
        "--variant",
        "linear",
        "--out",
        output_directory,
        *FAST_OPTIONS,
    )

    page = ReportParser(output_directory / "report.html")
    assert not page.tags & {"b", "script"}
    assert all(text in page.text for text in ("=1+1", "<b>", "$a^{$ 日本", "</td><script>", "=2+2"))
    assert table.subject.iloc[0] not in page.text
    cells = [
        cell
        for sheet in openpyxl.load_workbook(output_directory / "metrics.xlsx")
        for row in sheet
        for cell in row
    ]
    assert {cell.data_type for cell in cells if cell.value == "=2+2"} == {"s"}
    assert "f" not in {cell.data_type for cell in cells}
    for path in output_directory.glob("*.csv"):
        rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
        assert not [cell for row in rows for cell in row if cell.startswith(("=", "@", "+"))]


def test_one_marker_measured_once_with_no_onsets_gets_a_report_that_says_what_is_missing(tmp_path):
    table = simulate_demo_cohort(40, seed=2).query("marker == 'mmse' and time == 0").drop(columns="onset")
    run_train(
        "evaluate",
        save_csv(table, tmp_path / "c.csv"),
        "--variant",
        "linear",
        "--out",
        tmp_path,
        *FAST_OPTIONS,
    )
    text = ReportParser(tmp_path / "report.html").text
    assert "no times of onset" in text
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_a_variant_that_fails_in_one_fold_is_named_and_the_others_are_reported(
    demo_files, tmp_path, monkeypatch
):
    fit_model = runs.fit_model

    def fit_or_raise(cohort, study, variant, **options):
        if variant == "auto" and cohort.subjects[0] == first:
            raise InputError("Too few converters.")
        return fit_model(cohort, study, variant, **options)

    table = simulate_demo_cohort(30, seed=2).query("marker == 'mmse'")
    first = str(table.subject.iloc[0])
    monkeypatch.setattr(runs, "fit_model", fit_or_raise)
    result = run_train("evaluate", save_csv(table, tmp_path / "c.csv"), "--out", tmp_path, *FAST_OPTIONS)
    for text in (result.stderr, ReportParser(tmp_path / "report.html").text):
        assert re.search(r"variant auto has no metrics.* 1 of the 2 folds.*: Too few converters", text)
    assert set(pd.read_csv(tmp_path / "metrics.csv").variant) == {"linear", "linear-constant", "quadratic"}


@pytest.mark.parametrize(
    ("converters", "folds", "message"),
    [
        (2, 2, "c.csv: The variant linear has no metrics: it cannot be fitted in 2 of the 2 folds"),
        (0, 2, "both stable"),
        (5, 99, "Lower --folds"),
    ],
)
def test_too_small_a_cohort_is_rejected(tmp_path, converters, folds, message):
    table = simulate_demo_cohort(30, seed=2)
    kept = table[table.outcome == 1].subject.unique()[:converters]
    cohort = save_csv(table[(table.outcome == 0) | table.subject.isin(kept)], tmp_path / "c.csv")
    result = run_train(
        "evaluate",
        cohort,
        "--out",
        tmp_path,
        "--variant",
        "linear",
        "--folds",
        folds,
        "--workers",
        1,
        status=2,
    )
    assert message in result.stderr


def test_metrics_reach_the_card(demo_files, store, tmp_path):
    cohort, study = demo_files
    common = ("--study", study, "--store", store, "--out", tmp_path)
    assert read_card(store)["validation"] == "not validated"

    reordered = save_csv(pd.read_csv(cohort).iloc[::-1], tmp_path / "reordered.csv")
    run_train("evaluate", reordered, "--attach", "m", *common, *FAST_OPTIONS)
    assert read_card(store)["validation"] == "cross-validated"

    other = simulate_demo_cohort(60, seed=9).query("time < 1.2")
    other["sex"] = other.age.map(lambda age: "f" if age < 73 else "m")
    run_train(
        "validate",
        save_csv(other, tmp_path / "other.csv"),
        "--model",
        "m",
        "--by",
        "sex",
        "--attach",
        *common,
        *FAST_OPTIONS[2:],
    )
    metrics = pd.read_csv(tmp_path / "metrics.csv").set_index("strategy")
    assert read_card(store)["validation"] == "validated"
    assert read_card(store)["validations"][1]["figures"]["all.auc"] == pytest.approx(
        metrics.auc["all"], abs=1e-4
    )
    clinic_costs = metrics.total_cost_before_onset
    assert read_card(store)["validations"][1]["figures"]["cost_against_no_testing"] == pytest.approx(
        clinic_costs["lookahead"] - clinic_costs["prior"], abs=1e-4
    )
    by_sex = pd.read_csv(tmp_path / "subgroups.csv").query("strategy == 'all'")
    assert by_sex.level.tolist() == ["f", "m"]
    assert (by_sex.subjects * by_sex.accuracy).sum() / 60 == pytest.approx(metrics.accuracy["all"])


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        (("evaluate", "--attach", "m", "--variant", "quadratic"), None, "as the variant linear"),
        (("evaluate", "--attach", "m"), "a value", "on another cohort"),
        (("evaluate", "--attach", "m"), ("log = true", ""), "log scale"),
        (("evaluate", "--attach", "m"), ("cost = 4", "cost = 9"), "other costs"),
        (
            ("evaluate", "--attach", "m"),
            ("horizon = 3", "horizon = 3\nschedule.max_wait = 2"),
            "another schedule",
        ),
        (("validate", "--attach", "--model", "m"), None, "this very cohort"),
        (("validate", "--model", "m"), ('"pg/mL"', '"mmol/L"'), "cannot be converted"),
        (("validate", "--model", "absent"), None, "holds no model absent"),
    ],
)
def test_metrics_that_are_not_about_the_model_are_rejected(
    demo_files, store, tmp_path, arguments, change, message
):
    table, text = pd.read_csv(demo_files[0]), demo_files[1].read_text(encoding="utf-8")
    if change == "a value":
        table.loc[0, "value"] -= 1
    elif change:
        text = text.replace(*change)
    (tmp_path / "s.toml").write_text(text, encoding="utf-8")
    options = ("--study", tmp_path / "s.toml", "--store", store, "--out", tmp_path / "out")
    assert message in run_train(*arguments, save_csv(table, tmp_path / "c.csv"), *options, status=2).stderr
    assert read_card(store)["validation"] == "not validated"


def test_validation_converts_units_and_matches_markers_by_name(store, tmp_path):
    table = simulate_demo_cohort(30, seed=9).query("marker != 'ravlt' and time < 1.2")
    other = table.assign(value=table.value / table.marker.map({"abeta42": 1000}).fillna(1))
    other = pd.concat([other, other[other.marker == "mmse"].assign(marker="aaa")])
    (tmp_path / "s.toml").write_text('[markers.abeta42]\nunit = "ng/mL"\n')
    options = ("--model", "m", "--store", store, *FAST_OPTIONS[2:])
    run_train("validate", save_csv(table, tmp_path / "a.csv"), "--out", tmp_path / "a", *options)
    result = run_train(
        "validate",
        save_csv(other, tmp_path / "b.csv"),
        "--out",
        tmp_path / "b",
        "--study",
        tmp_path / "s.toml",
        *options,
    )
    assert "does not know aaa" in result.stderr
    assert "no results for the model's ravlt" in result.stderr
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / name / "predictions.csv") for name in "ab"))
