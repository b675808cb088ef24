import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from nextmarker import artifacts
from nextmarker.clinical.common.card import Validation
from nextmarker_store.errors import DamagedModelError, StoreError, UnknownModelError
from nextmarker_store.store import BUNDLED, Store
from nextmarker_training.cli import main
from tests.support.models import load_bundled_model


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "models")


def save_bundled_model(store):
    version = artifacts.save_artifact(store, "clinic", load_bundled_model())
    return version, store.root / "clinic" / f"{version}.json"


def test_versions_are_kept_in_order_and_never_replaced(store):
    versions = [store.put_document("m", {"n": n}) for n in range(12)]
    assert (store.list_names(), store.list_versions("m")) == (["m"], versions)
    assert [store.get_document("m", version)["n"] for version in versions] == list(range(12))


def test_writers_running_concurrently_lose_nothing(store):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda n: store.put_document("m", {"n": n}), range(40)))
    assert [store.get_document("m", version)["n"] for version in versions] == list(range(40))


def test_a_failed_write_leaves_no_version(store, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        store.put_document("m", {})
    assert list(store.root.glob("m/*")) == []


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "a@1", "x" * 65, "a\n"])
def test_a_name_cannot_leave_the_store(store, name):
    with pytest.raises(StoreError, match="letters"):
        store.put_document(name, {})
    with pytest.raises(UnknownModelError):
        store.get_document(name, "1-00000000")


def test_a_model_comes_back_as_it_was_saved(store):
    version, _ = save_bundled_model(store)
    assert (
        artifacts.load_artifact(store, "clinic", version).model.model_dump()
        == load_bundled_model().model_dump()
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"horizon": 3.0', '"horizon": 4.0'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_rejected(store, damage, message):
    version, path = save_bundled_model(store)
    path.write_text(damage(path.read_text()))
    with pytest.raises(DamagedModelError, match=message):
        artifacts.load_artifact(store, "clinic", version)


def test_a_model_whose_replay_differs_is_rejected(store):
    document = store.get_document("clinic", save_bundled_model(store)[0])
    document["model"]["parameters"]["noise_sd"][0][0] *= 1.01
    with pytest.raises(DamagedModelError, match="replay"):
        artifacts.load_artifact(store, "clinic", store.put_document("clinic", document))


def test_metrics_attach_to_a_card_without_changing_the_version(store):
    version, path = save_bundled_model(store)
    before, loaded = path.read_bytes(), artifacts.find_artifact(store, "clinic")
    assert artifacts.build_model_card(store, loaded)["validation"] == "not validated"
    figures = Validation(method="validation", cohort="Other", subjects=80, figures={"auc": 0.8})
    artifacts.attach_validation(store, "clinic", version, figures)
    card = artifacts.build_model_card(store, loaded)
    assert (card["validation"], card["validations"][0]["figures"]) == ("validated", {"auc": 0.8})
    assert (path.read_bytes(), store.list_versions("clinic")) == (before, [version])


@pytest.mark.parametrize("name", Store(BUNDLED).list_names())
def test_every_bundled_model_loads_and_says_that_it_is_synthetic(name):
    assert load_bundled_model(name).card.synthetic


def test_commands_list_and_show_models(store):
    def run_command(*arguments):
        return CliRunner().invoke(main, ["models", *arguments, "--store", str(store.root)])

    (_, damaged), (intact, _) = save_bundled_model(store), save_bundled_model(store)
    damaged.write_text("{")
    listed = run_command("list")
    assert listed.exit_code == 1
    assert ["UNUSABLE" in line for line in listed.stdout.splitlines()] == [True, False]
    assert json.loads(run_command("show", "clinic").stdout)["version"] == intact
    assert run_command("show", "absent").exit_code == 2
