"""Advice as a CDS Hooks card. The specification forbids nulls and empty values."""

import hashlib
import textwrap
import uuid
from datetime import timedelta
from typing import Any

from nextmarker.clinical.prognosis import wording
from nextmarker.fhir.advice import EhrAdvice, escape_markdown
from nextmarker.fhir.resources import build_service_request
from nextmarker.service.assessments.comparison import get_advice_key, get_evidence_key

MAX_SUMMARY_LENGTH = 139
REASON_SYSTEM = "urn:nextmarker:override-reason"
TOPIC_SYSTEM = "urn:nextmarker:card-topic"
# An EHR that ignores an order's date schedules the test at once, which is acceptable only this close to it.
MAX_ORDER_LEAD_TIME = timedelta(days=14)
OVERRIDE_REASONS = {
    "patient-declined": "The patient declines",
    "contraindicated": "The test is contraindicated or unavailable",
    "already-done": "The test was done or ordered elsewhere",
    "wrong-data": "The results or diagnoses are wrong",
    "clinical-judgement": "I judge otherwise",
}
TEST_OVERRIDE_REASONS = ("patient-declined", "contraindicated", "already-done")


def build_card(
    advice: EhrAdvice, base_url: str, *, uses_smart_launch: bool, ignores_order_date: bool
) -> dict[str, Any]:
    """The card's `uuid` is the assessment's id, so that feedback can be linked to the assessment."""
    card_id = uuid.UUID(advice.assessment["id"])
    link = f"{base_url}/smart/launch" if uses_smart_launch else f"{base_url}/patients/{advice.subject.id}"
    is_too_early = bool(
        ignores_order_date and advice.next_test and advice.next_test[1] > advice.today + MAX_ORDER_LEAD_TIME
    )
    card: dict[str, Any] = {
        "uuid": str(card_id),
        "summary": textwrap.shorten(advice.headline, MAX_SUMMARY_LENGTH, placeholder="…"),
        "indicator": "warning" if advice.warnings else "info",
        "detail": _format_detail(advice),
        "source": {"label": "nextmarker", "topic": _build_topic(advice)},
        "overrideReasons": [
            {"system": REASON_SYSTEM, "code": code, "display": display}
            for code, display in OVERRIDE_REASONS.items()
            if advice.next_test or code not in TEST_OVERRIDE_REASONS
        ],
        "links": [
            {"label": "Open in nextmarker", "url": link, "type": "smart" if uses_smart_launch else "absolute"}
        ],
    }
    if not is_too_early and (request := build_service_request(advice)):
        action = {
            "type": "create",
            "description": f"Draft an order: {_format_next_test(advice)}",
            "resource": request,
        }
        label = f"Order {request['code']['text']}"
        card["suggestions"] = [
            {"uuid": str(uuid.uuid5(card_id, "order")), "label": label, "actions": [action]}
        ]
        card["selectionBehavior"] = "any"  # The only value that Epic supports.
    return card


def _build_topic(advice: EhrAdvice) -> dict[str, str]:
    """Epic keys overrides by this code, which must be alphanumeric. It changes when the advice changes."""
    content = get_advice_key(advice.assessment), get_evidence_key(advice.assessment)
    code = hashlib.sha256(repr(content).encode()).hexdigest()[:32]
    return {"system": TOPIC_SYSTEM, "code": code, "display": "Prognosis in mild cognitive impairment"}


def _format_next_test(advice: EhrAdvice) -> str:
    if advice.next_test is None:
        return ""
    marker, due_day = advice.next_test
    return f"{marker.title}, {wording.format_due_date(due_day, advice.today)}"


def _format_detail(advice: EhrAdvice) -> str:
    facts = {
        "Work-up": advice.work_up,
        "Evidence": advice.evidence,
        "Not known": advice.missing_covariates,
        "Decision": advice.decision,
        "Next test": ". ".join(filter(None, (_format_next_test(advice), advice.onset_risk))),
        "Review": advice.review,
    }
    sections = {
        "Risk over time": [text for _, text in advice.risks],
        "Take care": advice.warnings + advice.notices,
        "Tests": advice.test_states,
        "Used": [line for line, _ in advice.used],
        "Left out": advice.left_out,
        "Model": advice.provenance,
    }
    paragraphs = [f"**{' '.join(advice.cautions)}**"] if advice.cautions else []
    paragraphs += [f"**{title}:** {escape_markdown(fact)}" for title, fact in facts.items() if fact]
    for title, lines in sections.items():
        if lines:
            paragraphs += [f"**{title}**", "\n".join(f"- {escape_markdown(line)}" for line in lines)]
    return "\n\n".join(paragraphs)
