"""The registry of model kinds: the model class, request class and function of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from nextmarker.clinical.common.card import Model
from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.differential.diagnosis import diagnose_patient
from nextmarker.clinical.differential.model import DifferentialModel
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.families import AnyPrognosisModel
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.screening import ScreeningModel, screen_patient

AnyModel = Annotated[AnyPrognosisModel | DifferentialModel | ScreeningModel, Field(discriminator="kind")]

MAX_INLINE_REQUEST_SIZE = 100


@dataclass(frozen=True)
class ModelKind:
    model: type[Model]
    request: type[BaseModel]
    compute: Callable[[Any, Any, SitePolicy], Mapping[str, Any]]
    """From the model, the request and the site's policy. Deterministic, so that it can be replayed."""
    is_quick: Callable[[Any, Any], bool] = lambda model, request: False
    """Whether a request takes so little time that the event loop may compute it."""


def _is_quick_prognosis(model: PrognosisModel, request: AssessmentRequest) -> bool:
    """At this size even a plan-cache miss takes less time than one group commit may block the event loop."""
    if request.candidates is None:
        candidate_count = len(model.markers) * (int(model.schedule.decide_by / model.schedule.step) + 1)
    else:
        candidate_count = len(request.candidates)
    return not request.explain and len(request.measurements) + candidate_count <= MAX_INLINE_REQUEST_SIZE


MODEL_KINDS = {
    "prognosis": ModelKind(PrognosisModel, AssessmentRequest, assess_patient, _is_quick_prognosis),
    "differential": ModelKind(
        DifferentialModel, FeatureRequest, lambda model, request, _: diagnose_patient(model, request)
    ),
    "screening": ModelKind(
        ScreeningModel, FeatureRequest, lambda model, request, _: screen_patient(model, request)
    ),
}
