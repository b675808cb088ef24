"""openapi-python-client generates a working client from the OpenAPI document."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.samples import ROOT
from tests.support.server import Server

GENERATOR_DIRECTORY = ROOT / ".venv/client-generator/bin"
SESSION_SCRIPT = Path(__file__).with_name("generated_client_session.py")


def test_a_generated_client_registers_a_patient_posts_a_visit_and_reads_each_list(tmp_path):
    if not GENERATOR_DIRECTORY.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "openapi-python-client is not installed. `make test` installs it."
        )

    def run_program(name, *arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [GENERATOR_DIRECTORY / name, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    with Server(tmp_path, config='time_zone = "UTC"') as server:
        (tmp_path / "openapi.json").write_text(server.create_client(None).get("/openapi.json").text)
        (tmp_path / "generator.json").write_text('{"post_hooks": []}')  # The default hooks only format.
        options = "--path openapi.json --config generator.json --meta none --output-path api_client"
        run_program("openapi-python-client", "generate", "--fail-on-warning", *options.split())
        item_counts = json.loads(
            run_program("python", SESSION_SCRIPT, server.url, server.create_key("admin"))
        )
    assert len(item_counts) == 8
    assert all(item_counts.values()), item_counts
