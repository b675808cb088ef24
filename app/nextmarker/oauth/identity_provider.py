"""The site's OpenID Connect provider: discovery, the claims of a sign-in, and its access tokens."""

from dataclasses import dataclass, field
from typing import Any

from nextmarker.errors import UnauthenticatedError, UnavailableError
from nextmarker.json_elements import get_element, get_list, get_text
from nextmarker.oauth.authorization_code import AuthorizationCodeFlow, AuthorizationServer
from nextmarker.oauth.http_client import AllowListedClient
from nextmarker.oauth.jwt_verification import decode_unverified_jwt
from nextmarker.oauth.metadata_cache import MetadataCache
from nextmarker.oauth.settings import OidcSettings

PEER_NAME = "identity provider"
FETCH_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Grant:
    """What a later refresh needs. `id_claims` apply if its response has no ID token."""

    refresh_token: str = field(repr=False)
    id_claims: dict[str, Any]


def get_claim_values(claims: dict[str, Any], name: str) -> list[str]:
    """`name` is a claim's name, which may be a URL with dots, or else a dotted path into nested claims."""
    path = [name] if name in claims else name.split(".")
    return [value for value in get_list(claims, *path) if isinstance(value, str)]


def _has_claims(claims: dict[str, Any], *names: str | None) -> bool:
    return all(get_claim_values(claims, name) for name in names if name)


class IdentityProvider:
    def __init__(self, settings: OidcSettings, default_audience: str) -> None:
        self.settings, self.audience = settings, settings.audience or default_audience
        self._client = AllowListedClient(settings.ca_file, PEER_NAME, "oidc")
        self._cache = MetadataCache(self._client, FETCH_TIMEOUT_SECONDS)

    async def discover_server(self) -> AuthorizationServer:
        issuer = self.settings.issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        metadata = await self._cache.fetch_document(url, "discovery document")
        if get_element(metadata, "issuer") != issuer:
            raise UnavailableError(
                f"`issuer` in the config's [oidc] is {issuer!r}, but the {PEER_NAME}'s discovery document "
                f"has {get_text(metadata, 'issuer')[:200]!r}. They must be identical."
            )
        return AuthorizationServer(issuer, metadata, self.settings, self._cache)

    def build_scope(self, server: AuthorizationServer) -> str:
        """Without `offline_access` unless `server` lists it, since some providers reject an unknown scope."""
        scopes = dict.fromkeys(("openid", *self.settings.scopes))
        if "offline_access" not in get_list(server.metadata, "scopes_supported"):
            scopes.pop("offline_access", None)
        return " ".join(scopes)

    async def fetch_user_claims(
        self, flow: AuthorizationCodeFlow, code: str
    ) -> tuple[dict[str, Any], Grant | None]:
        """The grant is None if the provider issued no refresh token."""
        token_response = await flow.exchange_code(code)
        id_claims = await flow.verify_id_token(token_response, self.settings.issuer)
        refresh_token = get_text(token_response, "refresh_token")
        claims = await self._add_user_info(flow.server, token_response, id_claims)
        return claims, Grant(refresh_token, id_claims) if refresh_token else None

    async def refresh_user_claims(self, grant: Grant) -> tuple[dict[str, Any], Grant | None]:
        """OpenID Connect Core, section 12. The response may omit both the ID token and the refresh token.

        The grant is None if the provider did not send the role or the source again.
        """
        server, settings = await self.discover_server(), self.settings
        token_response = await server.request_tokens("refresh_token", refresh_token=grant.refresh_token)
        refresh_token = get_text(token_response, "refresh_token") or grant.refresh_token
        if get_text(token_response, "id_token"):
            id_claims = await server.verify_id_token(token_response, settings.issuer, None)
            if id_claims["sub"] != grant.id_claims["sub"]:
                raise UnauthenticatedError("The refreshed ID token's sub differs from that of the sign-in.")
            claims = await self._add_user_info(server, token_response, id_claims)
            return claims, Grant(refresh_token, id_claims)
        user_info = await self._fetch_user_info(server, token_response, grant.id_claims["sub"])
        is_confirmed = _has_claims(user_info, settings.role_claim, settings.source_claim)
        return grant.id_claims | user_info, Grant(refresh_token, grant.id_claims) if is_confirmed else None

    async def _add_user_info(
        self, server: AuthorizationServer, token_response: dict[str, Any], claims: dict[str, Any]
    ) -> dict[str, Any]:
        """Many providers send roles and names from the UserInfo endpoint only."""
        settings = self.settings
        if _has_claims(claims, settings.role_claim, settings.source_claim, settings.name_claim):
            return claims
        return await self._fetch_user_info(server, token_response, claims["sub"]) | claims

    async def _fetch_user_info(
        self, server: AuthorizationServer, token_response: dict[str, Any], subject: str
    ) -> dict[str, Any]:
        if not get_text(server.metadata, "userinfo_endpoint"):
            return {}
        headers = {"Authorization": f"Bearer {get_text(token_response, 'access_token')}"}
        url = server.get_endpoint("userinfo_endpoint")
        user_info = await self._client.fetch_json(url, server.allowed_servers, headers)
        if user_info.get("sub") != subject:
            raise UnauthenticatedError("The UserInfo response's sub differs from the ID token's.")
        return user_info

    def is_issuer_of(self, token: str) -> bool:
        """By the unverified `iss`, so that other tokens cause no request to the provider."""
        try:
            return decode_unverified_jwt(token)[1].get("iss") == self.settings.issuer
        except UnauthenticatedError:
            return False

    async def verify_access_token(self, token: str) -> dict[str, Any]:
        server = await self.discover_server()
        claims = await server.verify_token(token, self.settings.issuer, self.audience)
        # Where `audience` equals `client_id`, only the nonce distinguishes an ID token from an access token.
        if "nonce" in claims and self.settings.client_id in get_list(claims, "aud"):
            raise UnauthenticatedError("The token is an ID token. Send an access token.")
        return claims
