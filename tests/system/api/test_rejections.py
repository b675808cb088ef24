"""A rejected request is in the audit trail of the patient whom it named, once."""

import pytest

from nextmarker.errors import ConflictError
from nextmarker.service.admin.audit import AuditFilter, read_audit
from nextmarker.service.core.principal import CLI_PRINCIPAL, CLINICAL_ROLES
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.patients import registration as patients
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.patient_record import PatientRecord, create_patient_if_absent
from tests.support.browser import Session
from tests.support.records import ASSESSMENT_REQUEST, BIRTH_DATE, build_visit, format_days_ago, parse_response

PATH = "/v1/patients/p1"
CASES = [
    ("auditor", "GET", PATH, None, 403, "read-patient", "forbidden"),
    ("clinician", "DELETE", PATH, None, 403, "erase-patient", "forbidden"),
    (
        "auditor",
        "POST",
        "/v1/assessments",
        ASSESSMENT_REQUEST | {"patient": "p1"},
        403,
        "assess",
        "forbidden",
    ),
    ("clinician", "POST", "/v1/assessments", {"patient": "p1"}, 422, "assess", "invalid"),
    (
        "clinician",
        "POST",
        "/v1/assessments",
        ASSESSMENT_REQUEST | {"patient": "p1", "model": "x"},
        404,
        "assess",
        "not-found",
    ),
    ("clinician", "POST", f"{PATH}/visits", {"date": "secret"}, 422, "record-visit", "invalid"),
    ("clinician", "POST", f"{PATH}/visits", build_visit(-9, mmse=26), 422, "record-visit", "invalid"),
    ("clinician", "POST", f"{PATH}/visits", None, 415, "record-visit", "invalid"),
    ("clinician", "PATCH", PATH, {"name": "x" * 3_000_000}, 413, "correct-patient", "invalid"),
    ("clinician", "GET", f"{PATH}/visits?unknown=1", None, 422, "list-visits", "invalid"),
    (
        "clinician",
        "PUT",
        PATH,
        {"birth_date": format_days_ago(20_000), "model": "demo-linear"},
        409,
        "register-patient",
        "conflict",
    ),
    (
        "clinician",
        "POST",
        "/cds-services/nextmarker-prognosis",
        {"context": {"patientId": "p1"}},
        422,
        "patient-view",
        "invalid",
    ),
]


def list_rejections(api, patient_id="p1"):
    entries = parse_response(api.get("/v1/audit", params={"patient": patient_id}))["items"]
    return [
        (entry["action"], entry["outcome"]) for entry in reversed(entries) if entry["outcome"] != "allowed"
    ]


def test_each_rejection_is_in_the_trail_once(server, source, api, patient):
    clients = {role: server.create_client(role, source) for role in ("clinician", "auditor")}
    for role, method, path, document, status, *_ in CASES:
        assert clients[role].request(method, path, json=document).status_code == status, (method, path)
    assert list_rejections(api) == [case[-2:] for case in CASES]
    assert "secret" not in api.get("/v1/audit?patient=p1").text


def test_rejections_on_the_pages_are_in_the_trail_once(server, source, api, patient):
    clinician = Session(server, server.create_key("clinician", source))
    assert clinician.submit_form("/patients/p1/visits", {"date": "no date"}).status_code == 422
    assert clinician.submit_form("/patients/p1/visits", {"token": "stale"}).status_code == 403
    assert Session(server, server.create_key("auditor", source)).get("/patients/p1").status_code == 403
    assert [outcome for _, outcome in list_rejections(api)] == ["invalid", "forbidden", "forbidden"]


def test_rejections_reach_a_person_who_has_only_filed_answers(server, source, api):
    answer = parse_response(api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": "filed"}))
    parse_response(api.post(f"/v1/assessments/{answer['id']}/feedback", json={"response": "maybe"}), 422)
    parse_response(server.create_client("auditor", source).get("/v1/patients/filed/export"), 403)
    assert list_rejections(api, "filed") == [("record-feedback", "invalid"), ("export-patient", "forbidden")]


def test_a_rejection_in_another_source_stays_out_of_the_trail(server, api, patient):
    parse_response(server.create_client("auditor", "another").get(PATH), 403)
    assert list_rejections(api) == []


def test_a_rolled_back_registration_is_not_linked_to_the_next_patient(context):
    registration = Registration(birth_date=BIRTH_DATE, model="demo-linear")

    def register_and_fail():
        with open_unit_of_work(context, CLI_PRINCIPAL, "register-patient", CLINICAL_ROLES) as unit_of_work:
            create_patient_if_absent(unit_of_work, "rejected", registration)
            PatientRecord(unit_of_work, "rejected")
            raise ConflictError("Rejected after the insert.")

    with pytest.raises(ConflictError):
        register_and_fail()
    patients.register_patient(context, CLI_PRINCIPAL, "next", registration)
    assert [
        entry.outcome for entry in read_audit(context, CLI_PRINCIPAL, AuditFilter(patient="next")).items
    ] == ["allowed"]
    assert len(read_audit(context, CLI_PRINCIPAL, AuditFilter(outcome="conflict")).items) == 1
