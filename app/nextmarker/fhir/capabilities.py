"""The CapabilityStatement, the OperationDefinition and OperationOutcome errors."""

from importlib.metadata import version

from nextmarker.fhir.elements import Resource

BASE_PATH, FHIR_JSON = "/fhir", "application/fhir+json"
OPERATION = "prognosis"
LAST_CHANGED = "2027-01-05"
ISSUE_CODE_BY_STATUS = {
    401: "login",
    403: "forbidden",
    404: "not-found",
    405: "not-supported",
    409: "conflict",
    413: "too-long",
    429: "throttled",
    500: "exception",
    503: "transient",
}


def build_operation_outcome(status: int, message: str, code: str | None = None) -> Resource:
    issue = {
        "severity": "error",
        "code": code or ISSUE_CODE_BY_STATUS.get(status, "invalid"),
        "diagnostics": message,
    }
    return {"resourceType": "OperationOutcome", "issue": [issue]}


def build_capability_statement(base_url: str) -> Resource:
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": LAST_CHANGED,
        "kind": "instance",
        "software": {"name": "nextmarker", "version": version("nextmarker")},
        "implementation": {"description": "Prognosis in mild cognitive impairment", "url": base_url},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [
            {
                "mode": "server",
                "security": {"description": "A bearer token: a clinician's key, or the EHR's signed JWT."},
                "operation": [{"name": OPERATION, "definition": build_operation_definition(base_url)["url"]}],
            }
        ],
    }


def build_operation_definition(base_url: str) -> Resource:
    def build_parameter(name: str, use: str, documentation: str) -> Resource:
        return {
            "name": name,
            "use": use,
            "min": 1,
            "max": "1",
            "type": "Bundle",
            "documentation": documentation,
        }

    return {
        "resourceType": "OperationDefinition",
        "id": OPERATION,
        "url": f"{base_url}/OperationDefinition/{OPERATION}",
        "name": "Prognosis",
        "status": "active",
        "kind": "operation",
        "description": "Records a patient's results, and gives the risk of dementia and the next test.",
        "affectsState": True,
        "code": OPERATION,
        "system": True,
        "type": False,
        "instance": False,
        "parameter": [
            build_parameter(
                "record", "in", "One Patient, with their Conditions, Observations, orders and Encounters."
            ),
            build_parameter(
                "return", "out", "A RiskAssessment and, if a test is advised, a draft ServiceRequest."
            ),
        ],
    }
