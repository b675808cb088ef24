"""Print an invented patient, as a CDS Hooks call (`call`) or a FHIR Bundle (`bundle`).

The dates are counted back from today, since a prognosis lapses a few years after the diagnosis.
"""

import json
import sys
import uuid
from datetime import UTC, datetime, timedelta


def format_days_ago(days):
    return (datetime.now(UTC) - timedelta(days)).date().isoformat()


def build_resource(kind, identifier, system, code, **elements):
    subject, coding = {"reference": "Patient/example"}, [{"system": system, "code": code}]
    return {
        "resourceType": kind,
        "id": identifier,
        "subject": subject,
        "code": {"coding": coding},
        **elements,
    }


def build_observation(identifier, code, days, value, status="final"):
    elements = {"status": status, "effectiveDateTime": format_days_ago(days), "valueQuantity": value}
    return build_resource("Observation", identifier, "http://loinc.org", code, **elements)


def build_bundle(kind, resources):
    return {"resourceType": "Bundle", "type": kind, "entry": [{"resource": one} for one in resources]}


patient = {
    "resourceType": "Patient",
    "id": "example",
    "name": [{"given": ["Erin"], "family": "Example"}],
    "gender": "female",
    "birthDate": format_days_ago(27_100),
}
conditions = [
    build_resource(
        "Condition", "mci", "http://snomed.info/sct", "386805003", recordedDate=format_days_ago(30)
    )
]
observations = [
    build_observation("mmse-1", "72106-8", 400, {"value": 29}),
    build_observation("mmse-2", "72106-8", 30, {"value": 27}),
    build_observation("moca", "72172-0", 30, {"value": 23}),
    build_observation("amyloid", "33203-1", 2, {"value": 0.81, "unit": "ng/mL"}, "preliminary"),
]
documents = {
    "bundle": build_bundle("collection", [patient, *conditions, *observations]),
    "call": {
        "hook": "patient-view",
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": "Practitioner/example", "patientId": "example"},
        "prefetch": {
            "patient": patient,
            "conditions": build_bundle("searchset", conditions),
            "observations": build_bundle("searchset", observations),
        },
    },
}
if len(sys.argv) != 2 or sys.argv[1] not in documents:
    sys.exit(__doc__)
print(json.dumps(documents[sys.argv[1]], indent=2))
