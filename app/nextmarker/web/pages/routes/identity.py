"""A patient's further ids, and merging a duplicate record into theirs."""

from contextlib import suppress

from fastapi import Response

from nextmarker.errors import ConflictError, NotFoundError
from nextmarker.service.assessments.from_record import assess_patient_record
from nextmarker.service.patients import identity
from nextmarker.service.patients.registration import read_patient
from nextmarker.service.records.input_schemas import MergeEntry
from nextmarker.service.records.output_schemas import Patient
from nextmarker.web.pages.flash import Flash, redirect_with_flash
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.routes.record import render_record
from nextmarker.web.pages.routing import PATIENT_PATH, PageRequest, PatientId, create_page_router

(router,) = ROUTERS = (create_page_router(),)


@router.post(f"{PATIENT_PATH}/identifiers", name="change_identifiers")
def change_identifiers(request: PageRequest, patient_id: PatientId) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    removed_id = form.read_text("remove")
    added_id = None if removed_id else form.read_text("other_id", "Enter the other id.")
    system = form.read_text("other_system")
    if not form.errors:
        with form.capture_errors(default_field="other_id"):
            if added_id:
                identity.add_patient_identifier(context, principal, patient_id, added_id, system)
            elif removed_id:
                with suppress(NotFoundError):  # A repeated submission has nothing left to remove.
                    identity.remove_patient_identifier(context, principal, patient_id, removed_id)
            flash = Flash.IDENTIFIER_ADDED if added_id else Flash.IDENTIFIER_REMOVED
            return redirect_with_flash(request, overview.patient.id, flash)
    return render_record(request, overview, identifier_form=form)


@router.post(f"{PATIENT_PATH}/merge", name="merge_duplicate")
def merge_duplicate(request: PageRequest, patient_id: PatientId) -> Response:
    """The first submission displays the other patient. The checkbox's name holds the id that it confirms."""
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    duplicate, reason = (
        _find_duplicate(request, form),
        form.read_reason("merge_reason", "Say why you merge them."),
    )
    if duplicate and duplicate.id == overview.patient.id:
        form.add_error("duplicate", "That id already leads to this record.")
        duplicate = None
    if duplicate and not form.is_checked(name := f"same_person.{duplicate.id}"):
        form.add_error(name, "Check the name and the date of birth, then tick this box.")
    if duplicate and reason and not form.errors:
        entry = MergeEntry(
            duplicate=duplicate.id, reason=reason, allow_conflicts=form.is_checked("allow_conflicts")
        )
        with form.capture_errors(default_field="duplicate"):
            try:
                identity.merge_patients(context, principal, patient_id, entry)
            except ConflictError as error:
                # The message's last sentence names an API field.
                form.add_error("allow_conflicts", str(error).partition(" Correct them")[0].replace("_", " "))
            else:
                return redirect_with_flash(request, overview.patient.id, Flash.RECORDS_MERGED)
    return render_record(request, overview, merge_form=form, duplicate=duplicate)


@router.post(f"{PATIENT_PATH}/unmerge", name="undo_merge")
def undo_merge(request: PageRequest, patient_id: PatientId) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    duplicate_id = form.read_text("merged_id", "Choose the record.")
    reason = form.read_reason("unmerge_reason", "Say why you undo the merge.")
    if duplicate_id and reason:
        with form.capture_errors():
            try:
                identity.unmerge_patients(context, principal, patient_id, duplicate_id, reason)
            except NotFoundError:
                return redirect_with_flash(request, overview.patient.id, Flash.NOT_MERGED)
            return redirect_with_flash(request, overview.patient.id, Flash.MERGE_UNDONE)
    return render_record(request, overview, unmerge_form=form)


def _find_duplicate(request: PageRequest, form: Form) -> Patient | None:
    if duplicate_id := form.read_text("duplicate", "Enter the other record's id."):
        try:
            return read_patient(request.context, request.principal, duplicate_id)
        except NotFoundError:
            form.add_error("duplicate", "No patient has this id.")
    return None
