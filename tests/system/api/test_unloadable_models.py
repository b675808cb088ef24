"""A model that cannot be loaded is never published, and one that is in the store affects no other."""

import json

import numpy as np
import pytest
import xgboost
from click.testing import CliRunner

from nextmarker import artifacts
from nextmarker.clinical.screening import ScreeningModel
from nextmarker_store.errors import DamagedModelError
from nextmarker_store.store import BUNDLED, Store
from nextmarker_training.cli import main
from tests.support.models import load_bundled_model
from tests.support.records import ASSESSMENT_REQUEST, BIRTH_DATE, build_visit, parse_response
from tests.support.server import Server


def read_bundled_document(name):
    store = Store(BUNDLED)
    return store.get_document(name, store.list_versions(name)[-1])


def get_trees(booster_document):
    return booster_document["learner"]["gradient_booster"]["model"]["trees"]


def test_a_fit_that_splits_on_missing_values_loads(tmp_path):
    table, store = str(tmp_path / "demo-screening.csv"), Store(tmp_path / "models")
    options = "--target suvr --name amyloid --budget 2 --increasing age,apoe4,cfi_participant,cfi_partner"
    for arguments in (
        ["simulate-tables", "--out", str(tmp_path)],
        ["fit-screening", table, *options.split(), "--store", str(store.root)],
    ):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    trees = get_trees(artifacts.find_artifact(store, "amyloid").model.trees)
    assert max(abs(condition) for tree in trees for condition in tree["split_conditions"]) > 1e38


@pytest.mark.parametrize(("condition", "default_left"), [(-np.inf, 1), (np.inf, 0)])
def test_a_null_split_of_release_0_1_0_predicts_as_the_infinite_one(condition, default_left):
    fields = read_bundled_document("demo-screening")["model"]
    tree = get_trees(fields["trees"])[0]
    tree["split_conditions"][0], tree["default_left"][0] = condition, default_left
    original = xgboost.Booster(model_file=bytearray(json.dumps(fields["trees"]).encode()))
    tree["split_conditions"][0] = None
    model = ScreeningModel.model_validate(fields)
    rows = np.concatenate([*model.imputation_rows, np.full((1, len(model.features)), np.nan)])
    assert np.array_equal(model.boosters[0].inplace_predict(rows), original.inplace_predict(rows))


def test_a_model_that_would_not_load_is_not_stored(tmp_path):
    model = load_bundled_model("demo-screening").model_copy(update={"typical_error": np.nan})
    with pytest.raises(DamagedModelError, match="was not stored"):
        artifacts.save_artifact(Store(tmp_path), "amyloid", model)
    assert list(tmp_path.iterdir()) == []


def test_a_bad_version_breaks_no_list_and_no_other_model(tmp_path):
    store = Store(tmp_path / "model_store/models")
    document = read_bundled_document("demo-screening")
    get_trees(document["model"]["trees"])[0]["base_weights"][0] = None
    store.put_document("bad-trees", document)
    document = read_bundled_document("demo-linear")
    store.put_document("no-replay-cases", {"model": document["model"]})
    store.put_document("bad-replay-case", document | {"replay_cases": [{"inputs": {}, "figures": []}]})
    store.attach_note("bad-note", store.put_document("bad-note", document), {})
    bad_names = store.list_names()
    store.put_document("valid", document)

    listed = CliRunner().invoke(main, ["models", "list", "--store", str(store.root)])
    assert ["UNUSABLE" in line for line in listed.stdout.splitlines()] == [True] * 4 + [False]
    with Server(tmp_path) as server:
        client, browser = server.create_client(), server.create_client(None)
        cards = parse_response(client.get("/v1/models"))["items"]
        assert [card["name"] for card in cards if "unavailable" in card] == bad_names
        parse_response(client.post("/v1/assessments", json=ASSESSMENT_REQUEST | {"model": "valid"}))
        parse_response(
            client.post("/v1/screenings", json={"model": "bad-trees", "features": {"age": 70}}), 503
        )
        browser.get(server.sign_in_url)
        for path in ("/", "/models", "/new-patient", "/differential", "/screening"):
            assert browser.get(path).status_code == 200, path
        parse_response(
            client.put("/v1/patients/p", json={"birth_date": BIRTH_DATE, "model": "bad-note"}), 201
        )
        parse_response(client.post("/v1/patients/p/visits", json=build_visit(0, mmse=26)), 201)
        page = browser.get("/patients/p")
        assert (page.status_code, "The card of bad-note" in page.text) == (503, True)
