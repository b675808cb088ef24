"""Loading a stored model of any kind."""

from os import PathLike
from pathlib import Path
from typing import Any

from nextmarker.artifacts import find_artifact
from nextmarker.scoring import translate_store_errors
from nextmarker_store.store import Store
lazy from nextmarker_training.api.differential import FittedDifferentialModel
lazy from nextmarker_training.api.prognosis import FittedPrognosisModel
lazy from nextmarker_training.api.screening import FittedScreeningModel


def load_model(store_directory: str | PathLike[str], reference: str) -> Any:
    """Loads and verifies `name@version`, or the latest version of `name`.

    Returns a FittedPrognosisModel, FittedDifferentialModel or FittedScreeningModel, by the stored kind.
    """
    with translate_store_errors():
        artifact = find_artifact(Store(Path(store_directory)), reference)
    model = artifact.model
    if model.kind == "prognosis":
        return FittedPrognosisModel(model, artifact.reference)
    if model.kind == "differential":
        return FittedDifferentialModel(model, artifact.reference)
    return FittedScreeningModel(model, artifact.reference)
