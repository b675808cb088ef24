"""A patient's export: linear in the record by default, and complete with `full`."""

import pytest

from nextmarker.errors import ConflictError
from nextmarker.service.core.principal import Principal
from nextmarker.service.patients import export
from tests.support.records import ASSESSMENT_REQUEST, parse_response


@pytest.fixture
def patient(service, monkeypatch):
    monkeypatch.setattr(export, "BATCH_SIZE", 4)
    client = service.register_patient()
    for day in range(0, 90, 10):
        service.set_day(day)
        client.add_visit(day, confirmed=True, mmse=26, ravlt=30)
    return client


def test_the_record_is_exported_once_unless_full_is_set(service, patient):
    history = patient.read_resource("/assessments")["items"][::-1]
    full_export, default_export = patient.read_resource("/export?full=true"), patient.read_resource("/export")
    assert full_export["assessments"] == [entry | {"omitted": []} for entry in history]
    assert default_export | {"assessments": None} == full_export | {"assessments": None}
    for entry, logged in zip(default_export["assessments"], history, strict=True):
        assert entry["omitted"][0] == "request.measurements"
        assert "contributions" not in entry["answer"]["explanation"]
        assert [entry["answer"][name] for name in ("id", "probability", "next")] == [
            logged["answer"][name] for name in ("id", "probability", "next")
        ]


def test_inputs_that_the_record_lacks_are_never_omitted(service, patient):
    parse_response(service.api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": "p"}))
    parse_response(patient.send_request("POST", "/what-if", measurements=[{"marker": "mmse", "value": 17}]))
    filed, supposed = patient.read_resource("/export")["assessments"][-2:]
    assert (filed["omitted"], filed["request"]["measurements"]) == ([], ASSESSMENT_REQUEST["measurements"])
    assert 17 in [result["value"] for result in supposed["request"]["measurements"]]


def test_an_erasure_aborts_an_export_that_is_under_way(service, patient):
    chunks = export.export_patient(service.context, Principal("admin", "admin", service.source), "p")
    next(chunks)
    assert service.api.delete(patient.path).status_code == 204
    with pytest.raises(ConflictError, match="erased"):
        next(chunks)
