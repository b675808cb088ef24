"""An EHR whose certificate comes from a private certificate authority."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from nextmarker.fhir.settings import EhrSettings
from tests.support.ehr import FakeEhr, build_hook_request
from tests.support.server import Server
from tests.system.ehr.hook_client import SERVICE, HookClient, extract_card

PEM = serialization.Encoding.PEM


def issue_certificate(name, key, ca_key, *extensions):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=Hospital CA"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM)


@pytest.fixture
def tls_ehr(tmp_path):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_certificate = issue_certificate(
        "Hospital CA",
        ca_key,
        ca_key,
        x509.BasicConstraints(ca=True, path_length=None),
        x509.KeyUsage(
            *[False] * 5, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False
        ),
        x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key()),
    )
    certificate = issue_certificate(
        "EHR",
        key,
        ca_key,
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    )
    (tmp_path / "ca.pem").write_bytes(ca_certificate)
    key_bytes = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "ehr.pem").write_bytes(certificate + key_bytes)
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(tmp_path / "ehr.pem")
    with FakeEhr(ssl_context=ssl_context) as ehr:
        yield ehr


def test_untrusted_certificate_error_names_cause_and_setting(tmp_path, tls_ehr):
    call = build_hook_request("p1", **tls_ehr.build_fhir_authorization())
    with Server(tmp_path, config=tls_ehr.build_config()) as server:
        server.anonymous = server.create_client(None)
        key_set_failure = HookClient(server, tls_ehr, "p1").post_signed(SERVICE, call)
        search_failure = server.create_client(source="main").post(SERVICE, json=call)
    assert (key_set_failure.status_code, search_failure.status_code) == (503, 412)
    for message in (key_set_failure.text, search_failure.text, server.log):
        assert "unable to get local issuer certificate" in message
        assert "ca_file" in message
    assert tls_ehr.requests == []


def test_ca_file_is_trusted(tmp_path, tls_ehr):
    with Server(tmp_path, config=f'[ehr]\nca_file = "{tmp_path}/ca.pem"\n{tls_ehr.build_config()}') as server:
        server.anonymous = server.create_client(None)
        hook_client = HookClient(server, tls_ehr, "p1")
        tls_ehr.resources = hook_client.person
        assert extract_card(
            hook_client.post_signed(SERVICE, build_hook_request("p1", **tls_ehr.build_fhir_authorization()))
        )


@pytest.mark.parametrize("path", [__file__, "absent.pem"])
def test_invalid_ca_file_is_rejected(path):
    with pytest.raises(ValidationError, match="PEM"):
        EhrSettings(ca_file=path)
