"""Unique schema titles in the OpenAPI document, since client generators name their classes by title."""

from typing import Any

from fastapi import FastAPI


def use_unique_titles(app: FastAPI) -> None:
    """Pydantic gives every `Listing[T]` the title `Listing`. Only a schema's component name is unique."""
    generate_document = app.openapi

    def generate_titled_document() -> dict[str, Any]:
        document = generate_document()
        for name, schema in document["components"]["schemas"].items():
            schema["title"] = name
        return document

    app.openapi = generate_titled_document  # type: ignore[method-assign]
