"""Registering a patient."""

from collections.abc import Mapping, Sequence

from fastapi import Response

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import ConflictError
from nextmarker.fhir.settings import DEMO_MODEL
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.patients.registration import read_patient, register_patient
from nextmarker.service.patients.search import DuplicateWarning, find_duplicates
from nextmarker.service.records.input_schemas import Registration
from nextmarker.web.pages.flash import Flash, redirect_with_flash
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.presenters.covariate_fields import read_covariates
from nextmarker.web.pages.presenters.provenance import get_active_cards
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, create_page_router

(router,) = ROUTERS = (create_page_router(),)


@router.get("/new-patient", name="show_registration")
def show_registration(request: PageRequest) -> Response:
    request.require_clinical_role(of_any_patient=True)
    models = _get_covariates_by_model(request)
    default_model = DEMO_MODEL if request.context.settings.demo else None
    return _render_form(
        request, Form({"model": next(iter(models)) if len(models) == 1 else default_model}), models
    )


@router.post("/new-patient", name="register")
def submit_registration(request: PageRequest) -> Response:
    request.require_clinical_role(of_any_patient=True)
    form, models = request.form_data, _get_covariates_by_model(request)
    patient_id = form.read_text("id", "Enter the patient's id.")
    if patient_id in (".", ".."):  # A browser would resolve either as a path segment.
        form.add_error("id", "An id needs more than dots.")
    model = form.read_choice("model", models, "Choose a model.") or ""
    covariates = read_covariates(form, models.get(model, ()), f"covariates.{model}.")
    fields = {
        "name": form.read_text("name"),
        "birth_date": form.read_date("birth_date", "Enter the date of birth."),
        "baseline_date": form.read_date("baseline_date"),
        "model": model,
        "covariates": {name: value for name, value in covariates.items() if value is not None},
    }
    duplicates: list[DuplicateWarning] = []
    if patient_id and not form.errors:
        with form.capture_errors(default_field="id"):
            entry = Registration.model_validate(fields)
            duplicates = find_duplicates(request.context, request.principal, patient_id, entry)
            for duplicate in duplicates:
                if not form.is_checked(name := f"distinct.{duplicate.patient.id}"):
                    form.add_error(name, "Open that record instead, or tick this box.")
            if not form.errors:
                return redirect_with_flash(request, patient_id, _register(request, patient_id, entry))
    return _render_form(request, form, models, duplicates)


def _register(request: PageRequest, patient_id: str, entry: Registration) -> Flash:
    """A repeated submission, whose values all equal the stored ones, is no conflict."""
    try:
        register_patient(request.context, request.principal, patient_id, entry, new_only=True)
    except ConflictError:
        patient = read_patient(request.context, request.principal, patient_id)
        baseline_date = None if patient.baseline_is_inferred else patient.baseline_date
        stored_values = vars(patient) | {"baseline_date": baseline_date}
        if any(stored_values[name] != getattr(entry, name) for name in entry.model_fields_set):
            raise
        return Flash.PATIENT_DUPLICATE
    return Flash.PATIENT_REGISTERED


def _get_covariates_by_model(request: PageRequest) -> dict[str, tuple[Covariate, ...]]:
    registry = request.context.model_registry
    return {
        name: require_model_kind(registry.find_artifact(name), PrognosisModel).model.covariates
        for name in get_active_cards(request, "prognosis")
    }


def _render_form(
    request: PageRequest,
    form: Form,
    models: Mapping[str, Sequence[Covariate]],
    duplicates: Sequence[DuplicateWarning] = (),
) -> Response:
    return render_page(request, "new_patient.html", form=form, models=models, duplicates=duplicates)
