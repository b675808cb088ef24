"""A server without --demo: its own store, a config, and two workers."""

from itertools import pairwise

import pytest

from nextmarker.artifacts import find_artifact, save_artifact
from nextmarker.service.core.cache import wait_for_replicas
from nextmarker_store.store import BUNDLED, Store
from tests.support.records import (
    ASSESSMENT_REQUEST,
    BIRTH_DATE,
    build_visit,
    get_rejected_field,
    parse_response,
)
from tests.support.server import Server

CONFIG = """
public_url = "https://cds.example/"
cors_origins = ["https://front.example"]

[models.local]
prior = 0.2
rule = "greedy"
markers = ["mmse", "ravlt"]
costs = { false_negative = 300 }
"""


def save_model_copy(store, name, demo="demo-linear", synthetic=False):
    model = find_artifact(Store(BUNDLED), demo).model
    return save_artifact(
        store, name, model.model_copy(update={"card": model.card.model_copy(update={"synthetic": synthetic})})
    )


@pytest.fixture(scope="module")
def production_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("real"), "--workers", 2, demo=False, config=CONFIG) as server:
        yield server


def test_a_refit_answers_by_name_only_once_activated_and_damage_stays_local(production_server):
    admin, store = production_server.create_client("admin"), Store(production_server.store)

    def get_served_version(model):
        return parse_response(admin.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"model": model}))[
            "model"
        ]["version"]

    first, second, third = (
        save_model_copy(store, "m", demo) for demo in ("demo-linear", "demo-quadratic", "demo-linear")
    )
    (production_server.store / "m" / f"{third}.json").write_text("{")
    parse_response(admin.put("/v1/patients/p", json={"birth_date": BIRTH_DATE, "model": "m"}), 201)
    earlier = parse_response(admin.post("/v1/patients/p/visits", json=build_visit(0, mmse=26)), 201)[
        "assessment"
    ]
    assert (get_served_version("m"), get_served_version(f"m@{second}")) == (first, second)
    get_rejected_field(admin.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"model": f"m@{third}"}), 503)
    get_rejected_field(admin.post("/v1/models/m/activation", json={"version": third}), 503)
    cards = [card for card in parse_response(admin.get("/v1/models"))["items"] if card["name"] == "m"]
    assert [(card["active"], "unavailable" in card) for card in cards] == [
        (True, False),
        (False, False),
        (False, True),
    ]

    parse_response(admin.post("/v1/models/m/activation", json={"version": second}))
    assert get_served_version("m") == second
    assert parse_response(admin.get("/v1/patients/p/assessment"))["assessment"]["model"]["version"] == second
    assert parse_response(admin.get(f"/v1/assessments/{earlier['id']}/replay"))["matches"]
    parse_response(admin.post("/v1/models/m/rollback"))
    assert get_served_version("m") == first
    get_rejected_field(admin.post("/v1/models/m/rollback"), 409)
    (entry,) = parse_response(admin.get("/v1/audit?action=roll-back-model&outcome=allowed"))["items"]
    assert entry["details"] == {"model": "m", "from": second, "to": first}


def test_no_version_replaces_a_deleted_one_until_it_is_activated(production_server):
    admin, request_body = production_server.create_client("admin"), ASSESSMENT_REQUEST | {"model": "pruned"}
    versions = [save_model_copy(Store(production_server.store), "pruned") for _ in range(3)]
    for deleted_version, next_version in pairwise(versions):
        (production_server.store / "pruned" / f"{deleted_version}.json").unlink()
        wait_for_replicas()
        get_rejected_field(admin.post("/v1/assessments", json=request_body), 503)
        get_rejected_field(admin.get("/v1/models/pruned"), 404)
        parse_response(admin.post("/v1/models/pruned/activation", json={"version": next_version}))
        assert (
            parse_response(admin.post("/v1/assessments", json=request_body))["model"]["version"]
            == next_version
        )


def test_no_synthetic_model_is_served(production_server):
    client = production_server.create_client()
    save_model_copy(Store(production_server.store), "invented", synthetic=True)
    for name in ("demo-linear", "invented"):
        get_rejected_field(client.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"model": name}), 404)
        assert name not in {card["name"] for card in parse_response(client.get("/v1/models"))["items"]}


def test_the_config_overrides_the_model_and_a_request_the_config(production_server):
    save_model_copy(Store(production_server.store), "local")
    request_body = ASSESSMENT_REQUEST | {"model": "local", "costs": {"false_positive": 50}}
    answer = parse_response(production_server.create_client().post("/v1/assessments", json=request_body))
    assert (answer["rule"], answer["prior"]) == ("greedy", pytest.approx(0.2, abs=0.01))
    assert (answer["costs"]["false_negative"], answer["costs"]["false_positive"]) == (300, 50)
    assert {option["marker"] for option in answer["options"]} == {"mmse", "ravlt"}


def test_cors_covers_errors_for_configured_origins_only_and_links_use_the_public_url(production_server):
    for origin, allowed in (("https://front.example", True), ("https://other.example", False)):
        response = production_server.create_client(None).get("/v1/models", headers={"Origin": origin})
        assert (response.status_code, "access-control-allow-origin" in response.headers) == (401, allowed)
    auditor = production_server.create_client("auditor")
    assert parse_response(auditor.get("/v1/audit?limit=1"))["next"].startswith(
        "https://cds.example/v1/audit?"
    )
    assert 'route="/v1/models",status="401"' in auditor.get("/metrics").text
