import csv
import io

import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner

from nextmarker.errors import InputError
from nextmarker_training.cli import main
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.cohort.plain import build_plain_table

CLEAN = """\
subject,outcome,age,time,marker,value,onset
007,1,71.5,0,mmse,26,1.25
007,1,71.5,0.5,mmse,24,1.25
007,1,71.5,0,abeta,1234.5,1.25
7,0,68,0,mmse,29,
7,0,68,1,mmse,,
7,0,68,0,abeta,-0.125,
"""
HEADER, *ROWS = CLEAN.splitlines()
MEASUREMENTS = [
    ["7", 0, 68, 0, "abeta", -0.125],
    ["7", 0, 68, 0, "mmse", 29],
    ["007", 1, 71.5, 0, "abeta", 1234.5],
    ["007", 1, 71.5, 0, "mmse", 26],
    ["007", 1, 71.5, 0.5, "mmse", 24],
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def list_measurements(cohort):
    return build_plain_table(cohort).iloc[:, :6].to_numpy().tolist()


FILE_VARIANTS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234,5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "separator line": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "one marker in capitals": CLEAN.replace("mmse", "MMSE", 1),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "title": "Memory clinic, 2020 to 2024\nExported by,Records\n\n" + CLEAN,
    "comment": CLEAN + "# end of export\n",
    "NA": CLEAN.replace(",,\n", ",NA,NA\n"),
    "question mark": CLEAN.replace(",,\n", ",?,\n"),
    "minus sign": CLEAN.replace("-", "−"),
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "row names": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    "rows reversed": "\n".join([HEADER, *reversed(ROWS)]),
    "outcomes in words": CLEAN.replace("007,1,", "007,Converter,").replace("7,0,", "7,stable,"),
    "age given once": CLEAN.replace("71.5", "", 2),
}


@pytest.mark.parametrize("form", FILE_VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_cohort(load, form):
    cohort = load(FILE_VARIANTS[form])
    assert list_measurements(cohort) == MEASUREMENTS
    np.testing.assert_array_equal(cohort.onsets, [np.nan, 1.25])
    assert cohort.last_seen.tolist() == [1, 1.25]


def test_a_workbook_is_read_from_the_sheet_that_has_the_cohort(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me", "first"])
    sheet = workbook.create_sheet("Data")
    sheet.append(["A title"])
    for number, (subject, *cells) in enumerate(csv.reader(io.StringIO(CLEAN))):
        typed = [float(cell) if cell[-1:].isdigit() and number % 2 else cell for cell in cells]
        sheet.append([None, subject, *typed])
    workbook.save(tmp_path / "cohort.XLSX")
    assert list_measurements(load_cohort(tmp_path / "cohort.XLSX")[0]) == MEASUREMENTS

    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "two.xlsx")
    with pytest.raises(InputError, match="on the sheets 'Data', 'Data Copy'"):
        load_cohort(tmp_path / "two.xlsx")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7,1,68,2,mmse,25,", "column 'outcome': subject '7' has '1' here, but '0' in row 5"),
        ("7,0,70,2,mmse,25,", "column 'age': subject '7' has '70' here, but '68' in row 5"),
        ("8,2,68,2,mmse,25,", "'2' is not an outcome"),
        ("8,,68,2,mmse,25,", "column 'outcome': the empty cell leaves this subject without"),
        ("8,0,,2,mmse,25,", "column 'age': the empty cell leaves this subject without"),
        ("8,0,1952,2,mmse,25,", "is not an age in years"),
        (",0,68,2,mmse,25,", "names no subject"),
        ("7.0,0,68,2,mmse,25,", "may be the same person as '7'"),
        ('"8\n9",0,68,2,mmse,25,', "holds a line break"),
        ("7,0,68,,mmse,25,", "gives no time"),
        ("7,0,68,-1,mmse,25,", "is before the baseline"),
        ("7,0,68,730,mmse,25,", "too long a time in years"),
        ("7,0,68,2,,25,", "names no marker"),
        ("7,0,68,2,mmse.,25,", "may be the marker 'mmse'"),
        ("7,0,68,2,mmse,about 25,", "'about 25' is not a number"),
        ("7,0,68,2,mmse,inf,", "is not a number"),
        ("7,0,68,2,mmse,2_5,", "is not a number"),
        ("7,0,68,2,abeta,1e99,", "too large"),
        ('7,0,68,2,abeta,"1,234",', "decimals or a thousands separator"),
        ("7,0,68,2,mmse,31,", "MMSE must be from 0 to 30"),
        ("7,0,68,2,tau,0,", "tau must be above 0"),
        ("7,0,68,2,mmse,25,2", "an onset for a stable subject"),
        ("7,0,68,2,mmse,25,5,", "another number of cells than the header: 8, not 7"),
        ("7,0,68,25,", "another number of cells than the header: 5, not 7"),
        ('7,0,68,2,mmse,"25,', "stray quotation mark"),
        ("Total,,,,,1314,", "a row of totals"),
    ],
)
def test_an_invalid_row_is_named_with_its_cause(load, row, message):
    study = 'markers.mmse = {label = "MMSE", minimum = 0, maximum = 30}\nmarkers.tau.log = true'
    with pytest.raises(InputError, match=r"cohort\.csv, row 8\b") as error:
        load(f"{CLEAN}{row}\n", study)
    assert message in str(error.value)


def test_whatever_is_left_out_or_changed_is_reported(load):
    extra_rows = [
        "7,0,68,0,mmse,29,",
        "7,0,68,0,mmse,28,",
        "7,0,68,1,abeta,> 1700,",
        "7,0,68,2,mmse,99,",
        "9,0,60,0,mmse,,",
    ]
    cohort = load(CLEAN + "\n".join(extra_rows), "markers.mmse.missing = 99\nmarkers.tau = {}")
    assert cohort.values[cohort.get_row_slice(0)].tolist() == [28, 29, -0.125, 1700]
    assert cohort.flow == (("In the file", 3), ("With a measurement", 2))
    assert cohort.notes == (
        "Markers that the study file does not list have no range, unit or cost of their own: abeta.",
        "Results that hold one of the study's codes for a missing value: 1.",
        "Copies of a result, with the same subject, time and value, were left out: 1, "
        "as in row 8 of cohort.csv.",
        "Second results for a marker at one time were kept as replicates: 1, as in row 5 of cohort.csv.",
        "tau has no result in this cohort, and was left out.",
        "Results of abeta given as above or below a bound were used at that bound: 1.",
    )


def test_sodium_and_a_subject_called_na_are_not_missing_values(load):
    assert list_measurements(load(f"{HEADER}\nNA,0,70,0,Na,140,\n")) == [["NA", 0, 70, 0, "na", 140]]


def test_subgroups_ignore_letter_case_and_keep_those_without_a_label(load):
    rows = ["a,0,70,0,m,1,Female", "a,0,70,1,m,1,", "b,1,70,0,m,1,female", "c,1,70,0,m,1,NA"]
    cohort = load("\n".join(["subject,outcome,age,time,marker,value,Sex", *rows]), groups=["sex"])
    assert cohort.groups["sex"].tolist() == ["Female", "Female", "unknown"]


@pytest.mark.parametrize("name", ["plain.csv", "plain.tsv", "plain.xlsx"])
def test_the_command_writes_a_cohort_that_reads_back_the_same(save, tmp_path, name):
    source = save("cohort.csv", CLEAN + "=1+1,0,60,0,@tau,<=80,\n")
    result = CliRunner().invoke(main, ["cohort", str(source), "--out", str(tmp_path / name)])
    assert "1 converters and 2 stable subjects, with 6 measurements" in result.stdout
    written, original = load_cohort(tmp_path / name)[0], load_cohort(source)[0]
    assert build_plain_table(written).equals(build_plain_table(original))
    assert written.comparators == {("=1+1", "@tau", 0, 80): "<="}


def test_the_command_does_not_write_over_its_input(save):
    source = save("cohort.csv", CLEAN)
    result = CliRunner().invoke(main, ["cohort", str(source), "--out", str(source)])
    assert (result.exit_code, source.read_text()) == (2, CLEAN)


def test_notes_which_go_on_the_card_hold_no_id_value_or_directory(load, tmp_path):
    rows = ["Export of Ida Roth", "subject,outcome,age,time,marker,value"]
    rows += [
        f"{subject},1,{age},0,tau,{value}"
        for subject, age in (("roth1", 71.5), ("ROTH1", 83.5))
        for value in (">4321", 8765, 8765)
    ]
    notes = load("\n".join(rows)).notes
    assert len(notes) == 5
    private = ("roth", "71.5", "83.5", "4321", "8765", tmp_path.name.lower())
    assert [word for word in private if word in " ".join(notes).lower()] == []


def test_a_markdown_code_fence_is_named_as_the_cause(load):
    with pytest.raises(InputError, match="row 9 is a Markdown code fence"):
        load(f"```csv\n{CLEAN}```\n")


def format_cohort(values):
    return "\n".join([HEADER, *(f"{n},{n % 2},70,0,x,{value}," for n, value in enumerate(values))])


@pytest.mark.parametrize(
    ("code", "others"),
    [
        ([99], range(200, 211)),
        ([99], np.linspace(135.5, 145.5, 11)),
        ([9], range(200, 1700, 100)),
        ([99] * 5, range(200, 1700, 100)),
        ([999] * 5, range(100, 800, 50)),
        ([-4], np.linspace(-0.9, 0.9, 12)),
    ],
)
def test_an_undeclared_code_outside_the_other_values_is_rejected(load, code, others):
    with pytest.raises(InputError, match=r"row 2.*looks like a code.*`missing`.*`minimum`"):
        load(format_cohort([*code, *others]))


@pytest.mark.parametrize(
    ("value", "others"),
    [
        ([97], np.linspace(98.1, 98.9, 11)),
        ([99], range(200, 1700, 100)),
        ([9] * 9, range(12, 23)),
        ([-2, -1], [0, 1] * 6),
    ],
)
def test_a_plausible_value_that_is_also_a_common_code_is_read(load, value, others):
    assert load(format_cohort([*value, *others])).values.min() == min(value)
