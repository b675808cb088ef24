import pytest

from nextmarker.errors import InputError
from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.io.toml_file import read_toml
from nextmarker_training.study.prognosis import Study
from tests.support.samples import ROOT

CLEAN = """\
horizon = 3.5
[export]
time_scale = "days"
min_measurements = 8
[markers.mmse]
label = "Mini Mental"
cost = 2
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.upper().replace("MINI MENTAL", "Mini Mental"),
        CLEAN.replace("3.5", '"3.5"').replace("8", '"8"'),
    ],
)
def test_a_study_file_as_people_save_it_means_the_same(save, text):
    study = read_toml(save("study.toml", text), Study)
    assert (study.horizon, study.export.time_scale, study.export.min_measurements) == (3.5, "days", 8)
    assert (study.markers["mmse"].label, study.declared_costs.markers) == ("Mini Mental", {"mmse": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizn = 3", "horizn is not a setting. Is it horizon?"),
        ("horizon = 3\nHorizon = 4", "Horizon is not a setting"),
        ("[costs]\nhorizon = 3", "costs.horizon is in the wrong section"),
        ("#\nhorizon = 3,5", "line 2"),
        ('horizon = "1,500"', "horizon: Input should be a valid number"),
        ("horizon = nan", "finite"),
        ("[markers.a]\nminimum = 3\nmaximum = 1", "markers.a: minimum must be below maximum"),
        ("[markers.a]\n[markers.A]", "same name"),
        ('[markers.a]\n[markers.b]\ncolumn = "A"', "same column"),
        ('[export.event]\ntime = "t"', "export.event.status is missing"),
        ('[export.event]\ntime = "t"\nstatus = "s"', "needs a horizon"),
        ('horizon = 2\nexport.event = {time = "t", status = "s", landmark = 2}', "later than any landmark"),
        ('export.event = {time = "t", status = "s", events = [0.0]}', "in two of the lists"),
        ('export.work_up = "a while"', 'such as "910 days"'),
        ('export.birth_date = "born"', 'needs time_scale = "date"'),
        ("[[export.join]]", "export.join[1]: name a file or a sheet"),
        pytest.param("a = " + "[" * 5000, "nests lists or tables too deeply", id="deep"),
        pytest.param("#" * 1_000_001, "larger than 1 MB", id="large"),
    ],
)
def test_an_invalid_study_file_is_rejected_with_the_cause(save, text, message):
    with pytest.raises(InputError, match=r"study\.toml") as error:
        read_toml(save("study.toml", text), Study)
    assert message in str(error.value)


def test_a_misspelt_cost_is_rejected_and_an_unmeasured_markers_is_dropped(save):
    cohort = save("cohort.csv", "subject,outcome,age,time,marker,value\na,0,70,0,mmse,28\n")
    with pytest.raises(InputError, match=r"costs\.markers\.mmes is not a marker"):
        load_cohort(cohort, save("study.toml", "costs.markers.mmes = 3"))
    _, study = load_cohort(cohort, save("study.toml", "costs.markers.mmse = 3\nmarkers.tau.cost = 4"))
    assert study.declared_costs.markers == {"mmse": 3}


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs/reference/cohorts.md").read_text(encoding="utf-8")
    schema = Study.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section["properties"]}
    assert [
        key for key in keys if not any(f"{key}{end}`" in manual for end in ("", "]", "]]", ".NAME]"))
    ] == []
