from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.records import BIRTH_DATE, build_visit, format_days_ago, get_rejected_field, parse_response

REGISTRATION = {"birth_date": BIRTH_DATE, "model": "demo-linear"}


def list_used_results(assessment):
    return [
        (step["date"], step["marker"], step["value"]) for step in assessment["explanation"]["contributions"]
    ]


def test_a_record_is_assessed_as_the_same_request_would_be(api, patient):
    parse_response(api.put(patient, json=REGISTRATION | {"baseline_date": format_days_ago(400)}))
    parse_response(api.post(f"{patient}/visits", json=build_visit(400, mmse=27)), 201)
    parse_response(api.post(f"{patient}/visits", json=build_visit(10, mmse=26)), 201)
    parse_response(api.post(f"{patient}/visits", json=build_visit(600, mmse=30)), 201)
    answer = parse_response(api.post(f"{patient}/visits", json=build_visit(430, ravlt=35)), 201)["assessment"]
    request_body = {
        "model": "demo-linear",
        "age": (27_000 - 400) / 365.25,
        "now": 400 / 365.25,
        "measurements": [
            {"marker": "ravlt", "time": 0, "value": 35},
            {"marker": "mmse", "time": 0, "value": 27},
            {"marker": "mmse", "time": 390 / 365.25, "value": 26},
        ],
    }
    direct = parse_response(api.post("/v1/assessments", json=request_body))
    assert answer["probability"] == pytest.approx(direct["probability"], abs=1e-12)
    assert answer["next"]["date"] == format_days_ago(400 - round(direct["next"]["time"] * 365.25))
    assert answer["plan"]["visits"][0]["date"] == answer["next"]["date"]
    assert (format_days_ago(430), "ravlt", 35) in list_used_results(answer)
    assert [(unused["marker"], unused["date"]) for unused in answer["left_out"]] == [
        ("mmse", format_days_ago(600))
    ]
    listed = parse_response(api.get(f"{patient}/visits"))
    assert [item["date"] for item in listed["items"]] == list(map(format_days_ago, (600, 430, 400, 10)))
    assert parse_response(api.get(patient))["baseline_date"] == format_days_ago(400)
    assert parse_response(api.get(f"{patient}/assessment"))["assessment"] == answer
    assert parse_response(api.get(f"/v1/assessments/{answer['id']}/replay"))["matches"]


def test_a_repeated_registration_moves_no_date(api, patient):
    assert parse_response(api.put(patient, json=REGISTRATION | {"name": "Ada"}))["name"] == "Ada"
    assert (
        parse_response(api.put(patient, json=REGISTRATION | {"baseline_date": format_days_ago(5)}))["name"]
        == "Ada"
    )
    for field in ("birth_date", "baseline_date"):
        get_rejected_field(api.put(patient, json=REGISTRATION | {field: format_days_ago(9)}), 409)
    get_rejected_field(api.put("/v1/patients/p2", json=REGISTRATION | {"model": "nope"}), 404)
    assert (
        get_rejected_field(
            api.put("/v1/patients/p2", json=REGISTRATION | {"birth_date": format_days_ago(-2)})
        )
        == "birth_date"
    )


def test_a_bad_visit_stores_nothing(api, patient):
    valid_visit = build_visit(3, mmse=26)
    cases = [
        (build_visit(-2, mmse=26), "date"),
        (build_visit(30_000, mmse=26), "date"),
        *(
            (valid_visit | {"date": day}, "date")
            for day in (86400, "20260504", "2026-02-30", "2026-05-04T00:00:00")
        ),
        (build_visit(3, ravlt=30, mmse=31), "measurements.1.value"),
        (build_visit(3, moca=26), "measurements.0.marker"),
        (build_visit(3), "measurements"),
        (valid_visit | {"measurements": valid_visit["measurements"] * 2}, "measurements.1.marker"),
        (valid_visit | {"undiagnosed_at": format_days_ago(1)}, "undiagnosed_at"),
    ]
    for entry, field in cases:
        assert get_rejected_field(api.post(f"{patient}/visits", json=entry)) == field
    stored_visit = parse_response(api.get(f"{patient}/export"))
    assert (
        stored_visit["visits"],
        stored_visit["assessments"],
        stored_visit["patient"]["baseline_date"],
    ) == ([], [], None)


def test_a_visit_past_the_horizon_is_stored_with_a_reason(api, patient):
    answer = parse_response(api.post(f"{patient}/visits", json=build_visit(1200, mmse=26)), 201)
    assert answer["assessment"] is None
    assert "horizon" in answer["reason"]
    assert parse_response(api.get(f"{patient}/visits"))["items"] == [answer["visit"]]


def test_an_idempotency_key_returns_the_first_answer_even_after_a_correction(api, patient):
    def post_entry(entry, key="k"):
        return api.post(f"{patient}/visits", json=entry, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(post_entry, [build_visit(3, mmse=26)] * 4))
    first = parse_response(responses[0], 201)
    parse_response(
        api.patch(
            f"{patient}/visits/{first['visit']['id']}", json={"date": format_days_ago(2), "reason": "Typo"}
        )
    )
    assert {response.content for response in (*responses, post_entry(build_visit(3, mmse=26)))} == {
        responses[0].content
    }
    assert get_rejected_field(post_entry(build_visit(3, mmse=25))) == "Idempotency-Key"
    get_rejected_field(post_entry(build_visit(2, mmse=26), "another"), 409)
    assert len(parse_response(api.get(f"{patient}/visits"))["items"]) == 1


def test_each_concurrent_visit_is_assessed_with_all_before_it(api, patient):
    def post_entry(ago):
        return parse_response(api.post(f"{patient}/visits", json=build_visit(ago, mmse=27)), 201)[
            "assessment"
        ]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(len(list_used_results(answer)) for answer in pool.map(post_entry, range(8))) == list(
            range(1, 9)
        )


def test_corrections_change_later_assessments_and_overwrite_nothing(api, patient):
    first = parse_response(api.post(f"{patient}/visits", json=build_visit(30, mmse=16, ravlt=33)), 201)
    mmse, ravlt = (f"{patient}/measurements/{result['id']}" for result in first["visit"]["measurements"])
    visited = f"{patient}/visits/{first['visit']['id']}"
    assert get_rejected_field(api.patch(mmse, json={"value": 26})) == "reason"
    assert get_rejected_field(api.patch(mmse, json={"value": 62, "reason": "Typo"})) == "value"
    steps = [
        (
            "PATCH",
            mmse,
            {"value": 26},
            [(format_days_ago(30), "mmse", 26), (format_days_ago(30), "ravlt", 33)],
        ),
        ("POST", f"{ravlt}/retraction", {}, [(format_days_ago(30), "mmse", 26)]),
        ("PATCH", visited, {"date": format_days_ago(20)}, [(format_days_ago(20), "mmse", 26)]),
        ("PATCH", visited, build_visit(20, mmse=25), [(format_days_ago(20), "mmse", 25)]),
        ("POST", f"{visited}/retraction", {}, []),
    ]
    for number, (method, path, change, expected) in enumerate(steps):
        answer = parse_response(api.request(method, path, json=change | {"reason": f"Why {number}"}))
        assert list_used_results(answer["assessment"]) == expected
    get_rejected_field(api.patch(mmse, json={"value": 26, "reason": "Late"}), 404)
    revisions = parse_response(api.get(f"{patient}/revisions"))["visits"]
    assert revisions[0] == first["visit"]
    assert [item["reason"] for item in revisions] == [None, *(f"Why {number}" for number in range(5))]
    history = parse_response(api.get(f"{patient}/assessments"))["items"]
    assert history[-1]["answer"] == first["assessment"]
    assert history[-1]["request"]["measurements"][0]["value"] == 16
    assert all(
        parse_response(api.get(f"/v1/assessments/{entry['id']}/replay"))["matches"] for entry in history
    )


def test_a_corrected_birth_date_or_baseline_is_used_and_logged(api, patient):
    before = parse_response(api.post(f"{patient}/visits", json=build_visit(30, mmse=26)), 201)["assessment"]
    moved = {"birth_date": format_days_ago(24_000), "baseline_date": format_days_ago(200)}
    after = parse_response(api.patch(patient, json=moved | {"reason": "Wrong chart"}))["assessment"]
    assert after["now"] == pytest.approx(200 / 365.25)
    assert after["prior"] != before["prior"]
    change = parse_response(api.get(f"{patient}/revisions"))["changes"][-1]
    assert change["before"] == {
        "birth_date": BIRTH_DATE,
        "baseline_date": format_days_ago(30),
        "baseline_is_inferred": True,
    }
    assert change["after"] == moved | {"baseline_is_inferred": False}
    assert (
        get_rejected_field(api.patch(patient, json={"birth_date": format_days_ago(5), "reason": "x"}))
        == "birth_date"
    )


def test_excluded_and_pending_tests_are_not_offered_and_a_result_ends_the_wait(api, patient):
    answer = parse_response(
        api.put(f"{patient}/tests", json={"excluded": ["ABETA42"], "pending": ["spare_ad"]})
    )
    assert {option["marker"] for option in answer["assessment"]["options"]} == {"mmse", "ravlt"}
    parse_response(api.post(f"{patient}/visits", json=build_visit(0, spare_ad=0.1)), 201)
    stored = parse_response(api.get(patient))
    assert (stored["excluded"], stored["pending"]) == (["abeta42"], [])
    assert get_rejected_field(api.put(f"{patient}/tests", json={"pending": ["pet"]})) == "pending.0"


def test_an_outcome_ends_the_advice_until_it_is_withdrawn(api, patient):
    def list_due_tests():
        return parse_response(api.get("/v1/worklist", params={"due_by": format_days_ago(-900)}))["items"]

    parse_response(api.post(f"{patient}/visits", json=build_visit(30, mmse=26)), 201)
    assert len(list_due_tests()) == 1
    assert (
        parse_response(api.put(f"{patient}/outcome", json={"kind": "death", "date": format_days_ago(1)}))[
            "assessment"
        ]
        is None
    )
    assert list_due_tests() == []
    get_rejected_field(
        api.put(f"{patient}/outcome", json={"kind": "no-dementia", "date": format_days_ago(1)}), 409
    )
    assert parse_response(api.patch(patient, json={"outcome": None, "reason": "Wrong chart"}))["assessment"]
    assert len(list_due_tests()) == 1


def test_a_what_if_is_logged_but_changes_nothing(api, patient):
    real = parse_response(api.post(f"{patient}/visits", json=build_visit(0, mmse=26)), 201)["assessment"]
    paths = (
        f"{patient}/assessments",
        f"{patient}/assessment",
        f"/v1/worklist?due_by={format_days_ago(-900)}",
    )
    before = [parse_response(api.get(path)) for path in paths]
    hypothetical = {"measurements": [{"marker": "mmse", "value": 20, "date": format_days_ago(-200)}]}
    answer = parse_response(api.post(f"{patient}/what-if", json=hypothetical))["assessment"]
    assert answer["probability"] > real["probability"]
    assert [parse_response(api.get(path)) for path in paths] == before
    replay = parse_response(api.get(f"/v1/assessments/{answer['id']}/replay"))
    assert (replay["matches"], replay["logged"]["purpose"]) == (True, "what-if")
    get_rejected_field(
        api.post(f"/v1/assessments/{answer['id']}/feedback", json={"response": "accepted"}), 409
    )


def test_any_text_is_an_id_and_lists_page_and_search(api):
    ids = ["a/b", "a%2Fb", "x/visits", "<b>Ö 1</b>", "50%_?#", " "]
    for item in ids:
        path = f"/v1/patients/{quote(item, safe='')}"
        assert (
            parse_response(api.put(path, json=REGISTRATION | {"name": f"Zoë {len(item)}"}), 201)["id"] == item
        )
    for url, expected in [
        ("/v1/patients?limit=4", ids[::-1]),
        ("/v1/patients?limit=1&search=ZOE+a", ids[1::-1]),
    ]:
        matches = []
        while url:
            page = parse_response(api.get(url))
            matches, url = matches + [item["id"] for item in page["items"]], page["next"]
        assert matches == expected
    assert [
        item["id"] for item in parse_response(api.get("/v1/patients", params={"search": "50%_?#"}))["items"]
    ] == ["50%_?#"]
    assert get_rejected_field(api.get("/v1/patients/a%00")) == "patient_id"


def test_a_what_if_drops_no_supposed_result(api, patient):
    duplicates = [{"marker": "mmse", "value": value} for value in (20, 29)]
    response = api.post(f"{patient}/what-if", json={"measurements": duplicates})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "measurements.1.marker")
