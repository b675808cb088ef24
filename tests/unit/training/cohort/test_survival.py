"""Time-to-event cohorts: plain tables, event exports, diagnoses, deaths and the derived two classes."""

import io

import numpy as np
import pandas as pd
import pytest

from nextmarker.errors import InputError
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.cohort.fingerprint import compute_fingerprint
from nextmarker_training.cohort.load import read_cohort
from nextmarker_training.cohort.plain import build_plain_table
from nextmarker_training.cohort.two_classes import derive_two_classes
from nextmarker_training.io.writing import write_table

PLAIN = """\
subject,event_time,status,last_confirmed,age,time,marker,value,sex
a,2,1,1,70,0,mmse,26,F
a,2,1,1,70,2,mmse,>20,F
b,1,0,,71,0,mmse,28,M
c,2.5,2,1,72,0,mmse,27,
d,4,0,4,,0,mmse,29,F
e,5,1,,74,,,,M
f,6,1,5,75,0,mmse,30,M
"""
DIAGNOSIS = {"column": "dx", "at_risk": "M", "converted": "D", "other": "N"}


def parse_frame(text):
    return pd.read_csv(io.StringIO(text))


def list_outcomes(cohort):
    rows = np.column_stack([cohort.event_times, cohort.statuses, cohort.last_confirmed]).round(2)
    return dict(zip(cohort.subjects.tolist(), np.nan_to_num(rows, nan=-1).tolist(), strict=True))


def read_diagnoses(sequences, columns=None, **export):
    """`sequences` has one letter for the diagnosis at each yearly visit."""
    rows = [
        {"subject": subject, "time": year, "dx": letter.strip("-"), "mmse": 25, "age": 70}
        | (columns or {}).get(subject, {})
        for subject, letters in sequences.items()
        for year, letter in enumerate(letters)
    ]
    study = {"horizon": 3, "markers": {"mmse": {}}, "export": {"diagnosis": DIAGNOSIS} | export}
    return read_cohort(pd.DataFrame(rows), study)[0]


def test_plain_cohort_keeps_every_subject(save):
    cohort, _ = read_cohort(save("cohort.csv", PLAIN))
    assert list_outcomes(cohort) == {
        "a": [2, 1, 1],
        "b": [1, 0, -1],
        "c": [2.5, 2, 1],
        "d": [4, 0, 4],
        "e": [5, 1, -1],
        "f": [6, 1, 5],
    }
    np.testing.assert_array_equal(cohort.ages, [70, 71, 72, np.nan, 74, 75])
    assert cohort.subject_indices.tolist() == [0, 0, 1, 2, 3, 5]


@pytest.mark.parametrize("name", ["plain.csv", "plain.xlsx"])
def test_plain_table_round_trips(tmp_path, name):
    study = {"covariates": {"gender": {"column": "sex", "levels": {"female": "f", "male": "m"}}}}
    original, _ = read_cohort(parse_frame(PLAIN), study, groups=["gender"])
    write_table(tmp_path / name, build_plain_table(original))
    copy, _ = read_cohort(tmp_path / name, study, groups=["gender"])
    assert build_plain_table(copy).equals(build_plain_table(original))
    assert copy.groups["gender"].tolist() == ["female", "male", "unknown", "female", "male", "male"]
    assert compute_fingerprint(copy) == compute_fingerprint(original)


def test_two_classes_follow_from_the_horizon():
    cohort = derive_two_classes(read_cohort(parse_frame(PLAIN))[0], 3)
    assert (cohort.subjects.tolist(), cohort.outcomes.tolist()) == (["a", "c", "f"], [1, 0, 0])
    np.testing.assert_array_equal(cohort.onsets, [1.5, np.nan, np.nan])
    assert cohort.last_seen.tolist() == [1.5, 2.5, 3]
    assert [subject_count for _, subject_count in cohort.flow] == [6, 5, 4, 3]


def test_two_classes_require_a_horizon_and_an_age():
    cohort, _ = read_cohort(parse_frame(PLAIN).drop(columns="age"))
    assert not cohort.has_age
    for horizon, message in ((None, "needs a `horizon`"), (3, "has no age")):
        with pytest.raises(InputError, match=message):
            derive_two_classes(cohort, horizon)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("g,2,3,,70,0,mmse,26,F", "'3' is not a known status. Write 0 for censored"),
        ("g,2,,,70,0,mmse,26,F", "column 'status': the empty cell"),
        ("g,,1,,70,0,mmse,26,F", "column 'event_time': the empty cell"),
        ("g,-2,1,,70,0,mmse,26,F", "is before the baseline"),
        ("g,730,1,,70,0,mmse,26,F", "too long a time"),
        ("g,2,1,3,70,0,mmse,26,F", "must lie between the baseline and event_time"),
        ("f,6,0,5,75,1,mmse,30,M", "subject 'f' has '0' here, but '1' in row 8"),
    ],
)
def test_invalid_outcome_is_rejected_with_its_row(save, row, message):
    with pytest.raises(InputError, match=f"row 9.*{message}"):
        read_cohort(save("cohort.csv", PLAIN + row))


def test_table_without_outcome_is_accepted_only_for_prediction():
    frame = parse_frame(PLAIN).drop(columns=["event_time", "status", "last_confirmed"])
    with pytest.raises(InputError, match="event_time and status"):
        read_cohort(frame)
    cohort, _ = read_cohort(frame, covariates=["sex"], require_outcome=False)
    assert np.isposinf(cohort.event_times).all()
    assert len(cohort.covariates) == 1


EVENT = {"time": "end", "status": "state"}


@pytest.mark.parametrize(
    ("horizon", "export", "expected"),
    [
        (3, {"event": EVENT}, SurvivalCohort),
        (3, {"event": EVENT | {"landmark": 0}}, Cohort),
        (3, {"diagnosis": DIAGNOSIS}, SurvivalCohort),
        (3, {"diagnosis": DIAGNOSIS | {"stable_for": 0}}, Cohort),
        (None, {"diagnosis": DIAGNOSIS | {"stable_for": 0, "convert_within": 3}}, Cohort),
        (3, {"outcome": "state"}, Cohort),
    ],
)
def test_study_determines_the_cohort_type(horizon, export, expected):
    frame = parse_frame("subject,age,time,end,state,dx,x\na,70,0,2,True,M,1\nb,70,0,4,False,M,2")
    cohort, _ = read_cohort(frame, {"horizon": horizon, "markers": {"x": {}}, "export": export})
    assert type(cohort) is expected


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"convert_within": 3}, {"early": 1, "followed": 0}),
        ({"stable_for": 2.75}, {"early": 1, "followed": 0, "late": 0}),
    ],
)
def test_horizon_replaces_a_missing_selection_rule(rules, expected):
    visits = {"early": (2, "D"), "late": (9, "D"), "dropout": (1, "M"), "followed": (4, "M")}
    rows = [f"{name},70,0,M,1\n{name},70,{time},{dx},2" for name, (time, dx) in visits.items()]
    frame = parse_frame("\n".join(["subject,age,time,dx,x", *rows]))
    cohort, _ = read_cohort(
        frame, {"horizon": 3, "markers": {"x": {}}, "export": {"diagnosis": DIAGNOSIS | rules}}
    )
    assert dict(zip(cohort.subjects, cohort.outcomes, strict=True)) == expected
    with pytest.raises(InputError, match="`horizon`, or `stable_for`"):
        read_cohort(frame, {"markers": {"x": {}}, "export": {"diagnosis": DIAGNOSIS}})


@pytest.mark.parametrize(("study", "expected"), [({"horizon": 3}, SurvivalCohort), ({}, Cohort)])
def test_event_times_take_precedence_over_an_outcome_column_given_a_horizon(study, expected):
    frame = parse_frame(
        "subject,age,time,marker,value,outcome,event_time,status\na,70,0,x,1,1,2,1\nb,70,0,x,2,0,1,0"
    )
    assert type(read_cohort(frame, study)[0]) is expected


def test_start_stop_rows_end_at_the_first_event_of_either_kind():
    frame = parse_frame(
        "subject,time,end,state,x\na,0,1,0,1\na,1,2,2,1\na,2,3,1,1\nb,0,1,0,1\nb,1,4,0,1\nc,-2,-1,1,1"
    )
    study = {"horizon": 3, "markers": {"x": {}}, "export": {"event": EVENT | {"competing": 2}}}
    cohort, _ = read_cohort(frame, study)
    assert list_outcomes(cohort) == {"a": [2, 2, -1], "b": [4, 0, -1]}
    assert cohort.flow[-1] == ("At risk at baseline", 2)
    with pytest.raises(InputError, match="Add it to events, competing or censored"):
        read_cohort(frame, study | {"export": {"event": EVENT}})


def test_diagnoses_give_interval_censored_onsets():
    cohort = read_diagnoses({"a": "MM-DD", "b": "MMN-", "c": "NNMD", "d": "M", "e": "NN", "f": "MNDM"})
    assert list_outcomes(cohort) == {
        "a": [3, 1, 1],
        "b": [2, 0, 2],
        "c": [1, 1, 0],
        "d": [0, 0, 0],
        "f": [2, 1, 1],
    }
    assert cohort.ages.tolist() == [70, 70, 72, 70, 70]


def test_deaths_count_within_the_window_after_the_last_assessment():
    sequences = {"a": "MM", "b": "MM", "c": "MM", "d": "MD"}
    columns = {"a": {"died": 1.5}, "b": {"died": 6}, "d": {"died": 1.5}}
    assert list_outcomes(read_diagnoses(sequences, columns, death={"time": "died"})) == {
        "a": [1.5, 2, 1],
        "b": [2, 0, 1],
        "c": [2, 0, 1],
        "d": [1, 1, 0],
    }
    with pytest.raises(InputError, match="a death before this subject's last assessment"):
        read_diagnoses(sequences, {"a": {"died": 0.2}}, death={"time": "died"})


def test_times_of_last_contact_replace_the_window():
    columns = {"a": {"end": 6, "dead": 1}, "b": {"end": 7, "dead": 0}, "c": {"dead": 1}}
    cohort = read_diagnoses(dict.fromkeys("abc", "MM"), columns, death={"time": "end", "status": "dead"})
    assert list_outcomes(cohort) == {"a": [6, 2, 1], "b": [7, 0, 1], "c": [1, 0, 1]}


def test_death_rate_is_unbiased_with_dropout_and_a_complete_registry():
    rng, subject_count, death_rate = np.random.default_rng(0), 4000, 0.1
    deaths, dropouts = rng.exponential([1 / death_rate, 3], (subject_count, 2)).T
    visit_counts = np.ceil(np.minimum(deaths, dropouts)).astype(int)
    cohort = read_diagnoses(
        {index: "M" * count for index, count in enumerate(visit_counts)},
        {index: {"died": death} for index, death in enumerate(deaths) if death < 30},
        death={"time": "died"},
    )
    assert (cohort.statuses == 2).sum() / cohort.event_times.sum() == pytest.approx(death_rate, rel=0.08)
