"""The monitoring page of a prognosis model."""

from fastapi import Response

from nextmarker.clinical.common.values import ShortText
from nextmarker.clinical.prognosis import marker_drift, site_performance
from nextmarker.service.admin.monitoring import read_monitoring
from nextmarker.service.admin.reassessment import read_progress
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, create_page_router

(router,) = ROUTERS = (create_page_router(),)

LEFT_OUT_LABELS = {
    "no-measurements": "with no visit yet",
    "replaced": "replaced by another record",
    "dementia-at-baseline": "with dementia at baseline",
    "outside-model": "whom the model cannot assess",
}


@router.get("/models/{reference}/monitoring", name="show_monitoring")
def show_monitoring(request: PageRequest, reference: ShortText) -> Response:
    context, form = request.context, request.form_data
    report = read_monitoring(context, request.principal, reference, form.read_date("since"))
    artifact = context.model_registry.load_version(report.model, report.version)
    return render_page(
        request,
        "monitoring.html",
        form=form,
        reference=reference,
        report=report,
        is_synthetic=artifact.model.card.synthetic,
        progress=read_progress(context, request.principal, report.model),
        marker_labels={marker.marker: marker.label for marker in report.markers},
        left_out_labels=LEFT_OUT_LABELS,
        min_results=marker_drift.MIN_RESULTS,
        min_events=site_performance.MIN_EVENTS,
        min_controls=site_performance.MIN_CONTROLS,
    )
