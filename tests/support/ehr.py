"""A fake EHR on loopback (FHIR server, key set and SMART authorization server), and FHIR test data."""

import base64
import hashlib
import json
import threading
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

LOINC, SNOMED, LOCAL = "http://loinc.org", "http://snomed.info/sct", "urn:nextmarker:marker"
CODES = {
    "mmse": (LOINC, "72106-8"),
    "abeta42": (LOINC, "33203-1"),
    "ravlt": (LOCAL, "ravlt"),
    "spare_ad": (LOCAL, "spare_ad"),
}
ICD_10_CM = "http://hl7.org/fhir/sid/icd-10-cm"
MCI, ALZHEIMERS = (SNOMED, "386805003"), (SNOMED, "26929004")
ACCESS_TOKEN = "fhir-access-token-that-must-stay-secret"
TODAY = datetime.now(UTC).date()


def format_days_ago(days):
    return (TODAY - timedelta(days=days)).isoformat()


def build_concept(*codes):
    return {"coding": [{"system": system, "code": code} for system, code in codes]}


def build_status(code):
    return build_concept(("http://terminology.hl7.org/CodeSystem/condition-status", code))


def build_resource(kind, defaults, changes):
    """A change to None removes the element."""
    resource = {"resourceType": kind, "id": str(uuid.uuid4()), **defaults, **changes}
    return {name: value for name, value in resource.items() if value is not None}


def build_patient(patient_id="p1", **changes):
    name = [{"family": "Example", "given": ["Erin"]}]
    return build_resource(
        "Patient", {"id": patient_id, "name": name, "birthDate": format_days_ago(27_200)}, changes
    )


def build_subject_and_code(patient_id, code):
    return {"subject": {"reference": f"Patient/{patient_id}"}, "code": build_concept(code)}


def build_condition(patient_id="p1", diagnosis=MCI, **changes):
    return build_resource(
        "Condition",
        {**build_subject_and_code(patient_id, diagnosis), "recordedDate": format_days_ago(200)},
        changes,
    )


def build_observation(patient_id="p1", marker="mmse", value=26, days_ago=200, **changes):
    defaults = {
        "status": "final",
        "effectiveDateTime": format_days_ago(days_ago),
        "valueQuantity": {"value": value},
    }
    return build_resource(
        "Observation", build_subject_and_code(patient_id, CODES[marker]) | defaults, changes
    )


def build_bundle(resources, kind="searchset", **fields):
    entries = {"entry": [{"resource": resource} for resource in resources]} if resources else {}
    return {"resourceType": "Bundle", "type": kind, **entries, **fields}


def build_hook_request(patient_id, resources=None, **changes):
    """A `patient-view` request that prefetches `resources`, or nothing."""
    request = {
        "hook": "patient-view",
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": "Practitioner/dr-1", "patientId": patient_id},
    }
    if resources is not None:
        filter_by_type = lambda kind: [resource for resource in resources if resource["resourceType"] == kind]  # noqa: E731
        request["prefetch"] = {
            "patient": filter_by_type("Patient")[0],
            "conditions": build_bundle(filter_by_type("Condition")),
            "observations": build_bundle(filter_by_type("Observation")),
            "orders": build_bundle(filter_by_type("ServiceRequest")),
        }
    return request | changes


@cache
def get_private_key(algorithm, issuer_name):
    if algorithm.startswith("ES"):
        return ec.generate_private_key(ec.SECP384R1())
    return rsa.generate_private_key(65537, 2048)


class FakeEhr:
    """Searches come newest first, two to a page. `requests` has every request that arrived."""

    def __init__(self, name="main", port=0, ssl_context=None):
        self.name = name
        self.resources, self.requests, self.grants = [], [], {}
        self.overrides = {}
        """By path: a function of the normal (status, body, headers) that gives another."""
        self.access_token = ACCESS_TOKEN
        self.client_secret = None
        self.id_claims = {}
        self.http = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.http.ehr = self
        if ssl_context:
            self.http.socket = ssl_context.wrap_socket(self.http.socket, server_side=True)
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.http.server_port}"
        self.fhir = f"{self.url}/fhir"

    def __enter__(self):
        threading.Thread(target=self.http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.http.shutdown()
        self.http.server_close()

    def build_config(self):
        secret = f', client_secret = "{self.client_secret}"' if self.client_secret else ""
        return f"""
            [ehr.sources.{self.name}]
            issuer = "{self.url}"
            jwks_url = "{self.url}/keys"
            fhir_servers = ["{self.fhir}"]
            origins = ["{self.url}"]
            smart = {{ client_id = "nextmarker"{secret} }}
        """

    def sign_token(self, audience, algorithm="ES384", key=None, headers=None, **changes):
        now = int(time.time())
        claims = {"iss": self.url, "aud": audience, "iat": now, "exp": now + 300, "jti": str(uuid.uuid4())}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        if key is None and algorithm != "none":
            key = get_private_key(algorithm[:2], self.name)
        headers = {"kid": algorithm[:2], "jku": f"{self.url}/keys", **(headers or {})}
        return jwt.encode(claims, key and jwt.Key.load(key, algorithm), algorithm, headers)

    def build_fhir_authorization(self):
        """The part of a call that lets the service use this FHIR server."""
        authorization = {"access_token": ACCESS_TOKEN, "token_type": "Bearer", "expires_in": 300}
        return {"fhirServer": self.fhir, "fhirAuthorization": authorization}

    def build_launch_query(self, patient_id, user="Practitioner/dr-1"):
        return {"iss": self.fhir, "launch": f"{patient_id} {user}"}

    def handle_request(self, path, query, headers):
        if path == "/keys":
            kinds = {"ES": jwt.algorithms.ECAlgorithm, "RS": jwt.algorithms.RSAAlgorithm}
            keys = [
                kind.to_jwk(get_private_key(kid, self.name).public_key(), as_dict=True) | {"kid": kid}
                for kid, kind in kinds.items()
            ]
            return 200, {"keys": keys}, {}
        if path == "/fhir/.well-known/smart-configuration":
            paths = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
            return (
                200,
                {"issuer": self.url} | {name: self.url + endpoint for name, endpoint in paths.items()},
                {},
            )
        if path == "/authorize":
            return self._handle_authorization(query)
        if path == "/token":
            return self._issue_token(query, headers)
        if self.access_token and headers.get("Authorization") != f"Bearer {self.access_token}":
            return 401, {"resourceType": "OperationOutcome"}, {}
        return self._read_resources(path, query)

    def _read_resources(self, path, query):
        kind, _, resource_id = path.removeprefix("/fhir/").removesuffix("/_search").partition("/")
        matches = [resource for resource in self.resources if resource["resourceType"] == kind]
        if resource_id:
            resource = next((resource for resource in matches if resource["id"] == resource_id), None)
            return 200 if resource else 404, resource or {"resourceType": "OperationOutcome"}, {}
        if "patient" in query:
            matches = [
                resource
                for resource in matches
                if resource["subject"]["reference"] == f"Patient/{query['patient']}"
            ]
        if "code" in query:
            codes = query["code"].split(",")
            matches = [
                resource
                for resource in matches
                if "{system}|{code}".format(**resource["code"]["coding"][0]) in codes
            ]
        matches.sort(key=lambda resource: resource.get("effectiveDateTime", ""), reverse=True)
        start = int(query.get("_offset", 0))
        page = build_bundle(matches[start : start + 2], total=len(matches))
        if start + 2 < len(matches):
            next_query = urlencode(query | {"_offset": start + 2})
            page["link"] = [{"relation": "next", "url": f"{self.fhir}/{kind}?{next_query}"}]
        return 200, page, {}

    def _handle_authorization(self, query):
        expected = {"response_type": "code", "aud": self.fhir, "code_challenge_method": "S256"}
        if not expected.items() <= query.items() or not {"launch", "openid"} <= set(query["scope"].split()):
            return 400, {"error": "invalid_request"}, {}
        self.grants[code := str(uuid.uuid4())] = query
        callback_query = urlencode({"code": code, "state": query["state"]})
        return 302, {}, {"Location": f"{query['redirect_uri']}?{callback_query}"}

    def _issue_token(self, form, headers):
        grant = self.grants.pop(form["code"], None)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        basic = "Basic " + base64.b64encode(f"nextmarker:{self.client_secret}".encode()).decode()
        if not (
            grant
            and grant["code_challenge"] == challenge.decode().rstrip("=")
            and grant["redirect_uri"] == form["redirect_uri"]
            and (headers.get("Authorization") == basic if self.client_secret else "client_id" in form)
        ):
            return 400, {"error": "invalid_grant"}, {}
        patient_id, user = grant["launch"].split(" ")
        claims = {"audience": "nextmarker", "algorithm": "RS256", "nonce": grant["nonce"], "sub": "1"}
        identity = self.sign_token(**(claims | {"fhirUser": f"{self.fhir}/{user}"} | self.id_claims))
        return 200, {"access_token": ACCESS_TOKEN, "patient": patient_id, "id_token": identity}, {}


class Handler(BaseHTTPRequestHandler):
    def send_fake_response(self):
        ehr, url = self.server.ehr, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        ehr.requests.append((self.path, self.headers))
        response = ehr.handle_request(url.path, dict(parse_qsl(url.query) + parse_qsl(form)), self.headers)
        code, document, headers = ehr.overrides.get(url.path, lambda *unchanged: unchanged)(*response)
        body = json.dumps(document).encode()
        self.send_response(code)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):  # The client timed out.
            self.wfile.write(body)

    do_GET = do_POST = send_fake_response

    def log_message(self, *_):
        pass
