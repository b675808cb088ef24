import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextmarker.artifacts import find_artifact
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker_store.store import BUNDLED, Store
from tests.support.records import ASSESSMENT_REQUEST, BIRTH_DATE, get_rejected_field, parse_response

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    "extra", [{}, {"rule": "exhaustive"}, {"explain": True, "costs": {"false_negative": 300}}]
)
def test_an_answer_is_the_rules_own_and_is_logged_as_sent_and_replays(api, extra):
    response = api.post("/v1/assessments", json=ASSESSMENT_REQUEST | extra)
    answer = parse_response(response)
    model = find_artifact(Store(BUNDLED), "demo-linear").model
    expected = assess_patient(model, AssessmentRequest(**ASSESSMENT_REQUEST | extra), SitePolicy())
    assert answer["probability"] == pytest.approx(expected["probability"], abs=1e-12)
    assert answer["next"] == pytest.approx(expected["next"])
    assert answer["model"]["synthetic"]
    assert api.get(f"/v1/assessments/{answer['id']}").content == response.content
    assert parse_response(api.get(f"/v1/assessments/{answer['id']}/replay"))["matches"]


def test_answers_that_commit_as_a_group_keep_their_own_log_and_audit_rows(api):
    def post_assessment(number):
        request_body = ASSESSMENT_REQUEST | {
            "age": 60 + number / 2,
            "rule": "greedy",
            "patient": f"p{number}",
        }
        return parse_response(api.post("/v1/assessments", json=request_body))

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(post_assessment, range(40)))
    audited = {
        entry["patient"]: entry["assessment"]
        for entry in parse_response(api.get("/v1/audit?action=assess"))["items"]
    }
    for number, answer in enumerate(answers):
        assert audited[f"p{number}"] == answer["id"]
        assert parse_response(api.get(f"/v1/assessments/{answer['id']}")) == answer


def test_bad_input_names_the_field_repeats_no_value_and_stores_nothing(api):
    def build_request(**fields):
        return {"measurements": [{"marker": "mmse", "time": 0, "value": 26} | fields]}

    cases = [
        (build_request(value=31337), "measurements.0.value"),
        (build_request(value="31337"), "measurements.0.value"),
        (build_request(value=float("nan")), "measurements.0.value"),
        (build_request(marker="31337"), "measurements.0.marker"),
        (build_request(time=-31337), "measurements.0.time"),
        (build_request(unit="31337"), "measurements.0.unit"),
        ({"costs": {"false_negatve": 31337}}, "costs.false_negatve"),
        ({"costs": {"Ada, born 31337": 1}}, "costs.?"),
        ({"rule": "31337"}, "rule"),
        ({"age": 31.337}, "age"),
        ({"measurements": ASSESSMENT_REQUEST["measurements"] * 1001}, "measurements"),
    ]
    for change, field in cases:
        response = api.post(
            "/v1/assessments",
            content=json.dumps(ASSESSMENT_REQUEST | {"patient": "x"} | change),
            headers=JSON,
        )
        assert get_rejected_field(response) == field
        assert "31337" not in response.text.replace(".", "")
    assert api.get("/v1/patients/x/assessments").status_code == 404


def test_unreadable_bodies_and_unknown_resources(api):
    cases = [
        (b"{", JSON, 422),
        (b"", JSON, 422),
        (b"\xff\xfe", JSON, 422),
        (b'{"model": "\\ud800"}', JSON, 422),
        (b"[" * 100_000, JSON, 422),
        (b" " * 2**20 + b"{}", JSON, 413),
        (iter([b" " * 2**19] * 3), JSON, 413),
        (json.dumps(ASSESSMENT_REQUEST), {"Content-Type": "text/plain"}, 415),
        *(
            (json.dumps(ASSESSMENT_REQUEST | {"model": name}), JSON, 404)
            for name in ("nope", "demo-linear@", "demo-linear@9", "../x")
        ),
    ]
    for content, headers, status in cases:
        get_rejected_field(api.post("/v1/assessments", content=content, headers=headers), status)
    get_rejected_field(api.get("/v1/assessments/nope"), 404)
    get_rejected_field(api.get("/v1/nothing"), 404)
    wrong_method = api.post("/v1/patients/p")
    get_rejected_field(wrong_method, 405)
    assert wrong_method.headers["allow"] == "GET, HEAD, PUT, PATCH, DELETE"


def test_a_misspelt_query_parameter_is_never_ignored(api):
    assert get_rejected_field(api.get("/v1/audit?limit=5&patinet=p1")) == "patinet"
    assert get_rejected_field(api.post("/v1/assessments?explain=true", json=ASSESSMENT_REQUEST)) == "explain"


def test_an_id_that_is_not_utf_8_is_rejected_rather_than_merged_with_another(api):
    entry = {"birth_date": BIRTH_DATE, "model": "demo-linear"}
    get_rejected_field(api.put("/v1/patients/M%FCller", json=entry), 400)
    assert parse_response(api.put("/v1/patients/M%C3%BCller", json=entry), 201)["id"] == "Müller"


def test_a_body_saved_with_a_byte_order_mark_is_read_and_its_answer_has_a_valid_uuid(api):
    answer = parse_response(
        api.post("/v1/assessments", content=json.dumps(ASSESSMENT_REQUEST).encode("utf-8-sig"), headers=JSON)
    )
    assert uuid.UUID(answer["id"]).version == 7


def test_sources_do_not_see_each_other(server, api, patient):
    answer = parse_response(api.post("/v1/assessments", json=ASSESSMENT_REQUEST))
    other = server.create_client("admin", "another")
    for path in (patient, f"{patient}/visits", f"{patient}/export", f"/v1/assessments/{answer['id']}"):
        assert other.get(path).status_code == 404
    assert other.delete(patient).status_code == 404
    assert parse_response(other.get("/v1/patients"))["items"] == []
    assert {entry["patient"] for entry in parse_response(other.get("/v1/audit"))["items"]} == {None}
