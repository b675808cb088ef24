import csv
import time
import zipfile

import openpyxl
import pandas as pd
import pytest

from nextmarker.errors import InputError
from nextmarker_training.io import sheets
from nextmarker_training.io.column_encoder import MAX_INTERNED_VALUES
from nextmarker_training.io.table import read_table
from nextmarker_training.io.writing import write_table, write_workbook

NAMES = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "<b>", "#N/A", "007", "a\rb"]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("Visits, by site\n\nid;group;score\n1;a, b, c, d;2,5\n\n2;e;3\n", ["id", "group", "score"], [4, 6]),
        (",Tests,\nid,a,b\n1,2,3\n", ["id", "a", "b"], [3]),
        (',sex,group\nAnn,f,"two\nlines"\nBo,m,x\n', ["column 1", "sex", "group"], [2, 3]),
        ("score\n1.5\n2.5\n", ["score"], [2, 3]),
    ],
)
def test_the_header_is_found_without_knowing_its_names(save, text, names, rows):
    parsed_table = read_table(save("table.csv", text))
    assert (parsed_table.names, parsed_table.rows.tolist()) == (names, rows)


@pytest.mark.parametrize(
    ("cells", "adjacent_cell", "expected"),
    [
        (["1.234", "2"], "x", [1.234, 2]),
        (["1,234", "2,5"], "x", [1.234, 2.5]),
        (["1,234", "2"], "0,5", [1.234, 2]),
        (["0,125", "1.234,5"], "x", [0.125, 1234.5]),
        (["1,573", "1,234.5"], "x", [1573, 1234.5]),
        (["1.573", "1.234,5"], "x", [1573, 1234.5]),
        (["1,234", "2"], "x", None),
        (["1,234", "2.5"], "x", None),
        (["1.234", "2,5"], "x", None),
        (["1.234", "2"], "0,5", None),
    ],
)
def test_three_digits_after_a_mark_are_decimals_only_where_the_file_shows_it(
    save, cells, adjacent_cell, expected
):
    column = read_table(
        save("table.csv", "a;b\n" + "".join(f"{cell};{adjacent_cell}\n" for cell in cells))
    ).get_column("a")
    if expected is None:
        with pytest.raises(InputError, match=r"row 2.*decimals or a thousands separator"):
            column.parse_numbers()
    else:
        assert column.parse_numbers().tolist() == expected


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_a_long_column_of_distinct_values_keeps_its_order(save, repeat_count):
    row_count = 2 * repeat_count * MAX_INTERNED_VALUES + 5000
    values = [index // repeat_count % (MAX_INTERNED_VALUES + 1000) for index in range(row_count)]
    assert (
        read_table(save("table.csv", "\n".join(map(str, ["n", *values]))))
        .get_column("n")
        .parse_numbers()
        .tolist()
        == values
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", "a,b\nZoë,1\n".encode("latin-1"), "not UTF-8"),
        ("t.csv", b"a,b\n" * 300_000 + b"\xff", "not UTF-8"),
        ("t.csv", b"a," * sheets.MAX_COLUMNS + b"b\n1", "more than 5,000 columns"),
        ("t.xlsx", b"a,b\n1,2\n", "not an .xlsx workbook"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def write_test_workbook(path, cells):
    workbook = openpyxl.Workbook()
    for coordinate, value in {"A1": "a", "B1": "b", "A2": 1, **cells}.items():
        workbook.active[coordinate] = value
    workbook.save(path)
    return path


def test_a_formula_without_a_result_is_not_taken_for_a_missing_value(tmp_path):
    with pytest.raises(InputError, match="cell B2: the formula has no saved result"):
        read_table(write_test_workbook(tmp_path / "t.xlsx", {"B2": "=A2+1"}))


def test_a_workbook_that_unpacks_too_far_is_rejected(tmp_path):
    path = write_test_workbook(tmp_path / "t.xlsx", {})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook,
        workbook.open("xl/pad", "w") as pad,
    ):
        for _ in range(sheets.MAX_UNZIPPED_BYTES // 10**6):
            pad.write(bytes(10**6))
    with pytest.raises(InputError, match="unpacks to more than 200 MB"):
        read_table(path)


def test_a_small_workbook_that_spans_too_many_cells_is_rejected(tmp_path):
    far_cells = {f"XFD{row}": " " for row in range(3, 4000)}
    with pytest.raises(InputError, match="60,000,000 cells"):
        read_table(write_test_workbook(tmp_path / "t.xlsx", far_cells))


def test_names_stay_text_in_a_csv_file(tmp_path):
    write_table(tmp_path / "t.csv", pd.DataFrame({"=name": NAMES, "value": -1.5}))
    with (tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert rows == [[f"'{name}" if index < 4 else name, "-1.5"] for index, name in enumerate(NAMES)]


def test_names_stay_text_in_a_workbook_whose_bytes_do_not_depend_on_the_clock(tmp_path):
    tables = {"a/b": pd.DataFrame({"=name": NAMES[:-1], "value": float("nan")})}
    write_workbook(tmp_path / "first.xlsx", tables)
    time.sleep(2)  # A zip file's clock ticks every two seconds.
    write_workbook(tmp_path / "second.xlsx", tables)
    assert (tmp_path / "first.xlsx").read_bytes() == (tmp_path / "second.xlsx").read_bytes()
    sheet = openpyxl.load_workbook(tmp_path / "first.xlsx")["a b"]
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [
        (name, "s") for name in ["=name", *NAMES[:-1]]
    ]
    assert sheet["B2"].value is None
