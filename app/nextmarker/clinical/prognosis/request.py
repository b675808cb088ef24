"""The schemas of a request and of a site policy. With a model they determine the answer."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from nextmarker.clinical.common.covariates import MAX_COVARIATES
from nextmarker.clinical.common.values import (
    FrozenModel,
    MarkerName,
    Number,
    Period,
    Probability,
    ShortText,
    Years,
)
from nextmarker.clinical.prognosis.costs import Costs
from nextmarker.stats.decision.rules import Rule

MAX_MEASUREMENTS = 1000
MAX_CANDIDATES = 500
MAX_HORIZONS = 200

Comparator = Literal["<", "<=", ">=", ">"]


class Result(FrozenModel):
    marker: MarkerName
    value: Number
    """The laboratory's own value, never transformed."""
    unit: ShortText | None = None
    assay: ShortText | None = None
    comparator: Comparator | None = None
    """Marks a bound, such as ">1700". The bound is used as the value, and flagged."""


class Measurement(Result):
    time: Years
    """Years since baseline."""


class Candidate(FrozenModel):
    marker: MarkerName
    time: Years


class AssessmentRequest(FrozenModel):
    model: ShortText
    """`name@version`, or `name` for its active version."""
    age: Years | None = None
    """At baseline. Only a `joint` model can do without it."""
    covariates: Annotated[dict[MarkerName, Number | ShortText | None], Field(max_length=MAX_COVARIATES)] = {}
    """Such as `{"sex": "female", "education": 12}`. Any may be left out or null."""
    horizons: Annotated[list[Period], Field(max_length=MAX_HORIZONS)] | None = None
    """Years from `now` at which a `joint` model gives the risk. By default 1, 2, 3 and 5, if supported."""
    origin: Years = 0.0
    """For `joint`: the time from which the horizon and the schedule count. At most `undiagnosed_at`."""
    measurements: Annotated[list[Measurement], Field(max_length=MAX_MEASUREMENTS, default_factory=list)]
    rule: Rule | None = None
    """The site's by default, or else `lookahead`."""
    candidates: Annotated[list[Candidate], Field(max_length=MAX_CANDIDATES)] | None = None
    """Tests that could still be done. The model's schedule by default; `[]` means none."""
    excluded: Annotated[list[MarkerName], Field(max_length=100, default_factory=list)]
    """Markers that the schedule must not offer: declined, contraindicated or already ordered."""
    costs: Costs | None = None
    now: Years | None = None
    """Delay is charged from here. By default, the time of the last measurement or confirmation."""
    prior: Probability | None = None
    """This patient's probability of conversion before any test."""
    undiagnosed_at: Years | None = None
    """When a clinician last confirmed that the patient was free of dementia."""
    earlier_confirmations: Annotated[list[Years], Field(max_length=MAX_MEASUREMENTS)] = []
    """Confirmations before `undiagnosed_at`. They change only the steps of the explanation."""
    patient: ShortText | None = None
    """An id to file the log entry under, so that it can be found and erased."""
    explain: StrictBool = False


class SiteSchedule(FrozenModel):
    max_wait: Period | None = None
    """Under `lookahead`, the longest wait before an advised test, in years."""


class SitePolicy(FrozenModel):
    """A site's overrides of one model's defaults."""

    costs: Costs | None = None
    prior: Probability | None = None
    """The local average probability of conversion. The model's effect of age is kept."""
    rule: Rule | None = None
    schedule: SiteSchedule = SiteSchedule()
    markers: tuple[MarkerName, ...] | None = None
    """Those that the site can measure. All by default."""
