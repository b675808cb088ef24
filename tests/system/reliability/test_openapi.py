"""Schemathesis sends valid and invalid requests, generated from our own OpenAPI document."""

import os
import random
import subprocess
import sys
from pathlib import Path

from tests.support import traffic
from tests.support.server import Server
from tests.support.traffic import assert_success, post_visit

THOROUGH = os.environ.get("SCHEMATHESIS_EXAMPLES")
"""Set it to a number of cases for each operation, to run every phase on both databases."""
QUICK_PHASES = {"sqlite": "examples,fuzzing", "postgresql": "examples,coverage"}
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "missing_required_header",
    "unsupported_method",
)
# Real ids, or nearly every request would stop at a 404. What would end the record goes to a spare one.
CONFIG = """
# The defaults, and 413: too many items can exceed the body limit before they are counted.
[checks.negative_data_rejection]
expected-statuses = [400, 401, 403, 404, 405, 406, 409, 413, 415, 422, 428, 429, "5xx"]

[parameters]
"path.patient_id" = "kept"
"path.visit_id" = "{visit[id]}"
"path.measurement_id" = "{visit[measurements][0][id]}"
"path.assessment_id" = "{assessment[id]}"
"path.name" = "demo-linear"
"path.key_id" = "{key}"

[[operations]]
include-operation-id = ["erase_patient", "retract_visit", "retract_measurement", "record_outcome"]
parameters = {{ "path.patient_id" = "spare" }}
"""


def test_no_request_causes_a_server_error_or_an_undocumented_answer(tmp_path, new_database):
    with Server(tmp_path, database=new_database()) as server:
        key = server.create_key("admin")
        client = server.create_client(key=key)
        for patient in ("spare", "kept"):
            assert_success(client.put(f"/v1/patients/{patient}", json=traffic.REGISTRATION))
            answer = assert_success(post_visit(client, patient, traffic.generate_visit(random.Random(0), 0)))
        demo_key = assert_success(client.get("/v1/keys"))["items"][0]["id"]
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(**answer, key=demo_key))
        program = Path(sys.executable).with_name("schemathesis")
        command = [program, "run", f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {key}"]
        command += ["--checks", ",".join(CHECKS), "--max-examples", THOROUGH or "5", "--seed", "1"]
        command += ["--suppress-health-check", "all", "--no-shrink"]
        if not THOROUGH:
            command += ["--phases", QUICK_PHASES[server.database.partition(":")[0]]]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(run.stdout)
        assert run.returncode == 0, run.stderr
        assert client.get("/v1/patients/kept").is_success  # The key worked to the end.
    assert '"level":"error"' not in server.log
