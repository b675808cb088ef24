import asyncio
import time

import pytest
from pydantic import ValidationError

from nextmarker.errors import UnauthenticatedError, UnavailableError
from nextmarker.oauth.identity_provider import Grant, IdentityProvider
from nextmarker.oauth.settings import OidcSettings
from nextmarker.service.auth.claims import UnmappedUserError, build_principal
from tests.support.ehr import FakeEhr
from tests.support.samples import ROOT

ROLES = {"doctor": "clinician", "it": "admin", "compliance": "auditor"}
SOURCES = {"source_claim": "org.sites", "sources": {"n": "north", "n2": "north", "s": "south"}}


def build_settings(**fields):
    return OidcSettings(**{"issuer": "https://id.example", "client_id": "app", "roles": ROLES} | fields)


@pytest.mark.parametrize(
    ("role_claim", "claims", "expected_role"),
    [
        ("roles", {"roles": "doctor"}, "clinician"),
        ("roles", {"roles": ["compliance", {}, "doctor"]}, "clinician"),
        ("roles", {"roles": ["doctor", "it"]}, "admin"),
        ("realm_access.roles", {"realm_access": {"roles": ["compliance"]}}, "auditor"),
        ("https://id.example/roles", {"https://id.example/roles": ["doctor"]}, "clinician"),
    ],
)
def test_role_comes_from_the_configured_claim(role_claim, claims, expected_role):
    assert build_principal({"sub": "1"} | claims, build_settings(role_claim=role_claim)).role == expected_role


@pytest.mark.parametrize("roles", [None, [], "admin", "Doctor", "not a doctor", {"doctor": True}])
def test_unmapped_role_gives_no_access(roles):
    with pytest.raises(UnmappedUserError, match="no role"):
        build_principal({"sub": "1", "roles": roles}, build_settings())


def test_source_claim_must_map_to_exactly_one_source():
    def get_source(sites):
        claims = {"sub": "1", "roles": "doctor", "org": {"sites": sites}}
        return build_principal(claims, build_settings(**SOURCES)).source

    assert [get_source("s"), get_source(["n", "n2", "other"])] == ["south", "north"]
    for sites in (None, "local", ["n", "s"]):
        with pytest.raises(UnmappedUserError, match="one clinic"):
            get_source(sites)


@pytest.mark.parametrize(
    ("claims", "expected_name"),
    [({}, "7"), ({"email": "a@example.org"}, "a@example.org (7)"), ({"name": "Dr\x00 A\nB"}, "Dr A B (7)")],
)
def test_actor_has_the_name_and_the_subject(claims, expected_name):
    assert build_principal({"sub": "7", "roles": "doctor"} | claims, build_settings()).name == expected_name


@pytest.mark.parametrize(
    "fields",
    [
        {"roles": {}},
        {"roles": {"doctor": "owner"}},
        {"issuer": "http://id.example"},
        {"source_claim": "site"},
        {"sources": {"n": "north"}},
        SOURCES | {"source": "north"},
    ],
)
def test_unsafe_or_ambiguous_settings_are_rejected(fields):
    with pytest.raises(ValidationError):
        build_settings(**fields)


def test_every_setting_is_documented():
    manual = (ROOT / "docs/how-to/single-sign-on.md").read_text()
    assert [name for name in OidcSettings.model_fields if f"`{name}`" not in manual] == []


def verify_access_token(server, discovered_issuer, **claims):
    metadata = {"issuer": discovered_issuer, "jwks_uri": f"{server.url}/keys"}
    server.overrides["/.well-known/openid-configuration"] = lambda *_: (200, metadata, {})
    provider = IdentityProvider(build_settings(issuer=server.url, audience="app"), "unused")
    return asyncio.run(provider.verify_access_token(server.sign_token("app", **claims)))


def test_id_token_is_no_access_token_where_the_audience_is_the_client_id():
    with FakeEhr() as server:
        assert verify_access_token(server, server.url)["exp"] > time.time()
        with pytest.raises(UnauthenticatedError, match="ID token"):
            verify_access_token(server, server.url, nonce="n")


def test_issuer_mismatch_in_discovery_names_the_setting():
    with FakeEhr() as server, pytest.raises(UnavailableError, match=r"`issuer` in the config's \[oidc\]"):
        verify_access_token(server, f"{server.url}/")


@pytest.mark.parametrize(
    ("user_info", "expected_role", "expected_grant_token"),
    [({"roles": ["doctor"]}, "clinician", "rotated"), ({}, "admin", None)],
)
def test_refresh_without_an_id_token_does_not_confirm_the_role_of_the_sign_in(
    user_info, expected_role, expected_grant_token
):
    with FakeEhr() as server:
        endpoints = {"token_endpoint": f"{server.url}/refresh", "userinfo_endpoint": f"{server.url}/user"}
        for path, body in {
            "/.well-known/openid-configuration": {"issuer": server.url, **endpoints},
            "/refresh": {"access_token": "a", "refresh_token": "rotated"},
            "/user": {"sub": "1", **user_info},
        }.items():
            server.overrides[path] = lambda *_, body=body: (200, body, {})
        provider = IdentityProvider(build_settings(issuer=server.url), "unused")
        claims, grant = asyncio.run(provider.refresh_user_claims(Grant("first", {"sub": "1", "roles": "it"})))
    assert build_principal(claims, provider.settings).role == expected_role
    assert (grant and grant.refresh_token) == expected_grant_token
