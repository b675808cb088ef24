"""A synthetic clinic's dated export, and the command line that imports it."""

import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np

VISIT_COUNT = 5
STUDY = """
horizon = 3

[export]
subject = "MRN"
time = "Visit date"
time_scale = "date"
birth_date = "Born"
name = "Name"
identifiers = { "FHIR id" = "FHIR" }
diagnosis = { column = "Diagnosis", at_risk = ["MCI"], converted = ["Dementia"], other = ["Normal"] }
death = { time = "Died" }

[covariates.sex]
levels = ["female", "male"]

[markers.mmse]
[markers.ravlt]
"""
HEADER = "MRN,FHIR id,Name,Born,Sex,Visit date,Diagnosis,MMSE,RAVLT,Died"


def write_export(directory, rows):
    """Return the arguments of `nextmarker-train import` that name the files."""
    (directory / "export.csv").write_text("\n".join([HEADER, *rows]))
    (directory / "study.toml").write_text(STUDY)
    return [str(directory / "export.csv"), "--study", str(directory / "study.toml")]


def generate_rows(patient_count):
    """`VISIT_COUNT` visits for each patient, the last within a year of today."""
    rng, today = np.random.default_rng(0), date.today()  # noqa: DTZ011
    for number in range(patient_count):
        baseline = today - timedelta(int(rng.integers(370, 720)))
        birth_date = baseline - timedelta(int(rng.integers(60 * 365, 85 * 365)))
        details = f"p-{number},fhir-{number},Patient {number},{birth_date},{rng.choice(['female', 'male'])}"
        for index in range(VISIT_COUNT):
            results = f"{rng.integers(23, 30)},{rng.integers(20, 45)}"
            yield f"{details},{baseline + timedelta(90 * index)},MCI,{results},"


def build_import_command(server, arguments):
    """Writes an admin's key to a file in the server's directory."""
    key_file = server.directory / "admin.key"
    key_file.write_text(server.create_key("admin"))
    program = Path(sys.executable).with_name("nextmarker-train")
    options = ["--url", server.url, "--model", "demo-linear", "--key-file", key_file]
    return [program, "import", *arguments, *options]
