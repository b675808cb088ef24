"""Generated input either reads as what was written, or is rejected with a message. It never crashes."""

import csv
import tempfile
import tomllib
from contextlib import suppress
from datetime import date
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from nextmarker.errors import InputError
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.io.table import read_table
from tests.integration.training.test_exports import ADNIMERGE_STUDY, build_adnimerge_csv
from tests.unit.training.cohort.test_plain import CLEAN

EDGE_CASE_TEXTS = [
    "",
    "NA",
    "-1",
    "0",
    "1",
    "1e400",
    "1,234",
    ">",
    "<5",
    "²",
    "2020-02-30",
    "99999",
    "MCI",
    "age",
    "\0",
]
TEXTS = (
    st.sampled_from(EDGE_CASE_TEXTS)
    | st.text("0123456789.,-+e/ <>_'\"#;\n", max_size=10)
    | st.text(max_size=6)
)
VALUES = st.recursive(
    TEXTS | st.booleans() | st.integers(-5, 10**12) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["file", "time", "X"]), inner)
    ),
    max_leaves=3,
)
OPTIONAL_KEYS = [
    "entry",
    "birth_date",
    "outcome",
    "sheet",
    "marker",
    "date_order",
    "work_up",
    "join",
    "event",
]
extended_settings = settings(max_examples=200)


def read_column(cells, separator):
    with tempfile.TemporaryDirectory() as directory:
        with Path(directory, "t.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([("id", "cell"), *enumerate(cells)])
        return read_table(Path(directory, "t.csv"), ["id", "cell"]).get_column("cell")


def assert_loads_or_raises_input_error(table, study):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "cohort.csv").write_bytes(table)
        Path(directory, "study.toml").write_text(study, encoding="utf-8")
        with suppress(InputError):
            cohort, _ = load_cohort(Path(directory, "cohort.csv"), Path(directory, "study.toml"))
            assert np.isfinite(np.r_[cohort.values, cohort.tests.times, cohort.ages, cohort.last_seen]).all()
            assert cohort.tests.times.min() >= 0
            assert set(cohort.subject_indices) == set(range(cohort.flow[-1][1]))
            assert set(cohort.tests.markers) == set(range(len(cohort.markers)))
            order = list(zip(cohort.subject_indices, cohort.tests.times, cohort.tests.markers, strict=True))
            assert order == sorted(order)


def format_toml(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{format_toml(key)} = {format_toml(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return to_json(value).decode()


@extended_settings
@given(
    values=st.lists(st.floats(-1e7, 1e7), min_size=1, max_size=5),
    decimals=st.integers(1, 5),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u202f", ","), ("'", ".")]),
    separator=st.sampled_from(",;\t"),
)
def test_numbers_in_any_countrys_style_are_never_misread(values, decimals, marks, separator):
    style = str.maketrans({",": marks[0], ".": marks[1]})
    column = read_column([f"{value:,.{decimals}f}".translate(style) for value in values], separator)
    with suppress(*[InputError] * (decimals == 3 and marks[1] == ",")):
        assert column.parse_numbers().tolist() == [round(value, decimals) for value in values]


@extended_settings
@given(
    days=st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), min_size=1, max_size=4),
    date_format=st.sampled_from(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y 10:15"]
    ),
)
def test_dates_are_rejected_only_where_ambiguous_and_never_misread(days, date_format):
    column = read_column([day.strftime(date_format) for day in days], ",")
    ambiguous = "/" in date_format and all(day.day <= 12 for day in days)
    with suppress(*[InputError] * ambiguous):
        assert column.parse_dates().tolist() == [day.toordinal() for day in days]


@extended_settings
@given(st.sampled_from([(CLEAN, ""), (build_adnimerge_csv(), ADNIMERGE_STUDY)]), st.data())
def test_any_cells(files, data):
    rows = [line.split(",") for line in files[0].splitlines()]
    for _ in range(data.draw(st.integers(1, 3))):
        row = rows[data.draw(st.integers(0, len(rows) - 1))]
        row[data.draw(st.integers(0, len(row) - 1))] = data.draw(TEXTS)
    assert_loads_or_raises_input_error("\n".join(map(",".join, rows)).encode(), files[1])


@extended_settings
@given(st.integers(0, len(CLEAN)), st.integers(0, len(CLEAN)), st.binary(max_size=8))
def test_any_bytes(start, length, inserted):
    assert_loads_or_raises_input_error(
        CLEAN[:start].encode() + inserted + CLEAN[start + length :].encode(), ""
    )


@extended_settings
@given(st.data())
def test_any_study_file(data):
    study = tomllib.loads(ADNIMERGE_STUDY)
    export = study["export"]
    section = data.draw(
        st.sampled_from([study, export, export["diagnosis"], study["markers"], study["markers"]["mri"]])
    )
    key = data.draw(st.sampled_from([*section, *OPTIONAL_KEYS]))
    section[key] = data.draw(VALUES | st.sampled_from(["RID", "EXAMDATE", "AGE", "DX"]))
    if data.draw(st.booleans()):
        del section[data.draw(st.sampled_from(list(section)))]
    text = "\n".join(f"{key} = {format_toml(value)}" for key, value in study.items())
    assert_loads_or_raises_input_error(build_adnimerge_csv().encode(), text)
