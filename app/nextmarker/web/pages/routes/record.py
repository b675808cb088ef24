"""A patient's details, the tests on offer, the final outcome, and every change made to them."""

from typing import Any

from fastapi import Response

from nextmarker.service.assessments.from_record import PatientOverview, assess_patient_record
from nextmarker.service.patients import identity, registration
from nextmarker.service.records.input_schemas import Availability, Outcome, PatientCorrection
from nextmarker.service.records.output_schemas import Patient
from nextmarker.web.pages.conflicts import UNCHANGED_MESSAGE, create_edit_form, merge_submission
from nextmarker.web.pages.flash import Flash, redirect_with_flash
from nextmarker.web.pages.forms import NON_FIELD_ERROR, Form
from nextmarker.web.pages.presenters.covariate_fields import (
    COVARIATE_PREFIX,
    format_covariate_fields,
    get_model_covariates,
    read_covariates,
)
from nextmarker.web.pages.routes.patient import render_patient
from nextmarker.web.pages.routing import PATIENT_PATH, PageRequest, PatientId, create_page_router

(router,) = ROUTERS = (create_page_router(),)

AVAILABILITY_LABELS = {
    "offered": "On offer",
    "pending": "Ordered",
    "declined": "Declined",
    "excluded": "Ruled out",
}
# Each is a list in Patient and in Availability. For a marker in several, the last takes precedence.
LISTED_STATES = ("declined", "pending", "excluded")
OUTCOME_LABELS = {
    "dementia": "Dementia diagnosed",
    "no-dementia": "Final diagnosis, no dementia",
    "no-mci": "MCI withdrawn or resolved",
    "death": "Died",
    "replaced": "Replaced by another record",
}
TEST_FIELD_PREFIX = "test."


@router.get(f"{PATIENT_PATH}/record", name="show_record")
def show_record(request: PageRequest, patient_id: PatientId) -> Response:
    return render_record(request, assess_patient_record(request.context, request.principal, patient_id))


@router.post(f"{PATIENT_PATH}/tests", name="set_tests")
def set_tests(request: PageRequest, patient_id: PatientId) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    edited_names = merge_submission(form, _create_tests_form(overview))
    edits = {
        name.removeprefix(TEST_FIELD_PREFIX): state
        for name in edited_names
        if (state := form.read_choice(name, AVAILABILITY_LABELS))
    }
    lists = {
        state: [marker for marker in getattr(overview.patient, state) if marker not in edits]
        + [marker for marker in edits if edits[marker] == state]
        for state in LISTED_STATES
    }
    reason = form.read_reason("tests_reason")
    if not form.errors:
        with form.capture_errors():
            entry, revision = Availability(**lists, reason=reason), overview.patient.revision
            if registration.set_availability(
                context, principal, patient_id, entry, expected_revision=revision
            ).changed:
                return redirect_with_flash(request, patient_id, Flash.TESTS_SAVED)
            form.add_error(NON_FIELD_ERROR, UNCHANGED_MESSAGE)
            if reason:
                form.add_error("tests_reason", "A note is saved only with a change to a test.")
    return render_record(request, overview, tests_form=form)


@router.post(f"{PATIENT_PATH}/details", name="correct_details")
def correct_details(request: PageRequest, patient_id: PatientId) -> Response:
    """Sends only the edited fields, so that an inferred baseline stays inferred."""
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    edited_names = merge_submission(form, _create_details_form(overview))
    edited_covariates = [
        covariate
        for covariate in get_model_covariates(overview)
        if COVARIATE_PREFIX + covariate.name in edited_names
    ]
    covariates = read_covariates(form, edited_covariates)
    fields = {
        "death_date": form.read_date("death_date"),
        "name": form.read_text("name"),
        "birth_date": form.read_date("birth_date", "Enter the date of birth."),
        "baseline_date": form.read_date("baseline_date"),
    }
    if not edited_names:
        form.add_error(NON_FIELD_ERROR, UNCHANGED_MESSAGE)
    reason = form.read_reason("details_reason", "Say why the details change." if edited_names else None)
    if not form.errors:
        with form.capture_errors():
            edits: dict[str, Any] = {name: fields[name] for name in edited_names & fields.keys()}
            if covariates:
                edits["covariates"] = covariates
            if _save_correction(request, overview.patient, **edits, reason=reason):
                return redirect_with_flash(request, patient_id, Flash.CORRECTION_SAVED)
            form.add_error(NON_FIELD_ERROR, UNCHANGED_MESSAGE)
    return render_record(request, overview, details_form=form)


@router.post(f"{PATIENT_PATH}/outcome", name="record_outcome")
def record_outcome(request: PageRequest, patient_id: PatientId) -> Response:
    """An outcome that is already recorded changes only with a reason, and can then be withdrawn too."""
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    patient, submitted = overview.patient, {name: form.values.get(name, "") for name in Outcome.model_fields}
    stored = _create_outcome_form(patient)
    if "kind" in merge_submission(form, stored) and submitted["kind"] != stored.values.get("kind"):
        form.values |= submitted  # The date and diagnosis of another kind of outcome must not be merged in.
    kind = form.read_choice("kind", OUTCOME_LABELS, None if patient.outcome else "Choose the outcome.")
    fields = {
        "kind": kind,
        "date": form.read_date("date", kind and "Enter its date."),
        "diagnosis": form.read_text("diagnosis"),
    }
    outcome = Outcome.model_validate(fields) if kind and not form.errors else None
    if outcome == patient.outcome and not form.errors:
        form.add_error(NON_FIELD_ERROR, UNCHANGED_MESSAGE)
    needs_reason = patient.outcome and NON_FIELD_ERROR not in form.errors
    reason = form.read_reason("outcome_reason", "Say why the outcome changes." if needs_reason else None)
    if not form.errors:
        with form.capture_errors({"outcome.date": "date"}, default_field="date"):
            if patient.outcome:
                _save_correction(request, patient, outcome=outcome, reason=reason)
            elif outcome:
                registration.record_outcome(
                    context, principal, patient_id, outcome, expected_revision=patient.revision
                )
            return redirect_with_flash(
                request, patient_id, Flash.OUTCOME_SAVED if outcome else Flash.OUTCOME_WITHDRAWN
            )
    return render_record(request, overview, outcome_form=form)


def _save_correction(request: PageRequest, patient: Patient, **fields: Any) -> bool:
    """Return whether the record changed."""
    correction = PatientCorrection.model_validate(fields)
    return registration.correct_patient(
        request.context, request.principal, patient.id, correction, expected_revision=patient.revision
    ).changed


def _get_test_states(overview: PatientOverview) -> dict[str, str]:
    """The key in AVAILABILITY_LABELS for each marker."""
    states = dict.fromkeys(overview.artifact.model.marker_indices if overview.artifact else (), "offered")
    for state in LISTED_STATES:
        states |= dict.fromkeys(getattr(overview.patient, state), state)
    return states


def _create_tests_form(overview: PatientOverview) -> Form:
    return create_edit_form(
        {TEST_FIELD_PREFIX + marker: state for marker, state in _get_test_states(overview).items()}
    )


def _create_details_form(overview: PatientOverview) -> Form:
    """It has `death_date` only beside another outcome. Otherwise the outcome form records a death."""
    patient = overview.patient
    baseline_date = None if patient.baseline_is_inferred else patient.baseline_date
    values = {"name": patient.name, "birth_date": patient.birth_date, "baseline_date": baseline_date}
    if patient.outcome and patient.outcome.kind != "death":
        values["death_date"] = patient.death_date
    return create_edit_form(
        values | format_covariate_fields(get_model_covariates(overview), patient.covariates)
    )


def _create_outcome_form(patient: Patient) -> Form:
    return create_edit_form(dict(patient.outcome or dict.fromkeys(Outcome.model_fields)))


def render_record(request: PageRequest, overview: PatientOverview, **context: Any) -> Response:
    stored_forms = {
        "tests_form": _create_tests_form(overview),
        "details_form": _create_details_form(overview),
        "outcome_form": _create_outcome_form(overview.patient),
    }
    revisions = registration.read_revisions(request.context, request.principal, overview.patient.id)
    merges = identity.list_merges(request.context, request.principal, overview.patient.id)
    history = [
        *((merge.merged_at, "merge", merge) for merge in merges),
        *((change.at, "details", change) for change in revisions.changes),
        *((visit.recorded_at, "visit", visit) for visit in revisions.visits),
        *((feedback.at, "response", feedback) for feedback in overview.feedback),
    ]
    history.sort(key=lambda event: event[0], reverse=True)
    defaults: dict[str, Any] = {
        "merges": merges,
        "duplicate": None,
        **{name: Form() for name in ("identifier_form", "merge_form", "unmerge_form")},
        "tests": list(_get_test_states(overview)),
        "states": AVAILABILITY_LABELS,
        "outcomes": OUTCOME_LABELS,
        "history": history,
    }
    return render_patient(request, "record.html", overview, **defaults | stored_forms | context)
