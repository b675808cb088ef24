"""Confirmation of the patient under whom a differential or a screening is filed."""

from dataclasses import dataclass

from nextmarker.errors import NotFoundError
from nextmarker.service.assessments.tabular import PatientVisits, read_patient_visits
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.routing import PageRequest

UNKNOWN_PATIENT_ID = "No patient has this id. Check it, or empty the field to file the answer under nobody."


@dataclass(frozen=True)
class FilingTarget:
    """`record` is None if `patient_id` is not registered. A fixed target cannot be edited in the form."""

    patient_id: str
    record: PatientVisits | None
    confirmed: bool
    is_fixed: bool = False


def resolve_filing_target(request: PageRequest) -> FilingTarget | None:
    """Look up the URL's `patient` parameter, the session's only patient, or the form's `patient` field.

    A form that has displayed a patient's name returns their id in `named_patient`. An unregistered id needs
    the checkbox `unregistered_patient`. Both hold the id, so that editing `patient` voids the confirmation.
    """
    form, context, principal = request.form_data, request.context, request.principal
    if fixed_id := Form(request.query_params).read_text("patient") or principal.only_patient:
        return FilingTarget(fixed_id, read_patient_visits(context, principal, fixed_id), True, is_fixed=True)
    patient_id = form.read_text("patient")
    if patient_id is None:
        return None
    try:
        record = read_patient_visits(context, principal, patient_id)
    except NotFoundError:
        confirmed = form.values.get("unregistered_patient") == patient_id
        if not confirmed:
            form.add_error("patient", UNKNOWN_PATIENT_ID)
        return FilingTarget(patient_id, None, confirmed)
    return FilingTarget(patient_id, record, patient_id == form.values.get("named_patient"))
