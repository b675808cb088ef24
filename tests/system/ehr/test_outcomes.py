"""A death or dementia from the EHR is recorded whatever the record holds."""

import pytest

from nextmarker.db.tables.patients import patients
from nextmarker.service.ehr.import_state import ImportState
from tests.support.application import start_application
from tests.support.ehr import (
    ALZHEIMERS,
    build_bundle,
    build_condition,
    build_hook_request,
    build_patient,
    build_status,
    format_days_ago,
)
from tests.system.ehr.hook_client import SERVICE, extract_card


def get_outcome(hook_client):
    outcome = hook_client.call_api()["outcome"]
    return outcome and (outcome["kind"], outcome["date"])


def test_death_is_recorded_and_later_results_are_listed(hook_client, on_worklist):
    stored, unseen = (
        hook_client.build_result(days_ago=9),
        hook_client.build_result(days_ago=4, id="after-death"),
    )
    hook_client.send_patient_view(stored)
    hook_client.person[0]["deceasedDateTime"] = format_days_ago(30)
    response = hook_client.post_signed(
        "/fhir/$prognosis", build_bundle([*hook_client.person, stored, unseen], "collection")
    )
    assert (response.status_code, "Observation/after-death" in response.text) == (422, True)
    assert get_outcome(hook_client) == ("death", format_days_ago(30))
    assert [item["kind"] for item in hook_client.call_api("/assessment")["contradictions"]] == [
        "visit-after-death"
    ]
    assert len(hook_client.list_recorded_results()) == 1
    assert not on_worklist()


def test_dementia_supersedes_a_clinicians_outcome_until_withdrawn(hook_client, patient_id):
    hook_client.send_patient_view()
    hook_client.call_api("/visits", "POST", date=format_days_ago(20), undiagnosed_at=format_days_ago(20))
    hook_client.call_api("/outcome", "PUT", kind="no-dementia", date=format_days_ago(10))
    dementia = build_condition(patient_id, ALZHEIMERS, recordedDate=format_days_ago(40))
    hook_client.send_patient_view(dementia)
    assert get_outcome(hook_client) == ("dementia", format_days_ago(40))
    assert hook_client.call_api("/assessment")["contradictions"][0]["kind"] == "confirmation-after-dementia"
    hook_client.send_patient_view(dementia | {"verificationStatus": build_status("entered-in-error")})
    assert get_outcome(hook_client) == ("no-dementia", format_days_ago(10))


@pytest.mark.parametrize(("kind", "expected_kind"), [("no-mci", "death"), ("dementia", "dementia")])
def test_death_supersedes_every_outcome_but_dementia(hook_client, kind, expected_kind):
    hook_client.send_patient_view()
    hook_client.call_api("/outcome", "PUT", kind=kind, date=format_days_ago(10))
    hook_client.person[0]["deceasedDateTime"] = format_days_ago(2)
    hook_client.send_patient_view()
    assert get_outcome(hook_client)[0] == expected_kind


def test_death_is_recorded_while_the_model_is_missing(tmp_path, new_database):
    call = build_hook_request("p1", [build_patient(), build_condition()])
    with start_application(new_database(), tmp_path) as client:
        assert extract_card(client.post(SERVICE, json=call))
        with client.app.state.context.database.open_write_transaction() as connection:
            connection.execute(patients.update().values(model="removed"))
        assert client.post(SERVICE, json=call).status_code == 503
        call["prefetch"]["patient"]["deceasedDateTime"] = format_days_ago(2)
        assert extract_card(client.post(SERVICE, json=call)) is None
        assert client.get("/v1/patients/p1").json()["outcome"]["kind"] == "death"


def test_no_card_once_a_confirmation_settles_the_question(hook_client):
    hook_client.send_patient_view()
    hook_client.call_api(method="PATCH", baseline_date=format_days_ago(1200), reason="Diagnosed elsewhere")
    hook_client.call_api("/visits", "POST", date=format_days_ago(0), undiagnosed_at=format_days_ago(0))
    assert hook_client.call_api("/assessment")["assessment"]["basis"] == "confirmed"
    assert hook_client.send_patient_view() is None


def test_state_stored_by_the_first_release_keeps_its_diagnoses():
    state = ImportState(
        baseline_date=format_days_ago(200),
        baseline_reference="Condition/mci",
        outcome={"kind": "dementia", "date": format_days_ago(5)},
        outcome_reference="Condition/dementia",
    )
    assert [(diagnosis.kind, diagnosis.reference, str(diagnosis.day)) for diagnosis in state.diagnoses] == [
        ("dementia", "Condition/dementia", format_days_ago(5)),
        ("mci", "Condition/mci", format_days_ago(200)),
    ]
