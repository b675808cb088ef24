"""The differential and screening pages: a form, and one URL for each logged answer."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from fastapi import Response

from nextmarker.artifacts import parse_reference
from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.common.values import ShortText
from nextmarker.clinical.prognosis import wording
from nextmarker.service.assessments.tabular import TabularAnswer, read_tabular_answer, submit_features
from nextmarker.service.core.ids import generate_id
from nextmarker.web.pages.forms import NON_FIELD_ERROR, Form
from nextmarker.web.pages.presenters.charts import Axis
from nextmarker.web.pages.presenters.feature_fields import (
    FeatureFields,
    RecordValue,
    describe_valid_values,
)
from nextmarker.web.pages.presenters.filing import FilingTarget, resolve_filing_target
from nextmarker.web.pages.presenters.provenance import get_active_cards, read_usable_card
from nextmarker.web.pages.presenters.tabular import summarize_answer
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, build_redirect, create_page_router

(router,) = ROUTERS = (create_page_router(),)

VERSION_CHANGED_MESSAGE = (
    "The model changed after you opened this form. Check each value and its unit, and send it again."
)


@router.get("/differential", name="differential")
@router.post("/differential", name="differential")
def handle_differential(request: PageRequest) -> Response:
    return _handle_form(request, "differential")


@router.get("/screening", name="screening")
@router.post("/screening", name="screening")
def handle_screening(request: PageRequest) -> Response:
    return _handle_form(request, "screening")


@router.get("/differentials/{assessment_id}", name="show_differential")
def show_differential(request: PageRequest, assessment_id: ShortText) -> Response:
    return _show_answer(request, "differential", assessment_id)


@router.get("/screenings/{assessment_id}", name="show_screening")
def show_screening(request: PageRequest, assessment_id: ShortText) -> Response:
    return _show_answer(request, "screening", assessment_id)


@dataclass(frozen=True)
class FormPage:
    """`previous` is the answer that the form continues. `fields` is None if no model can take the form."""

    request: PageRequest
    kind: str
    fields: FeatureFields | None
    target: FilingTarget | None
    previous: TabularAnswer | None

    def find_record_values(self) -> dict[str, RecordValue]:
        if not (self.fields and self.target and self.target.is_fixed and self.target.record):
            return {}
        return self.fields.find_record_values(self.target.record, self.request.context.get_today())

    def render_form(self, form: Form, **context: Any) -> Response:
        fixed_target = self.target if self.target and self.target.is_fixed else None
        patient_query = {"patient": fixed_target.patient_id} if fixed_target else {}
        query = {"continues": self.previous.entry.id} if self.previous else patient_query
        defaults: dict[str, Any] = {"answer": None, "cards": {}, "card": self.fields and self.fields.card}
        return render_page(
            self.request,
            f"{self.kind}.html",
            **defaults | context,
            kind=self.kind,
            form=form,
            action=f"/{self.kind}?{urlencode(query)}".removesuffix("?"),
            patient_query=patient_query,
            patient=fixed_target.record.patient if fixed_target and fixed_target.record else None,
            fields=self.fields,
            target=self.target,
            previous=self.previous,
            record_values=self.find_record_values(),
            list_cautions=wording.list_cautions,
            describe_valid_values=describe_valid_values,
            build_axis=Axis.from_values,
        )


def _handle_form(request: PageRequest, kind: str) -> Response:
    request.require_clinical_role()
    form, previous = request.form_data, None
    if previous_id := Form(request.query_params).read_text("continues"):
        previous = read_tabular_answer(request.context, request.principal, kind, previous_id)
        if request.method == "GET":
            return build_redirect(f"/{kind}s/{previous.entry.id}")
    target = _get_answer_target(previous) or resolve_filing_target(request)
    cards = get_active_cards(request, kind)
    card = cards[form.read_choice("model", cards) or next(iter(cards))] if cards else None
    page = FormPage(request, kind, FeatureFields(card) if card else None, target, previous)
    if request.method == "GET":
        prefilled = Form({name: value.text for name, value in page.find_record_values().items()})
        prefilled.errors = form.errors
        return page.render_form(prefilled, cards=cards)
    if page.fields and (answer_id := _submit_form(page, page.fields, form)):
        return build_redirect(f"/{kind}s/{answer_id}")
    return page.render_form(form, cards=cards, awaits_confirmation=not form.errors)


def _submit_form(page: FormPage, fields: FeatureFields, form: Form) -> str | None:
    """The answer's id, or None if the form has errors or its patient is not confirmed."""
    card, target, previous = fields.card, page.target, page.previous
    values = fields.read_values(form)
    if form.values.get("version", card["version"]) != card["version"]:
        form.add_error(NON_FIELD_ERROR, VERSION_CHANGED_MESSAGE)
    if not (form.errors or values):
        form.add_error(NON_FIELD_ERROR, "Enter at least one finding.")
    if form.errors or (target and not target.confirmed):
        return None
    body = FeatureRequest(
        model=f"{card['name']}@{card['version']}",
        features=dict(values),
        patient=target.patient_id if target else None,
        continues=previous.entry.id if previous else None,
    )
    if previous and (body.model, values, body.patient) == (
        previous.entry.model,
        previous.entry.request["features"],
        previous.patient_id,
    ):
        return previous.entry.id
    idempotency_key = form.values.get("idempotency_key") or generate_id()
    return submit_features(page.request.context, page.request.principal, page.kind, body, idempotency_key)


def _show_answer(request: PageRequest, kind: str, answer_id: str) -> Response:
    """The logged answer beside a form that continues it, with the active version of the same model."""
    logged = read_tabular_answer(request.context, request.principal, kind, answer_id)
    entry = logged.entry
    answer_fields = FeatureFields(read_usable_card(request, entry.model))
    active_card = get_active_cards(request, kind).get(parse_reference(entry.model).name)
    fields = FeatureFields(active_card) if active_card else None
    page = FormPage(request, kind, fields, _get_answer_target(logged), logged)
    answer_date = entry.at.astimezone(request.context.settings.time_zone).date()
    newer_values = {
        name: value.text
        for name, value in page.find_record_values().items()
        if value.date and value.date >= answer_date
    }
    logged_values = (
        page.fields.format_logged_values(entry.request["features"], answer_fields) if page.fields else {}
    )
    return page.render_form(
        Form(newer_values | logged_values),
        answer=entry.answer,
        answer_fields=answer_fields,
        card=answer_fields.card,
        headline=summarize_answer(kind, entry.answer),
        unsent_names=newer_values.keys() - logged_values.keys(),
    )


def _get_answer_target(answer: TabularAnswer | None) -> FilingTarget | None:
    if answer is None or answer.patient_id is None:
        return None
    return FilingTarget(answer.patient_id, answer.record, confirmed=True, is_fixed=True)
