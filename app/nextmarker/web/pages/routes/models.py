"""The list of models, and the card of one version."""

from fastapi import Response

from nextmarker.clinical.common.markers import MarkerDescription
from nextmarker.clinical.common.values import ShortText
from nextmarker.clinical.prognosis import wording
from nextmarker.service.admin.models import list_models
from nextmarker.web.pages.presenters import metric_labels, model_card
from nextmarker.web.pages.presenters.provenance import read_usable_card
from nextmarker.web.pages.rendering import render_page
from nextmarker.web.pages.routing import PageRequest, create_page_router

(router,) = ROUTERS = (create_page_router(),)


@router.get("/models", name="show_models")
def show_models(request: PageRequest) -> Response:
    cards = list_models(request.context, request.principal)
    return render_page(
        request,
        "models.html",
        cards=sorted(cards, key=lambda card: not card["active"]),
        list_cautions=wording.list_cautions,
        describe_purpose=model_card.describe_purpose,
    )


@router.get("/models/{reference}", name="show_model")
def show_model(request: PageRequest, reference: ShortText) -> Response:
    card = read_usable_card(request, reference)
    return render_page(
        request,
        "model.html",
        card=card,
        cautions=wording.list_cautions(card, card.get("costs")),
        purpose=model_card.describe_purpose(card),
        performance=model_card.summarize_performance(card),
        exclusions=model_card.list_exclusions(card),
        tabulate_metrics=metric_labels.tabulate_metrics,
        list_labelled_values=lambda values: metric_labels.list_labelled_values(values, card),
        format_range=lambda description: MarkerDescription.model_construct(**description).range_text,
    )
