"""Deaths, diagnoses and confirming encounters from the EHR."""

import pytest

from tests.integration.ehr.ehr_site import EhrPatient, start_site
from tests.support.ehr import ALZHEIMERS, build_condition, build_status, format_days_ago


@pytest.fixture(scope="module")
def client(new_database, tmp_path_factory):
    with start_site(new_database(), tmp_path_factory.mktemp("store"), "demo-linear") as running:
        yield running


@pytest.fixture
def patient(client):
    registered = EhrPatient(client, gender="male")
    assert registered.get_card()
    return registered


def add_dementia(patient, days_ago, **changes):
    return patient.add_resource(
        build_condition(patient.id, ALZHEIMERS, recordedDate=format_days_ago(days_ago), **changes)
    )


def test_only_finished_encounters_of_a_declared_type_confirm(patient):
    for days_ago in (100, 100, 50, 200, 300, -5):
        patient.add_encounter(days_ago)
    patient.add_encounter(40, code=("urn:test", "dentist"))
    patient.add_encounter(30, status="planned")
    patient.add_encounter(20, subject={"reference": "Patient/other"})
    patient.add_encounter(10, period=None)
    patient.get_card()
    revision = patient.call_api()["revision"]
    patient.get_card()
    assert patient.list_confirmations() == [format_days_ago(100), format_days_ago(50)]
    assert patient.call_api()["revision"] == revision


def test_confirmation_is_withdrawn_by_status_but_not_by_absence(patient):
    unlisted, cancelled = patient.add_encounter(100), patient.add_encounter(50)
    patient.get_card()
    patient.resources.remove(unlisted)
    cancelled["status"] = "entered-in-error"
    patient.get_card()
    assert patient.list_confirmations() == [format_days_ago(100)]


def test_clinicians_retraction_of_a_confirmation_stands(patient):
    patient.add_encounter(100)
    patient.get_card()
    (visit,) = patient.call_api("/visits")["items"]
    patient.call_api(f"/visits/{visit['id']}/retraction", "POST", reason="Cognition was not assessed.")
    patient.get_card()
    assert patient.list_confirmations() == []


def test_encounter_at_which_dementia_was_diagnosed_confirms_nothing(patient):
    for days_ago in (150, 60, 20):
        patient.add_encounter(days_ago)
    patient.get_card()
    dementia = add_dementia(patient, 55)
    assert patient.get_card() is None
    assert patient.list_confirmations() == [format_days_ago(150)]
    assert patient.call_api("/assessment")["contradictions"] == []
    dementia["verificationStatus"] = build_status("entered-in-error")
    assert patient.get_card()
    assert len(patient.list_confirmations()) == 3


def test_encounter_during_a_suspicion_of_dementia_confirms_nothing(patient):
    add_dementia(patient, 55, verificationStatus=build_status("provisional"))
    patient.add_encounter(150)
    patient.add_encounter(20)
    patient.get_card()
    assert (patient.list_confirmations(), patient.call_api()["outcome"]) == ([format_days_ago(150)], None)


@pytest.mark.parametrize(("kind", "expected_values"), [("death", [24]), ("dementia", [24, 21])])
def test_results_that_arrive_with_an_outcome_are_imported_unless_they_conflict(
    patient, kind, expected_values
):
    patient.add_result(value=24, days_ago=60)
    patient.add_result(value=21, days_ago=10)
    patient.add_encounter(5)
    if kind == "death":
        patient.patient["deceasedDateTime"] = format_days_ago(30)
    else:
        add_dementia(patient, 30)
    assert patient.get_card() is None
    assert patient.call_api()["outcome"]["kind"] == kind
    assert (patient.list_values(), patient.list_confirmations()) == (expected_values, [])


@pytest.mark.parametrize("is_death_first", [True, False])
def test_dementia_and_a_later_death_are_both_kept_in_either_order(patient, is_death_first):
    def add_death():
        patient.patient["deceasedDateTime"] = format_days_ago(10)

    for add_event in [add_death, lambda: add_dementia(patient, 50)][:: 1 if is_death_first else -1]:
        add_event()
        patient.get_card()
    record = patient.call_api()
    assert (record["outcome"]["kind"], record["outcome"]["date"]) == ("dementia", format_days_ago(50))
    assert record["death_date"] == format_days_ago(10)

    del patient.patient["deceasedDateTime"]
    patient.post_bundle()
    assert patient.call_api()["death_date"] == format_days_ago(10)
    patient.get_card()
    assert (patient.call_api()["death_date"], patient.call_api()["outcome"]["kind"]) == (None, "dementia")


def test_two_class_model_stores_covariates_for_a_refit(patient):
    assert patient.call_api()["covariates"] == {"sex": "male"}
