"""Captures what release 0.1.0 stores, and what it reads back. All data is synthetic.

Run it in a checkout of 9d321f9, with that checkout's environment:

    PYTHONPATH=. python PATH/TO/capture.py WORKING_DIRECTORY

The outputs are written beside this file. They are a record of the release, and are not regenerated.
"""

import gzip
import itertools
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from nextmarker.service.callers import COMMAND_LINE
from nextmarker.service.keyring import secret_hash
from nextmarker.service.sessions import create_link, start_session
from nextmarker.service.site import Site
from nextmarker.settings import Settings
from nextmarker_store.store import Store
from nextmarker_training.cli import main as training_cli
from nextmarker_training.tables.demo import STUDIES, differential_table, screening_table
from tests.ehr.visiting import Visitor
from tests.support.database import Postgres
from tests.support.ehr import ALZHEIMERS, TODAY, StandInEhr, ago, condition
from tests.support.server import Server

OUTPUT_DIRECTORY = Path(__file__).parent
RULES = ("forced", "neutral-zone", "prospective", "greedy", "exhaustive", "lookahead")
CONFIG = 'time_zone = "UTC"\n[models.linear-constant]\nprior = 0.2\n'


def run_training(*arguments):
    training_cli([str(argument) for argument in arguments], standalone_mode=False)


def fit_models(directory):
    store = ("--store", directory / "models")
    run_training("simulate", "--out", directory, "--subjects", 150)
    run_training("simulate", "--out", directory / "external", "--subjects", 60, "--seed", 1)
    cohort, study = directory / "demo-cohort.csv", directory / "demo-study.toml"

    def fit_model(name, variant, cohort=cohort, study=study):
        run_training("fit", cohort, "--study", study, "--name", name, "--variant", variant, "--json", *store)

    def edit_study(name, old, new):
        (directory / name).write_text(study.read_text().replace(old, new))
        return directory / name

    for variant in ("auto", "linear-constant", "quadratic"):
        fit_model(variant, variant)
    fit_model("linear", "linear")
    other_assay = edit_study("assay.toml", '"pg/mL"\nassay = "Elecsys"', '"ng/mL"\nassay = "Lumipulse"')
    fit_model("linear", "linear", study=other_assay)
    pd.read_csv(cohort).drop(columns="onset").to_csv(directory / "no-onset.csv", index=False)
    fit_model("no-onset", "auto", cohort=directory / "no-onset.csv")
    fit_model("no-horizon", "auto", study=edit_study("no-horizon.toml", "horizon = 3\n", ""))

    report = ("--out", directory / "report", *store)
    attach = ("--study", study, "--workers", 1, "--attach", "quadratic")
    run_training("evaluate", cohort, "--variant", "quadratic", "--folds", 2, *attach, *report)
    external = directory / "external/demo-cohort.csv"
    run_training("validate", external, "--model", "quadratic", *attach[:-1], *report)

    for kind, table, options in (
        ("differential", differential_table(120, 0), ("--label", "diagnosis")),
        ("screening", screening_table(300, 0), ("--target", "suvr", "--threshold", 1.15, "--budget", 1)),
    ):
        table.to_csv(directory / "table.csv", index=False)
        options += ("--name", kind, "--study", STUDIES / f"{kind}.toml")
        run_training(f"fit-{kind}", directory / "table.csv", *options, *report)
    return directory / "models"


def send_request(client, method, path, headers=None, **body):
    response = client.request(method, path, json=body or None, headers=headers)
    assert response.is_success, (path, response.text)
    return response.json() if response.content else None


class PatientClient:
    def __init__(self, client, patient_id, model="auto", **fields):
        self.client, self.path = client, f"/v1/patients/{quote(patient_id, safe='')}"
        self.send("PUT", birth_date="1952-03-01", model=model, **fields)

    def send(self, method, path="", **body):
        return send_request(self.client, method, self.path + path, **body)

    def add_visit(self, days_ago, *results, confirmed=False, headers=None, **values):
        results += tuple({"marker": marker, "value": value} for marker, value in values.items())
        body = {"date": ago(days_ago), "measurements": results}
        body |= {"undiagnosed_at": ago(days_ago)} if confirmed else {}
        return self.send("POST", "/visits", headers=headers, **body)

    def add_feedback(self, response, **fields):
        assessment = self.send("GET", "/assessment")["assessment"]
        assert assessment["next"], self.path
        path = f"/v1/assessments/{assessment['id']}/feedback"
        send_request(self.client, "POST", path, response=response, **fields)


def write_records(client, second_version):
    patient = PatientClient(client, "given-baseline", name="Zoë Example", baseline_date=ago(420))
    patient.add_visit(400, mmse=27, ravlt=33, headers={"Idempotency-Key": "first-visit"})
    patient.add_visit(200, mmse=26, confirmed=True)
    patient.add_visit(20, confirmed=True)
    patient.send("POST", "/what-if", measurements=[{"marker": "mmse", "value": 22}], excluded=["abeta42"])

    patient = PatientClient(client, "inferred-baseline")
    for days_ago in (400, 200):
        patient.add_visit(days_ago, mmse=26)
    patient = PatientClient(client, "inferred-out-of-order")
    for days_ago in (200, 400, 30):
        patient.add_visit(days_ago, mmse=26)
    patient = PatientClient(client, "given-baseline-at-first-visit", baseline_date=ago(300))
    patient.add_visit(300, mmse=26)
    patient = PatientClient(client, "baseline-given-on-repeat")
    patient.send("PUT", birth_date="1952-03-01", model="auto", baseline_date=ago(350))
    patient.add_visit(300, mmse=26)
    patient = PatientClient(client, "first-visit-moved")
    visit = patient.add_visit(700, mmse=26)["visit"]
    patient.send("PATCH", f"/visits/{visit['id']}", date=ago(335), reason="The year was mistyped.")
    PatientClient(client, "no/visits ü")

    patient = PatientClient(client, "corrected", name="A. Exmple")
    visit = patient.add_visit(300, mmse=16, ravlt=30, spare_ad=0.3)["visit"]
    mmse, ravlt, _ = (f"/measurements/{result['id']}" for result in visit["measurements"])
    patient.send("PATCH", mmse, value=26, reason="The score was mistyped.")
    patient.send("POST", f"{ravlt}/retraction", reason="The test was interrupted.")
    visit = patient.add_visit(100, mmse=20)["visit"]
    patient.send("POST", f"/visits/{visit['id']}/retraction", reason="It belongs to another patient.")
    details = {"name": "A. Example", "birth_date": "1951-03-01", "baseline_date": ago(330)}
    patient.send("PATCH", reason="Checked against the referral.", **details)
    patient.send("PUT", birth_date="1951-03-01", model="quadratic")

    for response in ("accepted", "declined"):
        patient = PatientClient(client, response)
        patient.add_visit(200, mmse=26)
        patient.add_feedback(response, reason="Discussed with the patient.")
    patient = PatientClient(client, "pending-and-excluded")
    patient.add_visit(200, mmse=26)
    patient.send("PUT", "/tests", pending=["spare_ad"], excluded=["abeta42"], reason="Anticoagulated.")
    patient = PatientClient(client, "pending-then-done")
    patient.add_visit(200, mmse=26)
    patient.send("PUT", "/tests", pending=["spare_ad"])
    patient.add_visit(10, spare_ad=0.2)

    for kind in ("dementia", "no-dementia", "no-mci", "death"):
        patient = PatientClient(client, f"outcome-{kind}")
        patient.add_visit(1500, mmse=25)
        diagnosis = {"diagnosis": "Alzheimer's disease"} if kind == "dementia" else {}
        patient.send(
            "PUT", "/outcome", kind=kind, date=ago(300 if kind == "no-dementia" else 600), **diagnosis
        )
    patient = PatientClient(client, "contradictory")
    patient.add_visit(400, mmse=25)
    patient.send("PUT", "/outcome", kind="death", date=ago(300))
    patient.add_visit(100, mmse=24, confirmed=True, headers={"Idempotency-Key": "without-assessment"})
    patient = PatientClient(client, "erased")
    patient.add_visit(100, mmse=24)
    patient.send("DELETE")

    # The second version of `linear` has abeta42 in ng/mL by Lumipulse, and the first in pg/mL by Elecsys.
    first_version = send_request(client, "GET", "/v1/models/linear")["version"]
    PatientClient(client, "pinned-version", f"linear@{first_version}").add_visit(200, abeta42=700)
    patient = PatientClient(client, "explicit-unit", "linear")
    patient.add_visit(
        200, {"marker": "abeta42", "value": 1700, "unit": "ng/L", "assay": "Elecsys", "comparator": ">"}
    )
    PatientClient(client, "first-version", "linear").add_visit(200, mmse=26, abeta42=1400)
    patient = PatientClient(client, "both-versions", "linear")
    patient.add_visit(400, mmse=26, abeta42=1400)
    send_request(client, "POST", "/v1/models/linear/activation", version=second_version)
    patient.add_visit(100, abeta42=900)
    PatientClient(client, "second-version", "linear").add_visit(200, abeta42=800)
    send_request(client, "POST", "/v1/models/linear/rollback")
    PatientClient(client, "after-rollback", "linear").add_visit(200, abeta42=600)
    send_request(client, "POST", "/v1/models/linear/activation", version=second_version)


def write_answers(client):
    results = [{"marker": "mmse", "time": 0, "value": 26}, {"marker": "ravlt", "time": 0.5, "value": 33}]
    request = {"age": 74.2, "measurements": results, "costs": {"neutral": 20}}
    for rule, model, explain, confirmation in itertools.product(
        RULES, ("auto", "linear-constant"), (False, True), ({}, {"undiagnosed_at": 1})
    ):
        fields = {"rule": rule, "model": model, "explain": explain, **confirmation}
        send_request(client, "POST", "/v1/assessments", **request, **fields)
    for rule, model in itertools.product(RULES, ("linear", "quadratic", "no-onset", "no-horizon")):
        send_request(client, "POST", "/v1/assessments", **request, rule=rule, model=model, explain=True)
    flagged = [
        {"marker": "mmse", "time": 0, "value": 2},
        {"marker": "abeta42", "time": 0, "value": 1700, "comparator": ">"},
        {"marker": "abeta42", "time": 1, "value": 900},
    ]
    candidates = [{"marker": marker, "time": 2} for marker in ("mmse", "abeta42")]
    for rule in RULES:
        base = {"model": "auto", "rule": rule, "explain": True, "costs": {"neutral": 20}}
        send_request(client, "POST", "/v1/assessments", **base, age=74, prior=0.3, patient="filed-only")
        send_request(
            client, "POST", "/v1/assessments", **base, age=95, measurements=flagged, candidates=candidates
        )
    features = {"mmse": 24, "ravlt_recall": 3, "apoe": "E3/E4"}
    send_request(
        client, "POST", "/v1/differentials", model="differential", features=features, patient="corrected"
    )
    features = {"age": 74, "apoe4": 1, "cfi_participant": 3}
    send_request(client, "POST", "/v1/screenings", model="screening", features=features, patient="filed-only")


def write_ehr_records(server, ehr):
    server.anonymous = server.client(None)
    visitor = Visitor(server, ehr, "ehr-imported")
    first, second = visitor.result(), visitor.result("ravlt", 33, 100)
    visitor.view(first, second, visitor.result("spare_ad", 0.2, 50))
    amended = second | {"status": "amended", "valueQuantity": {"value": 31}}
    visitor.feedback(visitor.view(first, amended), "overridden")
    server.client(None).get("/smart/launch", params=ehr.launch_query(visitor.who), follow_redirects=True)
    visitor = Visitor(server, ehr, "ehr-dementia")
    result = visitor.result()
    visitor.view(result)
    visitor.view(result, condition(visitor.who, ALZHEIMERS, recordedDate=ago(10)))


def write_credentials(server, client):
    for role in ("clinician", "auditor"):
        server.new_key(role)
    keys = {key["name"]: key["id"] for key in send_request(client, "GET", "/v1/keys")["items"]}
    with closing(Site(Settings(database=server.database))) as site:
        start_session(site, site.keyring.holder(keys["clinician"]))
        create_link(site, COMMAND_LINE, keys["clinician"], timedelta(minutes=5))
    send_request(client, "PATCH", f"/v1/keys/{keys['clinician']}", expires_at="2999-01-01T00:00:00Z")
    send_request(client, "DELETE", f"/v1/keys/{keys['auditor']}")
    assert server.client(None).get("/v1/patients").status_code == 401
    assert client.get("/v1/patients/unknown").status_code == 404


def read_responses(client):
    """The body of every GET, by path. Reading today's assessment may log it, so that comes first."""
    patients = send_request(client, "GET", "/v1/patients")["items"]
    patient_paths = [f"/v1/patients/{quote(patient['id'], safe='')}" for patient in patients]
    suffixes = ("/assessment", "", "/visits", "/revisions", "/feedback", "/assessments", "/export")
    paths = [path + suffix for suffix in suffixes for path in patient_paths]
    paths += ["/v1/patients", "/v1/worklist?due_by=2999-01-01"]
    return {path: send_request(client, "GET", path) for path in paths}


def write_json(name, document):
    write_compressed(f"{name}.json", json.dumps(document, ensure_ascii=False).encode())


def write_compressed(name, content):
    (OUTPUT_DIRECTORY / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def capture_database(name, directory, models, database):
    with StandInEhr("ehr") as ehr:
        config = f'{CONFIG}[ehr]\nmodel = "auto"\n{ehr.config()}'
        with Server(directory, "--store", models, database=database, config=config) as server:
            clients = {source: server.client("admin", source) for source in ("local", "ehr")}
            write_records(clients["local"], Store(models).versions("linear")[1])
            write_answers(clients["local"])
            write_ehr_records(server, ehr)
            write_credentials(server, clients["local"])
            responses = {source: read_responses(client) for source, client in clients.items()}
            with closing(Site(Settings(database=database))) as site, site.database.reading() as connection:
                rows = connection.exec_driver_sql("SELECT source, id FROM assessments ORDER BY number").all()
            answers = {source: {} for source in clients}
            for source, answer_id in rows:
                answers[source][answer_id] = clients[source].get(f"/v1/assessments/{answer_id}").text
            for path in (
                "/v1/patients/filed-only/export",
                "/v1/models",
                "/v1/cohort?model=auto",
                "/v1/keys",
                "/v1/audit?limit=1000",
            ):
                response = clients["local"].get(path).raise_for_status()
                responses["local"][path] = response.text if "cohort" in path else response.json()
            write_json("openapi", send_request(clients["local"], "GET", "/openapi.json"))
    # The secrets are discarded. A test stores one of these hashes in a key's row to authenticate with it.
    hashes = {secret: secret_hash(secret) for secret in ("nmk_test_local", "nmk_test_ehr")}
    expected = {"date": str(TODAY), "secret_hashes": hashes, "responses": responses, "answers": answers}
    write_json(f"{name}-expected", expected)


def main(directory):
    models = directory / "models" if (directory / "models/screening").exists() else fit_models(directory)
    shutil.make_archive(OUTPUT_DIRECTORY / "models", "xztar", models, owner="root", group="root")
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "nextmarker.db")
        capture_database("sqlite", path.parent, models, f"sqlite:///{path}")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        write_compressed("sqlite.db", path.read_bytes())
        with Postgres() as postgres:
            url = postgres.new_database()
            capture_database("postgresql", path.parent, models, url)
            write_compressed("postgresql.sql", subprocess.check_output([postgres.programs / "pg_dump", url]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
