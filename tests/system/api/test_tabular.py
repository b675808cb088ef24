import pytest

from tests.support.server import Server

DIFFERENTIAL, SCREENING = ("/v1/differentials", "demo-differential"), ("/v1/screenings", "demo-screening")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return server.create_client()


def post_features(client, method, features, **extra_fields):
    return client.post(method[0], json={"model": method[1], "features": features, **extra_fields})


@pytest.mark.parametrize(
    ("method", "features", "fields"),
    [
        (DIFFERENTIAL, {" MMSE": 24, "apoe": "e3/e4", "npi": None}, {"diagnosis", "scores", "pcc", "tests"}),
        (SCREENING, {"age": 74, "sex": "Male"}, {"estimate", "lower", "upper", "probability_positive"}),
    ],
)
def test_answers_are_logged_and_replay(server, client, method, features, fields):
    answer = post_features(client, method, features, patient="p-1").json()
    assert fields <= answer.keys()
    assert client.get(f"/v1/assessments/{answer['id']}").json() == answer
    assert client.get(f"/v1/assessments/{answer['id']}/replay").json()["matches"]
    assert answer["id"] in client.get("/v1/patients/p-1/assessments").text
    assert post_features(server.create_client(None), method, features).status_code == 401
    assert post_features(server.create_client("auditor"), method, features).status_code == 403


@pytest.mark.parametrize(
    ("method", "features", "field"),
    [
        (DIFFERENTIAL, {"mmes": None}, "features.mmes"),
        (DIFFERENTIAL, {"mmse": 7654}, "features.mmse"),
        (DIFFERENTIAL, {"mmse": "7654"}, "features.mmse"),
        (DIFFERENTIAL, {"mmse": True}, "features.mmse"),
        (DIFFERENTIAL, {"mmse": [7654]}, "features.mmse"),
        (DIFFERENTIAL, {"mmse": 1, "MMSE": 2}, "features.MMSE"),
        (DIFFERENTIAL, {"apoe": "7654"}, "features.apoe"),
        (SCREENING, {"agee": 7654}, "features.agee"),
        (SCREENING, {"age": 7654e100}, "features.age"),
        ((SCREENING[0], DIFFERENTIAL[1]), {}, "model"),
        ((DIFFERENTIAL[0], "demo-linear"), {}, "model"),
    ],
)
def test_a_rejection_names_the_field_and_not_its_value(client, method, features, field):
    response = post_features(client, method, features)
    assert response.status_code == 422
    assert [error["field"] for error in response.json()["errors"]] == [field]
    assert "7654" not in response.text


def test_no_features_give_no_diagnosis(client):
    answer = post_features(client, DIFFERENTIAL, {}).json()
    assert (answer["diagnosis"], answer["pcc"], answer["confident"]) == (None, 0.25, False)


def test_a_value_far_outside_the_cohort_is_flagged(client):
    flags = post_features(client, DIFFERENTIAL, {"ptau": 400, "abeta42": 700}).json()["flags"]
    assert [flag["feature"] for flag in flags] == ["ptau"]


def test_a_server_without_xgboost_serves_the_other_models(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['xgboost'] = None\n")
    with Server(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as server:
        client = server.create_client()
        response = post_features(client, SCREENING, {})
        assert response.status_code == 503
        assert "nextmarker[screening]" in response.json()["detail"]
        assert post_features(client, DIFFERENTIAL, {"mmse": 24}).status_code == 200
        assert client.post("/v1/assessments", json={"model": "demo-linear", "age": 70}).status_code == 200
        reasons = {card["name"]: card.get("unavailable") for card in client.get("/v1/models").json()["items"]}
        assert "nextmarker[screening]" in reasons.pop("demo-screening")
        assert set(reasons.values()) == {None}
