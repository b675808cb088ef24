"""No route, parameter, field or enum value of release 0.1.0 is removed without an upgrade step."""

import json
import re
from contextlib import closing
from pathlib import Path

from nextmarker.settings import Settings
from nextmarker.web.app import create_app
from tests.integration.releases.restore import read_captured_file

CHANGELOG = Path(__file__).parents[3] / "CHANGELOG.md"


def list_fields(schema, components, ancestors=()):
    """The path of every property and enum value. Schema names are no part of the wire format."""
    if reference := schema.get("$ref"):
        if reference not in ancestors:
            yield from list_fields(components[reference.split("/")[-1]], components, (*ancestors, reference))
        return
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield (str(value),)
    for name, child in schema.get("properties", {}).items():
        yield (name,)
        yield from ((name, *path) for path in list_fields(child, components, ancestors))
    children = [schema.get("items"), schema.get("additionalProperties")]
    children += [child for keyword in ("anyOf", "oneOf", "allOf") for child in schema.get(keyword, [])]
    for child in children:
        if isinstance(child, dict):
            yield from list_fields(child, components, ancestors)


def list_elements(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield (route,)
            yield from ((route, item["in"], item["name"]) for item in operation.get("parameters", []))
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for body_name, body in bodies.items():
                for content in body.get("content", {}).values():
                    fields = list_fields(content.get("schema", {}), document["components"]["schemas"])
                    yield from ((route, body_name, *field) for field in fields)


def find_unlisted_removals(old, new, changelog):
    """A removal is listed by an upgrade step that says "removed" and has its name in backticks."""
    sections = re.findall(r"^### Upgrade steps\n(.*?)(?=^#{1,3} )", changelog, re.MULTILINE | re.DOTALL)
    steps = [step for section in sections for step in section.split("\n- ") if "removed" in step.lower()]
    listed = {name for step in steps for name in re.findall(r"`([^`]+)`", step)}
    return {
        element for element in set(list_elements(old)) - set(list_elements(new)) if listed.isdisjoint(element)
    }


def test_the_released_interface_remains(tmp_path):
    app = create_app(Settings(database=f"sqlite:///{tmp_path}/nextmarker.db"))
    with closing(app.state.context):
        released = json.loads(read_captured_file("openapi.json"))
        assert find_unlisted_removals(released, app.openapi(), CHANGELOG.read_text()) == set()


def test_a_removal_is_detected_unless_it_has_an_upgrade_step():
    old, new = (json.loads(read_captured_file("openapi.json")) for _ in range(2))
    del new["paths"]["/v1/worklist"], new["components"]["schemas"]["Range"]["properties"]["lower"]
    removals = find_unlisted_removals(old, new, "")
    assert {("GET /v1/worklist",), ("POST /v1/assessments", "200", "zone", "lower")} <= removals
    changelog = "### Upgrade steps\n\n- `GET /v1/worklist` and `lower` are removed.\n\n### Added\n"
    assert find_unlisted_removals(old, new, changelog) == set()
