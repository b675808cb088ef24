"""FHIR ids, record numbers and `replaced-by` links lead to one record."""

import uuid

import pytest
from sqlalchemy import select

from nextmarker.db.tables.ehr import ehr_imports
from tests.integration.ehr.ehr_site import MRN_SYSTEM, EhrPatient, start_site
from tests.support.ehr import format_days_ago


@pytest.fixture(scope="module")
def client(new_database, tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    with start_site(new_database(), directory, "demo-linear", identifier_systems=[MRN_SYSTEM]) as running:
        yield running


@pytest.fixture
def mrn():
    return f"mrn-{uuid.uuid4()}"


def create_patient(client, mrn, system=MRN_SYSTEM, **fields):
    return EhrPatient(client, identifier=[{"system": system, "value": mrn}], **fields)


def register_by_rest(client, patient_id, age_days=27_200):
    registration = {"birth_date": format_days_ago(age_days), "model": "demo-linear"}
    client.put(f"/v1/patients/{patient_id}", json=registration).raise_for_status()
    visit = {"date": format_days_ago(150), "measurements": [{"marker": "ravlt", "value": 30}]}
    client.post(f"/v1/patients/{patient_id}/visits", json=visit).raise_for_status()


def get_primary_id(client, patient_id):
    return client.get(f"/v1/patients/{patient_id}").json().get("id")


def build_link(link_type, reference):
    return [{"type": link_type, "other": {"reference": reference}}]


def test_card_uses_the_record_that_rest_created_under_the_record_number(client, mrn):
    register_by_rest(client, mrn)
    patient = create_patient(client, mrn)
    patient.add_result()
    assert "RAVLT" in patient.get_card()["detail"]
    assert (get_primary_id(client, patient.id), patient.list_values()) == (mrn, [26, 30])


def test_rest_reaches_a_record_from_the_ehr_by_its_record_number(client, mrn):
    patient = create_patient(client, mrn)
    patient.get_card()
    assert get_primary_id(client, mrn) == patient.id


def test_identifier_of_an_undeclared_system_links_nothing(client, mrn):
    register_by_rest(client, mrn)
    patient = create_patient(client, mrn, system="urn:test:insurance")
    patient.get_card()
    assert patient.list_values() == []


def test_other_birth_date_warns_until_corrected_and_then_merges_once(client, mrn):
    register_by_rest(client, mrn, age_days=25_000)
    patient = create_patient(client, mrn)
    assert "Another record in nextmarker has this patient's record number" in patient.get_card()["detail"]
    correction = {"birth_date": format_days_ago(27_200), "reason": "Mistyped."}
    client.patch(f"/v1/patients/{mrn}", json=correction).raise_for_status()
    assert "Another record" not in patient.get_card()["detail"]
    assert (get_primary_id(client, mrn), patient.list_values()) == (patient.id, [30])
    patient.call_api(f"/merges/{mrn}/reversal", "POST", reason="Twins.")
    patient.get_card()
    assert get_primary_id(client, mrn) == mrn


@pytest.mark.parametrize("birth_date", [format_days_ago(25_000), None])
def test_fhir_id_that_equals_another_persons_record_number_is_rejected(client, mrn, birth_date):
    patient = create_patient(client, mrn)
    patient.get_card()
    other = EhrPatient(client, birthDate=birth_date, deceasedBoolean=True)
    other.id = other.patient["id"] = mrn
    assert other.post_patient_view().status_code == 409
    assert patient.call_api()["outcome"] is None


@pytest.mark.parametrize("is_survivor_registered", [True, False])
def test_replaced_by_merges_until_the_ehr_removes_the_link(client, is_survivor_registered):
    duplicate, survivor = EhrPatient(client), EhrPatient(client, birthDate=format_days_ago(27_100))
    duplicate.add_result(value=22, days_ago=100)
    survivor.add_result(value=27)
    duplicate.get_card()
    if is_survivor_registered:
        survivor.get_card()
    duplicate.patient["link"] = build_link("replaced-by", f"Patient/{survivor.id}")
    assert [duplicate.get_card(), duplicate.get_card()] == [None, None]
    assert "MMSE 22" in survivor.get_card()["detail"]
    record = duplicate.call_api()
    assert (record["id"], record["outcome"], record["birth_date"]) == (
        survivor.id,
        None,
        format_days_ago(27_100),
    )
    actions = client.get("/v1/audit", params={"patient": survivor.id}).json()["items"]
    assert "merge-patients" in {entry["action"] for entry in actions}

    del duplicate.patient["link"]
    assert duplicate.post_bundle().status_code == 422
    assert duplicate.get_card()
    assert (duplicate.list_values(), survivor.list_values()) == ([22], [27])


def test_replaces_link_merges_and_a_clinicians_reversal_stands(client):
    duplicate, survivor = EhrPatient(client), EhrPatient(client)
    duplicate.add_result()
    duplicate.get_card()
    survivor.patient["link"] = build_link("replaces", f"Patient/{duplicate.id}")
    assert "MMSE 26" in survivor.get_card()["detail"]
    survivor.call_api(f"/merges/{duplicate.id}/reversal", "POST", reason="Two people.")
    survivor.get_card()
    assert get_primary_id(client, duplicate.id) == duplicate.id


def test_link_to_another_server_ends_the_advice_and_merges_nothing(client):
    duplicate, other = EhrPatient(client), EhrPatient(client)
    for patient in (duplicate, other):
        patient.get_card()
    duplicate.patient["link"] = build_link("replaced-by", f"https://other.example/fhir/Patient/{other.id}")
    assert duplicate.get_card() is None
    assert (duplicate.call_api()["id"], duplicate.call_api()["outcome"]["kind"]) == (duplicate.id, "replaced")


def test_erasure_after_a_reversed_merge_leaves_no_id_in_the_import_state(client):
    duplicate, survivor = EhrPatient(client), EhrPatient(client)
    duplicate.get_card()
    duplicate.patient["link"] = build_link("replaced-by", f"Patient/{survivor.id}")
    duplicate.get_card()
    survivor.call_api(f"/merges/{duplicate.id}/reversal", "POST", reason="Two people.")
    duplicate.get_card()
    assert duplicate.call_api()["outcome"]["kind"] == "replaced"
    client.delete(f"/v1/patients/{duplicate.id}").raise_for_status()
    with client.app.state.context.database.open_read_transaction() as connection:
        stored_text = str(connection.scalars(select(ehr_imports.c.imported)).all())
    assert (survivor.id in stored_text, duplicate.id in stored_text) == (True, False)


@pytest.mark.parametrize("known_by", ["fhir-id", "record-number", "replaces-link"])
def test_ehr_does_not_register_an_erased_patient_again(client, mrn, known_by):
    erased = patient = create_patient(client, mrn if known_by == "record-number" else f"other-{mrn}")
    if known_by == "record-number":
        register_by_rest(client, mrn)
    else:
        erased.get_card()
    client.delete(f"/v1/patients/{mrn if known_by == 'record-number' else erased.id}").raise_for_status()
    if known_by == "replaces-link":
        patient = EhrPatient(client, link=build_link("replaces", f"Patient/{erased.id}"))
    assert patient.post_patient_view().json() == {"cards": []}
    response = patient.post_bundle()
    assert (response.status_code, "erased" in response.text) == (422, True)
    assert get_primary_id(client, patient.id) is None


def test_replaced_by_link_does_not_register_an_erased_survivor(client):
    duplicate, erased = EhrPatient(client), EhrPatient(client)
    for patient in (duplicate, erased):
        patient.get_card()
    client.delete(f"/v1/patients/{erased.id}").raise_for_status()
    duplicate.patient["link"] = build_link("replaced-by", f"Patient/{erased.id}")
    duplicate.post_patient_view().raise_for_status()
    assert (get_primary_id(client, erased.id), duplicate.call_api()["outcome"]["kind"]) == (None, "replaced")


def test_registration_by_a_person_lets_the_ehr_reach_an_erased_patient(client, mrn):
    patient = create_patient(client, mrn)
    patient.add_result()
    patient.get_card()
    client.delete(f"/v1/patients/{mrn}").raise_for_status()
    register_by_rest(client, mrn)
    assert patient.get_card()
    assert (get_primary_id(client, patient.id), patient.list_values()) == (mrn, [26, 30])
