from datetime import date, timedelta

import numpy as np
import pytest

from nextmarker.errors import InputError
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.cohort.plain import build_plain_table
from nextmarker_training.io.writing import write_table
from tests.support import cohorts

ADNIMERGE_STUDY = (cohorts.EXAMPLES / "adnimerge.toml").read_text(encoding="utf-8")
YEAR = 365 / 365.25
LABELS = {"N": "CN", "M": "MCI", "D": "Dementia", "-": ""}
# Invented subjects, with a letter for the diagnosis at each yearly visit.
DIAGNOSIS_SEQUENCES = {
    "1": "MMMM",
    "2": "MMDD",
    "3": "NNM-DD",
    "4": "NNNN",
    "5": "MDMD",
    "6": "MNMM",
    "7": "MMM-",
    "8": "MMMMD",
    "9": "MD",
}


def build_adnimerge_csv(date_format="%Y-%m-%d"):
    lines = ["RID,VISCODE,EXAMDATE,AGE,PTGENDER,APOE4,DX,MMSE,RAVLT_immediate,Hippocampus,ABETA"]
    for subject, diagnoses in DIAGNOSIS_SEQUENCES.items():
        for visit, letter in enumerate(diagnoses):
            day = (date(2008, 3, 3 * int(subject)) + timedelta(365 * visit)).strftime(date_format)
            amyloid = ">1700" if visit == 0 else "-4"
            lines.append(
                f"{subject},m{12 * visit},{day},70,Male,1,{LABELS[letter]},{29 - visit},40,7000,{amyloid}"
            )
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("load_example", "subjects", "cases", "rows"),
    [(cohorts.load_pbcseq, 253, 51, 3558), (cohorts.load_paquid, 152, 37, 1945)],
)
def test_the_real_cohorts_have_their_known_counts(load_example, subjects, cases, rows):
    cohort, study = load_example()
    assert (len(cohort.subjects), cohort.outcomes.sum(), len(cohort.values)) == (subjects, cases, rows)
    onsets = cohort.onsets[cohort.outcomes == 1]
    assert cohort.tests.times.max() <= study.export.event.landmark < onsets.min()
    assert onsets.max() <= study.horizon
    assert cohort.last_seen[cohort.outcomes == 0] == pytest.approx(study.horizon)


def test_the_study_file_also_serves_the_plain_cohort_made_with_it(tmp_path):
    table = build_plain_table(cohorts.load_pbcseq()[0])
    write_table(tmp_path / "plain.csv", table)
    assert build_plain_table(load_cohort(tmp_path / "plain.csv", cohorts.PBCSEQ_STUDY)[0]).equals(table)


def test_each_of_the_papers_rules_removes_its_subjects(load):
    cohort = load(build_adnimerge_csv(), ADNIMERGE_STUDY)
    assert cohort.flow == (
        ("In the file", 9),
        ("Diagnosed as MCI at some visit", 8),
        ("With no reversion afterwards", 6),
        ("If stable, followed for at least 2.75 years", 5),
        ("If converting, doing so within 3.25 years", 4),
        ("With at least 8 measurements", 3),
    )
    assert cohort.subjects.tolist() == ["1", "2", "3"]
    assert cohort.outcomes.tolist() == [0, 1, 1]
    np.testing.assert_allclose(cohort.onsets, [np.nan, 1.5 * YEAR, YEAR])
    np.testing.assert_allclose(cohort.last_seen, 3 * YEAR)
    np.testing.assert_allclose(cohort.ages, [70, 70, 70 + 2 * YEAR])
    assert np.bincount(cohort.subject_indices).tolist() == [13, 13, 12]
    assert cohort.values[cohort.get_row_slice(0)][:4].tolist() == [29, 40, 7000, 1700]
    assert cohort.values[cohort.get_row_slice(2)][:3].tolist() == [27, 40, 7000]


def test_the_rules_are_off_unless_set(load):
    rules = (
        "min_measurements",
        "start_when_at_risk",
        "no_reversion",
        "convert_within",
        "horizon",
    )
    study = ADNIMERGE_STUDY.replace("stable_for = 2.75", "stable_for = 0")
    cohort = load(
        build_adnimerge_csv(),
        "\n".join(line for line in study.splitlines() if not line.startswith(rules)),
    )
    assert "".join(cohort.subjects) == "12356789"
    assert cohort.outcomes.tolist() == [0, 1, 1, 1, 0, 0, 1, 1]
    assert cohort.ages.tolist() == [70] * 8
    assert cohort.onsets[2] == pytest.approx(3 * YEAR)


@pytest.mark.parametrize(
    "date_format",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d %b %Y",
        "%d%b%Y",
        '"%B %d, %Y"',
        "%Y-%m-%dT09:30Z",
    ],
)
def test_other_spellings_of_dates_give_the_same_cohort(load, date_format):
    expected = build_plain_table(load(build_adnimerge_csv(), ADNIMERGE_STUDY))
    assert build_plain_table(load(build_adnimerge_csv(date_format), ADNIMERGE_STUDY)).equals(expected)


VISITS = "subject,time,age,outcome,mmse\na,03/04/2020,70,1,28\na,03/05/2020,70,1,27\n"
DATED = 'markers.mmse = {}\n[export]\ntime_scale = "date"\n'


@pytest.mark.parametrize(("order", "days"), [("day-first", 30), ("month-first", 1)])
def test_the_study_file_settles_the_order_of_day_and_month(load, order, days):
    cohort = load(VISITS, f'{DATED}date_order = "{order}"')
    assert cohort.tests.times * 365.25 == pytest.approx([0, days])


@pytest.mark.parametrize(
    ("table", "study", "message"),
    [
        (VISITS, DATED, "row 2, column 'time': '03/04/2020' may have the day or the month first"),
        (
            VISITS.replace("03/04", "13/04").replace("03/05", "03/15"),
            DATED,
            "row 3.* is not a date like the others",
        ),
        (VISITS.replace("2020", "20"), DATED, "row 2.* with the whole year"),
        (
            build_adnimerge_csv().replace("Dementia", "AD", 1),
            ADNIMERGE_STUDY,
            "row 8.*'AD' is not a known diagnosis",
        ),
        (
            build_adnimerge_csv() + "\n1,bl,2008-03-03,70,Male,1,CN,,,,",
            ADNIMERGE_STUDY,
            "row 39.* another diagnosis.* row 2,",
        ),
        (
            build_adnimerge_csv().replace("Hippocampus", "Hippocamp"),
            ADNIMERGE_STUDY,
            "no column 'Hippocampus'. Is it 'Hippoc",
        ),
        (build_adnimerge_csv().replace("VISCODE", "mmse"), ADNIMERGE_STUDY, "2 columns named 'mmse'"),
        (
            build_adnimerge_csv(),
            ADNIMERGE_STUDY.replace("ments = 8", "ments = 80"),
            "no subject is left.*80 measurements: 0",
        ),
        (build_adnimerge_csv(), "", "no column 'subject'.* A plain cohort has"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_export_is_rejected_with_the_cause(load, table, study, message):
    with pytest.raises(InputError, match=message):
        load(table, study)


def test_landmark_and_horizon_at_their_boundaries(load):
    subjects = {
        "at-landmark": (12, "dead"),
        "early": (13, "dead"),
        "at-horizon": (36, "dead"),
        "later": (37, "dead"),
        "lost": (35, "alive"),
        "followed": (36, "alive"),
        "unknown": (40, ""),
    }
    rows = [
        f"{name},{month},60,{end},{status},1"
        for name, (end, status) in subjects.items()
        for month in (12, 13)
    ]
    study = """
        horizon = 3
        markers.x = {}
        [export]
        time_scale = "months"
        event = {time = "end", status = "status", events = "Dead", censored = "Alive", landmark = "12 months"}
    """
    cohort = load("\n".join(["subject,time,age,end,status,x", *rows]), study)
    assert dict(zip(cohort.subjects, cohort.outcomes, strict=True)) == {
        "early": 1,
        "at-horizon": 1,
        "later": 0,
        "followed": 0,
    }
    assert cohort.tests.times.tolist() == [1] * 4
    assert [subject_count for _, subject_count in cohort.flow] == [7, 6, 5, 4, 4]


def test_long_wide_and_per_subject_tables_are_joined(load, save):
    save(
        "people.csv",
        "Patient;Born;Enrolled;Demented;Sex\n007;15.01.1950;15.01.2020;yes;F\n7;15.01.1940;15.01.2020;no;M\n",
    )
    save(
        "lab.csv",
        """
        id,drawn,test,result
        007,2020-01-08,AB42,650
        007,2019-01-08,AB42,900
        007,2020-01-08,Glucose,high
        8,2020-01-08,Glucose,low
        8,2020-01-08,Son of Ida Roth to call,1
        8,2020-01-08,AB42,800
        """,
    )
    study = """
        groups = ["sex"]
        markers = {mmse = {}, abeta.column = "ab42"}
        [export]
        subject = "id"
        time = "seen"
        time_scale = "date"
        entry = "enrolled"
        birth_date = "born"
        outcome = "demented"
        work_up = "3 months"
        join = [
            {file = "people.csv", subject = "patient"},
            {file = "lab.csv", time = "drawn", marker = "test", value = "result"},
        ]
    """
    cohort = load("id,seen,mmse\n007,2020-01-15,26\n7,2024-01-15,29\n", study)
    assert build_plain_table(cohort).round(2).drop(columns=["onset", "last_seen"]).to_numpy().tolist() == [
        ["7", 0, 80, 4, "mmse", 29, "M"],
        ["007", 1, 70, 0, "mmse", 26, "F"],
        ["007", 1, 70, 0, "abeta", 650, "F"],
    ]
    assert cohort.notes == (
        "Subjects of lab.csv who are not in the main table: 1.",
        "Markers that the study file does not list were left out: glucose, the one in row 6.",
        "Results from before the baseline were left out: 1, as in row 3 of lab.csv.",
    )
