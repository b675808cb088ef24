"""In silent mode every assessment is logged, and no interface shows its advice."""

import pytest
from fastapi.testclient import TestClient

from nextmarker.artifacts import save_artifact
from nextmarker.service.admin.startup import prepare_to_serve
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.settings import SilentSettings
from tests.support import ehr
from tests.support.in_process import Service, get_date
from tests.support.models import load_bundled_model
from tests.support.records import ASSESSMENT_REQUEST, get_rejected_field, parse_response


@pytest.fixture
def restart_with(service, monkeypatch):
    def apply_settings(**fields):
        settings = service.context.settings.model_copy(update={"silent": SilentSettings(**fields)})
        monkeypatch.setattr(service.context, "settings", settings)
        prepare_to_serve(service.context)

    yield apply_settings
    apply_settings()
    service.run_reassessments()


def create_client(app, service, role):
    key = create_key(service.context, CLI_PRINCIPAL, role, role, service.source)
    return TestClient(app, headers={"Authorization": f"Bearer {key}"})


def test_a_silent_source_logs_answers_that_only_an_auditor_reads(app, service, restart_with):
    restart_with(sources=[service.source])
    patient, auditor = service.register_patient(), create_client(app, service, "auditor")
    saved = parse_response(patient.post_visit(0, mmse=26), 201)
    assert (saved["assessment"], "silent mode" in saved["reason"]) == (None, True)
    current = patient.read_resource("/assessment")
    assert (current["assessment"], current["follow_up"], patient.read_states()) == (
        None,
        None,
        {"mmse": ("done", "2021-03-01")},
    )
    assert parse_response(patient.send_request("POST", "/what-if", excluded=["ravlt"]))["assessment"] is None
    get_rejected_field(service.api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": "p"}), 409)
    differential = {"model": "demo-differential", "features": {"mmse": 20}, "patient": "p"}
    get_rejected_field(service.api.post("/v1/differentials", json=differential), 409)
    assert (service.read_worklist(), patient.read_resource("/assessments")["items"]) == ({}, [])

    trail = parse_response(auditor.get("/v1/audit?patient=p"))["items"]
    assert [entry["outcome"] for entry in trail if entry["action"] == "assess"] == ["allowed"] * 2
    answer_ids = {entry["assessment"] for entry in trail} - {None}
    assert len(answer_ids) == 4
    for answer_id in answer_ids:
        path = f"/v1/assessments/{answer_id}"
        assert parse_response(auditor.get(f"{path}/replay"))["matches"]
        get_rejected_field(service.api.get(path), 403)
        get_rejected_field(service.api.get(f"{path}/replay"), 403)
        get_rejected_field(service.api.post(f"{path}/feedback", json={"response": "accepted"}), 403)
    assert len(patient.read_resource("/export")["assessments"]) == 4
    assert (
        parse_response(create_client(app, service, "clinician").get("/v1/patients/p/export"))["assessments"]
        == []
    )

    other = Service(app, service.source + "-other")
    assert parse_response(other.register_patient().post_visit(0, mmse=26), 201)["assessment"]


def test_no_page_or_card_has_advice(service, restart_with):
    def list_advising_pages():
        paths = ["", "/summary", "/handout", "/what-if", "/record"]
        return [path for path in paths if " in 100" in service.pages.get(f"/patients/p{path}").text]

    def call_hook(patient_id):
        resources = [
            ehr.build_patient(patient_id, birthDate="1947-01-15"),
            ehr.build_condition(patient_id, recordedDate="2021-02-01"),
            ehr.build_observation(patient_id, effectiveDateTime="2021-02-01"),
        ]
        request = ehr.build_hook_request(patient_id, resources)
        return parse_response(service.api.post("/cds-services/nextmarker-prognosis", json=request))["cards"]

    service.register_patient().add_visit(0, mmse=26)
    service.sign_in()
    assert list_advising_pages()
    assert call_hook("live")
    restart_with(sources=[service.source])
    assert (list_advising_pages(), call_hook("silent"), call_hook("live")) == ([], [], [])
    assert "silent mode" in service.pages.get("/patients/p").text
    assert parse_response(service.api.get("/v1/patients/silent/visits"))["items"]


def test_silencing_a_model_hides_its_worklist_and_going_live_refills_it(service, restart_with):
    version = save_artifact(service.store, service.source, load_bundled_model())
    references = {"live": "demo-linear", "active": service.source, "pinned": f"{service.source}@{version}"}
    for patient_id, reference in references.items():
        service.register_patient(patient_id, reference).add_visit(0, mmse=26)
    restart_with(models=[service.source])
    assert set(service.read_worklist()) == {"live"}
    assert parse_response(service.api.get(f"/v1/models/{service.source}"))["silent"]
    service.run_reassessments()
    service.register_patient("new", service.source).add_visit(0, mmse=26)
    restart_with()
    service.run_reassessments()
    assert set(service.read_worklist()) == {*references, "new"}
    entries = parse_response(service.api.get("/v1/audit?action=change-silent-mode&limit=2"))["items"]
    assert [entry["details"]["models"] for entry in entries] == [[], [service.source]]


@pytest.mark.parametrize("field", ["models", "sources"])
def test_a_replica_that_is_still_silent_does_not_take_the_go_live_job(service, restart_with, field):
    save_artifact(service.store, service.source, load_bundled_model())
    restart_with(**{field: [service.source]})
    silent_settings = service.context.settings
    service.register_patient("p", service.source).add_visit(0, mmse=26)
    restart_with()
    service.context.settings = silent_settings  # The second replica, before its restart.
    service.run_reassessments()
    restart_with()
    service.run_reassessments()
    assert set(service.read_worklist()) == {"p"}


def test_a_replica_that_is_still_silent_drops_no_worklist_entry(service, restart_with):
    restart_with(sources=[service.source])
    silent_settings = service.context.settings
    opened, changed, closed = (service.register_patient(name) for name in ("opened", "changed", "closed"))
    for patient in (opened, changed, closed):
        patient.add_visit(0, mmse=26)
    restart_with()
    service.run_reassessments()
    entry = service.read_worklist()["opened"]
    service.context.settings = silent_settings  # The second replica, before its restart.
    assert opened.read_resource("/assessment")["follow_up"] is None
    changed.add_visit(0, ravlt=30)
    service.register_patient("new").add_visit(0, mmse=26)
    parse_response(closed.send_request("PUT", "/outcome", kind="death", date=get_date(0)))
    assert service.read_worklist() == {}
    restart_with()
    review = ("review", None, get_date(0))
    assert service.read_worklist() == {"opened": entry, "changed": review, "new": review}


def test_going_live_lists_a_patient_past_the_horizon_for_review(service, restart_with):
    restart_with(sources=[service.source])
    service.register_patient().add_visit(0, mmse=26)
    service.set_day(1200)
    restart_with()
    service.run_reassessments()
    assert service.read_worklist() == {"p": ("review", None, "2024-03-01")}
