import asyncio
import base64
import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from nextmarker.errors import UnauthenticatedError, UnavailableError
from nextmarker.fhir import tokens
from nextmarker.fhir.settings import EhrSettings
from nextmarker.oauth import metadata_cache
from nextmarker.oauth.http_client import AllowListedClient
from tests.support.ehr import get_private_key
from tests.system.ehr.hook_client import SERVICE

AUDIENCE = "https://cds.example/cds-services"


def request_discovery(server, token, **headers):
    return server.anonymous.get("/cds-services", headers={"Authorization": f"Bearer {token}", **headers})


@pytest.mark.parametrize("algorithm", ["ES384", "RS384"])
def test_a_token_works_once(server, ehr, algorithm):
    token = ehr.sign_token([f"{server.url}/cds-services"], algorithm, iat=int(time.time()) + 20)
    assert request_discovery(server, token).status_code == 200
    assert "used before" in request_discovery(server, token).json()["detail"]


@pytest.mark.parametrize(
    ("build_changes", "cause"),
    [
        (lambda other_ehr: {"exp": int(time.time()) - 1}, "expired"),
        (lambda other_ehr: {"exp": int(time.time()) - 3600}, "expired"),
        (lambda other_ehr: {"exp": int(time.time()) + 10**6}, "within a day"),
        (lambda other_ehr: {"exp": None}, "exp"),
        (lambda other_ehr: {"exp": 10**400}, "exp"),
        (lambda other_ehr: {"iat": int(time.time()) + 3600}, "not yet valid"),
        (lambda other_ehr: {"jti": None}, "jti"),
        (lambda other_ehr: {"aud": "https://elsewhere.example/cds-services"}, "aud must be"),
        (lambda other_ehr: {"aud": None}, "aud"),
        (lambda other_ehr: {"algorithm": "none"}, "ES384 or RS384"),
        (
            lambda other_ehr: {"algorithm": "HS384", "key": "k" * 48, "headers": {"kid": "RS"}},
            "ES384 or RS384",
        ),
        (lambda other_ehr: {"algorithm": "RS256"}, "ES384 or RS384"),
        (lambda other_ehr: {"key": get_private_key("ES", "other")}, "not signed by"),
        (lambda other_ehr: {"headers": {"kid": "RS"}}, "not signed by"),
        (lambda other_ehr: {"iss": None}, "issuer"),
        (lambda other_ehr: {"iss": other_ehr.url}, "issuer"),
        (
            lambda other_ehr: {
                "key": get_private_key("ES", other_ehr.name),
                "headers": {"jku": f"{other_ehr.url}/keys"},
            },
            "jku",
        ),
    ],
)
def test_an_invalid_token_is_rejected(server, ehr, untrusted_ehr, build_changes, cause):
    response = request_discovery(
        server, ehr.sign_token(f"{server.url}/cds-services", **build_changes(untrusted_ehr))
    )
    assert (response.status_code, cause in response.json()["detail"]) == (401, True), response.text


def test_a_token_is_for_one_address_whatever_the_host_header_says(server, ehr):
    assert request_discovery(server, ehr.sign_token(server.url + SERVICE)).status_code == 401
    token = ehr.sign_token("http://elsewhere.example/cds-services")
    assert request_discovery(server, token, Host="elsewhere.example").status_code == 401


@pytest.mark.parametrize("header", [b"[" * 3000, b"[]", b'{"alg": "ES384", "kid": {}}', b'{"alg": []}'])
def test_a_malformed_token_is_rejected(server, ehr, header):
    payload_and_signature = ehr.sign_token(f"{server.url}/cds-services").partition(".")[2]
    assert (
        request_discovery(
            server, f"{base64.urlsafe_b64encode(header).decode().rstrip('=')}.{payload_and_signature}"
        ).status_code
        == 401
    )


def test_a_token_is_valid_for_ehr_routes_only(server, ehr):
    signed = {"Authorization": f"Bearer {ehr.sign_token(f'{server.url}/v1/patients')}"}
    assert server.anonymous.get("/v1/patients", headers=signed).status_code == 401


@pytest.mark.parametrize("path", ["/cds-services", SERVICE, f"{SERVICE}/feedback", "/fhir/$prognosis"])
def test_every_endpoint_rejects_unauthenticated_requests_and_auditors_with_cors_headers(server, ehr, path):
    method = "GET" if path == "/cds-services" else "POST"
    for client, headers, status in [
        (server.anonymous, {}, 401),
        (server.anonymous, {"Authorization": "Bearer a.b.c"}, 401),
        (server.create_client("auditor"), {}, 403),
    ]:
        response = client.request(method, path, headers={"Origin": ehr.url, **headers})
        assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (status, ehr.url)
    preflight_headers = {
        "Access-Control-Request-Method": method,
        "Access-Control-Request-Headers": "authorization",
    }
    assert server.anonymous.options(path, headers={"Origin": ehr.url, **preflight_headers}).status_code == 200
    foreign_response = server.anonymous.options(
        path, headers={"Origin": "https://elsewhere.example", **preflight_headers}
    )
    assert "Access-Control-Allow-Origin" not in foreign_response.headers


def test_keys_are_cached_rotated_and_survive_a_short_outage(ehr, monkeypatch):
    settings = EhrSettings(sources={"main": {"issuer": ehr.url, "jwks_url": f"{ehr.url}/keys"}})
    verifier = tokens.TokenVerifier(settings, AllowListedClient())

    def verify_token(**changes):
        return verifier.verify_call(ehr.sign_token(AUDIENCE, **changes), AUDIENCE)

    async def run_scenario():
        ehr.overrides["/keys"] = lambda code, body, headers: (code, {"keys": body["keys"][:1]}, headers)
        await asyncio.gather(verify_token(), verify_token(), verify_token())
        ehr.overrides.clear()
        with pytest.raises(UnauthenticatedError):
            await verify_token(algorithm="RS384")
        assert len(ehr.requests) == 1
        monkeypatch.setattr(metadata_cache, "RETRY_SECONDS", 0)
        await verify_token(algorithm="RS384")
        ehr.overrides["/keys"] = lambda *_: (500, {}, {})
        monkeypatch.setattr(metadata_cache, "TTL_SECONDS", 0)
        await verify_token()
        monkeypatch.setattr(metadata_cache, "MAX_STALE_SECONDS", 0)
        with pytest.raises(UnavailableError):
            await verify_token()

    asyncio.run(run_scenario())


@pytest.mark.filterwarnings("ignore:The RSA key is 1024 bits")
@pytest.mark.parametrize(("bits", "is_private"), [(1024, False), (2048, True)])
def test_a_short_or_private_key_verifies_nothing(ehr, bits, is_private):
    key = rsa.generate_private_key(65537, bits)
    published = RSAAlgorithm.to_jwk(key if is_private else key.public_key(), as_dict=True) | {"kid": "RS"}
    with pytest.raises(UnauthenticatedError, match="2048 bits"):
        tokens.verify_jwt(ehr.sign_token(AUDIENCE, "RS384", key), [published], ("RS384",), ehr.url, AUDIENCE)


def test_tenants_of_one_issuer_with_keys_in_a_file(ehr, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps(ehr.handle_request("/keys", {}, {})[1]))
    shared = {"issuer": ehr.url, "jwks_url": f"{ehr.url}/keys", "jwks_file": tmp_path / "keys.json"}
    verifier = tokens.TokenVerifier(
        EhrSettings(sources={name: shared | {"tenant": name} for name in "ab"}), AllowListedClient()
    )
    assert asyncio.run(verifier.verify_call(ehr.sign_token(AUDIENCE, tenant="b"), AUDIENCE)).source == "b"
    for tenant in ("c", None):
        with pytest.raises(UnauthenticatedError, match="tenant"):
            asyncio.run(verifier.verify_call(ehr.sign_token(AUDIENCE, tenant=tenant), AUDIENCE))
    assert ehr.requests == []
