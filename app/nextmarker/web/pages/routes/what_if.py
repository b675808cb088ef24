"""What-ifs. Each answer has its own URL, which reads the log and so never logs it again."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastapi import Response

from nextmarker.clinical.common.values import ShortText
from nextmarker.clinical.prognosis.costs import Costs
from nextmarker.service.assessments.from_record import PatientOverview, assess_patient_record
from nextmarker.service.assessments.what_if import infer_what_if, read_what_if
from nextmarker.service.records.input_schemas import SupposedResult, WhatIf
from nextmarker.web.pages.cookies import get_patient_path
from nextmarker.web.pages.forms import NON_FIELD_ERROR, Form
from nextmarker.web.pages.presenters.assessment import (
    AssessmentViewModel,
    build_view_model,
    get_time_limit_message,
)
from nextmarker.web.pages.presenters.covariate_fields import (
    format_covariate_fields,
    get_model_covariates,
    read_covariates,
)
from nextmarker.web.pages.presenters.result_fields import (
    RESULT_PREFIX,
    build_result_fields,
    format_result_input,
    get_record_markers,
    read_results,
)
from nextmarker.web.pages.routes.patient import render_patient
from nextmarker.web.pages.routing import (
    PATIENT_PATH,
    PageRequest,
    PatientId,
    build_redirect,
    create_page_router,
)

(router,) = ROUTERS = (create_page_router(),)

ADJUSTABLE_COSTS = ("false_negative", "delay_per_year")
COST_MULTIPLIERS = {
    "0.5": "Half as heavily",
    "1": "As usual",
    "2": "Twice as heavily",
    "3": "Three times as heavily",
    "5": "Five times as heavily",
    "10": "Ten times as heavily",
}


@router.get(f"{PATIENT_PATH}/what-if", name="show_what_if")
def show_what_if(request: PageRequest, patient_id: PatientId) -> Response:
    overview = assess_patient_record(request.context, request.principal, patient_id)
    return _render_what_if(request, overview, _create_form(overview, WhatIf()))


@router.post(f"{PATIENT_PATH}/what-if", name="try_what_if")
def submit_what_if(request: PageRequest, patient_id: PatientId) -> Response:
    context, principal, form = request.context, request.principal, request.form_data
    overview = assess_patient_record(context, principal, patient_id)
    with form.capture_errors():
        if what_if := _read_what_if(form, overview):
            assessed = assess_patient_record(context, principal, patient_id, what_if)
            if assessed.assessment:
                path = f"{get_patient_path(patient_id)}/what-if/{assessed.assessment['id']}"
                return build_redirect(path, revision=_compute_revision(assessed))
            form.add_error(NON_FIELD_ERROR, assessed.reason or "")
    return _render_what_if(request, overview, form)


@router.get(f"{PATIENT_PATH}/what-if/{{assessment_id}}", name="show_what_if_answer")
def show_what_if_answer(request: PageRequest, patient_id: PatientId, assessment_id: ShortText) -> Response:
    """An outdated answer is withheld, since it cannot be compared with today's. Its inputs are kept."""
    overview = assess_patient_record(request.context, request.principal, patient_id)
    logged_request, answer = read_what_if(request.context, request.principal, patient_id, assessment_id)
    what_if = infer_what_if(overview, logged_request, answer)
    form = _create_form(overview, what_if)
    if request.form_data.values.get("revision") != _compute_revision(overview):
        return _render_what_if(request, overview, form, is_outdated=True)
    hypothetical = build_view_model(
        request.context, replace(overview, assessment=answer, request=logged_request), what_if
    )
    return _render_what_if(request, overview, form, hypothetical)


def _compute_revision(overview: PatientOverview) -> str:
    """A digest of the record's revision, the model version and the date."""
    reference = overview.artifact and overview.artifact.reference
    return hashlib.sha256(f"{overview.patient.revision} {reference} {overview.today}".encode()).hexdigest()[
        :12
    ]


def _get_current_costs(overview: PatientOverview) -> Mapping[str, Any]:
    return overview.assessment["costs"] if overview.assessment else {}


def _read_what_if(form: Form, overview: PatientOverview) -> WhatIf | None:
    date, results = form.read_date("date"), read_results(form, build_result_fields(overview))
    multipliers = {name: float(form.read_choice(name, COST_MULTIPLIERS) or 1) for name in ADJUSTABLE_COSTS}
    covariates = read_covariates(form, get_model_covariates(overview))
    if date and results and (message := get_time_limit_message(overview, date)):
        form.add_error("date", message)
    if form.errors or overview.assessment is None:
        return None
    current_costs = _get_current_costs(overview)
    costs = {name: factor * current_costs[name] for name, factor in multipliers.items() if factor != 1}
    return WhatIf(
        measurements=[SupposedResult(**result.model_dump(), date=date) for result in results],
        excluded=[name for name in get_record_markers(overview) if form.is_checked(f"without.{name}")],
        costs=Costs.model_validate(costs) if costs else None,
        covariates={
            name: value
            for name, value in covariates.items()
            if value != overview.patient.covariates.get(name)
        },
    )


def _create_form(overview: PatientOverview, what_if: WhatIf) -> Form:
    """The inverse of `_read_what_if`."""
    values: dict[str, Any] = {"date": overview.today}
    for result in what_if.measurements:
        values |= {"date": result.date, RESULT_PREFIX + result.marker: format_result_input(result)}
    for name in ADJUSTABLE_COSTS:
        cost, current_cost = getattr(what_if.costs, name, None), _get_current_costs(overview).get(name)
        multiplier = f"{cost / current_cost:g}" if cost and current_cost else None
        values[name] = multiplier if multiplier in COST_MULTIPLIERS else "1"
    covariates = {**overview.patient.covariates, **(what_if.covariates or {})}
    values |= format_covariate_fields(get_model_covariates(overview), covariates)
    return Form(values | {f"without.{name}": "yes" for name in what_if.excluded})


def _render_what_if(
    request: PageRequest,
    overview: PatientOverview,
    form: Form,
    hypothetical: AssessmentViewModel | None = None,
    *,
    is_outdated: bool = False,
) -> Response:
    return render_patient(
        request,
        "what_if.html",
        overview,
        form=form,
        cost_multipliers=COST_MULTIPLIERS,
        hypothetical=hypothetical,
        is_outdated=is_outdated,
    )
