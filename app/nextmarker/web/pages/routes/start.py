"""The start page: the patient search and the worklist."""

import datetime as dt
from contextlib import suppress
from typing import Annotated

from fastapi import Query, Response

from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError, NotFoundError, UnavailableError
from nextmarker.service.assessments.worklist import read_worklist
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.principal import CLINICAL_ROLES
from nextmarker.service.patients.registration import list_patients
from nextmarker.web.api.routing import Cursor
from nextmarker.web.pages.cookies import get_patient_path
from nextmarker.web.pages.presenters.provenance import list_model_cautions
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, build_redirect, create_page_router

(router,) = ROUTERS = (create_page_router(),)

WORKLIST_DAYS_AHEAD = 30
ROWS_PER_PAGE = 25


@router.get("/", name="show_start")
def show_start(
    request: PageRequest, after: Cursor = None, due_after: Annotated[str | None, Query()] = None
) -> Response:
    context, principal = request.context, request.principal
    if principal.only_patient is not None:
        return build_redirect(get_patient_path(principal.only_patient))
    if principal.role not in CLINICAL_ROLES:
        return build_redirect("/audit")
    search = request.form_data.read_text("search") or ""
    worklist = read_worklist(
        context, principal, context.get_today() + dt.timedelta(WORKLIST_DAYS_AHEAD), due_after, ROWS_PER_PAGE
    )
    markers: dict[str, dict[str, Marker]] = {}
    cautions = {}
    for reference in {entry.patient.model for entry in worklist.items}:
        markers[reference], cautions[reference] = {}, ["Model out of service"]
        with suppress(NotFoundError, InputError, UnavailableError):
            artifact = require_model_kind(context.model_registry.find_artifact(reference), PrognosisModel)
            markers[reference] = artifact.model.markers_by_name
            cautions[reference] = list_model_cautions(context, artifact)
    return render_page(
        request,
        "start.html",
        form=request.form_data,
        search=search,
        patients=list_patients(context, principal, search, after, ROWS_PER_PAGE),
        worklist=worklist,
        markers=markers,
        cautions=cautions,
        days_ahead=WORKLIST_DAYS_AHEAD,
    )
