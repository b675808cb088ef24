"""Copying a version into the store never changes which version answers to a name."""

from contextlib import closing

import pytest
from sqlalchemy import select

from nextmarker import artifacts
from nextmarker.db.tables.site import activations
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.service.patients.registration import register_patient
from nextmarker.service.records.input_schemas import Registration
from nextmarker_store.store import Store
from tests.support.models import load_bundled_model
from tests.support.records import BIRTH_DATE


def resolve_for_request(context):
    context.model_registry.find_artifact("clinic")


def resolve_for_record(context):
    register_patient(context, CLI_PRINCIPAL, "p1", Registration(birth_date=BIRTH_DATE, model="clinic"))


@pytest.mark.parametrize("resolve_model", [resolve_for_request, resolve_for_record])
def test_a_copied_version_does_not_replace_the_one_first_served(context, tmp_path, resolve_model):
    paths = {}
    for name in ("demo-linear", "demo-quadratic"):
        version = artifacts.save_artifact(Store(tmp_path / name), "clinic", load_bundled_model(name))
        paths[version] = tmp_path / name / "clinic" / f"{version}.json"
    copied, served = sorted(paths)  # Both start with "1-", and `copied` sorts first.
    directory = context.settings.store / "clinic"
    directory.mkdir(parents=True)
    paths[served].copy_into(directory)
    resolve_model(context)
    paths[copied].copy_into(directory)
    with closing(AppContext(context.settings)) as replica:
        assert replica.model_registry.find_artifact("clinic").version == served


def test_bundled_and_pinned_versions_are_not_recorded(context):
    version = artifacts.save_artifact(Store(context.settings.store), "clinic", load_bundled_model())
    for reference in ("demo-linear", f"clinic@{version}"):
        context.model_registry.find_artifact(reference)
    with context.database.open_read_transaction() as connection:
        assert connection.execute(select(activations)).all() == []
