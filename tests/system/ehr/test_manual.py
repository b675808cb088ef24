"""The manual's EHR commands run, its reference is complete, and `check-ehr` predicts the service."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from nextmarker.cli import main
from nextmarker.fhir import settings
from nextmarker.settings import load_settings
from tests.support.ehr import (
    LOINC,
    build_bundle,
    build_concept,
    build_condition,
    build_observation,
    build_patient,
    format_days_ago,
)
from tests.support.samples import ROOT
from tests.support.server import Server

MANUAL = (ROOT / "docs/reference/ehr.md").read_text()
GUIDE = (ROOT / "docs/how-to/connect-ehr.md").read_text()
EXAMPLE = ROOT / "examples/ehr/config.toml"


def test_the_commands_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(map(textwrap.dedent, re.findall(r"```sh\n(.*?) *```", GUIDE, re.DOTALL)))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    with Server(tmp_path) as server:
        command = ["bash", "-ec", script.replace("http://127.0.0.1:8000", server.url)]
        output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    for expected_text in (
        '"prefetch"',
        '"suggestions"',
        "demo-joint",
        '"RiskAssessment"',
        '"CapabilityStatement"',
        "MMSE 27 on",
    ):
        assert expected_text in output


def test_every_setting_is_described():
    for table in (
        settings.EhrSettings,
        settings.MarkerMapping,
        settings.CovariateMapping,
        settings.EhrSource,
        settings.ClientRegistration,
    ):
        assert [name for name in table.model_fields if f"`{name}`" not in MANUAL] == []


def test_the_client_secret_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("NEXTMARKER_EHR__SOURCES__HOSPITAL__SMART__CLIENT_SECRET", "12345")
    smart = load_settings(EXAMPLE).ehr.sources["hospital"].smart
    assert (smart.client_id, smart.client_secret.get_secret_value()) == ("nextmarker", "12345")


def run_check_ehr(tmp_path, document, *options):
    (tmp_path / "sample.json").write_text(document if isinstance(document, str) else json.dumps(document))
    return CliRunner().invoke(main, ["check-ehr", str(tmp_path / "sample.json"), *map(str, options)])


def test_check_ehr_shows_covariates_and_confirmations(tmp_path):
    config = '[ehr]\nmodel = "demo-joint"\nconfirmation_codes = [{system = "s", code = "review"}]'
    (tmp_path / "config.toml").write_text(config)
    encounter = {"resourceType": "Encounter", "status": "finished", "subject": {"reference": "Patient/p1"}}
    encounters = [
        encounter
        | {"id": code, "type": [build_concept(("s", code))], "period": {"start": format_days_ago(9)}}
        for code in ("review", "dentist")
    ]
    sample = build_bundle([build_patient(gender="female"), build_condition(), *encounters])
    output = run_check_ehr(tmp_path, sample, "--demo", "--config", tmp_path / "config.toml").stdout
    for expected_text in (
        "sex: female (Patient/p1)",
        "education: always missing",
        f"no dementia\n  {format_days_ago(9)} (Encounter/review)\n\n",
        "1 × s|dentist",
        "encounters: Encounter?patient={{context.patientId}}&type=s|review",
    ):
        assert expected_text in output


def test_check_ehr_classifies_a_sample(tmp_path):
    sample = [
        build_patient(),
        build_condition(),
        build_observation(id="good"),
        build_observation(id="old", days_ago=900),
        build_observation(id="no-unit", marker="abeta42", value=700),
        build_observation(code=build_concept((LOINC, "72172-0"))),
    ]
    result = run_check_ehr(tmp_path, build_bundle(sample), "--demo", "--config", EXAMPLE)
    sections = {part.split("\n")[0]: part for part in result.stdout.split("\n\n")}
    assert "ravlt: never read" in sections["Markers"]
    assert sections["Usable results"].split("\n")[1:] == [
        f"  MMSE 26 on {format_days_ago(200)} (Observation/good)"
    ]
    assert "(Observation/old). It was taken more than three months" in sections["Left out"]
    assert "(Observation/no-unit). It has no unit" in sections["Left out"]
    assert "72172-0" in sections["Observations with no mapped code"]


@pytest.mark.parametrize(
    ("resources", "expected_text"),
    [
        ([build_patient()], "no current diagnosis"),
        ([build_patient(), build_condition(recordedDate=format_days_ago(2000))], "horizon"),
    ],
)
def test_check_ehr_reports_why_there_would_be_no_card(tmp_path, resources, expected_text):
    output = run_check_ehr(tmp_path, build_bundle([*resources, build_observation()]), "--demo").stdout
    assert re.search(f"No card.*{expected_text}", output)
    assert "MMSE 26" in output


@pytest.mark.parametrize(
    ("document", "config", "expected_text"),
    [
        ("{", "", "is not JSON"),
        (build_patient(), "", "not a FHIR Bundle"),
        (build_bundle([build_patient(), build_patient("p2")]), "", "exactly one Patient"),
        (build_bundle([build_patient()]), '[ehr]\nmodel = "absent"', "no model absent"),
        (
            build_bundle([build_patient()]),
            '[ehr.markers.mmes]\ncodes = [{system = "s", code = "c"}]',
            "maps mmes",
        ),
    ],
)
def test_check_ehr_rejects_by_name(tmp_path, document, config, expected_text):
    (tmp_path / "config.toml").write_text(config)
    result = run_check_ehr(tmp_path, document, "--demo", "--config", tmp_path / "config.toml")
    assert (result.exit_code, expected_text in result.stderr) == (2, True), result.output
