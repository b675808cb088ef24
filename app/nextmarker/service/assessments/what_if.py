"""Queries on logged what-ifs."""

from pydantic_core import from_json

from nextmarker.clinical.prognosis.request import AssessmentRequest
from nextmarker.clinical.prognosis.result import Assessment
from nextmarker.errors import NotFoundError
from nextmarker.service.assessments.from_record import PatientOverview
from nextmarker.service.assessments.history import get_logged_row
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.input_schemas import MAX_RESULTS_IN_VISIT, SupposedResult, WhatIf
from nextmarker.service.records.output_schemas import list_dated_results
from nextmarker.service.records.patient_record import PatientRecord


def read_what_if(
    context: AppContext, principal: Principal, patient_id: str, assessment_id: str
) -> tuple[AssessmentRequest, Assessment]:
    with open_unit_of_work(
        context, principal, "read-assessment", CLINICAL_ROLES, writes=False
    ) as unit_of_work:
        row = get_logged_row(unit_of_work, assessment_id)
        scope = PatientRecord(unit_of_work, patient_id).answer_scope
        if row.purpose != "what-if" or row.patient_id not in scope.thresholds:
            raise NotFoundError("This patient has no what-if with that id.")
        return AssessmentRequest.model_validate_json(row.request), from_json(row.answer)


def infer_what_if(overview: PatientOverview, request: AssessmentRequest, answer: Assessment) -> WhatIf:
    """The difference between a logged what-if and the record. Only the last date's results are kept."""
    patient = overview.patient
    recorded = {
        (str(date), result.marker, result.value, result.comparator)
        for date, result in list_dated_results(overview.visits)
    }
    results = []
    for step in answer["explanation"]["contributions"]:
        if step["kind"] == "measurement":
            result = request.measurements[step["index"]]
            if (step["date"], result.marker, result.value, result.comparator) not in recorded:
                results.append(SupposedResult(**result.model_dump(exclude={"time"}), date=step["date"]))
    return WhatIf(
        measurements=[result for result in results if result.date == results[-1].date][:MAX_RESULTS_IN_VISIT],
        excluded=sorted(set(request.excluded) - {*patient.excluded, *patient.pending, *patient.declined}),
        costs=request.costs,
        covariates={**dict.fromkeys(patient.covariates), **request.covariates},
    )
