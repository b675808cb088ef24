"""The go-live guide's own commands and config, on PostgreSQL with two replicas and a real OIDC provider."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import pandas as pd

from nextmarker.clinical.prognosis.timeline import add_years
from nextmarker_training.demo.clinic import simulate_clinic_table
from nextmarker_training.demo.synthetic_clinic import simulate_patients
from tests.support.browser import launch_chromium
from tests.support.database import find_free_port
from tests.support.identity_provider import CLIENT_SECRET, OidcProvider, sign_in_with_provider
from tests.support.samples import ROOT
from tests.support.server import Server
from tests.support.traffic import assert_success, fetch_all_items

PATIENT_COUNT = 100
STUDY = """
horizon = 3
[markers.mmse]
minimum = 0
maximum = 30
cost = 1
"""
CURRENT_PATIENT = "current"


def simulate_table(subject_count, seed):
    table = simulate_clinic_table(simulate_patients(subject_count, seed, mortality=True), seed)
    return table[table["marker"] == "mmse"]


def write_export(path):
    """Patients with ten years of follow-up, and one who is in the work-up today."""
    today, rows = date.today(), []  # noqa: DTZ011
    baseline = add_years(today, -11)
    for subject, visits in simulate_table(PATIENT_COUNT, seed=2).groupby("subject"):
        first = visits.iloc[0]
        end_date, birth_date = (add_years(baseline, years) for years in (first.event_time, -first.age))
        details = subject, birth_date, end_date if first.status == 2 else None
        rows += [(*details, add_years(baseline, row.time), "MCI", row.value) for row in visits.itertuples()]
        if first.status == 1:
            rows.append((*details, add_years(end_date, 0.01), "Dementia", None))
    rows.append((CURRENT_PATIENT, add_years(today, -75), None, today, "MCI", 26))
    export = pd.DataFrame(rows, columns=["MRN", "Born", "Died", "Visit date", "Diagnosis", "MMSE"])
    export.to_csv(path, index=False)
    return export["MRN"].nunique()


def read_guide_blocks(language, replacements):
    text = (ROOT / "docs/how-to/go-live.md").read_text()
    for example, actual in replacements.items():
        text = text.replace(example, actual)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_commands(directory, script):
    """Return the output. Variables and functions carry over to the next call, as in one shell."""
    (directory / "state.sh").touch()
    state = "declare -p URL ${!NEXTMARKER_@} > state.sh; declare -f >> state.sh"
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f". ./state.sh\n{script}\n{state}"],
        cwd=directory,
        env={"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": directory},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def start_replicas(replicas, config):
    (replicas[0].directory / "config.toml").write_text(config)
    for replica in [replica.start(wait=False) for replica in replicas]:
        replica.wait_until_ready()


def test_the_guide_leads_from_installation_to_monitored_advice(tmp_path, postgres):
    database_url, port = postgres.create_database(), find_free_port()
    with ExitStack() as stack:
        provider = stack.enter_context(OidcProvider(f"http://127.0.0.1:{port}"))
        replacements = {
            "postgresql://nextmarker@db.hospital.example/nextmarker": database_url,
            "/srv/nextmarker/models": str(tmp_path / "models"),
            "https://cds.hospital.example": provider.public_url,
            "https://login.hospital.example": provider.issuer,
            "Europe/Helsinki": "UTC",
        }
        base_config, oidc_config, export_spec = read_guide_blocks("toml", replacements)
        install, import_step, *silent_steps, wait_step = read_guide_blocks("sh", replacements)
        (tmp_path / "nextmarker.toml").write_text(base_config)
        (tmp_path / "study.toml").write_text(STUDY + export_spec)
        simulate_table(150, seed=1).to_csv(tmp_path / "research.csv", index=False)
        patient_count = write_export(tmp_path / "export.csv")
        run_commands(tmp_path, install)

        options = {"demo": False, "database": database_url, "config": ""}
        env = {"NEXTMARKER_OIDC__CLIENT_SECRET": CLIENT_SECRET}
        replicas = [Server(tmp_path, port=number, env=env, **options) for number in (port, None)]
        for replica in replicas:
            stack.push(replica)
        start_replicas(replicas, base_config + oidc_config)
        assert run_commands(tmp_path, import_step).count(f"{patient_count} created") == 2

        # The commands reach the first replica, and the checks the second.
        client, patient_path = replicas[1].create_client("admin", "hospital"), f"/patients/{CURRENT_PATIENT}"
        output = run_commands(tmp_path, "".join(silent_steps))
        assert '"marker":"mmse"' in output
        assert '"compared":' in output
        assert (tmp_path / "validation/report.html").exists()
        assert assert_success(client.get(f"/v1{patient_path}/assessment"))["assessment"] is None
        assert fetch_all_items(client, "/v1/worklist", due_by="2999-01-01") == []

        for replica in replicas:
            replica.stop()
        start_replicas(replicas, base_config.partition("[silent]")[0] + oidc_config)
        run_commands(tmp_path, wait_step)
        worklist = fetch_all_items(client, "/v1/worklist", due_by="2999-01-01")
        assert CURRENT_PATIENT in [entry["patient"]["id"] for entry in worklist]
        assessment = assert_success(client.get(f"/v1{patient_path}/assessment"))["assessment"]
        assert assessment["model"]["version"].startswith("2-")

        page = stack.enter_context(launch_chromium()).new_page()
        sign_in_with_provider(page, "admin", provider.public_url + patient_path)
        assert page.url == provider.public_url + patient_path
        assert page.goto(f"{replicas[1].url}/models/clinic/monitoring").ok
        assert "mmse" in page.inner_text("main").lower()
        entries = fetch_all_items(client, "/v1/audit", action="read-monitoring")
        assert any("Admin Example" in entry["actor"] for entry in entries)
