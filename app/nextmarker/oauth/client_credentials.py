"""The client credentials grant with a signed client assertion (RFC 7523), for a job without a user."""

import asyncio
import math
import time
import uuid

lazy import jwt
lazy from authlib.oauth2.rfc6749.parameters import prepare_token_request
lazy from cryptography.hazmat.primitives.asymmetric import ec, rsa
lazy from cryptography.hazmat.primitives.serialization import load_pem_private_key

from nextmarker.errors import InputError
from nextmarker.json_elements import get_text
from nextmarker.oauth.authorization_code import FORM_HEADERS, AuthorizationServer
from nextmarker.oauth.http_client import FetchError
from nextmarker.oauth.settings import BackendRegistration

ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
# SMART Backend Services allows five minutes. The rest is for clock skew.
ASSERTION_LIFETIME_SECONDS = 240
DEFAULT_TOKEN_LIFETIME_SECONDS = 300


class ClientCredentialsSession:
    def __init__(self, server: AuthorizationServer, registration: BackendRegistration, scope: str) -> None:
        self.server, self.registration, self.scope = server, registration, scope
        try:
            key = load_pem_private_key(registration.private_key_file.read_bytes(), None)
        except ValueError, TypeError:
            key = None
        if not (
            isinstance(key, rsa.RSAPrivateKey)
            or (isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp384r1")
        ):
            raise InputError("`private_key_file` must hold an unencrypted RSA or P-384 key in PEM format.")
        self._algorithm = "RS384" if isinstance(key, rsa.RSAPrivateKey) else "ES384"
        self._key = jwt.Key.load(key, self._algorithm)
        self._token, self._renew_at, self._lock = "", -math.inf, asyncio.Lock()

    async def fetch_token(self) -> str:
        """Cached for half its lifetime, so that it outlasts the requests that follow."""
        async with self._lock:
            if time.monotonic() >= self._renew_at:
                await self._renew_token()
            return self._token

    async def _renew_token(self) -> None:
        url, client_id, now = (
            self.server.get_endpoint("token_endpoint"),
            self.registration.client_id,
            int(time.time()),
        )
        claims = {
            "iss": client_id,
            "sub": client_id,
            "aud": url,
            "iat": now,
            "exp": now + ASSERTION_LIFETIME_SECONDS,
            "jti": str(uuid.uuid4()),
        }
        body = prepare_token_request(
            "client_credentials",
            scope=self.scope,
            client_assertion_type=ASSERTION_TYPE,
            client_assertion=jwt.encode(
                claims, self._key, self._algorithm, {"kid": self.registration.key_id}
            ),
        )
        client = self.server.metadata_cache.client
        try:
            response = await client.fetch_json(url, self.server.allowed_servers, FORM_HEADERS, body)
        except FetchError as error:
            raise FetchError(
                f"No access token for `client_id` {client_id} and the scopes {self.scope}. {error}"
            ) from None
        if not get_text(response, "access_token"):
            raise FetchError(f"The {client.peer_name}'s token response has no access_token.")
        lifetime = response.get("expires_in")
        self._token = get_text(response, "access_token")
        self._renew_at = (
            time.monotonic() + (lifetime if isinstance(lifetime, int) else DEFAULT_TOKEN_LIFETIME_SECONDS) / 2
        )
