"""A patient's page, its printable summary and handout, and the response to a recommendation."""

from collections.abc import Mapping
from typing import Any

from fastapi import Response

from nextmarker.service.assessments.feedback import record_feedback
from nextmarker.service.assessments.from_record import PatientOverview, assess_patient_record
from nextmarker.service.records.input_schemas import FeedbackEntry
from nextmarker.web.pages.conflicts import REVISION, create_edit_form, find_changes
from nextmarker.web.pages.cookies import get_patient_path
from nextmarker.web.pages.flash import Flash, pop_flash, redirect_with_flash
from nextmarker.web.pages.forms import NON_FIELD_ERROR, FieldChange, Form
from nextmarker.web.pages.presenters.assessment import build_view_model, get_time_limit_message
from nextmarker.web.pages.presenters.covariate_fields import get_model_covariates
from nextmarker.web.pages.presenters.provenance import list_model_cautions
from nextmarker.web.pages.presenters.result_fields import (
    build_result_fields,
    get_record_markers,
)
from nextmarker.web.pages.presenters.summary import compute_summary_layout
from nextmarker.web.pages.presenters.tabular import summarize_answer
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PATIENT_PATH, PageRequest, PatientId, create_page_router

(router,) = ROUTERS = (create_page_router(),)

RESPONSES = {"accepted": None, "declined": "Say why you decline."}


def render_patient(
    request: PageRequest, template: str, overview: PatientOverview, **context: Any
) -> Response:
    defaults: dict[str, Any] = {
        "overview": overview,
        "patient": overview.patient,
        "markers": get_record_markers(overview),
        "fields": build_result_fields(overview),
        "covariates": get_model_covariates(overview),
        "current": build_view_model(request.context, overview),
        "summarize_answer": summarize_answer,
        "time_limit_message": get_time_limit_message(overview, overview.today),
        "cautions": list_model_cautions(request.context, overview.artifact) if overview.artifact else [],
    }
    return render_page(request, template, **defaults | context)


def render_overview(request: PageRequest, overview: PatientOverview, **context: Any) -> Response:
    defaults: dict[str, Any] = {
        "visit_form": Form({"date": overview.today}),
        "response_form": _create_response_form(request, overview),
        "flash": None,
        "page_url": get_patient_path(overview.patient.id) if request.method == "POST" else None,
    }
    return render_patient(request, "patient.html", overview, **defaults | context)


@router.get(PATIENT_PATH, name="show_patient")
def show_patient(request: PageRequest, patient_id: PatientId) -> Response:
    overview = assess_patient_record(request.context, request.principal, patient_id)
    return render_overview(request, overview, flash=pop_flash(request, patient_id))


@router.get(f"{PATIENT_PATH}/summary", name="show_summary")
def show_summary(request: PageRequest, patient_id: PatientId) -> Response:
    overview = assess_patient_record(request.context, request.principal, patient_id)
    return render_patient(request, "summary.html", overview, compute_layout=compute_summary_layout)


@router.get(f"{PATIENT_PATH}/handout", name="show_handout")
def show_handout(request: PageRequest, patient_id: PatientId) -> Response:
    return render_patient(
        request, "handout.html", assess_patient_record(request.context, request.principal, patient_id)
    )


@router.post(f"{PATIENT_PATH}/response", name="respond_to_advice")
def submit_feedback(request: PageRequest, patient_id: PatientId) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    response = form.read_choice("response", RESPONSES, "Accept or decline.")
    reason, assessment_id = (
        form.read_reason("reason", RESPONSES.get(response or "")),
        form.read_text("assessment") or "",
    )
    last_feedback = overview.feedback[-1] if overview.feedback else None
    if last_feedback and (last_feedback.assessment_id, last_feedback.response, last_feedback.reason) == (
        assessment_id,
        response,
        reason,
    ):
        return redirect_with_flash(request, patient_id, Flash.RESPONSE_DUPLICATE)
    stored = _create_response_form(request, overview)
    if changes := find_changes(form, stored):
        form.conflicts = changes
        form.add_error(NON_FIELD_ERROR, _describe_stale_response(changes))
    if not form.errors:
        with form.capture_errors():
            entry = FeedbackEntry.model_validate({"response": response, "reason": reason})
            saved = record_feedback(
                context, principal, assessment_id, entry, expected_revision=overview.patient.revision
            )
            flash = Flash.RESPONSE_RECORDED if saved.changed else Flash.RESPONSE_DUPLICATE
            return redirect_with_flash(request, patient_id, flash)
    form.values[REVISION] = stored.values[REVISION]
    return render_overview(request, overview, response_form=form)


def _create_response_form(request: PageRequest, overview: PatientOverview) -> Form:
    """Its revision covers the advice as displayed and the responses so far."""
    view = build_view_model(request.context, overview)
    return create_edit_form(
        {
            "headline": view and view.headline,
            "probability": view and f"{view.answer['probability']:.9f}",
            "response_count": len(overview.feedback),
        }
    )


def _describe_stale_response(changes: Mapping[str, FieldChange]) -> str:
    if "headline" in changes:
        cause = f"the advice changed after you opened this page. It was: “{changes['headline'].before}”"
    elif "probability" in changes:
        cause = "the evidence changed after you opened this page"
    else:
        cause = "another response was given after you opened this page"
    return f"Your response was not recorded, because {cause}. The page is now up to date."
