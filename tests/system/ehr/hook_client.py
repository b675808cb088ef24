"""An EHR's calls about one patient. Every card that comes back is held to the rules of CDS Hooks 2.0."""

import uuid

from tests.support.ehr import (
    build_condition,
    build_hook_request,
    build_observation,
    build_patient,
    format_days_ago,
)

SERVICE = "/cds-services/nextmarker-prognosis"


def assert_nothing_empty(element):
    assert element not in (None, "", [], {})
    for child in (
        element.values() if isinstance(element, dict) else element if isinstance(element, list) else ()
    ):
        assert_nothing_empty(child)


def assert_valid(card):
    assert_nothing_empty(card)
    required = {"uuid", "summary", "indicator", "source", "detail", "overrideReasons", "links"}
    assert required <= card.keys() <= required | {"suggestions", "selectionBehavior"}
    assert str(uuid.UUID(card["uuid"])) == card["uuid"]
    assert len(card["summary"]) < 140
    assert card["indicator"] in ("info", "warning", "critical")
    assert card["source"]["label"]
    assert all(reason.keys() == {"system", "code", "display"} for reason in card["overrideReasons"])
    for link in card["links"]:
        assert link["label"]
        assert link["url"].startswith("http")
        assert link["type"] in ("absolute", "smart")
    for suggestion in card.get("suggestions", ()):
        assert card["selectionBehavior"] in ("at-most-one", "any")
        assert suggestion["label"]
        assert uuid.UUID(suggestion["uuid"])
        for action in suggestion["actions"]:
            assert action.keys() == {"type", "description", "resource"}
            assert action["type"] == "create"


def extract_card(response):
    assert response.status_code == 200, response.text
    assert response.json().keys() == {"cards"}
    for card in response.json()["cards"]:
        assert_valid(card)
        return card
    return None


class HookClient:
    def __init__(self, server, ehr, patient_id):
        self.server, self.ehr, self.patient_id = server, ehr, patient_id
        self.person = [build_patient(patient_id), build_condition(patient_id)]

    def build_result(self, marker="mmse", value=26, days_ago=200, **changes):
        return build_observation(self.patient_id, marker, value, days_ago, **changes)

    def post_signed(self, path, body):
        signed = {"Authorization": f"Bearer {self.ehr.sign_token(self.server.url + path)}"}
        return self.server.anonymous.post(path, json=body, headers=signed)

    def build_request(self, *resources):
        return build_hook_request(self.patient_id, [*resources, *self.person])

    def send_patient_view(self, *resources):
        return extract_card(self.post_signed(SERVICE, self.build_request(*resources)))

    def defer_next_test(self):
        """Leaves only the MMSE on offer, and returns a result of it that is too recent to repeat."""
        self.person[1]["recordedDate"] = format_days_ago(0)
        self.send_patient_view()
        self.call_api("/tests", "PUT", excluded=["ravlt", "spare_ad", "abeta42"])
        return self.build_result(value=27, days_ago=0)

    def send_feedback(self, card, outcome, **extra_fields):
        feedback = {
            "card": card["uuid"],
            "outcome": outcome,
            "outcomeTimestamp": "2027-01-01T00:00:00Z",
            **extra_fields,
        }
        assert self.post_signed(f"{SERVICE}/feedback", {"feedback": [feedback]}).status_code == 200

    def call_api(self, path="", method="GET", **body):
        response = self.server.clinician_client.request(
            method, f"/v1/patients/{self.patient_id}{path}", json=body or None
        )
        return response.raise_for_status().json()

    def get_assessment(self, card):
        return self.server.clinician_client.get(f"/v1/assessments/{uuid.UUID(card['uuid']).hex}").json()

    def list_recorded_results(self):
        visits = self.call_api("/visits")["items"]
        return [
            (visit["date"], item["marker"], item["value"])
            for visit in visits
            for item in visit["measurements"]
        ]
