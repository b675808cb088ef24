"""Every route of the application, in the OpenAPI document or not, is closed unless it is listed here."""

import re

from fastapi.routing import iter_route_contexts

from nextmarker.settings import Settings
from nextmarker.web.app import create_app
from nextmarker.web.pages.cookies import derive_csrf_token
from tests.support.server import Server

PUBLIC = re.compile(
    r"/(healthz|readyz|openapi\.json|docs(/oauth2-redirect)?|sign-in(/x)?|smart/(launch|callback)"
    r"|sso/(start|callback)"
    r"|fhir/(metadata|OperationDefinition/prognosis))"
)
FOR_AUDITORS = re.compile(
    r"GET (/metrics|(/v1)?/(audit(/export)?|models(/x(/monitoring|/reassessment)?)?)"
    r"|/v1/assessments/x(/replay)?|/)|POST /sign-out"
)
NOT_FOR_CLINICIANS = re.compile(
    r"\w+ (/metrics|(/v1)?/(audit(/export)?|models/x/monitoring)"
    r"|/v1/(cohort|imports|keys(/x)?|models/x/(activation|rollback|preview|reassessment)))"
    r"|DELETE /v1/patients/x"
)


def test_every_route_rejects_anonymous_requests_and_the_wrong_role(tmp_path):
    with Server(tmp_path) as server:
        routes = iter_route_contexts(create_app(Settings(database=server.database)).routes)
        endpoints = {
            (method, re.sub(r"\{.*?\}", "x", route.path))
            for route in routes
            for method in route.methods or ()
        }
        protected = sorted(endpoint for endpoint in endpoints if not PUBLIC.fullmatch(endpoint[1]))
        assert {("GET", "/patients/x"), ("POST", "/fhir/$prognosis"), ("GET", "/v1/audit")} < set(protected)

        anonymous_client = server.create_client(None)
        for method, path in protected:
            response = anonymous_client.request(method, path)
            sent_to_sign_in = response.status_code == 303 and response.headers["location"].startswith(
                "/sign-in"
            )
            assert response.status_code == 401 or sent_to_sign_in, (method, path)

        forbidden_by_role = {
            "auditor": [endpoint for endpoint in protected if not FOR_AUDITORS.fullmatch(" ".join(endpoint))],
            "clinician": [
                endpoint for endpoint in protected if NOT_FOR_CLINICIANS.fullmatch(" ".join(endpoint))
            ],
        }
        for role, forbidden in forbidden_by_role.items():
            key = server.create_key(role)
            client = server.create_client(key=key)
            client.post("/sign-in", data={"key": key})
            form = {"token": derive_csrf_token(client.cookies["nextmarker"])}
            statuses = {endpoint: client.request(*endpoint, data=form).status_code for endpoint in forbidden}
            assert statuses == dict.fromkeys(forbidden, 403)
