"""Several ids for one patient, and merging duplicate records."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from sqlalchemy import func, select

from nextmarker.db.repositories import assessment_deltas
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.tables.base import metadata
from nextmarker.errors import ForbiddenError, UnauthenticatedError
from nextmarker.service.assessments import merging
from nextmarker.service.auth.sessions import resume_session, start_session
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import Principal
from nextmarker.service.patients import identity, registration, visits
from nextmarker.service.records.input_schemas import MergeEntry, VisitEntry
from tests.support.in_process import BIRTH_DATE, PatientClient, Service, get_date
from tests.support.records import ASSESSMENT_REQUEST, parse_response


def merge_patient(survivor, duplicate_id, **fields):
    return survivor.send_request(
        "POST", "/merges", duplicate=duplicate_id, reason="Registered twice.", **fields
    )


def unmerge_patient(survivor, duplicate_id):
    return survivor.send_request("POST", f"/merges/{duplicate_id}/reversal", reason="Two people.")


def list_results(patient):
    items = patient.read_resource("/visits")["items"]
    return sorted(
        (visit["date"], result["marker"], result["value"])
        for visit in items
        for result in visit["measurements"]
    )


def read_facts(patient):
    details = patient.read_resource() | {"revision": None}
    return (
        details,
        list_results(patient),
        patient.read_states(),
        (patient.assess_record() or {}).get("probability"),
    )


def file_answer(service, patient_id):
    return parse_response(
        service.api.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"patient": patient_id})
    )["id"]


def list_history(patient):
    return {entry["id"] for entry in patient.read_resource("/assessments")["items"]}


@pytest.fixture
def survivor(service):
    service.set_day(200)
    patient = service.register_patient("a", covariates={"sex": "female"})
    patient.add_visit(100, mmse=26)
    return patient


@pytest.fixture
def duplicate(service, survivor):
    patient = service.register_patient("b", name="Ann Example", covariates={"education": 12})
    patient.add_visit(0, ravlt=30)
    patient.add_visit(100, mmse=26, ravlt=28)
    parse_response(patient.send_request("PUT", "/tests", excluded=["abeta42"], pending=["spare_ad"]))
    parse_response(patient.send_request("PUT", "/identifiers/fhir-b", system="FHIR"))
    return patient


def test_every_id_reaches_one_record(app, service, survivor):
    earlier_answer = file_answer(service, "x/1")
    assert (
        parse_response(service.api.put("/v1/patients/a/identifiers/x%2F1", json={}))["identifiers"][0]["id"]
        == "x/1"
    )
    alias = PatientClient(service.api, "x%2F1")
    alias.add_visit(150, ravlt=30)
    later_answer = file_answer(service, "x/1")
    assert read_facts(alias) == read_facts(survivor)
    assert len(list_results(survivor)) == 2
    assert list_history(survivor) & {earlier_answer, later_answer} == {later_answer}
    assert parse_response(alias.send_request("PUT", birth_date=BIRTH_DATE, model="demo-linear"))["id"] == "a"
    assert [item["id"] for item in service.api.get("/v1/patients?search=x/1").json()["items"]] == ["a"]

    other = service.register_patient("other")
    assert other.send_request("PUT", "/identifiers/x%2F1").status_code == 409
    assert other.send_request("PUT", "/identifiers/a").status_code == 409
    assert survivor.send_request("DELETE", "/identifiers/a").status_code == 409
    parse_response(survivor.send_request("DELETE", "/identifiers/x%2F1"))
    assert service.api.get(alias.path).status_code == 404


def test_sources_stay_separate(app, service, survivor, duplicate):
    foreign_service = Service(app, f"{service.source}-2")
    foreign = foreign_service.register_patient("c")
    assert foreign_service.api.get("/v1/patients/fhir-b").status_code == 404
    assert merge_patient(foreign, "b").status_code == merge_patient(survivor, "c").status_code == 404
    parse_response(foreign.send_request("PUT", "/identifiers/fhir-b"))
    assert foreign_service.api.delete("/v1/patients/fhir-b").status_code == 204
    assert service.api.get("/v1/patients/fhir-b").json()["id"] == "b"


def test_a_sign_in_for_one_patient_covers_their_ids_and_cannot_add_any(service, survivor, duplicate):
    practitioner = Principal("Practitioner/7", "clinician", service.source, only_patient="b")
    assert registration.read_patient(service.context, practitioner, "fhir-b").id == "b"
    with pytest.raises(ForbiddenError):
        registration.read_patient(service.context, practitioner, "a")
    with pytest.raises(ForbiddenError):
        identity.add_patient_identifier(service.context, practitioner, "b", "unregistered")
    with pytest.raises(ForbiddenError):
        identity.merge_patients(service.context, practitioner, "b", MergeEntry(duplicate="a", reason="Same."))


def test_a_merge_equals_one_record_of_the_same_facts_and_can_be_undone(service, survivor, duplicate):
    facts, worklist = (read_facts(survivor), read_facts(duplicate)), service.read_worklist()
    history = list_history(survivor) | list_history(duplicate)
    merge = parse_response(merge_patient(survivor, "fhir-b"))
    assert parse_response(merge_patient(survivor, "fhir-b")) == merge
    assert list_history(survivor) > history
    assert list(service.read_worklist()) == ["a"]
    for path in ("/v1/patients", "/v1/patients?search=example", "/v1/patients?search=b"):
        assert [item["id"] for item in service.api.get(path).json()["items"]] == ["a"]

    reference = service.register_patient("reference")
    reference.add_visit(0, ravlt=30)
    reference.add_visit(100, mmse=26, ravlt=28)
    details, results, _, probability = read_facts(duplicate)
    assert (results, probability) == (list_results(reference), reference.assess_record()["probability"])
    assert [
        details[name] for name in ("id", "name", "baseline_date", "excluded", "pending", "covariates")
    ] == [*("a", "Ann Example", get_date(0), ["abeta42"], ["spare_ad"], {"education": 12, "sex": "female"})]

    assert parse_response(unmerge_patient(survivor, "b"))["undone_at"]
    assert (read_facts(survivor), read_facts(duplicate)) == facts
    assert service.read_worklist()["b"] == worklist["b"]
    assert unmerge_patient(survivor, "b").status_code == 404
    for patient_id in ("a", "b"):
        entries = service.api.get("/v1/audit", params={"patient": patient_id, "outcome": "allowed"}).json()[
            "items"
        ]
        assert [entry["action"] for entry in entries if "merge" in entry["action"]] == [
            "unmerge-patients",
            "merge-patients",
        ]


def test_a_reversal_returns_corrections_and_leaves_later_visits(service, survivor, duplicate):
    first_visit = duplicate.read_resource("/visits")["items"][0]
    parse_response(merge_patient(survivor, "b"))
    parse_response(
        survivor.correct_patient(f"/measurements/{first_visit['measurements'][0]['id']}", value=31)
    )
    duplicate.add_visit(200, mmse=25)
    third = service.register_patient("c")
    parse_response(merge_patient(third, "a"))
    assert service.api.get("/v1/patients/fhir-b").json()["id"] == "c"
    assert unmerge_patient(third, "b").status_code == 404
    parse_response(unmerge_patient(third, "a"))
    parse_response(unmerge_patient(survivor, "b"))
    assert list_results(third) == []
    assert list_results(survivor) == [(get_date(100), "mmse", 26), (get_date(200), "mmse", 25)]
    assert list_results(duplicate) == [
        (get_date(0), "ravlt", 31),
        (get_date(100), "mmse", 26),
        (get_date(100), "ravlt", 28),
    ]


def test_records_that_disagree_merge_only_on_request(service, survivor):
    duplicate = service.register_patient("b", covariates={"sex": "male"})
    duplicate.add_visit(100, mmse=20)
    parse_response(duplicate.send_request("PUT", "/outcome", kind="death", date=get_date(150)))
    survivor.add_visit(180, ravlt=30)
    facts = read_facts(survivor), read_facts(duplicate)
    expected_fields = ["covariates.sex", "measurements.mmse", "visit-after-death"]
    assert ", ".join(expected_fields) in parse_response(merge_patient(survivor, "b"), 409)["detail"]
    merge = parse_response(merge_patient(survivor, "b", allow_conflicts=True))
    assert [conflict["field"] for conflict in merge["conflicts"]] == expected_fields
    assert list_results(survivor) == facts[0][1]
    assert survivor.read_resource()["outcome"]["kind"] == "death"
    parse_response(unmerge_patient(survivor, "b"))
    assert [fact[:2] for fact in (read_facts(survivor), read_facts(duplicate))] == [
        fact[:2] for fact in facts
    ]


def count_rows(service):
    names = (
        "patients",
        "visits",
        "test_events",
        "patient_identifiers",
        "patient_merges",
        "search_terms",
        "assessments",
    )
    with service.context.database.open_read_transaction() as connection:
        return {
            name: connection.scalar(select(func.count()).select_from(metadata.tables[name])) for name in names
        }


def test_an_erasure_reaches_identifiers_and_merged_records(service, request):
    row_counts = count_rows(service)
    request.getfixturevalue("duplicate")
    file_answer(service, "fhir-b")
    parse_response(merge_patient(request.getfixturevalue("survivor"), "b"))
    assert service.api.delete("/v1/patients/fhir-b").status_code == 204
    assert count_rows(service) == row_counts


@pytest.mark.parametrize("is_merged", [False, True])
def test_an_erasure_reaches_answers_filed_under_a_removed_identifier(service, survivor, is_merged):
    earlier_answer = file_answer(service, "old")
    parse_response(survivor.send_request("PUT", "/identifiers/old"))
    own_answer = file_answer(service, "old")
    assert service.api.delete("/v1/patients/a/identifiers/old").is_success
    other = service.register_patient("old")
    later_answer = file_answer(service, "old")
    if is_merged:
        parse_response(merge_patient(service.register_patient("c"), "a"))
    assert service.api.delete("/v1/patients/a").status_code == 204
    statuses = [
        service.api.get(f"/v1/assessments/{answer_id}").status_code
        for answer_id in (earlier_answer, own_answer, later_answer)
    ]
    assert (statuses, list_history(other)) == ([200, 404, 200], {later_answer})


def test_an_erasure_after_a_reversal_leaves_no_id_in_the_other_record(service, survivor, duplicate):
    parse_response(merge_patient(survivor, "b"))
    parse_response(unmerge_patient(survivor, "b"))
    assert service.api.delete("/v1/patients/b").status_code == 204
    assert survivor.read_resource("/merges")["items"] == []
    assert "fhir-b" not in service.api.get("/v1/patients/a/export").text


def test_an_erasure_after_a_reversal_removes_the_duplicates_values(service, survivor, duplicate):
    earlier_answer = survivor.assess_record()["id"]
    parse_response(merge_patient(survivor, "b"))
    merged_answer, filed_answer = survivor.assess_record()["id"], file_answer(service, "a")
    parse_response(survivor.correct_patient(covariates={"apoe4": 1}))
    parse_response(unmerge_patient(survivor, "b"))
    facts, later_answer = read_facts(survivor), survivor.assess_record()["id"]
    leaked_texts = ["Ann Example", "education", get_date(0)]
    assert all(text in service.api.get("/v1/patients/a/export?full=true").text for text in leaked_texts)

    assert service.api.delete("/v1/patients/b").status_code == 204
    export_text = service.api.get("/v1/patients/a/export?full=true").text
    assert [text for text in [*leaked_texts, merged_answer] if text in export_text] == []
    assert {earlier_answer, filed_answer, later_answer} <= list_history(survivor)
    assert read_facts(survivor) == facts
    last_change = survivor.read_resource("/revisions")["changes"][-1]
    assert last_change["after"] == {"covariates": {"apoe4": 1, "sex": "female"}}


def test_an_erasure_reaches_values_that_passed_through_two_merges(service, survivor, duplicate):
    third = service.register_patient("c")
    parse_response(merge_patient(survivor, "b"))
    parse_response(merge_patient(third, "a"))
    parse_response(unmerge_patient(third, "a"))
    parse_response(unmerge_patient(survivor, "b"))
    assert "Ann Example" in service.api.get("/v1/patients/c/export").text
    assert service.api.delete("/v1/patients/b").status_code == 204
    assert "Ann Example" not in service.api.get("/v1/patients/c/export").text


def merge_until_killed(settings, source):
    """Dies after the merge's last change, before its commit."""
    merging.assess_record = lambda record: os.kill(os.getpid(), signal.SIGKILL)
    with closing(AppContext(settings)) as context:
        identity.merge_patients(
            context, Principal("admin", "admin", source), "a", MergeEntry(duplicate="b", reason="Same.")
        )


def test_a_kill_during_a_merge_loses_nothing(service, survivor, duplicate):
    facts = read_facts(survivor), read_facts(duplicate)
    process = multiprocessing.get_context("spawn").Process(
        target=merge_until_killed, args=(service.context.settings, service.source)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert (read_facts(survivor), read_facts(duplicate)) == facts
    parse_response(merge_patient(survivor, "b"))
    assert list_results(survivor) == facts[1][1]


def test_visits_posted_during_a_merge_reach_the_surviving_record(service, survivor, duplicate):
    principal = Principal("admin", "admin", service.source)

    def record_visit(day):
        entry = VisitEntry(date=get_date(day), measurements=[{"marker": "mmse", "value": 25}])
        return visits.record_visit(service.context, principal, "fhir-b" if day % 2 else "b", entry)

    entry = MergeEntry(duplicate="b", reason="Same.")
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(record_visit, day) for day in range(101, 104)]
        futures.append(executor.submit(identity.merge_patients, service.context, principal, "a", entry))
        futures += [executor.submit(record_visit, day) for day in range(104, 108)]
    assert all(future.result() for future in futures)
    assert len(list_results(survivor)) == 3 + 7


def test_undoing_a_merge_ends_a_session_launched_under_the_duplicates_id(service, survivor, duplicate):
    parse_response(merge_patient(survivor, "b"))
    secret = start_session(
        service.context, Principal("Dr Launch", "clinician", service.source, only_patient="b")
    )
    assert resume_session(service.context, secret).principal.only_patient == "a"
    parse_response(unmerge_patient(survivor, "b"))
    with pytest.raises(UnauthenticatedError):
        resume_session(service.context, secret)


def test_erasing_a_former_duplicate_waits_for_a_visit_whose_delta_base_it_deletes(service, monkeypatch):
    monkeypatch.setattr(assessment_deltas, "MIN_COMPRESSED_CHARACTERS", 0)
    survivor, duplicate = service.register_patient("a"), service.register_patient("b")
    service.set_day(10)
    merge_patient(survivor, "b").raise_for_status()
    for day in range(4):
        survivor.add_visit(day, mmse=27)
    unmerge_patient(survivor, "b").raise_for_status()
    insert_assessments, erasures = assessment_repository.insert_assessments, []

    def insert_and_start_erasure(connection, rows):
        numbers = insert_assessments(connection, rows)
        erasures.append(threads.submit(service.api.delete, duplicate.path))
        wait(erasures, timeout=0.3)
        return numbers

    monkeypatch.setattr(assessment_repository, "insert_assessments", insert_and_start_erasure)
    with ThreadPoolExecutor(1) as threads:
        answer = parse_response(survivor.post_visit(5, mmse=26), 201)["assessment"]
    assert [erasure.result().status_code for erasure in erasures] == [204]
    assert parse_response(service.api.get(f"/v1/assessments/{answer['id']}")) == answer
