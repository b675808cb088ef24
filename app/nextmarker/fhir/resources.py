"""Advice as FHIR R4 resources."""

import uuid
from datetime import UTC, datetime

from nextmarker.clinical.prognosis.horizon import compute_horizon_end
from nextmarker.fhir.advice import EhrAdvice, escape_markdown
from nextmarker.fhir.diagnoses import SNOMED
from nextmarker.fhir.elements import Resource

ASSESSMENT_SYSTEM = "urn:nextmarker:assessment"


def build_service_request(advice: EhrAdvice) -> Resource | None:
    if advice.next_test is None or advice.already_ordered:
        return None
    marker, due_day = advice.next_test
    code = advice.mapping.get_order_code(marker.name)
    return {
        "resourceType": "ServiceRequest",
        "status": "draft",
        "intent": "proposal",
        "code": {"coding": [code.model_dump(exclude_none=True)], "text": marker.title},
        "subject": advice.subject.reference,
        "occurrenceDateTime": due_day.isoformat(),
        "authoredOn": advice.today.isoformat(),
        "reasonCode": [{"text": "Prognosis in mild cognitive impairment"}],
        "note": [{"text": escape_markdown(f"{advice.headline}. Assessment {advice.assessment['id']}.")}],
    }


def build_risk_assessment(advice: EhrAdvice) -> Resource:
    assessment = advice.assessment
    notes = [
        *advice.cautions,
        *([advice.work_up] if advice.work_up else []),
        *([advice.evidence] if advice.risks else []),
        *([f"Not known: {advice.missing_covariates}"] if advice.missing_covariates else []),
        *advice.warnings,
        *advice.notices,
        f"Decision: {advice.decision}",
        *([advice.onset_risk] if advice.onset_risk else []),
        *([f"Review: {advice.review}."] if advice.review else []),
        *advice.test_states,
        *(["The next test is already ordered."] if advice.already_ordered else []),
        *(f"Left out: {line}" for line in advice.left_out),
    ]
    return {
        "resourceType": "RiskAssessment",
        "identifier": [{"system": ASSESSMENT_SYSTEM, "value": assessment["id"]}],
        "status": "final",
        "method": {"text": " ".join(advice.provenance)},
        "subject": advice.subject.reference,
        "occurrenceDateTime": datetime.now(UTC).isoformat(timespec="seconds"),
        "basis": [
            {"display": line} | ({"reference": reference} if reference else {})
            for line, reference in advice.used
        ],
        "prediction": _build_predictions(advice),
        "mitigation": advice.headline,
        "note": [{"text": escape_markdown(note)} for note in notes],
    }


def _build_predictions(advice: EhrAdvice) -> list[Resource]:
    """One for each of the `risks`. Without any, one for the decision's horizon."""
    if advice.risks:
        return [
            _build_prediction(risk["event"], {"start": advice.today.isoformat(), "end": risk["date"]}, text)
            for risk, text in advice.risks
        ]
    period = {"start": advice.origin_date.isoformat()}
    if advice.model.horizon is not None:
        period["end"] = compute_horizon_end(advice.origin_date, advice.model.horizon).isoformat()
    return [_build_prediction(advice.assessment["probability"], period, advice.evidence)]


def _build_prediction(probability: float, period: dict[str, str], rationale: str) -> Resource:
    return {
        "outcome": {"coding": [{"system": SNOMED, "code": "52448006"}], "text": "Dementia"},
        "probabilityDecimal": round(100 * probability, 10),  # R4 specifies a percentage.
        "whenPeriod": period,
        "rationale": rationale,
    }


def build_response_bundle(advice: EhrAdvice) -> Resource:
    risk_entry = {"fullUrl": uuid.uuid4().urn, "resource": build_risk_assessment(advice)}
    entries = [risk_entry]
    if request := build_service_request(advice):
        request["supportingInfo"] = [{"reference": risk_entry["fullUrl"]}]
        entries.append({"fullUrl": uuid.uuid4().urn, "resource": request})
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}
