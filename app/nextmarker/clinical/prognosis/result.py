"""The schema of an assessment. These are TypedDicts, because output needs no validation."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from nextmarker.clinical.common.card import ModelReference
from nextmarker.clinical.prognosis.costs import CostsUsed
from nextmarker.stats.decision.rules import Basis, Decision, Rule


class Range(TypedDict):
    lower: float
    upper: float


class ScheduledTest(TypedDict):
    marker: str
    time: float


class ValuedTest(ScheduledTest):
    expected_cost_reduction: float
    date: NotRequired[str]


class NextTest(ValuedTest):
    """`onset_risk` is the probability that dementia starts between now and the test, or null."""

    onset_risk: NotRequired[float | None]


class Option(ValuedTest):
    discriminability: float


class LeftOut(TypedDict):
    """An input that was not used. `index` refers to the request's `measurements` or `candidates`."""

    kind: Literal["measurement", "candidate", "confirmation", "covariate"]
    reason: str
    covariate: NotRequired[str]
    marker: NotRequired[str]
    time: NotRequired[float]
    date: NotRequired[str]
    index: NotRequired[int]


class Flag(TypedDict):
    """A warning about an input that was used. `index` refers to the request's `measurements`."""

    kind: Literal["bound", "unlikely-value", "unlikely-patient", "age-outside-cohort", "past-horizon"]
    message: str
    marker: NotRequired[str]
    time: NotRequired[float]
    index: NotRequired[int]


class Notice(TypedDict):
    """A limit of the model that bears on this answer."""

    kind: Literal["no-separation", "onset-assumed", "onset-unknown"]
    message: str


class PlannedTest(TypedDict):
    """`probability` is the chance that the work-up includes this test."""

    marker: str
    probability: float


class PlannedVisit(TypedDict):
    time: float
    probability: float
    tests: list[PlannedTest]
    date: NotRequired[str]


class Plan(TypedDict):
    """`expected_cost` counts tests, delay, missed onsets and errors; `expected_time` is in years from now."""

    visits: list[PlannedVisit]
    expected_tests: float
    expected_time: float
    expected_cost: float


class Contribution(TypedDict):
    """The change in log-odds that one input made, and the probability after it."""

    kind: Literal["measurement", "confirmation", "covariate", "survival"]
    time: float
    log_odds: float
    probability: float
    marker: NotRequired[str]
    covariate: NotRequired[str]
    value: NotRequired[float]
    index: NotRequired[int]
    date: NotRequired[str]


class SettlingResults(TypedDict):
    """Results of the next test that would end the work-up. A null bound is the end of the valid range."""

    decision: Decision
    lower: float | None
    upper: float | None


class Explanation(TypedDict):
    """`prior_log_odds` and the contributions add up to `log_odds`. The interval is 95%."""

    prior_log_odds: float
    log_odds: float
    contributions: list[Contribution]
    interval: Range
    settling_results: list[SettlingResults]


class Risk(TypedDict):
    """Cumulative incidence by `now` + `years`. `lower` and `upper` are the 95% interval of `event`."""

    years: float
    event: float
    competing: float
    lower: NotRequired[float]
    upper: NotRequired[float]
    date: NotRequired[str]


class CovariatesUsed(TypedDict):
    """Each of `missing` was imputed from the others."""

    used: dict[str, float | str]
    missing: list[str]


class Findings(TypedDict):
    """All that follows from a model, a request and a site's policy, and so all that a replay compares."""

    probability: float
    decision: Decision
    basis: Basis
    zone: Range | None
    expected_cost: float
    next: NextTest | None
    plan: Plan | None
    options: list[Option]
    left_out: list[LeftOut]
    flags: list[Flag]
    rule: Rule
    now: float
    prior: float
    horizon: float | None
    decide_by: float
    costs: CostsUsed
    review_time: NotRequired[float | None]
    review_date: NotRequired[str]
    notices: NotRequired[list[Notice]]
    risks: NotRequired[list[Risk]]
    covariates: NotRequired[CovariatesUsed]
    origin: NotRequired[float]
    origin_date: NotRequired[str]
    horizon_date: NotRequired[str]
    explanation: NotRequired[Explanation]


class Assessment(Findings):
    id: str
    model: ModelReference
