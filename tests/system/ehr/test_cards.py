"""What a clinician sees when a chart is opened, and when they see nothing."""

import json
from datetime import date, timedelta

import pytest

from nextmarker.artifacts import attach_validation, save_artifact
from nextmarker.clinical.common.card import Validation
from nextmarker_store.store import Store
from tests.support.ehr import (
    ALZHEIMERS,
    LOINC,
    TODAY,
    build_bundle,
    build_condition,
    build_hook_request,
    build_patient,
    build_resource,
    build_subject_and_code,
    format_days_ago,
)
from tests.support.models import load_bundled_model
from tests.support.samples import get_sample_path
from tests.support.server import Server
from tests.system.ehr.hook_client import SERVICE, HookClient, assert_nothing_empty, extract_card

YEAR = 365.25


def request_stateless_probability(server, birth_date, baseline, results):
    years = lambda start, end: (date.fromisoformat(end) - date.fromisoformat(start)).days / YEAR  # noqa: E731
    measurements = [
        {"marker": "mmse", "time": years(baseline, day), "value": value} for day, value in results
    ]
    request_body = {"model": "demo-linear", "age": years(birth_date, baseline), "measurements": measurements}
    return server.clinician_client.post("/v1/assessments", json=request_body).json()["probability"]


def test_discovery(server, ehr):
    signed = {"Authorization": f"Bearer {ehr.sign_token(f'{server.url}/cds-services')}"}
    (service,) = server.anonymous.get("/cds-services", headers=signed).json()["services"]
    assert_nothing_empty(service)
    assert (service["id"], service["hook"]) == ("nextmarker-prognosis", "patient-view")
    assert service["prefetch"]["orders"].startswith("ServiceRequest?patient={{context.patientId}}")
    (plain,) = server.create_client(key=server.demo_key).get("/cds-services").json()["services"]
    assert [query[:7] for query in plain["prefetch"].values()] == ["Patient", "Conditi", "Observa"]
    assert "http://loinc.org|72106-8" in plain["prefetch"]["observations"]


def test_the_card_shows_its_basis(hook_client, server):
    payload = [
        hook_client.build_result(value=27),
        hook_client.build_result(value=29, days_ago=500),
        hook_client.build_result("ravlt", 35, status="preliminary"),
    ]
    card = hook_client.send_patient_view(*payload)
    assessment = hook_client.get_assessment(card)
    expected = request_stateless_probability(
        server, format_days_ago(27_200), format_days_ago(200), [(format_days_ago(200), 27)]
    )
    assert assessment["probability"] == pytest.approx(expected, abs=1e-12)
    assert card["summary"].startswith("Synthetic model, not for care. Not enough evidence yet. Next: ")
    for expected_text in (
        f"{round(100 * expected)} in 100 people like this",
        f"MMSE 27 on {format_days_ago(200)}: "
        f"{assessment['explanation']['contributions'][0]['log_odds']:+.2f}",
        f"MMSE of {format_days_ago(500)} (Observation/{payload[1]['id']}). It was taken more than three "
        f"months before",
        f"(Observation/{payload[2]['id']}). It is preliminary.",
        "simulated people",
    ):
        assert expected_text in card["detail"]
    order = card["suggestions"][0]["actions"][0]["resource"]
    assert (order["status"], order["intent"]) == ("draft", "proposal")
    assert order["subject"] == {"reference": f"Patient/{hook_client.patient_id}"}
    assert order["occurrenceDateTime"] == assessment["next"]["date"]
    assert card["links"][0]["url"] == f"{server.url}/smart/launch"
    assert server.clinician_client.get(f"/v1/assessments/{assessment['id']}/replay").json()["matches"]
    entry = server.admin.get(
        "/v1/audit", params={"patient": hook_client.patient_id, "action": "patient-view"}
    )
    assert entry.json()["items"][0]["actor"] == "Practitioner/dr-1 via EHR main"


def test_a_decided_patient_gets_no_order(hook_client):
    card = hook_client.send_patient_view(
        hook_client.build_result(value=20),
        hook_client.build_result("ravlt", 8),
        hook_client.build_result("spare_ad", 3),
    )
    assert "is likely" in card["summary"]
    assert "suggestions" not in card


def test_a_bound_is_shown_as_one(hook_client):
    bound = {"value": 1700, "comparator": ">", "unit": "ng/L"}
    card = hook_client.send_patient_view(hook_client.build_result("abeta42", valueQuantity=bound))
    assert "\\>1700 pg/mL" in card["detail"]
    assert "is a bound" in card["detail"]


@pytest.mark.parametrize(
    ("person", "diagnoses"),
    [
        ({}, []),
        ({}, [{}, {"diagnosis": ALZHEIMERS}]),
        ({"deceasedDateTime": format_days_ago(3)}, [{}]),
    ],
    ids=["no MCI", "dementia", "death"],
)
def test_no_card_and_no_record_where_no_prognosis_applies(hook_client, server, patient_id, person, diagnoses):
    hook_client.person = [
        build_patient(patient_id, **person),
        *(build_condition(patient_id, **item) for item in diagnoses),
    ]
    assert hook_client.send_patient_view(hook_client.build_result()) is None
    assert server.clinician_client.get(f"/v1/patients/{patient_id}").status_code == 404


@pytest.mark.parametrize(
    ("person", "diagnosis"),
    [({}, {"recordedDate": format_days_ago(2000)}), ({"birthDate": format_days_ago(7000)}, {})],
)
def test_no_card_past_the_horizon_or_far_outside_the_cohorts_ages(
    hook_client, server, patient_id, person, diagnosis
):
    hook_client.person = [build_patient(patient_id, **person), build_condition(patient_id, **diagnosis)]
    assert hook_client.send_patient_view(hook_client.build_result()) is None
    assert server.clinician_client.get(f"/v1/patients/{patient_id}").status_code == 404


@pytest.mark.parametrize("user", ["Patient/p1", "RelatedPerson/r1", "Person/Practitioner", "dr-1"])
def test_no_card_unless_the_user_is_a_practitioner(hook_client, user):
    call = hook_client.build_request(hook_client.build_result())
    call["context"]["userId"] = user
    assert extract_card(hook_client.post_signed(SERVICE, call)) is None


def test_no_card_once_the_test_is_ordered(hook_client, patient_id):
    order = hook_client.send_patient_view(hook_client.build_result())["suggestions"][0]["actions"][0][
        "resource"
    ]
    unrelated = build_resource(
        "ServiceRequest", build_subject_and_code(patient_id, (LOINC, "2345-7")), {"status": "active"}
    )
    assert hook_client.send_patient_view(hook_client.build_result(), unrelated)
    assert hook_client.send_patient_view(hook_client.build_result(), order) is None
    hook_client.call_api("/tests", "PUT", pending=["spare_ad"])
    assert hook_client.send_patient_view(hook_client.build_result()) is None


@pytest.mark.parametrize(("outcome", "response"), [("overridden", "declined"), ("accepted", "accepted")])
def test_answered_advice_is_not_repeated_until_the_results_change(hook_client, outcome, response):
    first = hook_client.build_result()
    card = hook_client.send_patient_view(first)
    reason = {"reason": card["overrideReasons"][0], "userComment": "Claustrophobia"}
    for _ in range(2):
        hook_client.send_feedback(
            card, outcome, **{"overrideReason": reason} if outcome == "overridden" else {}
        )
    (feedback,) = hook_client.call_api("/feedback")["items"]
    assert feedback["response"] == response
    assert feedback["reason"] == ("The patient declines: Claustrophobia" if outcome == "overridden" else None)
    assert hook_client.send_patient_view(first) is None
    assert hook_client.send_patient_view(first, hook_client.build_result(value=27, days_ago=3))


def test_feedback_on_a_card_that_is_not_the_callers_changes_nothing(hook_client, server, other):
    card = hook_client.send_patient_view(hook_client.build_result())
    HookClient(server, other, hook_client.patient_id).send_feedback(card, "overridden")
    hook_client.send_feedback({"uuid": "not a card"}, "overridden")
    assert hook_client.call_api("/feedback")["items"] == []


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"hook": "order-sign"}, "hook"),
        ({"context": {"patientId": "p1"}}, "context.userId"),
        ({"context": {"userId": "Practitioner/1", "patientId": "p1&patient=p2"}}, "context.patientId"),
        ({"context": {"userId": "Practitioner/1", "patientId": ".."}}, "context.patientId"),
        ({"prefetch": []}, "prefetch"),
        ({"fhirAuthorization": {"access_token": "a\r\nb: c"}}, "fhirAuthorization.access_token"),
    ],
)
def test_a_bad_call_is_rejected_by_field(hook_client, changes, field):
    response = hook_client.post_signed(SERVICE, hook_client.build_request() | changes)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)


def test_a_site_with_its_own_model_and_few_markers(tmp_path):
    store, model = Store(tmp_path / "model_store/models"), load_bundled_model("demo-linear")
    card = model.card.model_copy(update={"synthetic": False, "cohort": "<b>[x](y)"})
    version = save_artifact(store, "clinic", model.model_copy(update={"card": card}))
    metrics = {"lookahead.auc": 0.9, "lookahead:scheduled.auc": 0.81, "prior.auc": 0.55}
    attach_validation(
        store, "clinic", version, Validation(method="validation", cohort="B", subjects=99, figures=metrics)
    )
    metrics = {
        "lookahead.auc": 0.9,
        "lookahead.sensitivity_before_onset": 0.4,
        "lookahead.specificity_before_onset": 0.9,
        "lookahead.measurements_before_onset": 2.43,
        "cost_against_no_testing": 2.0,
    }
    attach_validation(
        store, "clinic", version, Validation(method="validation", cohort="C", subjects=50, figures=metrics)
    )
    config = """
        [ehr]
        model = "clinic"
        quiet_days = 0
        markers.mmse.codes = [{ system = "http://loinc.org", code = "72106-8" }]
        markers.abeta42.codes = [{ system = "urn:local", code = "assay-not-confirmed" }]
    """
    with Server(tmp_path, demo=False, config=config) as server:
        server.clinician_client = server.create_client()
        hook_client = HookClient(server, None, "p1")
        card = extract_card(server.clinician_client.post(SERVICE, json=hook_client.build_request()))
        assert {option["marker"] for option in hook_client.get_assessment(card)["options"]} == {"mmse"}
        assert card["summary"].startswith("Not enough evidence yet. Next: MMSE")
        assert card["links"][0] | {"label": ""} == {
            "label": "",
            "type": "absolute",
            "url": f"{server.url}/patients/p1",
        }
        assert "By validation on 99 people (B): auc 0.81." in card["detail"]
        assert (
            "(C): identified 40 in 100 who developed dementia, false alarms for 10 in 100 who did not, "
            "2.4 tests per person; worse than no testing."
        ) in card["detail"]
        assert r"\<b\>\[x\](y)" in card["detail"]
        server.clinician_client.post(
            f"{SERVICE}/feedback", json={"feedback": [{"card": card["uuid"], "outcome": "overridden"}]}
        )
        assert hook_client.call_api("/feedback")["items"]
        assert extract_card(server.clinician_client.post(SERVICE, json=hook_client.build_request()))


def test_synthea(server):
    record = [
        entry["resource"]
        for entry in json.loads(get_sample_path("synthea-patient.json").read_bytes())["entry"]
    ]
    person = next(item for item in record if item["resourceType"] == "Patient")
    patient_id = person["id"]

    def send_patient_view(resources):
        return extract_card(
            server.clinician_client.post(SERVICE, json=build_hook_request(patient_id, resources))
        )

    assert send_patient_view([*record, build_condition(patient_id)]) is None

    scores = [
        item for item in record if item["resourceType"] == "Observation" and "72106-8" in str(item["code"])
    ]
    days, birth_date = (
        [format_days_ago(340), format_days_ago(10)],
        (TODAY - timedelta(days=74 * YEAR + 1)).isoformat(),
    )
    copy = [
        {name: value for name, value in person.items() if name != "deceasedDateTime"}
        | {"birthDate": birth_date},
        build_condition(patient_id, recordedDate=days[0]),
        *(
            score | {"effectiveDateTime": f"{day}T13:33:52+00:00"}
            for score, day in zip(scores, days, strict=False)
        ),
        *(item for item in record if item not in (person, *scores) and "230265002" not in str(item)),
    ]
    values = [score["valueQuantity"]["value"] for score in scores]
    expected = request_stateless_probability(server, birth_date, days[0], zip(days, values, strict=False))
    card = send_patient_view(copy)
    assert HookClient(server, None, patient_id).get_assessment(card)["probability"] == pytest.approx(
        expected, rel=1e-12
    )
    risk = server.clinician_client.post("/fhir/$prognosis", json=build_bundle(copy, "collection")).json()[
        "entry"
    ][0]["resource"]
    assert risk["prediction"][0]["probabilityDecimal"] == pytest.approx(100 * expected, abs=1e-9)

    examples = [json.loads(path.read_bytes()) for path in get_sample_path("fhir-observations").glob("*.json")]
    as_theirs = [item | {"subject": {"reference": f"Patient/{patient_id}"}} for item in examples]
    assert send_patient_view(copy + examples + as_theirs) == card
