"""Accessors for untrusted JSON, in which any element may be missing or of the wrong type."""

from typing import Any


def get_element(element: Any, *path: str) -> Any:
    for name in path:
        element = element.get(name) if isinstance(element, dict) else None
    return element


def get_text(element: Any, *path: str) -> str:
    for name in path:  # As `get_element`, without the call: a record takes tens of thousands of these.
        element = element.get(name) if isinstance(element, dict) else None
    return element.strip() if isinstance(element, str) else ""


def get_list(element: Any, *path: str) -> list[Any]:
    """A repeating element's items. One that was sent without its array still counts."""
    found = get_element(element, *path)
    return found if isinstance(found, list) else [] if found is None else [found]
