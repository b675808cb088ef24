"""The OpenID Connect authorization code flow with PKCE.

Authlib builds the requests and validates the ID token's claims. The requests are sent by the allow-listed
client, and the signature is checked by `verify_jwt`, like that of every other token.
"""

import secrets
from dataclasses import dataclass, field
from typing import Any

lazy from authlib.oauth2 import ClientAuth
lazy from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
lazy from authlib.oauth2.rfc7636 import create_s256_code_challenge
lazy from authlib.oidc.core import CodeIDToken
lazy from joserfc.errors import JoseError

from nextmarker.errors import UnauthenticatedError
from nextmarker.json_elements import get_text
from nextmarker.oauth.http_client import FetchError
from nextmarker.oauth.jwt_verification import CLOCK_SKEW_SECONDS, decode_unverified_jwt, verify_jwt
from nextmarker.oauth.metadata_cache import MetadataCache
from nextmarker.oauth.settings import ClientRegistration

SIGNATURE_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "ES256", "ES384")
FORM_HEADERS = frozendict({"Content-Type": "application/x-www-form-urlencoded"})


def generate_code_verifier() -> str:
    return secrets.token_urlsafe(48)


@dataclass(frozen=True)
class AuthorizationServer:
    """`metadata` is its discovery document. `base_url` is the configured URL from which that was fetched."""

    base_url: str
    metadata: dict[str, Any]
    registration: ClientRegistration
    metadata_cache: MetadataCache

    @property
    def allowed_servers(self) -> tuple[str, ...]:
        return self.base_url, *self.registration.servers

    def get_endpoint(self, name: str) -> str:
        """Older servers publish URLs that are relative to `base_url`."""
        client = self.metadata_cache.client
        if not (url := get_text(self.metadata, name)):
            raise FetchError(f"The {client.peer_name}'s discovery document has no {name}.")
        return client.require_allowed(client.resolve_url(url, self.base_url), self.allowed_servers)

    async def verify_token(self, token: str, issuer: str, audience: str) -> dict[str, Any]:
        header, _ = decode_unverified_jwt(token)
        keys = await self.metadata_cache.fetch_keys(self.get_endpoint("jwks_uri"), get_text(header, "kid"))
        return verify_jwt(token, keys, SIGNATURE_ALGORITHMS, issuer, audience)

    async def request_tokens(self, grant_type: str, **parameters: str) -> dict[str, Any]:
        registration = self.registration
        secret = registration.client_secret.get_secret_value() if registration.client_secret else None
        client_auth = ClientAuth(registration.client_id, secret, "client_secret_basic" if secret else "none")
        url, headers, body = client_auth.prepare(
            "POST",
            self.get_endpoint("token_endpoint"),
            dict(FORM_HEADERS),
            prepare_token_request(grant_type, **parameters),
        )
        return await self.metadata_cache.client.fetch_json(url, self.allowed_servers, headers, body)

    async def verify_id_token(
        self, token_response: dict[str, Any], issuer: str, nonce: str | None
    ) -> dict[str, Any]:
        """`nonce` is None for the response to a refresh token."""
        token, client_id = get_text(token_response, "id_token"), self.registration.client_id
        claims = await self.verify_token(token, issuer, client_id)
        access_token = get_text(token_response, "access_token")
        parameters = {"client_id": client_id, "nonce": nonce, "access_token": access_token}
        header, _ = decode_unverified_jwt(token)
        try:
            CodeIDToken(claims, header, params=parameters).validate(leeway=CLOCK_SKEW_SECONDS)
        except JoseError as error:
            raise UnauthenticatedError(f"The ID token was rejected: {error.description}.") from None
        return claims


@dataclass(frozen=True)
class AuthorizationCodeFlow:
    """The browser stores `code_verifier` in a cookie. `state` and `nonce` are derived from it, which binds
    them to that browser and lets any replica complete the flow."""

    server: AuthorizationServer
    redirect_uri: str
    code_verifier: str = field(default_factory=generate_code_verifier, repr=False)

    @property
    def state(self) -> str:
        return create_s256_code_challenge(f"state {self.server.base_url} {self.code_verifier}")

    @property
    def nonce(self) -> str:
        return create_s256_code_challenge(f"nonce {self.code_verifier}")

    def build_authorization_url(self, scope: str, **parameters: str) -> str:
        return prepare_grant_uri(
            self.server.get_endpoint("authorization_endpoint"),
            self.server.registration.client_id,
            "code",
            self.redirect_uri,
            scope,
            self.state,
            nonce=self.nonce,
            code_challenge=create_s256_code_challenge(self.code_verifier),
            code_challenge_method="S256",
            **parameters,
        )

    async def exchange_code(self, code: str) -> dict[str, Any]:
        """Return the token response, which has an `id_token`."""
        token_response = await self.server.request_tokens(
            "authorization_code", redirect_uri=self.redirect_uri, code=code, code_verifier=self.code_verifier
        )
        if not get_text(token_response, "id_token"):
            peer_name = self.server.metadata_cache.client.peer_name
            raise UnauthenticatedError(f"The {peer_name} sent no id_token. It must grant `openid`.")
        return token_response

    async def verify_id_token(self, token_response: dict[str, Any], issuer: str) -> dict[str, Any]:
        return await self.server.verify_id_token(token_response, issuer, self.nonce)
