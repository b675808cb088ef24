"""A time-to-event model through CDS Hooks and the FHIR operation."""

import uuid

import pytest

from tests.integration.ehr.ehr_site import APOE, EDUCATION, EhrPatient, start_site
from tests.support.ehr import TODAY, build_concept, format_days_ago
from tests.system.ehr.hook_client import SERVICE, assert_nothing_empty


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("risks")
    with start_site(f"sqlite:///{directory}/nextmarker.db", directory, "demo-joint") as running:
        yield running


def get_assessment(client, card):
    return client.get(f"/v1/assessments/{uuid.UUID(card['uuid']).hex}").json()


def test_card_has_each_risk_with_its_end_date_and_the_missing_covariates(client):
    patient = EhrPatient(client, gender="female")
    patient.add_result()
    patient.add_covariate(EDUCATION, valueQuantity={"value": 12, "code": "a"})
    card = patient.get_card()
    assessment = get_assessment(client, card)
    assert assessment["covariates"]["missing"] == ["apoe4"]
    assert {"sex": "female", "education": 12}.items() <= assessment["covariates"]["used"].items()
    assert "**Not known:** APOE" in card["detail"]
    lines = [line for line in card["detail"].splitlines() if line.startswith("- Dementia within")]
    assert len(lines) == len(assessment["risks"]) > 1
    for line, risk in zip(lines, assessment["risks"], strict=True):
        assert f"{TODAY.year + int(risk['years'])}: {round(100 * risk['event'])} in 100" in line
        assert "Death without dementia" in line


def test_risk_assessment_has_one_prediction_for_each_horizon(client):
    patient = EhrPatient(client, gender="male")
    patient.add_result()
    patient.add_covariate(APOE, valueCodeableConcept=build_concept(("urn:test", "E4/E4")))
    resource = patient.post_bundle().json()["entry"][0]["resource"]
    assert_nothing_empty(resource)
    request = {
        "model": "demo-joint",
        "age": 27_000 / 365.25,
        "now": 200 / 365.25,
        "covariates": {"sex": "male", "apoe4": 2},
        "measurements": [{"marker": "mmse", "time": 0, "value": 26}],
    }
    expected_risks = client.post("/v1/assessments", json=request).json()["risks"]
    assert [prediction["probabilityDecimal"] for prediction in resource["prediction"]] == pytest.approx(
        [100 * risk["event"] for risk in expected_risks]
    )
    assert [prediction["whenPeriod"]["end"][:4] for prediction in resource["prediction"]] == [
        str(TODAY.year + int(risk["years"])) for risk in expected_risks
    ]
    assert {prediction["whenPeriod"]["start"] for prediction in resource["prediction"]} == {str(TODAY)}


def test_confirmation_past_the_horizon_starts_a_new_work_up_with_a_card(client):
    patient = EhrPatient(client, baseline_days_ago=1200)
    patient.add_result(days_ago=1200)
    assert patient.get_card() is None
    patient.add_encounter(10)
    card = patient.get_card()
    assert f"A new work-up began on {format_days_ago(10)}" in card["detail"]
    assessment = get_assessment(client, card)
    assert assessment["origin_date"] == format_days_ago(10)
    assert (
        f" {assessment['horizon_date'][:4]}: " in card["detail"].partition("**Evidence:**")[2].splitlines()[0]
    )


def test_overridden_card_stays_suppressed_on_later_days(client, monkeypatch):
    patient = EhrPatient(client, gender="female")
    patient.add_result()
    feedback = {"card": patient.get_card()["uuid"], "outcome": "overridden"}
    client.post(f"{SERVICE}/feedback", json={"feedback": [feedback]}).raise_for_status()
    context = client.app.state.context
    later = context.get_current_time() + (TODAY.resolution * 3)
    monkeypatch.setattr(context, "clock", lambda: later)
    assert patient.get_card() is None
    patient.add_covariate(APOE, valueString="E4/E4")
    assert patient.get_card()


def test_covariates_follow_the_ehr_and_a_clinicians_value_stands(client):
    patient = EhrPatient(client, gender="female")
    education = patient.add_covariate(EDUCATION, valueInteger=12)
    genotype = patient.add_covariate(APOE, valueString="E3/E4")
    patient.get_card()
    education["valueInteger"], patient.patient["gender"] = 14, "unknown"
    patient.resources.remove(genotype)
    patient.get_card()
    assert patient.call_api()["covariates"].keys() == {"education", "apoe4"}
    assert patient.call_api()["covariates"]["education"] == 14

    patient.call_api(method="PATCH", covariates={"education": 9}, reason="Asked the patient.")
    education["valueInteger"] = 15
    patient.add_resource(genotype | {"status": "entered-in-error"})
    assert "A clinician's change in nextmarker counts instead" in patient.get_card()["detail"]
    assert patient.call_api()["covariates"] == {"education": 9}


def test_silent_mode_imports_the_record_and_shows_no_risk(tmp_path):
    with start_site(f"sqlite:///{tmp_path}/nextmarker.db", tmp_path, "demo-joint", ["hospital"]) as client:
        patient = EhrPatient(client)
        patient.add_result()
        assert (patient.get_card(), patient.list_values()) == (None, [26])
        response = patient.post_bundle()
        assert (response.status_code, "silent" in response.text.lower()) == (422, True), response.text
