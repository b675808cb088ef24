"""The example study files for time-to-event cohorts, on the files as they are distributed."""

import numpy as np
import pandas as pd
import pytest

from nextmarker_training.cohort.load import read_cohort
from tests.support.cohorts import EXAMPLES, write_pbcseq
from tests.support.samples import get_sample_path

NACC_ROWS = """\
NACCID,VISITYR,VISITMO,VISITDAY,BIRTHYR,BIRTHMO,SEX,EDUC,NACCNE4S,NACCUDSD,NACCDIED,NACCYOD,NACCMOD,\
NACCMMSE,NACCMOCA,CDRSUM,ANIMALS,TRAILB
NACC000001,2010,3,15,1940,3,2,12,1,1,0,8888,88,29,-4,0,20,88
NACC000001,2011,3,15,1940,3,2,12,1,3,0,8888,88,27,-4,1.5,16,99
NACC000001,2013,3,15,1940,3,2,12,1,4,0,8888,88,96,-4,5,96,996
NACC000002,2016,6,15,1936,6,1,99,9,3,1,2017,6,-4,22,2,14,180
NACC000003,2018,1,15,1948,1,1,16,0,3,0,8888,88,-4,88,1,18,120
NACC000003,2019,1,15,1948,1,1,16,0,2,0,8888,88,-4,25,0.5,19,110
NACC000004,2012,1,15,1930,1,2,10,2,3,1,9999,99,24,-4,3,11,300
"""


@pytest.mark.parametrize(
    ("name", "study", "subject", "time", "status", "status_codes", "markers"),
    [
        (
            "pbcseq",
            "pbcseq-joint",
            "id",
            "futime / 365.25",
            "status",
            [0, 2, 1],
            "bili albumin platelet protime",
        ),
        ("paquid", "paquid-joint", "ID", "agedem - age_init", "dem", [0, 1], "MMSE BVRT IST"),
        ("liver", "liver", "id", "survival + 0", "cens", [0, 1], "prothrombin"),
        ("aids", "aids", "patient", "Time / 12", "death", [0, 1], "CD4"),
    ],
)
def test_public_cohort_matches_a_direct_reading(
    tmp_path, name, study, subject, time, status, status_codes, markers
):
    path = write_pbcseq(tmp_path) if name == "pbcseq" else get_sample_path(f"{name}.csv")
    cohort, _ = read_cohort(path, EXAMPLES / f"{study}.toml")
    frame = pd.read_csv(path)
    subjects = frame.groupby(subject).first()
    np.testing.assert_allclose(cohort.event_times, subjects.eval(time), atol=1e-9)
    assert cohort.statuses.tolist() == [status_codes.index(code) for code in subjects[status]]
    assert cohort.values.sum() == pytest.approx(frame.drop_duplicates()[markers.split()].sum().sum())
    assert cohort.has_age == (name in ("pbcseq", "paquid"))
    assert not np.isnan(cohort.covariate_values).any()


def test_nacc_study_on_invented_rows(save):
    cohort, _ = read_cohort(save("nacc.csv", NACC_ROWS), EXAMPLES / "nacc.toml")
    assert cohort.statuses.tolist() == [1, 2, 0, 0]
    np.testing.assert_allclose(cohort.event_times, [2, 1, 1, 0], atol=0.01)
    np.testing.assert_allclose(cohort.last_confirmed, [0, 0, 1, 0], atol=0.01)
    np.testing.assert_allclose(cohort.ages, [71, 80, 70, 82], atol=0.01)
    np.testing.assert_array_equal(cohort.covariate_values[:2], [[0, 12, 1], [1, np.nan, np.nan]])
    assert cohort.values[cohort.get_row_slice(0)].tolist() == [27, 1.5, 16, 99, 5]
