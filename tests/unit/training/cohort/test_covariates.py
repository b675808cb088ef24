import numpy as np
import pandas as pd
import pyreadstat
import pytest

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.errors import InputError
from nextmarker_training.cohort.load import read_cohort


def build_frame(**columns):
    """One row per value, for distinct subjects unless `subject` is given."""
    subjects = range(len(next(iter(columns.values()))))
    defaults = {"subject": subjects, "event_time": 2, "status": 1, "time": 0, "marker": "m", "value": 1}
    return pd.DataFrame(defaults | columns)


@pytest.mark.parametrize(
    ("cells", "spec", "levels", "expected"),
    [
        ([12, None, 8.5], {}, None, [12, np.nan, 8.5]),
        (["12,5", "NA", "99", "8"], {"missing": 99}, None, [12.5, np.nan, np.nan, 8]),
        (["Male", "female", "MALE ", ""], {}, ("female", "MALE"), [1, 0, 1, np.nan]),
        ([True, False], {}, ("False", "True"), [1, 0]),
        (["10", "2", "2.0"], {"categorical": True}, ("2", "10"), [1, 0, 0]),
        ([1, 2, "male"], {"levels": {"female": 2, "male": 1}}, ("female", "male"), [1, 0, 1]),
        (["low", "high"], {"levels": ["low", "mid", "high"]}, ("low", "mid", "high"), [0, 2]),
    ],
)
def test_covariate_is_numeric_or_categorical(cells, spec, levels, expected):
    cohort, _ = read_cohort(build_frame(X=cells), {"covariates": {"x": spec}}, covariates=["X"])
    assert [(covariate.name, covariate.levels) for covariate in cohort.covariates] == [("x", levels)]
    np.testing.assert_array_equal(cohort.covariate_values[:, 0], expected)


def test_value_labels_become_levels(tmp_path):
    labels = {"sex": {1: "male", 2: "female"}}
    pyreadstat.write_sav(build_frame(sex=[1, 2, 1]), tmp_path / "t.sav", variable_value_labels=labels)
    cohort, _ = read_cohort(tmp_path / "t.sav", covariates=["sex"])
    assert cohort.covariates[0].levels == ("female", "male")
    assert cohort.covariate_values[:, 0].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("columns", "name", "spec", "message"),
    [
        ({"x": [1, 2], "subject": "a"}, "x", {}, "row 2.*must be constant within a subject"),
        ({"x": ["f", "m"], "subject": "a"}, "x", {}, "row 2.*must be constant within a subject"),
        ({"x": [1, 2, "unknown"]}, "x", {}, "row 3.*not a number.*`missing`"),
        ({"x": [1, 40]}, "x", {"maximum": 36}, "row 2.*at most 36"),
        ({"x": [*range(8, 20), 99]}, "x", {}, "row 13.*code for a missing value"),
        ({"x": ["f", "u"]}, "x", {"levels": ["f", "m"]}, "row 2.*not one of the levels f, m"),
        ({"x": [f"site {index}" for index in range(21)]}, "x", {}, "21 levels; the limit"),
        ({"education": [1, 2]}, "educaton", {}, "Is it 'education'"),
        ({"x": [1, 2]}, "status", {}, "gives the outcome"),
        ({"x": [1, 2]}, "age", {}, "no column 'age'"),
    ],
)
def test_invalid_covariate_is_rejected_with_the_cause(columns, name, spec, message):
    with pytest.raises(InputError, match=message):
        read_cohort(build_frame(**columns), {"covariates": {name: spec}})


def test_age_and_constant_columns_are_not_listed():
    cohort, _ = read_cohort(build_frame(age=[70, 80], site=["a", "a"]), covariates=["age", "site"])
    assert (cohort.covariates, cohort.has_age) == ((), True)
    assert "The covariate site does not vary between subjects, and was left out." in cohort.notes


def test_covariates_are_encoded_in_a_stored_models_order():
    stored = [Covariate(name="education"), Covariate(name="sex", levels=("female", "male"))]
    frame = build_frame(sex=["Male", "Male"])
    for requested in (stored, ["sex"]):
        frame.loc[1, "sex"] = "Male" if requested is stored else "Female"
        encoded = read_cohort(frame, covariates=requested)[0].encode_covariates(stored)
        np.testing.assert_array_equal(encoded, [[np.nan, 1], [np.nan, requested is stored]])
    with pytest.raises(InputError, match="must be one of: female, male"):
        read_cohort(build_frame(sex=["f", "m"]), covariates=["sex"])[0].encode_covariates(stored)
