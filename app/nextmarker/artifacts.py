"""The stored form of a model: JSON, with replay cases that check this build against training's outputs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nextmarker.clinical.common.card import Model, Validation
from nextmarker.clinical.model_kinds import AnyModel
from nextmarker.errors import UnavailableError
from nextmarker_store.errors import DamagedModelError, UnknownModelError
from nextmarker_store.store import Document, Store

MODEL_ADAPTER: TypeAdapter[AnyModel] = TypeAdapter(AnyModel)


class ModelReference(NamedTuple):
    name: str
    version: str | None
    """None if the reference pins no version."""

    def __str__(self) -> str:
        return self.name if self.version is None else f"{self.name}@{self.version}"


def parse_reference(reference: str) -> ModelReference:
    """Parse `name` or `name@version`."""
    name, separator, version = reference.partition("@")
    return ModelReference(name, version if separator else None)


@dataclass(frozen=True)
class Artifact[M: Model]:
    name: str
    version: str
    model: M

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


def save_artifact(store: Store, name: str, model: Model) -> str:
    """Store a new version, and return it. A model that would not load again is not stored."""
    cases = [
        {"inputs": inputs, "figures": model.compute_replay_values(inputs)}
        for inputs in model.generate_replay_inputs()
    ]
    document = {"model": model.model_dump(mode="json"), "replay_cases": cases}
    try:
        _parse_model(json.loads(json.dumps(document)), "Its serialized form")
    except DamagedModelError as error:
        raise DamagedModelError(f"The fitted model {name} was not stored. {error}") from error
    return store.put_document(name, document)


def load_artifact(store: Store, name: str, version: str) -> Artifact[AnyModel]:
    return Artifact(name, version, _parse_model(store.get_document(name, version), f"{name}@{version}"))


def _parse_model(document: Document, label: str) -> AnyModel:
    with _report_as_damaged(label):
        try:
            model = MODEL_ADAPTER.validate_python(document.get("model"))
        except ValidationError as error:
            raise DamagedModelError(
                f"{label} holds a model that this release cannot read. Upgrade nextmarker."
            ) from error
        for case in document["replay_cases"]:
            if not np.allclose(
                model.compute_replay_values(case["inputs"]), case["figures"], rtol=1e-6, atol=1e-6
            ):
                raise DamagedModelError(
                    f"{label} fails its replay cases: its outputs differ from those stored by training."
                )
    return model


@contextmanager
def _report_as_damaged(label: str) -> Iterator[None]:
    """A valid checksum does not prove valid contents, on which XGBoost or NumPy may raise any exception."""
    try:
        yield
    except DamagedModelError, UnavailableError:
        raise
    except Exception as error:
        raise DamagedModelError(f"{label} cannot be loaded: {type(error).__name__}.") from error


def find_artifact(store: Store, reference: str) -> Artifact[AnyModel]:
    """Load `name@version`, or the latest version of `name`. Activation is ignored: it is in the database."""
    name, version = parse_reference(reference)
    versions = store.list_versions(name)
    if not versions or (version and version not in versions):
        raise UnknownModelError(f"{store.root} holds no model {reference}. See: nextmarker-train models list")
    return load_artifact(store, name, version or versions[-1])


def attach_validation(store: Store, name: str, version: str, validation: Validation) -> None:
    store.attach_note(name, version, validation.model_dump(mode="json"))


def build_model_card(store: Store, artifact: Artifact[Model]) -> dict[str, Any]:
    try:
        with _report_as_damaged(f"The card of {artifact.reference}"):
            validations = store.read_notes(artifact.name, artifact.version)
            methods = {Validation.model_validate(validation).method for validation in validations}
            description = artifact.model.describe_inputs()
    except DamagedModelError as error:
        raise UnavailableError(str(error)) from error
    status = "validated" if "validation" in methods else "cross-validated" if methods else "not validated"
    return {
        "name": artifact.name,
        "version": artifact.version,
        "kind": artifact.model.kind,
        **artifact.model.card.model_dump(mode="json"),
        **description,
        "validation": status,
        "validations": validations,
    }
