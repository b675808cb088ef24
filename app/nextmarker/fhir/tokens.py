"""Verification of the JWT with which an EHR signs a CDS Hooks request."""

import time
from dataclasses import dataclass

from nextmarker.errors import UnauthenticatedError
from nextmarker.fhir.settings import EhrSettings, read_keys
from nextmarker.json_elements import get_text
from nextmarker.oauth.http_client import AllowListedClient
from nextmarker.oauth.jwt_verification import decode_unverified_jwt, verify_jwt
from nextmarker.oauth.metadata_cache import MetadataCache

CALL_ALGORITHMS = ("ES384", "RS384")
MAX_TOKEN_LIFETIME_SECONDS = 24 * 3600


@dataclass(frozen=True)
class SignedCall:
    source: str
    token_id: str
    expires_at: int


class TokenVerifier:
    def __init__(self, settings: EhrSettings, client: AllowListedClient) -> None:
        self.settings = settings
        self.client = client
        self.metadata_cache = MetadataCache(client, settings.fetch_seconds)
        self.file_keys_by_source = {
            source: read_keys(ehr.jwks_file) for source, ehr in settings.sources.items() if ehr.jwks_file
        }
        self.source_by_issuer = {(ehr.issuer, ehr.tenant): name for name, ehr in settings.sources.items()}

    async def verify_call(self, token: str, url: str) -> SignedCall:
        """Check everything except reuse of `jti`, which requires the database."""
        header, claims = decode_unverified_jwt(token)
        issuer = get_text(claims, "iss")
        source = self.source_by_issuer.get((issuer, get_text(claims, "tenant"))) or self.source_by_issuer.get(
            (issuer, None)
        )
        if source is None:
            raise UnauthenticatedError("The token's issuer, or its tenant, is not in the config.")
        ehr = self.settings.sources[source]
        if header.get("jku", ehr.jwks_url) != ehr.jwks_url:
            raise UnauthenticatedError("The token's jku is not this issuer's jwks_url in the config.")
        keys = self.file_keys_by_source.get(source) or await self.metadata_cache.fetch_keys(
            str(ehr.jwks_url), get_text(header, "kid")
        )
        # Epic is configured with one `aud` for a service, and sends its feedback to a path below that.
        claims = verify_jwt(token, keys, CALL_ALGORITHMS, issuer, url, url.removesuffix("/feedback"))
        if not get_text(claims, "jti"):
            raise UnauthenticatedError("The token has no jti.")
        if int(claims["exp"]) > time.time() + MAX_TOKEN_LIFETIME_SECONDS:
            raise UnauthenticatedError("The token must expire within a day.")
        return SignedCall(source, claims["jti"], int(claims["exp"]))
