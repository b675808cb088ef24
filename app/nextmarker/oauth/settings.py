"""Config types for the servers that nextmarker calls."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from nextmarker.clinical.common.values import FrozenModel, ShortText

LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


def validate_secure_url(url: str) -> str:
    """These URLs carry tokens and public keys, so plain HTTP is allowed on loopback only."""
    parts = urlsplit(url)
    is_secure = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK_HOSTS)
    if not is_secure or not parts.hostname or parts.username is not None or parts.port == 0:
        raise ValueError("must be an https URL (or http on localhost) with no user name")
    return url


def _validate_ca_file(path: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise ValueError("must be a readable file of CA certificates in PEM format") from None
    return path


SecureUrl = Annotated[str, AfterValidator(validate_secure_url)]
BaseUrl = Annotated[SecureUrl, AfterValidator(lambda url: url.rstrip("/"))]
Scope = Annotated[str, Field(pattern=r"^[!#-~]+$")]
CaFile = Annotated[Path, AfterValidator(_validate_ca_file)]


class ClientRegistration(FrozenModel):
    """nextmarker's registration with an authorization server."""

    client_id: ShortText
    client_secret: SecretStr | None = None
    """For a confidential client."""
    servers: tuple[BaseUrl, ...] = ()
    """Base URLs of the authorization server's endpoints that are on another origin than its metadata."""


class BackendRegistration(ClientRegistration):
    """A client that authenticates with a private key."""

    client_secret: None = None
    private_key_file: Path
    """Read only by the job that needs it, so that servers can share the config without the key."""
    key_id: ShortText
    scopes: tuple[Scope, ...] = ()


class OidcSettings(ClientRegistration):
    """The `[oidc]` table of the config. docs/how-to/single-sign-on.md describes each setting."""

    issuer: SecureUrl
    label: ShortText = "your hospital account"
    scopes: tuple[Scope, ...] = ("profile", "email", "offline_access")
    audience: ShortText | None = None
    ca_file: CaFile | None = None
    name_claim: ShortText | None = None
    role_claim: ShortText = "roles"
    roles: Annotated[dict[ShortText, Literal["clinician", "auditor", "admin"]], Field(min_length=1)]
    source: ShortText = "local"
    source_claim: ShortText | None = None
    sources: dict[ShortText, ShortText] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if (self.source_claim is None) == bool(self.sources):
            raise ValueError("source_claim and sources must be set together")
        if self.source_claim and "source" in self.model_fields_set:
            raise ValueError("set either source or source_claim, not both")
        return self
