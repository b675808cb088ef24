"""The audit log's filters, export and page."""

import csv
import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from fastapi.testclient import TestClient

from nextmarker.service.admin import audit
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL, Principal
from nextmarker.service.core.unit_of_work import build_audit_row, write_audit
from tests.support.browser import get_hidden_field
from tests.support.in_process import BIRTH_DATE, Service, get_date
from tests.support.records import get_rejected_field, parse_response


def list_entries(service, **filters):
    """Of the service's source, oldest first, without the reads of the log itself."""
    entries = parse_response(service.api.get("/v1/audit", params=filters))["items"]
    return [
        entry
        for entry in reversed(entries)
        if entry["source"] == service.source and entry["action"] != "read-audit"
    ]


def read_export(client, path="/v1/audit/export", **filters):
    response = client.get(path, params=filters).raise_for_status()
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_each_page_request_makes_one_entry_under_the_name_of_its_use_case(service):
    service.register_patient().add_visit(0, mmse=26)
    service.sign_in()
    token = get_hidden_field(service.pages.get("/models"), "token")
    visit_form = {"token": token, "date": get_date(-5), "result.mmse": "25"}
    cases = [
        ("GET", "/", None, [("read-worklist", "allowed")]),
        ("GET", "/models", None, []),
        ("GET", "/new-patient", None, []),
        ("GET", "/patients/p", None, [("read-current-assessment", "allowed")]),
        ("GET", "/patients/p/record", None, [("read-current-assessment", "allowed")]),
        ("POST", "/patients/p/visits", visit_form, [("record-visit", "allowed")]),
        ("POST", "/patients/p/details", {"token": "wrong"}, [("correct-patient", "forbidden")]),
    ]
    for method, path, form, expected in cases:
        count = len(list_entries(service))
        service.pages.request(method, path, data=form, follow_redirects=False)
        assert [(entry["action"], entry["outcome"]) for entry in list_entries(service)[count:]] == expected, (
            path
        )


def test_dates_are_inclusive_in_the_site_time_zone(service, monkeypatch):
    settings = service.context.settings.model_copy(update={"time_zone": ZoneInfo("Asia/Tokyo")})
    monkeypatch.setattr(service.context, "settings", settings)
    row = build_audit_row(Principal("timed", "admin", service.source), "show-patient", "forbidden")
    # 15:00 UTC is midnight in Tokyo.
    for day, hour in ((1, 14), (1, 15), (3, 14), (3, 15)):
        write_audit(service.context, row | {"at": datetime(2020, 5, day, hour, tzinfo=UTC)})
    entries = list_entries(service, since="2020-05-02", until="2020-05-03")
    assert [entry["at"] for entry in entries] == ["2020-05-01T15:00:00Z", "2020-05-03T14:00:00Z"]
    assert len(list_entries(service, actor="timed", since="1850-01-01", until="2999-12-31")) == 4
    assert get_rejected_field(service.api.get("/v1/audit?since=2020-05-02&until=2020-05-01")) == "until"


def test_an_action_filter_finds_the_route_names_of_earlier_releases(service):
    row = build_audit_row(Principal("old", "admin", service.source), "", "forbidden")
    write_audit(service.context, row | {"action": "correct-details"})
    (entry,) = list_entries(service, action="correct-patient")
    assert (entry["action"], entry["description"]) == ("correct-details", "Corrected the patient's details")


def test_two_keys_of_one_name_are_told_apart(app, service):
    service.register_patient()
    for _ in range(2):
        key = create_key(service.context, CLI_PRINCIPAL, "Dr Lee", "clinician", service.source)
        parse_response(TestClient(app).get("/v1/patients/p", headers={"Authorization": f"Bearer {key}"}))
    first, second = list_entries(service, person="lee")
    assert list_entries(service, person=first["key_id"]) == [first]
    assert list_entries(service, person="%") == []
    service.sign_in()
    page = service.pages.get("/audit", params={"patient": "p", "person": "lee"}).text
    assert all(f"key {entry['key_id']}" in page for entry in (first, second))
    assert "Enter a whole date" in service.pages.get("/audit?since=soon").text


def test_the_export_keeps_formulas_as_text_and_omits_other_sources(app, service):
    other = Service(app, service.source + "-other")
    other.register_patient("private")
    key = create_key(service.context, CLI_PRINCIPAL, "=1+1", "clinician", service.source)
    entry = {"birth_date": BIRTH_DATE, "model": "demo-linear"}
    parse_response(
        service.api.put("/v1/patients/@Ø,1", json=entry, headers={"Authorization": f"Bearer {key}"}), 201
    )
    (row,) = read_export(service.api, action="register-patient")
    assert (row["actor"], row["patient"], row["description"]) == ("'=1+1", "'@Ø,1", "Registered the patient")
    service.sign_in()
    assert read_export(service.pages, "/audit/export", action="register-patient") == [row]


@pytest.mark.parametrize(("max_rows", "status"), [(2, 200), (1, 422)])
def test_an_export_past_the_limit_is_rejected_and_not_truncated(service, monkeypatch, max_rows, status):
    service.register_patient().add_visit(0, mmse=26)
    monkeypatch.setattr(audit, "MAX_EXPORT_ROWS", max_rows)
    assert service.api.get("/v1/audit/export?patient=p").status_code == status
