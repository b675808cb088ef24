"""An EHR's results in the patient's record: once each, with every change a correction."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from nextmarker.db.database import Database
from nextmarker.db.tables.ehr import ehr_imports
from tests.support.ehr import (
    ALZHEIMERS,
    FakeEhr,
    build_bundle,
    build_condition,
    build_hook_request,
    build_patient,
    build_status,
    format_days_ago,
)
from tests.support.server import Server
from tests.system.ehr.hook_client import SERVICE, HookClient, extract_card


def list_revision_reasons(hook_client):
    return [visit["reason"] for visit in hook_client.call_api("/revisions")["visits"]]


def enter_result(hook_client, value, age_days=27_200):
    hook_client.call_api(method="PUT", birth_date=format_days_ago(age_days), model="demo-linear")
    return hook_client.call_api(
        "/visits", "POST", date=format_days_ago(200), measurements=[{"marker": "mmse", "value": value}]
    )


def test_a_repeated_call_adds_nothing(hook_client):
    payload = [
        hook_client.build_result(),
        hook_client.build_result("ravlt", 33),
        hook_client.build_result(value=25, days_ago=9, id=None),
    ]
    card = hook_client.send_patient_view(*payload)
    before = hook_client.call_api("/export")
    assert hook_client.send_patient_view(*reversed(payload)) == card
    assert hook_client.call_api("/export") == before
    assert hook_client.list_recorded_results() == [
        (format_days_ago(200), "mmse", 26),
        (format_days_ago(200), "ravlt", 33),
        (format_days_ago(9), "mmse", 25),
    ]
    assert (len(before["visits"]), before["patient"]["name"]) == (2, "Erin Example")


@pytest.mark.parametrize(
    ("changes", "left", "logged"),
    [
        (
            {"status": "amended", "valueQuantity": {"value": 24}},
            [(format_days_ago(9), "mmse", 24)],
            ["Amended in the EHR."],
        ),
        (
            {"status": "corrected", "effectiveDateTime": format_days_ago(8)},
            [(format_days_ago(8), "mmse", 26)],
            ["Withdrawn in the EHR.", None],
        ),
        ({"status": "entered-in-error"}, [], ["Withdrawn in the EHR."]),
        ({"subject": {"reference": "Patient/someone-else"}}, [], ["Withdrawn in the EHR."]),
    ],
    ids=["value", "date", "entered in error", "wrong patient"],
)
def test_a_change_in_the_ehr_is_a_correction(hook_client, changes, left, logged):
    result = hook_client.build_result(days_ago=9)
    first = hook_client.send_patient_view(result)
    for _ in range(2):
        hook_client.send_patient_view(result | changes)
    assert hook_client.list_recorded_results() == left
    assert list_revision_reasons(hook_client) == [None, *logged]
    assert hook_client.get_assessment(first)["explanation"]["contributions"][0]["value"] == 26


def test_part_of_a_record_withdraws_nothing_by_omission(hook_client):
    kept, withdrawn = hook_client.build_result(), hook_client.build_result(days_ago=9)
    hook_client.send_patient_view(kept, withdrawn)
    call = hook_client.build_request()
    call["prefetch"]["observations"]["total"] = 2
    card = extract_card(hook_client.post_signed(SERVICE, call))
    assert card["indicator"] == "warning"
    assert "did not show all of the patient's observations" in card["detail"]
    part = build_bundle([*hook_client.person, withdrawn | {"status": "entered-in-error"}], "collection")
    assert hook_client.post_signed("/fhir/$prognosis", part).status_code == 200
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 26)]


@pytest.mark.parametrize("observed", [26, 22])
def test_a_manual_result_is_never_counted_twice(hook_client, observed):
    typed = enter_result(hook_client, 26)
    card = hook_client.send_patient_view(hook_client.build_result(value=observed))
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 26)]
    assert hook_client.get_assessment(card)["probability"] == typed["assessment"]["probability"]
    assert ("Conflict: it gives 22, and a clinician's entry of that day gives 26" in card["detail"]) == (
        observed == 22
    )


def test_retracting_the_manual_result_settles_a_conflict(hook_client):
    typed = enter_result(hook_client, 26)
    hook_client.send_patient_view(hook_client.build_result(value=22))
    hook_client.call_api(f"/visits/{typed['visit']['id']}/retraction", "POST", reason="Typing error")
    assert "Conflict" not in hook_client.send_patient_view(hook_client.build_result(value=22))["detail"]
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 22)]


@pytest.mark.parametrize(
    ("path", "method", "change", "left", "listed"),
    [
        ("/retraction", "POST", {}, [], "A clinician has retracted it"),
        (
            "",
            "PATCH",
            {"measurements": [{"marker": "mmse", "value": 28}]},
            [(format_days_ago(200), "mmse", 28)],
            "Conflict",
        ),
        (
            "",
            "PATCH",
            {"date": format_days_ago(190)},
            [(format_days_ago(190), "mmse", 26)],
            format_days_ago(190),
        ),
    ],
    ids=["retracted", "amended", "redated"],
)
def test_a_clinicians_correction_stands(hook_client, path, method, change, left, listed):
    result = hook_client.build_result()
    hook_client.send_patient_view(result)
    (visit,) = hook_client.call_api("/visits")["items"]
    hook_client.call_api(f"/visits/{visit['id']}{path}", method, reason="Checked against the form", **change)
    hook_client.call_api(method="PATCH", baseline_date=format_days_ago(230), reason="Diagnosed elsewhere")
    for _ in range(2):
        assert listed in hook_client.send_patient_view(result)["detail"]
    if "date" not in change:
        hook_client.send_patient_view()  # A user from whom the EHR hides the result.
        assert listed in hook_client.send_patient_view(result)["detail"]
    assert hook_client.list_recorded_results() == left
    assert hook_client.call_api()["baseline_date"] == format_days_ago(230)


def test_dates_follow_the_ehr_by_logged_corrections(hook_client, patient_id):
    hook_client.send_patient_view()
    hook_client.person = [
        build_patient(patient_id, birthDate=format_days_ago(27_000)),
        hook_client.person[1] | {"recordedDate": format_days_ago(100)},
    ]
    hook_client.send_patient_view()
    (change,) = hook_client.call_api("/revisions")["changes"]
    assert change["after"] == {"birth_date": format_days_ago(27_000), "baseline_date": format_days_ago(100)}
    assert change["reason"] == "Changed in the EHR."


@pytest.mark.parametrize(
    "person", [{}, {"birthDate": format_days_ago(27_200)[:4]}, {"deceasedBoolean": True}]
)
def test_someone_else_with_the_same_id_is_not_merged(hook_client, patient_id, person):
    enter_result(hook_client, 26, age_days=25_000)
    hook_client.person = [build_patient(patient_id, **person), build_condition(patient_id)]
    assert (
        hook_client.post_signed(
            SERVICE, hook_client.build_request(hook_client.build_result(days_ago=9))
        ).status_code
        == 409
    )
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 26)]
    assert hook_client.call_api()["outcome"] is None


def send_partial_record(hook_client, *resources):
    hook_client.post_signed(
        "/fhir/$prognosis", build_bundle([build_patient(hook_client.patient_id), *resources], "collection")
    )
    now = hook_client.call_api()
    return now["baseline_date"], now["outcome"] and now["outcome"]["kind"]


def test_part_of_a_record_postpones_the_baseline_only_by_the_condition_that_set_it(hook_client, patient_id):
    first, repeated = (
        build_condition(patient_id),
        build_condition(patient_id, recordedDate=format_days_ago(20)),
    )
    assert send_partial_record(hook_client, repeated) == (format_days_ago(20), None)
    assert send_partial_record(hook_client, first) == (format_days_ago(200), None)
    assert send_partial_record(hook_client, repeated) == (format_days_ago(200), None)
    assert send_partial_record(hook_client, first | {"recordedDate": format_days_ago(150)}) == (
        format_days_ago(150),
        None,
    )


def test_part_of_a_record_does_not_put_a_suspicion_before_the_diagnosis(hook_client, patient_id):
    suspicion = build_condition(
        patient_id, recordedDate=format_days_ago(300), verificationStatus=build_status("provisional")
    )
    assert send_partial_record(hook_client, suspicion, build_condition(patient_id)) == (
        format_days_ago(200),
        None,
    )
    assert send_partial_record(hook_client, suspicion) == (format_days_ago(200), None)


def test_part_of_a_record_withdraws_a_diagnosis_only_by_showing_it(hook_client, patient_id):
    mci, dementia = (
        build_condition(patient_id),
        build_condition(patient_id, ALZHEIMERS, recordedDate=format_days_ago(4)),
    )
    refuted = {"verificationStatus": build_status("refuted")}
    for shown, outcome in [
        ([mci], None),
        ([], None),
        ([mci | refuted], "no-mci"),
        ([mci], None),
        ([mci | refuted], "no-mci"),
        ([dementia], "dementia"),
        ([mci], "dementia"),
        ([mci, dementia | refuted], None),
    ]:
        assert send_partial_record(hook_client, *shown) == (format_days_ago(200), outcome)


@pytest.mark.parametrize(
    "change", [{"verificationStatus": build_status("refuted")}, {"clinicalStatus": build_status("resolved")}]
)
def test_withdrawn_mci_closes_the_record_until_it_returns(hook_client, patient_id, on_worklist, change):
    hook_client.send_patient_view(hook_client.build_result())
    hook_client.person[1] |= change
    assert hook_client.send_patient_view(hook_client.build_result()) is None
    assert "no longer stands" in hook_client.call_api("/assessment")["reason"]
    assert not on_worklist()
    hook_client.person = [build_patient(patient_id), build_condition(patient_id)]
    assert hook_client.send_patient_view(hook_client.build_result())
    assert on_worklist()


def test_a_manually_registered_patient_stays_open_though_the_ehr_never_had_their_mci(hook_client, patient_id):
    enter_result(hook_client, 26)
    hook_client.person = [build_patient(patient_id)]
    assert hook_client.send_patient_view() is None
    assert hook_client.call_api()["outcome"] is None


def test_dementia_closes_the_record_until_it_is_withdrawn(hook_client, patient_id, on_worklist):
    hook_client.send_patient_view(hook_client.build_result())
    assert on_worklist()
    dementia = build_condition(patient_id, ALZHEIMERS, recordedDate=format_days_ago(4))
    assert hook_client.send_patient_view(hook_client.build_result(), dementia) is None
    assert hook_client.call_api()["outcome"] == {
        "kind": "dementia",
        "date": format_days_ago(4),
        "diagnosis": None,
    }
    assert not on_worklist()
    assert (
        extract_card(
            hook_client.post_signed(
                SERVICE,
                build_hook_request(patient_id, [build_patient(patient_id), hook_client.build_result()]),
            )
        )
        is None
    )
    assert (
        hook_client.call_api()["outcome"]["kind"] == "dementia"
    )  # Though the EHR now shows no Condition at all.
    assert hook_client.send_patient_view(
        hook_client.build_result(), dementia | {"verificationStatus": build_status("entered-in-error")}
    )
    assert on_worklist()
    hook_client.call_api("/outcome", "PUT", kind="no-dementia", date=format_days_ago(1))
    assert hook_client.send_patient_view(hook_client.build_result()) is None


def test_equal_ids_at_two_ehrs_stay_apart(hook_client, server, other, patient_id):
    hook_client.send_patient_view(hook_client.build_result(value=29))
    assert (
        "MMSE 21"
        in HookClient(server, other, patient_id).send_patient_view(hook_client.build_result(value=21))[
            "detail"
        ]
    )
    assert hook_client.list_recorded_results() == [(format_days_ago(200), "mmse", 29)]


def test_workers_share_tokens_and_records_and_erasure_leaves_nothing(tmp_path, new_database):
    url = new_database()
    with FakeEhr() as ehr, Server(tmp_path, database=url, config=ehr.build_config()) as item:
        config = f'public_url = "{item.url}"\n{ehr.build_config()}'
        with Server(tmp_path / "replica", database=url, config=config) as two:
            replicas = [item.create_client(None), two.create_client(None)] * 3
            item.clinician_client = item.create_client(source="main")
            hook_client = HookClient(item, ehr, "p1")
            call = hook_client.build_request(hook_client.build_result(), hook_client.build_result(days_ago=9))

            def collect_statuses(tokens):
                def post_token(client, token):
                    return client.post(SERVICE, json=call, headers={"Authorization": f"Bearer {token}"})

                with ThreadPoolExecutor(6) as pool:
                    return sorted(response.status_code for response in pool.map(post_token, replicas, tokens))

            assert collect_statuses([ehr.sign_token(item.url + SERVICE) for _ in replicas]) == [200] * 6
            assert collect_statuses([ehr.sign_token(item.url + SERVICE)] * 6) == [200] + [401] * 5
            assert list_revision_reasons(hook_client) == [None, None]

            database = Database(url)

            def run_imports():
                with database.open_read_transaction() as connection:
                    return connection.scalar(select(func.count()).select_from(ehr_imports))

            assert run_imports() == 1
            assert item.create_client("admin", "main").delete("/v1/patients/p1").status_code == 204
            assert run_imports() == 0
            database.close()
