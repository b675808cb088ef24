"""Records that release 0.1.0 stored can be assessed. Assessing logs answers, so these have their own copy."""

import pytest

# The release read these patients' results in another version's unit, or inferred their baseline wrongly.
MISREAD_PATIENTS = {
    "first-version",
    "both-versions",
    "after-rollback",
    "inferred-out-of-order",
    "first-visit-moved",
}


def test_every_patient_keeps_their_probability(clients, expected):
    for source, responses in expected["responses"].items():
        for path, old in responses.items():
            if path.endswith("/assessment"):
                new = clients[source].get(path).raise_for_status().json()
                if old["assessment"] is None:
                    assert new["assessment"] is None, path
                elif path.split("/")[3] not in MISREAD_PATIENTS:
                    # A confirmation's weight changed slightly when the onset distribution got its horizon.
                    visits = responses[path.removesuffix("assessment") + "visits"]["items"]
                    tolerance = 0.005 if any(visit["undiagnosed_at"] for visit in visits) else 1e-7
                    probability = pytest.approx(old["assessment"]["probability"], abs=tolerance)
                    assert new["assessment"]["probability"] == probability, path


def test_the_activation_history_can_be_rolled_back(clients):
    assert clients["local"].get("/v1/models/linear").json()["version"].startswith("2-")
    assert clients["local"].post("/v1/models/linear/rollback").json()["version"].startswith("1-")
    versions = [
        card["version"]
        for card in clients["local"].get("/v1/models").json()["items"]
        if card["name"] == "linear"
    ]
    clients["local"].post("/v1/models/linear/activation", json={"version": versions[1]}).raise_for_status()
