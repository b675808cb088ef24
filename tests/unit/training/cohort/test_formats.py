"""One table gives the same result in every file format and encoding."""

import gzip
import tomllib
import zipfile
from datetime import date
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner

from nextmarker.errors import InputError
from nextmarker_store.store import BUNDLED
from nextmarker_training.cli import main
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.cohort.plain import build_plain_table
from nextmarker_training.io import delimited, typed_formats
from nextmarker_training.io.table import read_table
from nextmarker_training.study.tabular import TableStudy
from nextmarker_training.tabular.reading import read_labelled

VISITS = pd.DataFrame(
    {
        "id": [101, 101, 7, 7],
        "born": [date(1950, 1, 1), date(1950, 1, 1), date(1942, 1, 1), date(1942, 1, 1)],
        "seen": [date(2010, 1, 1), date(2014, 1, 1), date(2010, 1, 1), date(2014, 1, 1)],
        "outcome": [0, 0, 1, 1],
        "site": ["Malmö", "Malmö", "Liège", "Liège"],
        "tau": [1.234, 0.1, np.nan, 300.0],
    }
)
STUDY = """
groups = ["site"]
markers.tau = {}
[export]
subject = "id"
time = "seen"
time_scale = "date"
birth_date = "born"
"""
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.astype({"tau": "float32", "site": "category"}).to_parquet(path),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    # By pandas, whose writer shares no code with the reader.
    "dta": lambda frame, path: frame.astype({"born": "M8[s]", "seen": "M8[s]", "tau": "float32"}).to_stata(
        path, write_index=False, version=118, convert_dates={"born": "td", "seen": "tc"}
    ),
    "xpt": pyreadstat.write_xport,
}


def assert_visits(cohort):
    table = build_plain_table(cohort)
    assert table[["subject", "outcome", "age", "time", "value", "site"]].to_numpy().tolist() == [
        ["7", 1, pytest.approx(68), 4, 300, "Liège"],
        ["101", 0, pytest.approx(60), 0, 1.234, "Malmö"],
        ["101", 0, pytest.approx(60), 4, 0.1, "Malmö"],
    ]


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_cohort(tmp_path, save, suffix):
    path = tmp_path / f"visits.{suffix}"
    WRITERS[suffix](VISITS, path)
    assert_visits(load_cohort(path, save("study.toml", STUDY))[0])


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "csv"] + ["sas7bdat"])
def test_a_damaged_file_is_rejected(tmp_path, suffix):
    (tmp_path / f"t.{suffix}").write_bytes(b"a,b\n1,2\n")
    with pytest.raises(InputError, match="is damaged"):
        read_table(tmp_path / f"t.{suffix}")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "mac-roman"])
def test_text_needs_its_encoding(tmp_path, save, encoding):
    path, study_file = tmp_path / "visits.txt.gz", save("study.toml", STUDY)
    VISITS.to_csv(path, index=False, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        load_cohort(path, study_file)
    assert_visits(load_cohort(path, study_file, encoding=encoding)[0])


@pytest.mark.parametrize(
    "command",
    [
        "cohort",
        "fit --name m",
        "evaluate --out out",
        "validate --model demo-linear --out out",
        "fit-differential --name m --label outcome",
        "fit-screening --name m --target tau",
        "rank --model demo-screening",
    ],
)
def test_every_command_passes_its_encoding_to_the_reader(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NEXTMARKER_STORE", str(BUNDLED))
    VISITS.to_csv("t.csv", index=False)
    result = CliRunner().invoke(main, [*command.split(), "t.csv", "--encoding", "rot13"])
    assert (result.exit_code, "--encoding 'rot13' is unknown" in result.output) == (2, True)


@pytest.mark.parametrize(("at_risk", "converted"), [('"MCI"', '"Dementia"'), (2, 3)])
def test_value_labels_or_codes_name_a_diagnosis(tmp_path, save, at_risk, converted):
    frame = pd.DataFrame(
        {"subject": "a", "age": 70, "time": [0, 1, 2], "dx": [2, 2, 3], "mmse": [27, 96, 20]}
    )
    pyreadstat.write_sav(
        frame,
        tmp_path / "t.sav",
        variable_value_labels={"dx": {2: "MCI", 3: "Dementia"}, "mmse": {96: "Refused", 27: "Typical"}},
        missing_ranges={"mmse": [{"lo": 95, "hi": 98}]},
    )
    study = f'[export.diagnosis]\ncolumn = "dx"\nat_risk = {at_risk}\nconverted = {converted}\n'
    study += "stable_for = 1\n[markers.mmse]"
    cohort, _ = load_cohort(tmp_path / "t.sav", save("study.toml", study))
    assert (cohort.onsets.tolist(), cohort.values.tolist()) == ([1.5], [27, 20])


def test_an_outcome_labelled_the_other_way_round_follows_its_labels(tmp_path):
    frame = pd.DataFrame(
        {"subject": ["a", "b"], "outcome": [0, 1], "age": 70, "time": 0, "marker": 1, "value": 5}
    )
    labels = {"outcome": {0: "Converter", 1: "Stable"}, "marker": {1: "mmse"}}
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_value_labels=labels)
    cohort, _ = load_cohort(tmp_path / "t.dta")
    assert (cohort.outcomes.tolist(), cohort.markers[0].name) == ([1, 0], "mmse")


@pytest.mark.parametrize("catalog", ["t.sas7bcat", "formats.sas7bcat"])
def test_sas_value_labels_come_from_the_adjacent_catalog(tmp_path, monkeypatch, catalog):
    frame = pd.DataFrame({"sex": [1, 2], "score": [1, 2]})
    pyreadstat.write_xport(frame, tmp_path / "t.xpt", variable_format={"sex": "SEXF8."})
    (tmp_path / catalog).write_bytes(b"invalid")
    with pytest.raises(InputError, match=f"{catalog} is damaged"):
        read_table(tmp_path / "t.xpt")
    # No Python library writes a catalog.
    metadata = SimpleNamespace(value_labels={"SEXF.": {1.0: "Male", 2.0: "Female"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, metadata))
    labels = [
        column.apply_value_labels().get_cells().tolist() for column in read_table(tmp_path / "t.xpt").columns
    ]
    assert labels == [["Male", "Female"], ["1", "2"]]


def test_parquet_keeps_long_float_ids_and_drops_unused_categories(tmp_path):
    frame = pd.DataFrame({"id": [12345678901234.0, 1e10], "site": pd.Categorical(["b", None], ["a", "b"])})
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1)
    ids, sites = read_table(tmp_path / "t.parquet").columns
    assert ids.get_cells().tolist() == ["12345678901234", "10000000000"]
    assert sites.parse_labels()[0] == ["b"]


def test_data_frame_gives_the_same_cohort_as_its_file():
    study = tomllib.loads(STUDY)
    assert_visits(load_cohort(VISITS, study)[0])
    typed = VISITS.astype({"seen": "M8[ns]", "site": "category", "tau": "Float64", "outcome": bool})
    assert_visits(load_cohort(typed.set_index("id"), study)[0])
    with pytest.raises(InputError, match="DataFrame, row 2, column 'tau'"):
        load_cohort(VISITS.assign(tau=[1, np.inf, 2, 3]), study)
    with pytest.raises(InputError, match=r"study: horizn is not a setting"):
        load_cohort(VISITS, {"horizn": 3})


def test_labelled_codes_are_classes_and_categories(tmp_path):
    frame = pd.DataFrame({"dx": [1, 2] * 10, "apoe": [1, 1, 2, 3] * 5, "score": [0, 1, 2, 3, 4] * 4})
    labels = {"dx": {1: "CN", 2: "AD"}, "apoe": {1: "E3", 2: "E4", 3: "E2"}, "score": {0: "None"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    dataset = read_labelled(tmp_path / "t.sav", "dx", (), TableStudy())
    assert dataset.classes == ("AD", "CN")
    assert [feature.categories for feature in dataset.features] == [("E2", "E3", "E4"), None]


@pytest.mark.parametrize("suffix", ["gz", "parquet", "zsav"])
def test_a_file_that_expands_past_the_limit_is_rejected(tmp_path, monkeypatch, suffix):
    for module in (delimited, typed_formats):
        monkeypatch.setattr(module, "MAX_BYTES", 100_000)
    path, frame = tmp_path / f"t.{suffix}", pd.DataFrame({"text": [f"{n:0200}" for n in range(1000)]})
    if suffix == "gz":
        # The trailer of the last member declares only its own size.
        path.write_bytes(gzip.compress(frame.to_csv().encode()) + gzip.compress(b"1,a\n"))
    else:
        frame.to_parquet(path) if suffix == "parquet" else WRITERS[suffix](frame, path)
    assert path.stat().st_size < 100_000
    with pytest.raises(InputError, match="expands to more than"):
        read_table(path)


def create_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def test_merged_cells_fill_their_rows_and_hidden_cells_are_noted(tmp_path):
    workbook = create_workbook([["Clinic"], ["id", "score", "group"], [1, 5, "x"], [2, 6], [3, 7], [4, 8]])
    for cell_range in ("A1:C1", "C3:C5"):
        workbook.active.merge_cells(cell_range)
    workbook.active.row_dimensions[6].hidden = workbook.active.column_dimensions["B"].hidden = True
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert table.get_column("group").get_cells().tolist() == ["x", "x", "x", ""]
    assert table.notes[:2] == (
        "Hidden rows of t.xlsx were read like the others: 1, from row 6.",
        "Hidden columns of t.xlsx were read too, from B.",
    )


@pytest.mark.parametrize(
    ("results", "is_calculated", "expected"),
    [((0, 0), False, None), ((0, 4), False, [0, 4]), ((0, 0), True, [0, 0])],
)
def test_placeholder_zeros_are_not_formula_results(tmp_path, results, is_calculated, expected):
    create_workbook([["a", "b"], [1, "=A2-1"], [5, "=A3-1"]]).save(tmp_path / "script.xlsx")
    with zipfile.ZipFile(tmp_path / "script.xlsx") as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            xml = old.read(name).replace(b"<v></v>", b"<v />")
            for result in results:
                xml = xml.replace(b"<v />", b"<v>%d</v>" % result, 1)
            new.writestr(name, xml.replace(b'fullCalcOnLoad="1"', b"") if is_calculated else xml)
    if expected is None:
        with pytest.raises(InputError, match="cell B2: the formula has no saved result"):
            read_table(tmp_path / "t.xlsx")
    else:
        assert read_table(tmp_path / "t.xlsx").get_column("b").parse_numbers().tolist() == expected
