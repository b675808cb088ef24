"""Reads patients from a FHIR server without a user, as a SMART Backend Services client."""

from collections.abc import Collection, Sequence

from nextmarker.fhir.bundles import BundlePage, PatientResources
from nextmarker.fhir.elements import ID, Resource
from nextmarker.fhir.identity import read_identifiers
from nextmarker.fhir.prefetch import (
    RESOURCE_TYPE_BY_KEY,
    FhirServer,
    PrefetchResolver,
    build_prefetch_templates,
    format_search_token,
)
from nextmarker.fhir.settings import EhrSettings
from nextmarker.fhir.smart import discover_authorization_server
from nextmarker.json_elements import get_text
from nextmarker.oauth.client_credentials import ClientCredentialsSession
from nextmarker.oauth.http_client import AllowListedClient, FetchError
from nextmarker.oauth.metadata_cache import MetadataCache

TIMEOUT_SECONDS = 60


class BackendClient:
    """Uses the first of the source's `fhir_servers`. Without `backend` it sends no credential."""

    def __init__(self, settings: EhrSettings, source: str) -> None:
        self.ehr, self.queries = settings.sources[source], build_prefetch_templates(settings, source)
        self._client = AllowListedClient(settings.ca_file)
        self._session: ClientCredentialsSession | None = None

    async def authenticate_client(self) -> None:
        if registration := self.ehr.backend:
            scopes = registration.scopes or [
                f"system/{RESOURCE_TYPE_BY_KEY[key]}.read" for key in self.queries
            ]
            cache = MetadataCache(self._client, TIMEOUT_SECONDS)
            server = await discover_authorization_server(self.ehr.fhir_servers[0], registration, cache)
            self._session = ClientCredentialsSession(server, registration, " ".join(scopes))
            await self._session.fetch_token()

    async def read_patient(self, fhir_id: str) -> Resource | None:
        try:
            return await (await self._get_server()).fetch_resource(f"Patient/{fhir_id}")
        except FetchError as error:
            if error.status_code not in (404, 410):
                raise
        return None

    async def find_patient(self, patient_ids: Sequence[str]) -> Resource | None:
        """Tries each of `patient_ids` as an identifier, and then as a FHIR id."""
        systems = self.ehr.identifier_systems
        for patient_id in patient_ids:
            for system in systems:
                query = f"Patient?identifier={format_search_token(system, patient_id)}"
                page = BundlePage(await (await self._get_server()).fetch_resource(query))
                # A server may ignore a parameter that it does not support.
                matches = [
                    patient
                    for patient in page.resources_by_type["Patient"]
                    if patient_id in read_identifiers(patient, [system])
                    and ID.fullmatch(get_text(patient, "id"))
                ]
                if len(matches) > 1:
                    raise FetchError("Several Patients have this record's identifier.")
                if matches:
                    return await self.read_patient(get_text(matches[0], "id"))
        for patient_id in filter(ID.fullmatch, patient_ids):
            if patient := await self.read_patient(patient_id):
                return patient
        return None

    async def fetch_resources(
        self, patient: Resource, imported_references: Collection[str]
    ) -> PatientResources:
        if get_text(patient, "resourceType") != "Patient" or not ID.fullmatch(
            fhir_id := get_text(patient, "id")
        ):
            raise FetchError("The EHR's response is not a Patient with a valid id.")
        server = await self._get_server()
        resolver = PrefetchResolver(fhir_id, {"patient": patient}, self.queries, server, imported_references)
        return await resolver.resolve_resources(TIMEOUT_SECONDS)

    async def _get_server(self) -> FhirServer:
        token = await self._session.fetch_token() if self._session else None
        return FhirServer(self._client, self.ehr.fhir_servers[0], token)
