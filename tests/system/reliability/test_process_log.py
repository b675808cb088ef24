"""The process log is shipped and kept by people who may see no patient and hold no key."""

import json
import socket

import psycopg

from tests.support import traffic
from tests.support.server import Server
from tests.support.traffic import assert_success, post_visit

PATIENT, NAME, BIRTH_DATE, VALUE = "mrn-77031", "Quillfeather", "1949-11-23", 987.6125
PASSWORD, WRONG_KEY, RECEIPT = "database-password", "nmk_mistyped", "receipt-of-a-visit"


def test_it_holds_no_patient_data_or_secret_even_when_things_fail(tmp_path, postgres):
    database = postgres.create_database().replace("postgres@", f"postgres:{PASSWORD}@")
    visit = {"date": str(traffic.BASELINE), "measurements": [{"marker": "abeta42", "value": VALUE}]}
    request_body = {"model": traffic.MODEL, "age": 74, "patient": PATIENT}
    path = f"/v1/patients/{PATIENT}"
    with Server(tmp_path, database=database) as server, psycopg.connect(database, autocommit=True) as admin:
        key = server.create_key("admin")
        client = server.create_client(key=key)
        assert_success(client.put(path, json=traffic.REGISTRATION | {"name": NAME, "birth_date": BIRTH_DATE}))
        assert_success(client.get("/v1/patients", params={"search": NAME}))
        assert client.put(path, json={"birth_date": NAME, BIRTH_DATE: VALUE}).status_code == 422
        assert client.get(f"/nowhere/{PATIENT}").status_code == 404
        assert server.create_client(key=WRONG_KEY).get(path).status_code == 401
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(f"GET {path} {NAME}\r\nAuthorization: Bearer {key}\r\n\r\n".encode())
            assert raw.recv(100).startswith(b"HTTP/1.1 400")

        # PostgreSQL's own message quotes the whole row that breaks a constraint.
        admin.execute("ALTER TABLE assessments ADD CONSTRAINT broken CHECK (false) NOT VALID")
        failures = [
            post_visit(client, PATIENT, visit, RECEIPT),
            client.post("/v1/assessments", json=request_body),
        ]
        admin.execute("ALTER TABLE assessments RENAME TO gone")
        failures.append(client.get(f"{path}/assessment"))
        assert [response.status_code for response in failures] == [500, 500, 503]
        metrics = client.get("/metrics").text

    messages = server.log + metrics + "".join(response.text for response in failures)
    private = (PATIENT, NAME, BIRTH_DATE, str(VALUE), PASSWORD, WRONG_KEY, RECEIPT, key, server.demo_key)
    assert [text for text in private if text in messages] == []
    lines = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    assert [line["error"] for line in lines if "frames" in line] == ["IntegrityError"] * 2
    assert {"/v1/patients/{patient_id}/visits", "other"} <= {line.get("route") for line in lines}
