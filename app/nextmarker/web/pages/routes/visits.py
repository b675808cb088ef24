"""Recording, correcting and withdrawing a visit."""

import hashlib

from fastapi import Response

from nextmarker.clinical.prognosis.request import Result
from nextmarker.errors import NotFoundError
from nextmarker.service.assessments.from_record import PatientOverview, assess_patient_record
from nextmarker.service.patients import visits
from nextmarker.service.records.input_schemas import VisitAmendment, VisitEntry
from nextmarker.service.records.output_schemas import Visit
from nextmarker.web.pages.conflicts import REVISION, UNCHANGED_MESSAGE, create_edit_form, merge_submission
from nextmarker.web.pages.flash import Flash, redirect_with_flash
from nextmarker.web.pages.forms import NON_FIELD_ERROR, Form
from nextmarker.web.pages.presenters.result_fields import (
    RESULT_PREFIX,
    ResultField,
    add_submitted_fields,
    build_result_fields,
    read_results,
)
from nextmarker.web.pages.routes.patient import render_overview, render_patient
from nextmarker.web.pages.routing import PATIENT_PATH, PageRequest, PatientId, create_page_router

(router,) = ROUTERS = (create_page_router(),)

VISIT_PATH = f"{PATIENT_PATH}/visits/{{visit_id}}"
WITHDRAWN_MESSAGE = (
    "Nothing was saved, because this visit has been withdrawn. "
    "If it took place after all, press Record visit."
)
CORRECTED_MESSAGE = (
    "Nothing was saved, because this form had already been sent, and its visit has been corrected since. "
    "Check it under Visits."
)


@router.post(f"{PATIENT_PATH}/visits", name="record_visit")
def record_visit(request: PageRequest, patient_id: PatientId) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    fields = add_submitted_fields(form, build_result_fields(overview))
    if entry := _read_visit(form, fields):
        # The key covers the values, so a form that is resubmitted with other values is a new visit.
        idempotency_key = hashlib.sha256(
            f"{form.values.get('idempotency_key')}{entry.model_dump_json()}".encode()
        )
        with form.capture_errors(_map_error_fields(entry), default_field="date"):
            saved = visits.record_visit(context, principal, patient_id, entry, idempotency_key.hexdigest())
            if saved.changed:
                return redirect_with_flash(request, patient_id, Flash.VISIT_RECORDED)
            overview = assess_patient_record(context, principal, patient_id)
            current_visit = _find_visit(overview, saved.visit.id)
            if current_visit and current_visit.reason is None:
                return redirect_with_flash(request, patient_id, Flash.VISIT_DUPLICATE)
            form.add_error(NON_FIELD_ERROR, CORRECTED_MESSAGE if current_visit else WITHDRAWN_MESSAGE)
    return render_overview(request, overview, visit_form=form, fields=fields)


@router.get(VISIT_PATH, name="show_visit")
def show_visit(request: PageRequest, patient_id: PatientId, visit_id: str) -> Response:
    overview = assess_patient_record(request.context, request.principal, patient_id)
    if (visit := _find_visit(overview, visit_id)) is None:
        raise NotFoundError("This patient has no such visit. It may have been withdrawn.")
    fields = build_result_fields(overview, visit.measurements)
    form = _create_visit_form(visit, fields)
    return render_patient(request, "visit.html", overview, visit=visit, fields=fields, form=form)


@router.post(VISIT_PATH, name="correct_visit")
def correct_visit(request: PageRequest, patient_id: PatientId, visit_id: str) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    if (visit := _find_visit(overview, visit_id)) is None:
        return _render_withdrawn_visit(request, overview)
    fields, revision = build_result_fields(overview, visit.measurements), overview.patient.revision
    merge_submission(form, _create_visit_form(visit, fields))
    fields = add_submitted_fields(form, fields)
    entry = None if form.is_checked("withdraw") else _read_visit(form, fields)
    reason = form.read_reason("reason", "Say why the entry changes.")
    if reason and not form.errors:
        with form.capture_errors(_map_error_fields(entry), default_field="date"):
            if entry is None:
                visits.retract_visit(
                    context, principal, patient_id, visit_id, reason, expected_revision=revision
                )
                return redirect_with_flash(request, patient_id, Flash.VISIT_WITHDRAWN)
            amended_fields = dict(entry)
            if entry.undiagnosed_at and visit.undiagnosed_at not in (None, visit.date):
                amended_fields["undiagnosed_at"] = (
                    visit.undiagnosed_at
                )  # An earlier date, which came by the API.
            amendment = VisitAmendment(**amended_fields, reason=reason)
            saved = visits.amend_visit(
                context, principal, patient_id, visit_id, amendment, expected_revision=revision
            )
            if saved.changed:
                return redirect_with_flash(request, patient_id, Flash.CORRECTION_SAVED)
            form.add_error(NON_FIELD_ERROR, UNCHANGED_MESSAGE)
    return render_patient(request, "visit.html", overview, visit=visit, fields=fields, form=form)


def _render_withdrawn_visit(request: PageRequest, overview: PatientOverview) -> Response:
    """Move a correction's values into the form for a new visit, so that they are not lost."""
    form = request.form_data
    form.values.pop(REVISION, None)
    if form.is_checked("withdraw"):
        return redirect_with_flash(request, overview.patient.id, Flash.VISIT_ALREADY_WITHDRAWN)
    form.add_error(NON_FIELD_ERROR, WITHDRAWN_MESSAGE)
    fields = add_submitted_fields(form, build_result_fields(overview))
    read_results(form, fields)  # Marks each value that was typed in another unit than this form displays.
    return render_overview(request, overview, visit_form=form, fields=fields, status=409)


def _create_visit_form(visit: Visit, fields: list[ResultField]) -> Form:
    results = {field.name: field.text for field in fields}
    return create_edit_form({"date": visit.date, "undiagnosed": visit.undiagnosed_at and "yes", **results})


def _read_visit(form: Form, fields: list[ResultField]) -> VisitEntry | None:
    date, results = form.read_date("date", "Enter the date of the visit."), read_results(form, fields)
    if not (form.errors or results or form.is_checked("undiagnosed")):
        form.add_error(NON_FIELD_ERROR, "Enter a result, or confirm that the patient is free of dementia.")
    if date is None or form.errors:
        return None
    return VisitEntry(
        date=date, measurements=results, undiagnosed_at=date if form.is_checked("undiagnosed") else None
    )


def _map_error_fields(entry: VisitEntry | None) -> dict[str, str]:
    """The form's field for each field path that a use case can reject."""
    return {"undiagnosed_at": "undiagnosed"} | {
        f"measurements.{index}.{attribute}": RESULT_PREFIX + result.marker
        for index, result in enumerate(entry.measurements if entry else ())
        for attribute in Result.model_fields
    }


def _find_visit(overview: PatientOverview, visit_id: str) -> Visit | None:
    return next((visit for visit in overview.visits if visit.id == visit_id), None)
