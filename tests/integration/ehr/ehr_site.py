"""The application in the test process, with the config of one EHR."""

import uuid
from contextlib import contextmanager

from fastapi.testclient import TestClient

from nextmarker.db.migrate import migrate_database
from nextmarker.fhir.settings import DEMO_MARKERS
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.settings import Settings
from nextmarker.web.app import create_app
from tests.support.ehr import (
    build_bundle,
    build_concept,
    build_condition,
    build_hook_request,
    build_observation,
    build_patient,
    build_resource,
    format_days_ago,
)
from tests.system.ehr.hook_client import SERVICE, extract_card

REVIEW, EDUCATION, APOE = (("urn:test", code) for code in ("memory-review", "education", "apoe"))
MRN_SYSTEM = "urn:test:mrn"


def build_codes(code):
    return [{"system": code[0], "code": code[1]}]


@contextmanager
def start_site(database_url, store_directory, model, silent_sources=(), **source_fields):
    """Yield a client with an admin's key of the source `hospital`."""
    ehr = {
        "model": model,
        "markers": DEMO_MARKERS,
        "confirmation_codes": build_codes(REVIEW),
        "covariates": {
            "education": {"codes": build_codes(EDUCATION)},
            "apoe4": {"codes": build_codes(APOE), "values": {"E3/E3": 0, "E3/E4": 1, "E4/E4": 2}},
        },
        "sources": {"hospital": source_fields},
    }
    app = create_app(
        Settings(
            demo=True,
            database=database_url,
            store=store_directory,
            time_zone="UTC",
            ehr=ehr,
            silent={"sources": silent_sources},
        )
    )
    migrate_database(app.state.context.database)
    key = create_key(app.state.context, CLI_PRINCIPAL, "admin", "admin", "hospital")
    with TestClient(app, headers={"Authorization": f"Bearer {key}"}) as client:
        yield client


class EhrPatient:
    """One Patient with MCI. Every call sends `patient` and all of `resources`."""

    def __init__(self, client, baseline_days_ago=200, **patient_fields):
        self.client, self.id = client, f"p-{uuid.uuid4()}"
        self.patient = build_patient(self.id, **patient_fields)
        self.resources = [build_condition(self.id, recordedDate=format_days_ago(baseline_days_ago))]

    def add_resource(self, resource):
        self.resources.append(resource)
        return resource

    def add_result(self, marker="mmse", value=26, days_ago=200, **changes):
        return self.add_resource(build_observation(self.id, marker, value, days_ago, **changes))

    def add_covariate(self, code, **changes):
        return self.add_result(code=build_concept(code), **{"valueQuantity": None} | changes)

    def add_encounter(self, days_ago, code=REVIEW, **changes):
        defaults = {
            "status": "finished",
            "type": [build_concept(code)],
            "subject": {"reference": f"Patient/{self.id}"},
            "period": {"start": format_days_ago(days_ago)},
        }
        return self.add_resource(build_resource("Encounter", defaults, changes))

    def post_patient_view(self):
        request = build_hook_request(self.id, [self.patient, *self.resources])
        encounters = [resource for resource in self.resources if resource["resourceType"] == "Encounter"]
        request["prefetch"]["encounters"] = build_bundle(encounters)
        return self.client.post(SERVICE, json=request)

    def get_card(self):
        return extract_card(self.post_patient_view())

    def post_bundle(self):
        return self.client.post(
            "/fhir/$prognosis", json=build_bundle([self.patient, *self.resources], "collection")
        )

    def call_api(self, suffix="", method="GET", **body):
        return (
            self.client.request(method, f"/v1/patients/{self.id}{suffix}", json=body or None)
            .raise_for_status()
            .json()
        )

    def list_confirmations(self):
        return [
            visit["undiagnosed_at"] for visit in self.call_api("/visits")["items"] if visit["undiagnosed_at"]
        ]

    def list_values(self):
        return [
            result["value"] for visit in self.call_api("/visits")["items"] for result in visit["measurements"]
        ]
