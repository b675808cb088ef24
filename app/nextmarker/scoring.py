"""Scoring in process: the server's computation, without its authentication, database or log."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from nextmarker.artifacts import find_artifact
from nextmarker.clinical.common.card import Model
from nextmarker.clinical.model_kinds import MODEL_KINDS
from nextmarker.clinical.prognosis.request import SitePolicy
from nextmarker.errors import InputError, NotFoundError, UnavailableError
from nextmarker_store.errors import DamagedModelError, StoreError, UnknownModelError
from nextmarker_store.store import BUNDLED, Store

DEMO_STORE = BUNDLED
"""The directory of the bundled `demo-*` models."""


@contextmanager
def translate_store_errors() -> Iterator[None]:
    """Raises the store's errors as NextmarkerError, so that callers of the public API catch one class."""
    try:
        yield
    except UnknownModelError as error:
        raise NotFoundError(str(error)) from error
    except DamagedModelError as error:
        raise UnavailableError(str(error)) from error
    except StoreError as error:
        raise InputError(str(error)) from error


def load_model(store_directory: str | PathLike[str], reference: str) -> Model:
    """Loads and verifies a stored model. `reference` is `name@version`, or `name` for its latest version."""
    with translate_store_errors():
        return find_artifact(Store(Path(store_directory)), reference).model


def score_request(
    model: Model, request: Mapping[str, Any], policy: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Computes the answer to `request`, a body of the REST endpoint for `model.kind` without `model`.

    `policy` holds a site's overrides of a prognosis model's defaults, as in the server's config file.
    Raises InputError, whose `field` is the path of the invalid value.
    """
    kind = MODEL_KINDS[model.kind]
    parsed_request = _parse_fields(kind.request, {"model": model.kind, **request})
    return dict(kind.compute(model, parsed_request, _parse_fields(SitePolicy, policy or {})))


def _parse_fields[Schema: BaseModel](schema: type[Schema], fields: Mapping[str, Any]) -> Schema:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        # The ValidationError's own text repeats the patient's value.
        raise InputError(f"`{field}`: {first_error['msg']}.", field) from None
