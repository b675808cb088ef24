"""The active models, and the cautions that accompany their advice."""

from nextmarker.artifacts import Artifact, build_model_card
from nextmarker.clinical.prognosis import wording
from nextmarker.clinical.prognosis.costs import override_costs
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import UnavailableError
from nextmarker.service.admin.models import ModelCardDocument, list_models, read_model
from nextmarker.service.core.context import AppContext
from nextmarker.web.pages.routing import PageRequest


def get_active_cards(request: PageRequest, kind: str) -> dict[str, ModelCardDocument]:
    cards = list_models(request.context, request.principal)
    return {card["name"]: card for card in cards if card["active"] and card.get("kind") == kind}


def read_usable_card(request: PageRequest, reference: str) -> ModelCardDocument:
    card = read_model(request.context, request.principal, reference)
    if "unavailable" in card:
        raise UnavailableError(card["unavailable"])
    return card


def list_model_cautions(context: AppContext, artifact: Artifact[PrognosisModel]) -> list[str]:
    costs = override_costs(
        artifact.model.default_costs, context.model_registry.get_policy(artifact.name).costs, "site"
    )
    return wording.list_cautions(
        build_model_card(context.model_registry.get_store(artifact.name), artifact), costs
    )
