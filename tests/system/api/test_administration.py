"""Roles, keys, the audit log and erasure."""

import re
import uuid
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import MetaData

from nextmarker.db.database import Database
from tests.support.records import (
    ASSESSMENT_REQUEST,
    BIRTH_DATE,
    build_visit,
    get_rejected_field,
    parse_response,
)


def dump_database_text(server):
    """The database's contents: for SQLite, the bytes of its files."""
    database = Database(server.database)
    if database.is_sqlite:
        files = Path(database.engine.url.database).parent.iterdir()
        return "".join(file.read_bytes().decode("latin-1") for file in files)
    with database.open_read_transaction() as connection:
        tables = MetaData()
        tables.reflect(connection)
        text = "".join(str(connection.execute(table.select()).all()) for table in tables.sorted_tables)
    database.close()
    return text


def test_every_route_rejects_a_missing_key_and_the_wrong_role_and_audits_that(server, source):
    clients = {role: server.create_client(role, source) for role in ("clinician", "auditor", "admin")}
    anonymous_client, forbidden_count = server.create_client(None), 0
    for template, operations in parse_response(anonymous_client.get("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            if not template.startswith(("/v1", "/metrics")):
                continue
            path = re.sub(r"\{.*?\}", "x", template)
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                get_rejected_field(anonymous_client.request(method, path, headers=headers), 401)
            for role in clients.keys() - operation["x-roles"]:
                get_rejected_field(clients[role].request(method, path), 403)
                forbidden_count += 1
    assert clients["clinician"].delete("/v1/patients/x").status_code == 403
    assert clients["clinician"].get("/v1/audit").status_code == 403
    assert clients["auditor"].post("/v1/assessments", json=ASSESSMENT_REQUEST).status_code == 403
    entries = parse_response(clients["auditor"].get("/v1/audit?outcome=forbidden&limit=1000"))["items"]
    assert sum(entry["source"] == source for entry in entries) == forbidden_count + 3
    assert parse_response(clients["auditor"].get("/v1/audit?outcome=unauthenticated"))["items"]


def test_a_key_stops_immediately_when_revoked_or_expired(server, api):
    for method, change in (("DELETE", None), ("PATCH", {"expires_at": datetime.now(UTC).isoformat()})):
        name = uuid.uuid4().hex
        secret = server.create_key(name=name)
        key_client = server.create_client(key=secret)
        parse_response(key_client.get("/v1/models"))
        (key,) = (key for key in parse_response(api.get("/v1/keys"))["items"] if key["name"] == name)
        parse_response(api.request(method, f"/v1/keys/{key['id']}", json=change))
        get_rejected_field(key_client.get("/v1/models"), 401)
        assert secret not in dump_database_text(server)


def test_erasure_leaves_no_trace_of_the_person_but_keeps_the_trail(server, api):
    patient_id, name, reason = (uuid.uuid4().hex for _ in range(3))
    path = f"/v1/patients/{patient_id}"
    parse_response(api.put(path, json={"birth_date": BIRTH_DATE, "model": "demo-linear", "name": name}), 201)
    answer = parse_response(
        api.post(f"{path}/visits", json=build_visit(9, mmse=26.123456), headers={"Idempotency-Key": reason}),
        201,
    )
    parse_response(
        api.post(
            f"/v1/assessments/{answer['assessment']['id']}/feedback",
            json={"response": "declined", "reason": reason},
        ),
        201,
    )
    parse_response(api.patch(path, json={"name": "Other", "reason": reason}))
    filed = parse_response(api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": patient_id}))
    parse_response(api.get(f"{path}/visits"))
    trail = parse_response(api.get("/v1/audit", params={"patient": patient_id}))["items"]
    actions = [
        "list-visits",
        "assess",
        "correct-patient",
        "record-feedback",
        "record-visit",
        "register-patient",
    ]
    assert [(entry["action"], entry["patient"]) for entry in trail] == [
        (action, patient_id) for action in actions
    ]
    traces = [
        patient_id,
        name,
        reason,
        "26.123456",
        filed["id"],
        answer["assessment"]["id"],
        answer["visit"]["id"],
    ]
    before = dump_database_text(server)
    assert all(trace in before for trace in traces)

    assert api.delete(path).status_code == 204

    after = dump_database_text(server) + server.log
    assert [trace for trace in traces if trace in after] == []
    parse_response(api.put(path, json={"birth_date": BIRTH_DATE, "model": "demo-linear"}), 201)
    assert len(parse_response(api.get("/v1/audit", params={"patient": patient_id}))["items"]) == 1
    retained_entries = {entry["number"]: entry for entry in parse_response(api.get("/v1/audit"))["items"]}
    assert all(
        retained_entries[entry["number"]] == entry | {"patient": None, "assessment": None} for entry in trail
    )


def test_answers_filed_under_someone_with_no_record_are_exported_and_erased(api):
    answer = parse_response(api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": "filed"}))
    assert [
        entry["answer"] for entry in parse_response(api.get("/v1/patients/filed/export"))["assessments"]
    ] == [answer]
    assert api.delete("/v1/patients/filed").status_code == 204
    get_rejected_field(api.get(f"/v1/assessments/{answer['id']}"), 404)
    get_rejected_field(api.delete("/v1/patients/filed"), 404)


def test_logs_and_metrics_name_routes_and_not_patients(server, api):
    api.get("/v1/patients/secret-id/visits?search=secret-name")
    api.get("/secret-id")
    metrics = api.get("/metrics").text
    for text in (server.log, metrics):
        assert "/v1/patients/{patient_id}/visits" in text
        assert "secret-" not in text
