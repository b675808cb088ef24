"""The whole application in the test's process, with a settable clock and a store of its own."""

from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from unittest.mock import patch

from fastapi.testclient import TestClient

from nextmarker.artifacts import save_artifact
from nextmarker.db.migrate import migrate_database
from nextmarker.service.admin.reassessment import run_next_batch
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.settings import Settings
from nextmarker.web.app import create_app
from nextmarker_store.store import Store
from tests.support.models import load_bundled_model, replace_model_fields
from tests.support.records import parse_response

START_DATE = date(2021, 3, 1)
BIRTH_DATE = "1947-01-15"


def get_date(day):
    """The ISO date `day` days after `START_DATE`."""
    return str(START_DATE + timedelta(day))


def redefine_marker(model, marker_name, **fields):
    markers = [
        marker.model_copy(update=fields) if marker.name == marker_name else marker for marker in model.markers
    ]
    return replace_model_fields(model, markers=tuple(markers))


class Service:
    """An admin's client in a new source. Days count from `START_DATE`."""

    def __init__(self, app, source):
        self.context, self.source = app.state.context, source
        self.store = Store(self.context.settings.store)
        self.key = create_key(self.context, CLI_PRINCIPAL, "admin", "admin", source)
        self.api = TestClient(app, headers={"Authorization": f"Bearer {self.key}"})
        self.pages = TestClient(app)
        self.set_day(0)

    def set_day(self, day):
        self.day = day
        self.context.clock = lambda: datetime.combine(START_DATE + timedelta(day), time(12), UTC)

    def sign_in(self):
        self.pages.post("/sign-in", data={"key": self.key}).raise_for_status()

    def save_versions(self, **abeta42_fields):
        """A model named after the source. Its second version redefines abeta42 with `abeta42_fields`."""
        models = load_bundled_model(), redefine_marker(load_bundled_model(), "abeta42", **abeta42_fields)
        return [save_artifact(self.store, self.source, model) for model in models]

    def activate_model(self, version, reassess=True):
        with patch("nextmarker.service.admin.models.wait_for_replicas"):
            parse_response(self.api.post(f"/v1/models/{self.source}/activation", json={"version": version}))
        if reassess:
            self.run_reassessments()

    def run_reassessments(self):
        """What a server does in the background."""
        while run_next_batch(self.context, "test"):
            pass

    def register_patient(self, patient_id="p", model="demo-linear", **fields):
        patient = PatientClient(self.api, patient_id)
        parse_response(patient.send_request("PUT", birth_date=BIRTH_DATE, model=model, **fields), 201)
        return patient

    def read_worklist(self, due_by="2999-01-01"):
        """Each entry's kind, marker and due date, by patient id."""
        entries = self.api.get("/v1/worklist", params={"due_by": due_by} if due_by else None)
        return {
            entry["patient"]["id"]: (entry.get("kind"), entry["marker"], entry["due_date"])
            for entry in parse_response(entries)["items"]
        }


class PatientClient:
    def __init__(self, api, patient_id):
        self.api, self.id, self.path = api, patient_id, f"/v1/patients/{patient_id}"

    def send_request(self, method, suffix="", headers=None, **fields):
        return self.api.request(method, self.path + suffix, json=fields, headers=headers)

    def read_resource(self, suffix=""):
        return parse_response(self.api.get(self.path + suffix))

    def post_visit(self, day, confirmed=False, **values):
        results = [{"marker": marker, "value": value} for marker, value in values.items()]
        confirmation = {"undiagnosed_at": get_date(day)} if confirmed else {}
        return self.send_request("POST", "/visits", date=get_date(day), measurements=results, **confirmation)

    def add_visit(self, day, confirmed=False, **values):
        """Returns the visit's path, relative to the patient's."""
        return "/visits/" + parse_response(self.post_visit(day, confirmed, **values), 201)["visit"]["id"]

    def correct_patient(self, suffix="", **fields):
        return self.send_request("PATCH", suffix, reason="Mistyped.", **fields)

    def retract_visit(self, suffix):
        return self.send_request("POST", f"{suffix}/retraction", reason="Wrong patient.")

    def assess_record(self):
        return self.read_resource("/assessment")["assessment"]

    def send_feedback(self, assessment, response):
        return self.api.post(f"/v1/assessments/{assessment['id']}/feedback", json={"response": response})

    def read_states(self):
        return {
            test["marker"]: (test["state"], test["date"])
            for test in self.read_resource("/assessment")["tests"]
        }


@contextmanager
def serve_in_process(database_url, store_directory):
    app = create_app(Settings(demo=True, database=database_url, store=store_directory))
    migrate_database(app.state.context.database)
    with TestClient(app):
        yield app
