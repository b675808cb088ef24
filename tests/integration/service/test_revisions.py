"""`ETag` and `If-Match`, and audit entries that state only what happened."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.in_process import BIRTH_DATE, get_date
from tests.support.records import get_rejected_field, parse_response

REASON = {"reason": "Mistyped."}
WRITES = {
    "register": ("PUT", "{patient}", {"birth_date": BIRTH_DATE, "model": "demo-linear", "name": "Ada"}),
    "correct": ("PATCH", "{patient}", {"name": "Ada", **REASON}),
    "tests": ("PUT", "{patient}/tests", {"excluded": []}),
    "test-state": ("PUT", "{patient}/tests/abeta42", {"state": "ordered"}),
    "outcome": ("PUT", "{patient}/outcome", {"kind": "death", "date": get_date(0)}),
    "visit": ("POST", "{patient}/visits", {"date": get_date(0), "undiagnosed_at": get_date(0)}),
    "amend-visit": ("PATCH", "{patient}/visits/{visit}", {"date": get_date(-1), **REASON}),
    "retract-visit": ("POST", "{patient}/visits/{visit}/retraction", REASON),
    "amend-result": ("PATCH", "{patient}/measurements/{result}", {"value": 25, **REASON}),
    "retract-result": ("POST", "{patient}/measurements/{result}/retraction", REASON),
    "feedback": ("POST", "/v1/assessments/{assessment}/feedback", {"response": "accepted"}),
}


def get_etag(patient, suffix=""):
    return patient.api.get(patient.path + suffix).headers["ETag"]


@pytest.mark.parametrize("name", WRITES)
def test_a_stale_write_is_rejected_and_a_current_one_replaces_the_revision(service, name):
    patient = service.register_patient()
    first = patient.post_visit(0, mmse=26)
    visit, assessment = first.json()["visit"], first.json()["assessment"]
    method, template, fields = WRITES[name]
    ids = {"visit": visit["id"], "result": visit["measurements"][0]["id"], "assessment": assessment["id"]}
    path = template.format(patient=patient.path, **ids)
    current = patient.send_request("PUT", "/tests", excluded=["spare_ad"]).headers["ETag"]
    before = patient.read_resource("/export")

    get_rejected_field(
        service.api.request(method, path, json=fields, headers={"If-Match": first.headers["ETag"]}), 412
    )
    assert patient.read_resource("/export") == before
    service.api.request(method, path, json=fields, headers={"If-Match": current}).raise_for_status()
    assert get_etag(patient) not in (current, first.headers["ETag"])


def test_reads_and_writes_without_a_change_keep_the_revision(service):
    patient = service.register_patient()
    visit = patient.add_visit(0, mmse=26, ravlt=33)
    etag = get_etag(patient)
    service.set_day(200)
    assert {get_etag(patient, suffix) for suffix in ("/assessment", "/visits", "/revisions", "")} == {etag}
    reordered = [{"marker": "ravlt", "value": 33}, {"marker": "mmse", "value": 26}]
    assert patient.correct_patient(visit, measurements=reordered).headers["ETag"] == etag
    assert patient.send_request("PUT", "/tests", reason="A note.").headers["ETag"] == etag


def test_if_match_takes_one_tag_or_a_wildcard(service):
    patient = service.register_patient()
    etag = get_etag(patient)
    for header in ("*", f"W/{etag}"):
        parse_response(patient.send_request("PUT", "/tests", {"If-Match": header}))
    assert (
        get_rejected_field(patient.send_request("PUT", "/tests", {"If-Match": etag.strip('"')})) == "If-Match"
    )


def test_an_erased_patients_revision_matches_no_later_record(service):
    patient = service.register_patient()
    headers = {"If-Match": get_etag(patient)}
    service.api.delete(patient.path).raise_for_status()
    get_rejected_field(
        patient.send_request("PUT", "", headers, birth_date=BIRTH_DATE, model="demo-linear"), 412
    )
    get_rejected_field(
        service.register_patient().send_request("PUT", "/tests", headers, excluded=["mmse"]), 412
    )


def test_one_of_several_concurrent_writes_succeeds(service):
    patient = service.register_patient()
    headers = {"If-Match": get_etag(patient)}

    def rename(name):
        return patient.send_request("PATCH", "", headers, name=name, **REASON).status_code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(rename, "ABCD")) == [200, 412, 412, 412]


def test_a_retry_with_an_idempotency_key_is_not_stale(service):
    patient = service.register_patient()
    headers = {"If-Match": get_etag(patient), "Idempotency-Key": "k"}
    first, retry = (patient.send_request("POST", "/visits", headers, **WRITES["visit"][2]) for _ in range(2))
    assert (retry.status_code, retry.content) == (201, first.content)


def test_the_audit_log_states_only_what_changed(service):
    patient = service.register_patient()
    visit = patient.add_visit(0, mmse=26)
    parse_response(patient.correct_patient(name="Ada", birth_date=BIRTH_DATE, outcome=None))
    parse_response(patient.correct_patient(name="Ada"))
    parse_response(patient.correct_patient(visit, date=get_date(0)))
    for _ in range(2):
        parse_response(patient.send_request("PUT", birth_date=BIRTH_DATE, model="demo-linear", name="Ida"))
    entries = parse_response(service.api.get("/v1/audit", params={"patient": patient.id}))["items"]
    assert [(entry["action"], entry["details"]) for entry in reversed(entries)] == [
        ("register-patient", None),
        ("record-visit", None),
        ("correct-patient", {"fields": ["name"]}),
        ("save-without-change", {"attempted": "correct-patient"}),
        ("save-without-change", {"attempted": "amend-visit"}),
        ("correct-patient", {"fields": ["name"]}),
        ("save-without-change", {"attempted": "register-patient"}),
    ]
