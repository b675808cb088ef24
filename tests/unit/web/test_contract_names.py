"""Names that clients and stored audit rows depend on. Those in `contract_names.json` must not change."""

import json
from contextlib import closing, contextmanager
from pathlib import Path

from fastapi.routing import iter_route_contexts

from nextmarker.settings import Settings
from nextmarker.web.app import create_app


@contextmanager
def open_app(directory):
    app = create_app(Settings(database=f"sqlite:///{directory}/nextmarker.db", store=directory))
    with closing(app.state.context):
        yield app


def get_contract_names(app):
    """A route's `name` is its audit action, with hyphens for underscores."""
    document = app.openapi()
    return {
        "route_names": {
            f"{method} {route.path_format}": route.name
            for route in iter_route_contexts(app.routes)
            if route.endpoint and route.endpoint.__module__.startswith("nextmarker.")
            for method in sorted(route.methods - {"HEAD"})
        },
        "operation_ids": {
            f"{method.upper()} {path}": operation["operationId"]
            for path, operations in document["paths"].items()
            for method, operation in operations.items()
        },
        "schema_fields": {
            name: " ".join(sorted(schema.get("properties", ())))
            for name, schema in document["components"]["schemas"].items()
        },
    }


def test_route_names_operation_ids_and_schemas_keep_their_pinned_names(tmp_path):
    expected = json.loads(Path(__file__).with_name("contract_names.json").read_text())
    with open_app(tmp_path) as app:
        actual = get_contract_names(app)
    for kind in ("route_names", "operation_ids"):
        assert {route: actual[kind].get(route) for route in expected[kind]} == expected[kind]
    for schema, fields in expected["schema_fields"].items():
        assert set(fields.split()) <= set(actual["schema_fields"][schema].split()), schema
