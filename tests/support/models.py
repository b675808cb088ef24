"""The bundled models, and variations on them."""

from functools import cache

from nextmarker import artifacts
from nextmarker_store.store import BUNDLED, Store


@cache
def load_bundled_model(name="demo-linear"):
    return artifacts.find_artifact(Store(BUNDLED), name).model


def replace_model_fields(model, **fields):
    return type(model)(**{name: getattr(model, name) for name in type(model).model_fields} | fields)
