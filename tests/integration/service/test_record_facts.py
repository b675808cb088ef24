"""The same facts mean the same, whenever and in whatever order they were entered."""

import csv
import io
from datetime import date, timedelta
from itertools import permutations

import pytest

from nextmarker.artifacts import save_artifact
from nextmarker.service.core.model_registry import ModelRegistry
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.input_schemas import Outcome
from nextmarker.service.records.patient_record import PatientRecord
from tests.support.in_process import BIRTH_DATE, START_DATE, get_date
from tests.support.models import load_bundled_model
from tests.support.records import ASSESSMENT_REQUEST, get_rejected_field, parse_response


def get_used_values(assessment):
    steps = assessment["explanation"]["contributions"]
    return {step["marker"]: step["value"] for step in steps if step["kind"] == "measurement"}


def export_cohort(service, model="demo-linear"):
    return list(csv.DictReader(io.StringIO(service.api.get("/v1/cohort", params={"model": model}).text)))


def test_a_later_version_converts_a_result_from_the_unit_of_its_entry(service):
    _, second = service.save_versions(unit="ng/mL", minimum=0.05)
    patient = service.register_patient(model=service.source)
    visit = patient.add_visit(0, abeta42=700)
    service.activate_model(second)
    assert get_used_values(patient.assess_record()) == {"abeta42": 0.7}
    corrected = parse_response(
        patient.correct_patient(visit, measurements=[{"marker": "abeta42", "value": 800}])
    )
    (result,) = corrected["visit"]["measurements"]
    assert (result["unit"], result["assay"]) == ("pg/mL", "Elecsys")
    assert get_used_values(corrected["assessment"]) == {"abeta42": 0.8}


def test_a_later_version_leaves_out_a_result_of_another_assay(service):
    _, second = service.save_versions(assay="Lumipulse")
    patient = service.register_patient(model=service.source)
    patient.add_visit(0, mmse=26, abeta42=700)
    service.activate_model(second)
    assessment = patient.assess_record()
    assert get_used_values(assessment) == {"mmse": 26}
    assert [unused["marker"] for unused in assessment["left_out"]] == ["abeta42"]


def test_correcting_a_marker_does_not_carry_its_unit_over(service):
    patient = service.register_patient()
    (result,) = parse_response(patient.post_visit(0, ravlt=60), 201)["visit"]["measurements"]
    corrected = parse_response(patient.correct_patient(f"/measurements/{result['id']}", marker="abeta42"))
    assert corrected["visit"]["measurements"][0]["unit"] == "pg/mL"


def test_a_visit_is_stored_while_the_model_is_missing_and_keeps_that_models_units(service):
    first, second = service.save_versions(unit="ng/mL", minimum=0.05)
    patient = service.register_patient(model=service.source)
    patient.add_visit(0, mmse=26)
    path = service.context.settings.store / service.source / f"{first}.json"
    content = path.read_bytes()
    path.unlink()
    service.context.model_registry = ModelRegistry(service.context.settings, service.context.database)

    stored = parse_response(patient.post_visit(0, ravlt=33, abeta42=700), 201)
    assert stored["assessment"] is None
    assert "out of service" in stored["reason"]
    assert service.read_worklist() == {"p": ("review", None, get_date(0))}
    service.activate_model(second)
    assessment = patient.assess_record()
    assert get_used_values(assessment) == {"mmse": 26, "ravlt": 33}
    assert [unused["marker"] for unused in assessment["left_out"]] == ["abeta42"]
    path.write_bytes(content)
    assert get_used_values(patient.assess_record())["abeta42"] == 0.7


def test_an_inferred_baseline_does_not_depend_on_the_order_of_entry(service):
    service.set_day(450)
    outcomes = set()
    for index, visits in enumerate(permutations([(0, 27), (200, 26), (400, 24)])):
        patient = service.register_patient(f"p{index}")
        for day, mmse in visits:
            patient.add_visit(day, mmse=mmse)
        outcomes.add((patient.read_resource()["baseline_date"], patient.assess_record()["probability"]))
    assert [baseline for baseline, _ in outcomes] == [get_date(0)]


def test_an_inferred_baseline_follows_corrections_and_a_given_one_does_not(service):
    service.set_day(450)
    patient = service.register_patient()
    first, second = patient.add_visit(-365, mmse=26), patient.add_visit(200, mmse=25)
    steps = [
        (lambda: patient.correct_patient(first, date=get_date(0)), get_date(0)),
        (lambda: patient.correct_patient(baseline_date=get_date(0)), get_date(0)),
        (lambda: patient.retract_visit(first), get_date(0)),
        (lambda: patient.correct_patient(baseline_date=None), get_date(200)),
        (lambda: patient.retract_visit(second), None),
    ]
    for write, expected in steps:
        parse_response(write())
        assert patient.read_resource()["baseline_date"] == expected


CONTRADICTIONS = {
    "visit after death": ("death", lambda patient: patient.post_visit(200, mmse=25)),
    "confirmation after dementia": ("dementia", lambda patient: patient.post_visit(200, confirmed=True)),
    "death before baseline": ("death", lambda patient: patient.correct_patient(baseline_date=get_date(200))),
    "dementia before baseline": (
        "dementia",
        lambda patient: patient.correct_patient(baseline_date=get_date(200)),
    ),
}


@pytest.mark.parametrize("name", CONTRADICTIONS)
@pytest.mark.parametrize("is_outcome_first", [True, False])
def test_a_contradiction_is_rejected_in_either_order(service, name, is_outcome_first):
    service.set_day(300)
    patient = service.register_patient()
    patient.add_visit(0, mmse=26)
    kind, write_fact = CONTRADICTIONS[name]
    writes = [
        write_fact,
        lambda patient: patient.send_request("PUT", "/outcome", kind=kind, date=get_date(100)),
    ]
    first, second = reversed(writes) if is_outcome_first else writes
    first(patient).raise_for_status()
    before = patient.read_resource("/export")
    get_rejected_field(second(patient), 409)
    assert patient.read_resource("/export") == before


def test_a_correction_cannot_add_a_contradiction(service):
    service.set_day(300)
    patient = service.register_patient()
    visit = patient.add_visit(100, mmse=26)
    parse_response(patient.send_request("PUT", "/outcome", kind="death", date=get_date(100)))
    get_rejected_field(patient.correct_patient(visit, date=get_date(101)), 409)
    get_rejected_field(patient.correct_patient(outcome={"kind": "death", "date": get_date(99)}), 409)


def test_an_existing_contradiction_is_listed_and_can_be_corrected(service):
    service.set_day(300)
    patient = service.register_patient()
    visits = [patient.add_visit(day, mmse=26) for day in (0, 200, 250)]
    with open_unit_of_work(
        service.context, Principal("ehr", "clinician", source=service.source), "test", CLINICAL_ROLES
    ) as unit_of_work:
        PatientRecord(unit_of_work, "p").update_patient(
            None, allow_contradictions=True, outcome=Outcome(kind="death", date=get_date(100))
        )
    listed = patient.read_resource("/assessment")["contradictions"]
    assert [f"/visits/{contradiction['visit_id']}" for contradiction in listed] == visits[1:]
    parse_response(patient.correct_patient(name="Ada"))
    get_rejected_field(patient.post_visit(260, mmse=25), 409)
    parse_response(patient.retract_visit(visits[1]))
    parse_response(patient.correct_patient(visits[2], date=get_date(50)))
    assert patient.read_resource("/assessment")["contradictions"] == []


@pytest.mark.parametrize("baseline", ["2020-03-01", "2021-03-01", "2020-02-29"])
def test_the_horizon_ends_on_the_anniversary(service, baseline):
    last_day = (date(int(baseline[:4]) + 3, 3, 1) - START_DATE).days - baseline.endswith("29")
    first_day = (date.fromisoformat(baseline) - START_DATE).days
    service.set_day(last_day + 1)
    for offset in (0, 1):
        patient = service.register_patient(f"dementia{offset}")
        patient.add_visit(first_day, mmse=20 + offset)
        parse_response(
            patient.send_request("PUT", "/outcome", kind="dementia", date=get_date(last_day + offset))
        )
    for offset in (0, -1):
        patient = service.register_patient(f"confirmed{offset}")
        patient.add_visit(first_day, mmse=29 + offset)
        patient.add_visit(last_day + offset, confirmed=True, mmse=27)
    rows = [(row["outcome"], row["time"], row["value"], row["onset"]) for row in export_cohort(service)]
    assert rows == [
        ("1", "0.0", "20.0", "3.0"),
        ("0", "0.0", "21.0", ""),
        ("0", "0.0", "29.0", ""),
        ("0", "3.0", "27.0", ""),
    ]
    assert patient.assess_record() is None
    service.set_day(last_day)
    assert patient.assess_record()["review_date"] in (None, str(START_DATE + timedelta(last_day)))
    assert "past-horizon" not in [flag["kind"] for flag in patient.assess_record()["flags"]]


def test_a_markers_name_is_no_formula_in_the_cohort(service):
    document = load_bundled_model().model_dump_json().replace('"mmse"', '"=1+1"')
    save_artifact(service.store, service.source, type(load_bundled_model()).model_validate_json(document))
    service.set_day(1200)
    patient = service.register_patient(model=service.source)
    patient.add_visit(0, **{"=1+1": 26, "spare_ad": -0.5})
    patient.add_visit(1200, confirmed=True)
    rows = export_cohort(service, service.source)
    assert [(row["marker"], row["value"]) for row in rows] == [("'=1+1", "26.0"), ("spare_ad", "-0.5")]


def test_a_new_patient_does_not_inherit_answers_filed_under_the_id(service):
    def file_answer():
        return parse_response(service.api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": "p"}))

    earlier = file_answer()
    patient = service.register_patient()
    parse_response(patient.send_feedback(earlier, "declined"), 201)
    later = file_answer()
    assert [entry["id"] for entry in patient.read_resource("/assessments")["items"]] == [later["id"]]
    assert patient.read_resource("/feedback")["items"] == []
    export = patient.read_resource("/export")
    assert [entry["id"] for entry in export["assessments"]] == [later["id"]]
    assert (export["patient"]["earlier_answer_count"], export["earlier_assessment_ids"]) == (
        1,
        [earlier["id"]],
    )
    listed = patient.read_resource("/assessments?before_registration=true")["items"]
    assert [entry["id"] for entry in listed] == [earlier["id"]]
    service.api.delete(patient.path).raise_for_status()
    get_rejected_field(service.api.get(f"/v1/assessments/{earlier['id']}"), 404)


def test_a_repeated_registration_can_give_an_inferred_baseline(service):
    patient = service.register_patient()
    patient.add_visit(0, mmse=26)
    registered = parse_response(
        patient.send_request("PUT", birth_date=BIRTH_DATE, model="demo-linear", baseline_date=get_date(-30))
    )
    assert (registered["baseline_date"], registered["baseline_is_inferred"]) == (get_date(-30), False)
