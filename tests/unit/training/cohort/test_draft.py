"""`nextmarker-train init`."""

import tomllib
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from nextmarker.errors import InputError
from nextmarker_training.cli import main
from nextmarker_training.cohort.draft.study import draft_study
from nextmarker_training.cohort.load import read_cohort
from nextmarker_training.cohort.plain import build_plain_table
from tests.support.cohorts import EXAMPLES, write_pbcseq
from tests.support.samples import get_sample_path


@pytest.fixture(scope="module")
def visits():
    """Forty invented subjects with up to six yearly visits."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(40), rng.integers(2, 7, 40))
    years = pd.Series(subjects).groupby(subjects).cumcount().to_numpy()
    return pd.DataFrame(
        {
            "id": [f"P{subject:03}" for subject in subjects],
            "years": years,
            "date": pd.to_datetime(rng.integers(15000, 16000, 40)[subjects] + 365 * years, unit="D"),
            "age": rng.integers(60, 85, 40)[subjects],
            "sex": rng.choice(["F", "M"], 40)[subjects],
            "dx": np.where(years > rng.integers(8, size=40)[subjects], "Dementia", "MCI"),
            "mmse": rng.integers(20, 31, len(subjects)),
        }
    )


def draft_and_read(frame):
    study = tomllib.loads(draft_study(frame))
    return study, read_cohort(frame, study)[0]


@pytest.mark.parametrize(
    ("name", "example", "corrections"),
    [
        ("pbcseq", "pbcseq-joint", {"events": [2], "competing": [1]}),
        ("paquid", "paquid-joint", {}),
        ("liver", "liver", {}),
        ("aids", "aids", {}),
    ],
)
def test_draft_of_a_public_cohort_agrees_with_its_example(tmp_path, name, example, corrections):
    path = write_pbcseq(tmp_path) if name == "pbcseq" else get_sample_path(f"{name}.csv")
    expected, _ = read_cohort(path, EXAMPLES / f"{example}.toml")
    for source in (path, pd.read_csv(path).sample(frac=1, random_state=0)):
        study = tomllib.loads(draft_study(source))
        study["export"]["event"] |= corrections
        cohort, _ = read_cohort(source, study)
        for field in ("event_times", "statuses", "ages"):
            np.testing.assert_allclose(getattr(cohort, field), getattr(expected, field))
        assert {marker.name for marker in expected.markers} <= study["markers"].keys()
        assert not {"start", "stop", "rownames"} & study["markers"].keys()


def test_dates_diagnoses_deaths_and_missing_codes(visits):
    last_visits = visits.groupby("id")["date"].transform("max")
    frame = visits.drop(columns="years").assign(
        mmse=visits["mmse"].mask(visits.index % 30 == 0, 88),
        date_of_death=(last_visits + pd.Timedelta(days=99)).where(visits["age"] > 74),
    )
    study, cohort = draft_and_read(frame)
    assert study["export"]["diagnosis"] == {"column": "dx", "at_risk": ["MCI"], "converted": ["Dementia"]}
    assert study["markers"] == {"mmse": {"missing": [88]}}
    assert [covariate.levels for covariate in cohort.covariates] == [("female", "male")]
    assert set(cohort.statuses) == {0, 1, 2}


def test_split_dates_and_a_long_table(visits):
    dates = visits["date"].dt
    frame = visits.assign(
        VISITYR=dates.year, VISITMO=dates.month, VISITDAY=dates.day, moca=visits["mmse"] - 3
    )
    frame = frame.drop(columns=["years", "date"]).rename(columns={"mmse": "MMSE total"})
    long_frame = frame.melt(list(frame.columns.difference(["MMSE total", "moca"])), None, "test", "result")
    for table in (frame, long_frame):
        study, cohort = draft_and_read(table)
        assert study["export"]["time_scale"] == "date"
        assert (len(cohort.markers), len(cohort.values)) == (2, 2 * len(visits))


def test_plain_cohort_needs_no_export_section(visits):
    table = build_plain_table(draft_and_read(visits.drop(columns="date"))[1])
    study, cohort = draft_and_read(table)
    assert "export" not in study
    assert build_plain_table(cohort).equals(table)


def test_unknown_codes_are_marked_and_the_draft_does_not_load(visits):
    frame = visits.assign(dx=visits["dx"].map({"MCI": 3, "Dementia": 4}))
    assert "# at_risk = ... # TODO: choose from [3, 4]." in draft_study(frame)
    with pytest.raises(InputError, match="at_risk is missing"):
        draft_and_read(frame)


def test_draft_quotes_no_id_or_remark(visits):
    frame = visits.assign(mmse=visits["mmse"].astype(object).mask(visits.index == 0, "ask Ida Roth"))
    text = draft_study(frame.assign(name="Name " + visits["id"]))
    assert "TODO: some cells are not numbers" in text
    assert "Roth" not in text
    assert "P0" not in text


@settings(max_examples=60)
@given(
    st.dictionaries(
        st.sampled_from(["id", "time", "age", "status", "dx", "death", "test", "value", "x_year", "x_mo"])
        | st.text(max_size=5),
        st.lists(
            st.sampled_from(["", "0", "1", "2.5", "70", "MCI", "2020-01-01", '"\n']), min_size=4, max_size=4
        ),
        min_size=1,
        max_size=7,
    )
)
def test_any_table_gives_valid_toml_or_an_input_error(columns):
    with suppress(InputError):
        assert tomllib.loads(draft_study(pd.DataFrame(columns)))["title"] == "DataFrame"


def test_command_prints_the_draft_and_never_overwrites(tmp_path, visits):
    table, study = tmp_path / "visits.csv", tmp_path / "study.toml"
    visits.to_csv(table, index=False)
    printed = CliRunner().invoke(main, ["init", str(table)]).stdout
    exit_codes = [
        CliRunner().invoke(main, ["init", str(table), "--out", str(study)]).exit_code for _ in range(2)
    ]
    assert (exit_codes, study.read_text(encoding="utf-8")) == ([0, 2], printed)
    assert (
        "Covariates: age, sex"
        in CliRunner().invoke(main, ["cohort", str(table), "--study", str(study)]).stdout
    )
