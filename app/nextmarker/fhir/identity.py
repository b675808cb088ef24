"""A Patient's business identifiers and links to other Patients."""

from collections.abc import Collection

from nextmarker.fhir.elements import ID, PATIENT_REFERENCE, Resource
from nextmarker.json_elements import get_list, get_text

MAX_ID_COUNT = 20
MAX_ID_LENGTH = 200


def read_identifiers(patient: Resource | None, systems: Collection[str]) -> dict[str, str]:
    """The `system` of each value in `Patient.identifier` that belongs to one of `systems`."""
    items = [
        (value, system)
        for identifier in get_list(patient, "identifier")
        if (system := get_text(identifier, "system")) in systems
        and 0 < len(value := get_text(identifier, "value")) <= MAX_ID_LENGTH
        and value.isprintable()
    ]
    return dict(items[:MAX_ID_COUNT])


def list_linked_ids(patient: Resource | None, link_type: str, servers: Collection[str]) -> list[str]:
    """An absolute reference counts only on one of `servers`: on another, the id may be someone else's."""
    linked_ids = []
    for link in get_list(patient, "link"):
        reference = get_text(link, "other", "reference")
        match = PATIENT_REFERENCE.search(reference)
        if (
            match
            and get_text(link, "type") == link_type
            and reference[: match.start()] in ("", *servers)
            and ID.fullmatch(match[1])
        ):
            linked_ids.append(match[1])
    return linked_ids[:MAX_ID_COUNT]
