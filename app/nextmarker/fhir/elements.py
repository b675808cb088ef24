"""Accessors for FHIR JSON, in which any element may be missing or of the wrong type."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Any

from nextmarker.clinical.common.markers import Code
from nextmarker.json_elements import get_list, get_text

Resource = dict[str, Any]
CodeKey = tuple[str, str]

# FHIR allows 64 characters and no underscore, but large vendors exceed both. `.` and `..` are path segments.
ID = re.compile(r"(?!\.+$)[A-Za-z0-9._-]{1,180}")
PARTIAL_DATE = re.compile(r"([0-9]{4})(?:-([0-9]{2}))?")
FULL_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
PATIENT_REFERENCE = re.compile(r"(?:^|/)Patient/([^/]+)(?:/_history/[^/]+)?$")
SYSTEM_BY_OID = {
    "urn:oid:2.16.840.1.113883.6.1": "http://loinc.org",
    "urn:oid:2.16.840.1.113883.6.96": "http://snomed.info/sct",
    "urn:oid:2.16.840.1.113883.6.3": "http://hl7.org/fhir/sid/icd-10",
    "urn:oid:2.16.840.1.113883.6.90": "http://hl7.org/fhir/sid/icd-10-cm",
    "urn:oid:2.16.840.1.113883.6.42": "http://hl7.org/fhir/sid/icd-9",
    "urn:oid:2.16.840.1.113883.6.2": "http://hl7.org/fhir/sid/icd-9-cm",
    "urn:oid:2.16.840.1.113883.6.103": "http://hl7.org/fhir/sid/icd-9-cm",
}


def _build_code_key(system: str, code: str) -> CodeKey:
    return SYSTEM_BY_OID.get(system, system), code


def get_codings(element: Any, name: str = "code") -> list[CodeKey]:
    return [
        _build_code_key(get_text(coding, "system"), get_text(coding, "code"))
        for coding in get_list(element, name, "coding")
    ]


def build_code_keys(codes: Iterable[Code]) -> set[CodeKey]:
    return {_build_code_key(code.system, code.code) for code in codes}


def get_reference(resource: Resource) -> str:
    """`Type/id`, or the type alone where there is no usable id."""
    resource_type, resource_id = get_text(resource, "resourceType"), get_text(resource, "id")
    return f"{resource_type}/{resource_id}" if ID.fullmatch(resource_id) else resource_type


def get_display_name(person: Resource) -> str | None:
    names = sorted(
        get_list(person, "name"), key=lambda name: get_text(name, "use") not in ("official", "usual")
    )
    for name in names:
        full_name = " ".join(
            [*map(get_text, get_list(name, "given")), get_text(name, "family")]
        ).strip() or get_text(name, "text")
        if printable := " ".join(
            "".join(character if character.isprintable() else " " for character in full_name).split()
        ):
            return printable[:200]
    return None


def parse_date(text: str, zone: tzinfo | None, *, allow_year_only: bool = False) -> date | None:
    """The day of a date, dateTime or instant in the site's zone. A month counts from its first day."""
    try:
        if partial := PARTIAL_DATE.fullmatch(text):
            if partial[2]:
                return date(int(partial[1]), int(partial[2]), 1)
            return date(int(partial[1]), 7, 1) if allow_year_only else None
        if not FULL_DATE.match(text):
            return None
        # FHIR allows a leap second, and Python does not.
        parsed = datetime.fromisoformat(text.replace(":60", ":59"))
        return (parsed.astimezone(zone) if parsed.tzinfo else parsed).date()
    except ValueError, OverflowError:
        return None


def find_first_date(resource: Resource, paths: Iterable[str], zone: tzinfo | None) -> date | None:
    for path in paths:
        if day := parse_date(get_text(resource, *path.split(".")), zone):
            return day
    return None


@dataclass(frozen=True)
class Subject:
    """The patient in context. `full_url` is the `fullUrl` of their Bundle entry."""

    id: str
    full_url: str = ""

    def is_subject_of(self, resource: Resource) -> bool | None:
        """Whether the resource is about this patient, or None if it has no `subject`."""
        reference = get_text(resource, "subject", "reference")
        if not reference:
            return None
        match = PATIENT_REFERENCE.search(reference)
        return reference in (self.full_url, f"urn:uuid:{self.id}") or bool(match and match[1] == self.id)

    @property
    def reference(self) -> dict[str, str]:
        return {"reference": f"Patient/{self.id}"}
