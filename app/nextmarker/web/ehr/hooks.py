"""CDS Hooks 2.0: discovery, the `patient-view` service and its feedback."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, AliasChoices, BaseModel, Field
from starlette.exceptions import HTTPException

from nextmarker.errors import NotFoundError
from nextmarker.fhir.elements import ID
from nextmarker.fhir.prefetch import FhirServer, PrefetchResolver, build_prefetch_templates
from nextmarker.fhir.smart import parse_practitioner_reference
from nextmarker.json_elements import get_text
from nextmarker.oauth.http_client import FetchError
from nextmarker.service.assessments.feedback import record_feedback
from nextmarker.service.core.context import AppContext
from nextmarker.service.ehr.advice import assess_patient_view
from nextmarker.service.ehr.import_state import list_imported_references
from nextmarker.service.records.input_schemas import MAX_REASON_LENGTH, FeedbackEntry
from nextmarker.web.api.routing import build_json_response
from nextmarker.web.common.problems import parse_body
from nextmarker.web.ehr.authentication import authenticate_ehr_request, read_json_body
from nextmarker.web.ehr.cards import OVERRIDE_REASONS, build_card

SERVICE_ID = "nextmarker-prognosis"
MAX_FEEDBACK_ITEMS = 5000
EPIC_EXTENSION_PREFIX = "com.epic.cdshooks."
EPIC_REASON_DISPLAY = f"{EPIC_EXTENSION_PREFIX}feedback.overrideReason.reasonDisplay"

router = APIRouter(prefix="/cds-services")


def _validate_fhir_id(value: str) -> str:
    if not ID.fullmatch(value):
        raise ValueError("must be a FHIR id")
    return value


class HookContext(BaseModel):
    user: str = Field(alias="userId", max_length=2000)
    patient_id: Annotated[str, AfterValidator(_validate_fhir_id)] = Field(alias="patientId")


class Authorization(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", repr=False)


class HookRequest(BaseModel):
    """Clients add fields of their own, so unknown fields are ignored."""

    hook: Literal["patient-view"]
    context: HookContext
    prefetch: dict[str, Any] | None = None
    server: str | None = Field(None, alias="fhirServer")
    authorization: Authorization | None = Field(None, alias="fhirAuthorization")
    extension: Any = None

    @property
    def is_from_epic(self) -> bool:
        return isinstance(self.extension, dict) and any(
            name.startswith(EPIC_EXTENSION_PREFIX) for name in self.extension
        )


class CardFeedback(BaseModel):
    card: str
    outcome: Literal["accepted", "overridden"]
    # Epic spells the key in the plural.
    override: dict[str, Any] | None = Field(
        None, validation_alias=AliasChoices("overrideReason", "overrideReasons")
    )
    accepted_suggestions: Any = Field(None, alias="acceptedSuggestions")

    @property
    def is_ordered(self) -> bool:
        """A card's only suggestion is the order."""
        if self.outcome == "accepted":
            return bool(self.accepted_suggestions)
        return get_text(self.override, "reason", "code") == "already-done"

    def build_entry(self) -> FeedbackEntry:
        code = get_text(self.override, "reason", "code")
        reason = (
            OVERRIDE_REASONS.get(code)
            or get_text(self.override, "reason", "display")
            or get_text(self.override, "extension", EPIC_REASON_DISPLAY)
            or code
        )
        text = ": ".join(filter(None, (reason, get_text(self.override, "userComment"))))
        return FeedbackEntry(
            response="accepted" if self.outcome == "accepted" else "declined",
            reason=text.replace("\x00", "").strip()[:MAX_REASON_LENGTH] or None,
        )


class FeedbackRequest(BaseModel):
    feedback: list[CardFeedback] = Field(max_length=MAX_FEEDBACK_ITEMS)


@router.get("", name="discover")
async def discover_services(request: Request) -> Response:
    principal = await authenticate_ehr_request(request, "discover-services")
    settings = request.app.state.context.settings.ehr
    service = {
        "hook": "patient-view",
        "id": SERVICE_ID,
        "title": "Prognosis in mild cognitive impairment",
        "description": "The evidence so far on progression to dementia, and the next test worth doing.",
        "usageRequirements": "Prefetch with every page, or a FHIR server that is in nextmarker's config.",
        "prefetch": build_prefetch_templates(settings, principal.source),
    }
    return build_json_response(
        {"services": [service] if settings.model and settings.get_marker_mappings(principal.source) else []}
    )


@router.post(f"/{SERVICE_ID}", name="view_patient")
async def handle_patient_view(request: Request) -> Response:
    principal = await authenticate_ehr_request(request, "patient-view")
    hook_request = parse_body(HookRequest, await read_json_body(request))
    context: AppContext = request.app.state.context
    settings = context.settings.ehr
    user = parse_practitioner_reference(hook_request.context.user)
    if user is None:  # A patient or their proxy must not learn a prognosis from a card.
        return build_json_response({"cards": []})

    ehr, fhir_url = (
        settings.get_source(principal.source),
        (hook_request.server or "").rstrip("/"),
    )
    patient_id, server, references = hook_request.context.patient_id, None, []
    if fhir_url in ehr.fhir_servers:
        token = hook_request.authorization.access_token if hook_request.authorization else None
        server = FhirServer(request.app.state.ehr_verifier.client, fhir_url, token)
        references = await asyncio.to_thread(list_imported_references, context, principal.source, patient_id)
    resolver = PrefetchResolver(
        patient_id,
        hook_request.prefetch or {},
        build_prefetch_templates(settings, principal.source),
        server,
        references,
    )
    try:
        resources = await resolver.resolve_resources(settings.fetch_seconds)
    except FetchError as error:
        raise HTTPException(412, str(error)) from None
    user_principal = replace(principal, name=f"{user} via {principal.name}")
    advice = await asyncio.to_thread(assess_patient_view, context, user_principal, resources)
    if advice is None:
        return build_json_response({"cards": []})
    card = build_card(
        advice,
        context.settings.base_url,
        uses_smart_launch=ehr.smart is not None,
        ignores_order_date=hook_request.is_from_epic,
    )
    return build_json_response({"cards": [card]})


@router.post(f"/{SERVICE_ID}/feedback", name="take_feedback")
async def receive_feedback(request: Request) -> Response:
    principal = await authenticate_ehr_request(request, "record-feedback")
    feedback_by_card = {
        feedback.card: feedback
        for feedback in parse_body(FeedbackRequest, await read_json_body(request)).feedback
    }
    for card_id, feedback in feedback_by_card.items():
        # An unknown card, or one whose patient was erased, must not fail the rest of the batch.
        try:
            assessment_id = uuid.UUID(card_id).hex
        except ValueError:
            continue
        with suppress(NotFoundError):
            await asyncio.to_thread(
                record_feedback,
                request.app.state.context,
                principal,
                assessment_id,
                feedback.build_entry(),
                is_ordered=feedback.is_ordered,
            )
    return Response()
