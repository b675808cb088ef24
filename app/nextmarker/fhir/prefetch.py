"""Prefetch templates, and fetching the resources that a CDS Hooks request did not prefetch."""

import asyncio
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from nextmarker.clinical.common.markers import Code
from nextmarker.fhir.bundles import (
    MAX_RESOURCES,
    BundlePage,
    PatientResources,
    collect_notes,
    list_completeness_warnings,
)
from nextmarker.fhir.elements import Resource, Subject, get_reference
from nextmarker.fhir.settings import EhrSettings
from nextmarker.json_elements import get_text
from nextmarker.oauth.http_client import AllowListedClient, FetchError

PATIENT_TOKEN = "{{context.patientId}}"
MAX_PAGES = 200
MAX_READS_PER_TYPE = 50
MAX_CONCURRENT_READS = 8
# Includes the statuses of a cancellation, since absence from the search cancels nothing.
ORDER_STATUS_FILTER = "&status=draft,active,on-hold,revoked,entered-in-error"
RESOURCE_TYPE_BY_KEY = {
    "patient": "Patient",
    "conditions": "Condition",
    "observations": "Observation",
    "orders": "ServiceRequest",
    "encounters": "Encounter",
}
# A card can do without these, and shows the warning if they cannot be read.
WARNING_BY_OPTIONAL_KEY = {
    "orders": "Open orders could not be read, so a test may already be ordered.",
    "encounters": "Encounters could not be read, so a visit that confirmed no dementia may be missing.",
}


def build_prefetch_templates(settings: EhrSettings, source: str | None) -> dict[str, str]:
    codes = [
        *(
            code
            for mapping in settings.get_marker_mappings(source).values()
            for code in mapping.codes + mapping.panels
        ),
        *(
            code
            for mapping in settings.get_covariate_mappings(source).values()
            for code in mapping.codes + mapping.panels
        ),
    ]
    queries = {
        "patient": f"Patient/{PATIENT_TOKEN}",
        "conditions": f"Condition?patient={PATIENT_TOKEN}",
        "observations": f"Observation?patient={PATIENT_TOKEN}&code={_format_token_search(codes)}",
    }
    if source in settings.sources and settings.sources[source].orders:
        queries["orders"] = f"ServiceRequest?patient={PATIENT_TOKEN}{ORDER_STATUS_FILTER}"
    if settings.confirmation_codes:
        queries["encounters"] = (
            f"Encounter?patient={PATIENT_TOKEN}&type={_format_token_search(settings.confirmation_codes)}"
        )
    return queries


def format_search_token(system: str, code: str) -> str:
    return f"{_escape_search_value(system)}|{_escape_search_value(code)}"


def _format_token_search(codes: Iterable[Code]) -> str:
    return ",".join(dict.fromkeys(format_search_token(code.system, code.code) for code in codes))


def _escape_search_value(value: str) -> str:
    """Escape for FHIR's search syntax, then percent-encode."""
    return quote(re.sub(r"[\\,|$]", r"\\\g<0>", value), safe=":/")


@dataclass(frozen=True)
class FhirServer:
    """A configured server, with the access token of one call."""

    client: AllowListedClient
    base_url: str
    token: str | None = field(repr=False)

    async def fetch_resource(self, url: str) -> Resource:
        headers = {"Accept": "application/fhir+json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        return await self.client.fetch_json(
            self.client.resolve_url(url, f"{self.base_url}/"), [self.base_url], headers
        )


class PrefetchResolver:
    """The prefetch of one call. A null means no data, and a missing key or an error means "fetch it"."""

    def __init__(
        self,
        patient_id: str,
        prefetch: dict[str, Any],
        queries: dict[str, str],
        server: FhirServer | None,
        imported_references: Collection[str] = (),
    ) -> None:
        self.subject = Subject(patient_id)
        self.prefetch = prefetch
        self.queries = queries
        self.server = server
        self.imported_references = imported_references
        self._read_results: dict[str, Resource | None] = {}
        """By reference, each resource that was read by id, or None if the server answered 410."""
        self._read_semaphore = asyncio.Semaphore(MAX_CONCURRENT_READS)

    async def resolve_resources(self, timeout_seconds: float) -> PatientResources:
        deadline = asyncio.get_running_loop().time() + timeout_seconds
        keys = [
            key
            for key in RESOURCE_TYPE_BY_KEY
            if key not in WARNING_BY_OPTIONAL_KEY or key in self.queries or key in self.prefetch
        ]
        page_lists = await asyncio.gather(*(self._load_pages_by_deadline(deadline, key) for key in keys))
        resources_by_key: dict[str, list[Resource]] = {key: [] for key in WARNING_BY_OPTIONAL_KEY}
        warnings: list[str] = []
        notes: set[str] = set()
        for key, pages in zip(keys, page_lists, strict=True):
            if isinstance(pages, FetchError):
                if key not in WARNING_BY_OPTIONAL_KEY:
                    raise FetchError(f"Prefetch '{key}' is missing or incomplete. {pages}")
                warnings.append(WARNING_BY_OPTIONAL_KEY[key])
                continue
            resources_by_key[key] = [
                resource for page in pages for resource in page.resources_by_type[RESOURCE_TYPE_BY_KEY[key]]
            ]
            resources_by_key[key] += [
                resource
                for resource in self._read_results.values()
                if resource and get_text(resource, "resourceType") == RESOURCE_TYPE_BY_KEY[key]
            ]
            warnings += list_completeness_warnings(pages, key)
            notes.update(collect_notes(pages))
        patients = resources_by_key.pop("patient")
        if any(get_text(resource, "id") != self.subject.id for resource in patients):
            raise FetchError("Prefetch 'patient' is not the Patient that the context names.")
        patient = next(iter(patients), None)
        return PatientResources(
            self.subject,
            patient,
            resources_by_key["conditions"],
            resources_by_key["observations"],
            resources_by_key["orders"],
            resources_by_key["encounters"],
            warnings=warnings,
            notes=sorted(notes),
            is_patient_complete=True,
            unlisted_references=frozenset(self._read_results),
        )

    async def _load_pages_by_deadline(self, deadline: float, key: str) -> list[BundlePage] | FetchError:
        try:
            async with asyncio.timeout_at(deadline):
                pages = await self._load_pages(key)
        except TimeoutError:
            return FetchError("The EHR's FHIR server did not answer in time.")
        except FetchError as error:
            return error
        if self.imported_references:
            with suppress(TimeoutError):  # A resource that cannot be read keeps its imported state.
                async with asyncio.timeout_at(deadline):
                    await self._read_unlisted(RESOURCE_TYPE_BY_KEY[key], pages)
        return pages

    async def _read_unlisted(self, resource_type: str, pages: list[BundlePage]) -> None:
        listed_references = {
            get_reference(resource) for page in pages for resource in page.resources_by_type[resource_type]
        }
        unlisted_references = [
            reference
            for reference in self.imported_references
            if reference.startswith(f"{resource_type}/") and reference not in listed_references
        ]
        await asyncio.gather(*map(self._read_by_id, unlisted_references[:MAX_READS_PER_TYPE]))

    async def _read_by_id(self, reference: str) -> None:
        """Only 410 means deleted: servers also answer 403 or 404 for what this user may not see."""
        try:
            async with self._read_semaphore:
                resource = await self._fetch_resource(reference)
        except FetchError as error:
            if error.status_code == 410:
                self._read_results[reference] = None
            return
        if get_reference(resource) == reference:
            self._read_results[reference] = resource

    async def _load_pages(self, key: str) -> list[BundlePage]:
        if key in self.prefetch and self.prefetch[key] is None:
            return []
        pages = [_parse_page(key, self.prefetch.get(key))]
        if key not in self.prefetch or pages[0].is_failed:
            query = self.queries.get(key, "").replace(PATIENT_TOKEN, self.subject.id)
            pages = [_parse_page(key, await self._search_resources(query))]
        while True:
            if pages[-1].is_failed or not pages[-1].is_bundle:
                raise FetchError("It is not the result of a successful search.")
            if len(pages) > MAX_PAGES or sum(page.resource_count for page in pages) > MAX_RESOURCES:
                raise FetchError(f"It has over {MAX_PAGES} pages or {MAX_RESOURCES:,} resources.")
            if pages[-1].next_url is None:
                return pages
            pages.append(BundlePage(await self._fetch_resource(pages[-1].next_url)))

    async def _search_resources(self, query: str) -> Resource:
        try:
            return await self._fetch_resource(query)
        except FetchError as error:
            # Oracle Health has no `status` parameter on ServiceRequest.
            if error.status_code != 400 or not query.endswith(ORDER_STATUS_FILTER):
                raise
        return await self._fetch_resource(query.removesuffix(ORDER_STATUS_FILTER))

    async def _fetch_resource(self, url: str) -> Resource:
        if self.server is None:
            raise FetchError("The call names no fhirServer that is configured for this EHR.")
        if not url:
            raise FetchError("There is no URL to fetch it from.")
        return await self.server.fetch_resource(url)


def _parse_page(key: str, resource: Any) -> BundlePage:
    """The key `patient` holds a Patient, though some clients send a search Bundle instead."""
    if key == "patient" and get_text(resource, "resourceType") == "Patient":
        resource = {"resourceType": "Bundle", "entry": [{"resource": resource}]}
    return BundlePage(resource)
