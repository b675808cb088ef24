"""Reading a Bundle, and detecting incomplete search results."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nextmarker.errors import InputError
from nextmarker.fhir.elements import ID, Resource, Subject, get_codings, get_reference
from nextmarker.json_elements import get_element, get_list, get_text

MAX_RESOURCES = 20_000
RESOURCE_TYPE = re.compile("[A-Z][a-z][A-Za-z]+")
INCOMPLETE_ISSUE_CODES = ("incomplete", "suppressed", "too-costly", "timeout")
# Epic routinely adds code 4119 to searches. Its system is an OID with a suffix for each organization.
EPIC_ISSUE_SYSTEM, EPIC_PARTIAL_RECORD = "urn:oid:1.2.840.114350.", "4119"
PARTIAL_RECORD_NOTE = "The EHR showed only what this user may see, which may not be the whole record."


@dataclass
class PatientResources:
    """One patient's resources, as returned by the EHR."""

    subject: Subject
    patient: Resource | None
    conditions: list[Resource] = field(default_factory=list)
    observations: list[Resource] = field(default_factory=list)
    orders: list[Resource] = field(default_factory=list)
    encounters: list[Resource] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_patient_complete: bool = False
    """The Patient came from a read. One that was trimmed for a Bundle may omit a death."""
    unlisted_references: frozenset[str] = frozenset()
    """Resources that the searches omitted, and that a read by id then returned or reported as deleted."""

    def is_authoritative_for(self, reference: str) -> bool:
        """Whether the current state of a resource is known. Absence from a search is no evidence of it."""
        return reference in self._references or reference in self.unlisted_references

    def contains_reference(self, reference: str) -> bool:
        """Whether a search, or the Bundle that was sent, contained the resource."""
        return reference in self._references and reference not in self.unlisted_references

    @cached_property
    def _references(self) -> set[str]:
        references = map(get_reference, self.conditions + self.observations + self.orders + self.encounters)
        return {reference for reference in references if "/" in reference}


class BundlePage:
    """A Bundle, with its resources by type."""

    def __init__(self, bundle: Any) -> None:
        self.is_bundle = get_text(bundle, "resourceType") == "Bundle"
        self.total = get_element(bundle, "total")
        self.resources_by_type: defaultdict[str, list[Resource]] = defaultdict(list)
        for entry in get_list(bundle, "entry"):
            if (resource := get_element(entry, "resource")) is not None:
                self.resources_by_type[get_text(resource, "resourceType")].append(resource)
        self.has_invalid_entry = not all(map(RESOURCE_TYPE.fullmatch, self.resources_by_type))
        outcomes = self.resources_by_type.pop("OperationOutcome", [])
        self.resource_count = sum(map(len, self.resources_by_type.values()))
        self.issues = [issue for outcome in outcomes for issue in get_list(outcome, "issue")]
        self.is_failed = get_text(bundle, "resourceType") == "OperationOutcome" or any(
            get_text(issue, "severity") in ("error", "fatal") for issue in self.issues
        )
        # An empty string is a next link with an unusable URL.
        links = (
            get_text(link, "url") for link in get_list(bundle, "link") if get_text(link, "relation") == "next"
        )
        self.next_url = next(links, None)


def list_completeness_warnings(pages: list[BundlePage], contents: str) -> list[str]:
    """Warn if a search is incomplete even after its last page. `contents` names its entries."""
    total, warnings = pages[0].total if pages else None, []
    if (isinstance(total, int) and total > sum(page.resource_count for page in pages)) or any(
        get_text(issue, "code") in INCOMPLETE_ISSUE_CODES for page in pages for issue in page.issues
    ):
        warnings.append(f"The EHR says that it did not show all of the patient's {contents}.")
    if any(page.has_invalid_entry for page in pages):
        warnings.append(
            f"An entry among the patient's {contents} has no valid resourceType, and was not read."
        )
    return warnings


def collect_notes(pages: list[BundlePage]) -> list[str]:
    is_partial = any(
        system.startswith(EPIC_ISSUE_SYSTEM) and code == EPIC_PARTIAL_RECORD
        for page in pages
        for issue in page.issues
        for system, code in get_codings(issue, "details")
    )
    return [PARTIAL_RECORD_NOTE] if is_partial else []


def unpack_bundle(bundle: Any, patient_id: str | None = None) -> PatientResources:
    """One patient's resources from a Bundle."""
    page = BundlePage(bundle)
    if not page.is_bundle:
        raise InputError("This is not a FHIR Bundle.", "resourceType")
    if get_text(bundle, "type") == "history":
        raise InputError("A history holds results that were since changed. Send current versions.", "type")
    if page.resources_by_type["Bundle"]:
        raise InputError("A Bundle inside another is not read. Put all the resources in one.", "entry")
    if page.resource_count > MAX_RESOURCES:
        raise InputError(f"A Bundle may hold {MAX_RESOURCES:,} resources at most.", "entry")
    if page.next_url is not None or page.is_failed:
        raise InputError("This Bundle has a next page or reports an error. Send the whole record.", "entry")
    patients = {}
    for entry in get_list(bundle, "entry"):
        if get_text(entry, "resource", "resourceType") == "Patient":
            url = get_text(entry, "fullUrl")
            patients[get_text(entry, "resource", "id") or url.removeprefix("urn:uuid:")] = (
                url,
                entry["resource"],
            )
    if patient_id is None and len(patients) == 1:
        (patient_id,) = patients
    if patient_id not in patients:
        raise InputError("The Bundle must hold exactly one Patient, or the one that is named.", "entry")
    if not ID.fullmatch(patient_id):
        raise InputError("The Patient needs a valid id.", "entry")
    url, patient = patients[patient_id]
    return PatientResources(
        Subject(patient_id, url),
        patient,
        page.resources_by_type["Condition"],
        page.resources_by_type["Observation"],
        page.resources_by_type["ServiceRequest"],
        page.resources_by_type["Encounter"],
        warnings=list_completeness_warnings([page], "resources"),
        notes=collect_notes([page]),
    )
