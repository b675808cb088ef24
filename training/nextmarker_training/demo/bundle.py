"""Adds missing prognosis models and validations: `python -m nextmarker_training.demo.bundle`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from nextmarker import artifacts
from nextmarker.clinical.common.card import Validation
from nextmarker.clinical.prognosis.model import PrognosisModel, TwoClassVariant, Variant
from nextmarker_store.store import BUNDLED, Store
from nextmarker_training.cohort.load import load_cohort, read_cohort
from nextmarker_training.demo.clinic import write_clinic
from nextmarker_training.demo.cohort import write_demo
from nextmarker_training.demo.defaults import CLINIC_SUBJECTS, DEMO_SUBJECTS
from nextmarker_training.prognosis.estimation.fit import fit_model
from nextmarker_training.prognosis.evaluate import validate_model


def fit_demo_models() -> Iterator[tuple[str, PrognosisModel]]:
    with tempfile.TemporaryDirectory() as directory:
        cohort, study = load_cohort(*write_demo(Path(directory), DEMO_SUBJECTS, seed=0))
        clinic, clinic_study = read_cohort(*write_clinic(Path(directory), CLINIC_SUBJECTS, seed=0))
    for variant in get_args(TwoClassVariant):
        yield f"demo-{variant}", fit_model(cohort, study, variant)
    yield "demo-joint", fit_model(clinic, clinic_study, "joint")


def validate_demo_model(model: PrognosisModel) -> Validation:
    """Score the stored `model` on a second synthetic sample. A refit could differ from a released version."""
    with tempfile.TemporaryDirectory() as directory:
        if model.variant == "joint":
            paths = write_clinic(Path(directory), CLINIC_SUBJECTS, seed=1)
        else:
            paths = write_demo(Path(directory), DEMO_SUBJECTS, seed=1)
        validation = validate_model(model, *read_cohort(*paths), sweep=False, workers=1).build_validation()
    return validation.model_copy(update={"cohort": f"{validation.cohort} (a second sample)"})


def complete_bundle(store: Store) -> Iterator[str]:
    """Add each missing model and validation, and yield a description of each."""
    # Logged assessments refer to released versions, so an existing version is never replaced.
    if not all(store.list_versions(f"demo-{variant}") for variant in get_args(Variant)):
        for name, model in fit_demo_models():
            if not store.list_versions(name):
                yield f"Stored {name}@{artifacts.save_artifact(store, name, model)}"
    for name in store.list_names():
        artifact = artifacts.find_artifact(store, name)
        if isinstance(artifact.model, PrognosisModel) and not store.read_notes(name, artifact.version):
            artifacts.attach_validation(store, name, artifact.version, validate_demo_model(artifact.model))
            yield f"Validated {artifact.reference}"


if __name__ == "__main__":
    for description in complete_bundle(Store(BUNDLED)):
        print(description)
