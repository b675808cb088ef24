"""The part of SMART App Launch 2 that identifies the practitioner and the patient in context."""

import re
from dataclasses import dataclass

from nextmarker.errors import ForbiddenError
from nextmarker.fhir.elements import ID, get_display_name
from nextmarker.fhir.prefetch import FhirServer
from nextmarker.json_elements import get_text
from nextmarker.oauth.authorization_code import AuthorizationCodeFlow, AuthorizationServer
from nextmarker.oauth.http_client import FetchError
from nextmarker.oauth.jwt_verification import decode_unverified_jwt
from nextmarker.oauth.metadata_cache import MetadataCache
from nextmarker.oauth.settings import ClientRegistration

SCOPE = "launch openid fhirUser"
PRACTITIONER_REFERENCE = re.compile(rf"(?:^|/)(Practitioner(?:Role)?/{ID.pattern})(?:/_history/[^/]+)?$")


@dataclass(frozen=True)
class LaunchResult:
    user: str
    patient_id: str


def parse_practitioner_reference(user: str) -> str | None:
    """Return `Practitioner/id` or `PractitionerRole/id`, or None if `user` has another resource type."""
    match = PRACTITIONER_REFERENCE.search(user)
    return match[1] if match else None


async def discover_authorization_server(
    fhir_url: str, registration: ClientRegistration, metadata_cache: MetadataCache
) -> AuthorizationServer:
    metadata = await metadata_cache.client.fetch_json(
        f"{fhir_url}/.well-known/smart-configuration", [fhir_url]
    )
    return AuthorizationServer(fhir_url, metadata, registration, metadata_cache)


def build_launch_url(flow: AuthorizationCodeFlow, launch: str) -> str:
    return flow.build_authorization_url(SCOPE, launch=launch, aud=flow.server.base_url)


async def complete_launch(flow: AuthorizationCodeFlow, code: str) -> LaunchResult:
    server, client = flow.server, flow.server.metadata_cache.client
    token_response = await flow.exchange_code(code)
    _, unverified_claims = decode_unverified_jwt(get_text(token_response, "id_token"))
    # Oracle Health publishes no `issuer`. The token's `iss` is accepted if it is on a configured server.
    issuer = get_text(server.metadata, "issuer") or client.require_allowed(
        get_text(unverified_claims, "iss"), server.allowed_servers
    )
    claims = await flow.verify_id_token(token_response, issuer)
    user = parse_practitioner_reference(get_text(claims, "fhirUser"))
    if user is None:
        raise ForbiddenError("nextmarker opens for practitioners only.")
    patient_id = get_text(token_response, "patient")
    if not ID.fullmatch(patient_id):
        raise ForbiddenError("The EHR named no patient. Launch nextmarker from a patient's chart.")
    fhir_server = FhirServer(client, server.base_url, get_text(token_response, "access_token"))
    name = await _fetch_practitioner_name(fhir_server, user)
    return LaunchResult(f"{name} ({user})" if name else user, patient_id)


async def _fetch_practitioner_name(server: FhirServer, reference: str) -> str | None:
    """The only use of the access token. Returns None if the server denies the read."""
    try:
        resource = await server.fetch_resource(reference)
    except FetchError:
        return None
    return get_display_name(resource) or get_display_name(
        {"name": {"text": get_text(resource, "practitioner", "display")}}
    )
