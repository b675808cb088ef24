"""`nextmarker-train import` against the application in this process."""

import re
from contextlib import nullcontext

import pytest
from click.testing import CliRunner

from nextmarker.service.admin import patient_import as import_service
from nextmarker_training.cli import main, patient_import
from tests.support.clinic_export import STUDY, write_export
from tests.support.in_process import PatientClient, Service
from tests.support.records import parse_response

ROWS = [
    "a,fhir-a,Ann Example,1947-01-15,female,2020-03-01,MCI,26,30,",
    "a,fhir-a,Ann\u00a0Example,1947-01-15,female,2020-09-01,MCI,25,,",
    "b,,,1940-05-06,male,2017-01-01,Normal,29,,2020-02-02",
    "b,,,1940-05-06,male,2018-01-01,MCI,24,,",
    "b,,,1940-05-06,male,2019-01-01,Dementia,19,,",
    "c,,,1950-01-01,male,2019-01-01,Normal,30,,",
]


@pytest.fixture
def run_import(service, tmp_path, monkeypatch):
    monkeypatch.setattr(import_service, "REASSESSMENT_DELAY_SECONDS", 0)

    def invoke_command(rows=ROWS, *options, study=STUDY, client=service.api):
        monkeypatch.setattr(patient_import, "create_client", lambda *_: nullcontext(client))
        arguments = [*write_export(tmp_path, rows), "--url", "unused", "--model", "demo-linear", *options]
        (tmp_path / "study.toml").write_text(study)
        return CliRunner().invoke(main, ["import", *arguments], env={"NEXTMARKER_API_KEY": service.key})

    return invoke_command


def read_visits(patient):
    return [
        (visit["date"], visit["undiagnosed_at"], {r["marker"]: r["value"] for r in visit["measurements"]})
        for visit in patient.read_resource("/visits")["items"]
    ]


def list_patients(service):
    return parse_response(service.api.get("/v1/patients"))["items"]


def test_an_import_carries_every_fact_and_a_repeat_changes_nothing(app, service, run_import):
    result = run_import()
    assert (result.exit_code, "2 created" in result.stdout) == (0, True), result.output
    assert "left out: 1" in result.stderr
    first, second = PatientClient(service.api, "fhir-a"), PatientClient(service.api, "b")
    expected = {"id": "a", "name": "Ann Example", "birth_date": "1947-01-15", "covariates": {"sex": "female"}}
    assert expected.items() <= first.read_resource().items()
    assert read_visits(first) == [
        ("2020-03-01", "2020-03-01", {"mmse": 26, "ravlt": 30}),
        ("2020-09-01", "2020-09-01", {"mmse": 25}),
    ]
    details = second.read_resource()
    assert (details["baseline_date"], details["death_date"]) == ("2018-01-01", "2020-02-02")
    assert (details["outcome"]["kind"], details["outcome"]["date"]) == ("dementia", "2019-01-01")
    assert read_visits(second)[-1] == ("2019-01-01", None, {"mmse": 19})
    for text, patient_id in (("exam", "a"), ("fhir-a", "a"), ("b", "b")):
        matches = parse_response(service.api.get("/v1/patients", params={"search": text}))["items"]
        assert [patient["id"] for patient in matches] == [patient_id]
    service.run_reassessments()
    assert len(first.read_resource("/assessments")["items"]) == 1

    patients = list_patients(service)
    result = run_import()
    assert ("2 unchanged" in result.stdout, "another value" in result.stderr) == (True, False)
    assert list_patients(service) == patients
    other = Service(app, f"{service.source}-other")
    assert list_patients(other) == []
    assert "2 created" in run_import(client=other.api).stdout


def test_a_repeat_restores_nothing_that_was_corrected_withdrawn_or_erased(service, run_import):
    run_import()
    first, second = PatientClient(service.api, "a"), PatientClient(service.api, "b")
    retracted, moved = (f"/visits/{visit['id']}" for visit in first.read_resource("/visits")["items"])
    parse_response(first.retract_visit(retracted))
    parse_response(first.correct_patient(moved, date="2020-09-02", undiagnosed_at=None))
    parse_response(first.correct_patient(name=None, birth_date="1947-01-16", covariates={"sex": None}))
    assert service.api.delete("/v1/patients/a/identifiers/fhir-a").is_success
    parse_response(second.correct_patient(outcome=None, death_date=None, baseline_date=None))
    patients = list_patients(service)
    assert "2 unchanged" in run_import().stdout
    assert list_patients(service) == patients
    assert service.api.delete("/v1/patients/b").status_code == 204
    assert "1 unchanged, 1 erased" in run_import().stdout
    assert len(list_patients(service)) == 1


@pytest.mark.parametrize("changed_id", ["a", "renumbered"])
def test_a_changed_export_restores_an_erased_patient_only_after_a_registration(
    service, run_import, changed_id
):
    run_import()
    assert service.api.delete("/v1/patients/a").status_code == 204
    rows = [row.replace("a,", f"{changed_id},", 1) for row in ROWS[:1]] + ROWS[2:]
    assert "1 unchanged, 1 erased" in run_import(rows).stdout
    assert [patient["id"] for patient in list_patients(service)] == ["b"]
    service.register_patient(changed_id)
    assert "1 updated, 1 unchanged, 0 erased" in run_import(rows).stdout


def test_an_imported_patient_past_the_horizon_is_listed_for_review(service, run_import):
    run_import(["a,,,1947-01-15,female,2015-03-01,MCI,26,30,"])
    service.run_reassessments()
    assert service.read_worklist() == {"a": ("review", None, "2018-03-01")}


def test_an_existing_record_is_completed_and_its_values_stand(service, run_import):
    patient = service.register_patient("a")
    patient.add_visit(-365, mmse=27)
    other = service.register_patient("b")
    result = run_import()
    assert "row 2, column 'MMSE': The record has or had another value" in result.stderr
    assert "row 4, column 'Born': The record with this id has another birth date." in result.stdout
    assert (result.exit_code, read_visits(other)) == (2, [])
    values = sorted(value for _, _, results in read_visits(patient) for value in results.values())
    assert values == [25, 27, 30]


def test_a_dry_run_lists_every_problem_by_row_and_stores_nothing(service, run_import):
    rows = [
        "a,,,1947-01-15,female,2020-03-01,MCI,abc,30,",
        "a,,,1947-01-15,female,2020-04-01,MCI,31,99,",
        "a,,,1947-01-15,female,2030-01-01,MCI,25,,",
        "b,,,,male,2020-03-01,MCI,25,,",
        "c,a,,1947-01-15,other,,MCI,25,,",
        "d,,,1947-01-15,male,2020-03-01,MIC,25,,",
        "d,,,1947-01-16,male,2020-03-01,MCI,26,,",
        "e,,,1947-01-15,male,2020-03-01,MCI,26,,",
    ]
    result = run_import(rows, "--dry-run")
    assert re.findall(r"row (\d+), column '(.*?)':", result.stdout) == [
        ("2", "MMSE"),
        ("3", "MMSE"),
        ("3", "RAVLT"),
        ("4", "MMSE"),
        ("5", "Born"),
        ("6", "FHIR id"),
        ("6", "Sex"),
        ("6", "Visit date"),
        ("7", "Diagnosis"),
        ("8", "Born"),
        ("8", "MMSE"),
    ], result.output
    assert (result.exit_code, run_import(rows).exit_code, list_patients(service)) == (2, 2, [])


def test_an_event_column_gives_outcomes_and_confirmations(service, run_import):
    event = (
        'event = { time = "Died", status = "Diagnosis", events = ["D"], competing = ["X"], censored = ["C"] }'
    )
    rows = [f"{status},,,1947-01-15,male,2019-03-01,{status},26,,2020-06-01" for status in "DXC"]
    result = run_import(rows, study=re.sub(r"diagnosis = .*\ndeath = .*", event, STUDY))
    assert result.exit_code == 0, result.output
    outcomes = {patient["id"]: (patient["outcome"] or {}).get("kind") for patient in list_patients(service)}
    assert outcomes == {"D": "dementia", "X": "death", "C": None}
    assert read_visits(PatientClient(service.api, "C"))[-1] == ("2020-06-01", "2020-06-01", {})


@pytest.mark.parametrize(
    "study", ["[markers.mmse]", STUDY.replace("[export]", '[export]\ndates.Born = { year = "Born" }')]
)
def test_no_date_is_estimated(run_import, study):
    result = run_import(study=study)
    assert (result.exit_code, "dates" in result.stderr) == (2, True)


def test_the_key_is_not_sent_unencrypted():
    arguments = ["import", __file__, "--url", "http://cds.invalid", "--model", "m"]
    assert "https://" in CliRunner().invoke(main, arguments, env={"NEXTMARKER_API_KEY": "key"}).stderr
