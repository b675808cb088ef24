"""The interface of every prognosis model, and the clinical facts that all of them hold."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from nextmarker.clinical.common.card import Model
from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.common.values import DAYS_IN_YEAR, DEFAULT_MAX_WAIT, FrozenModel
from nextmarker.clinical.prognosis.costs import (
    Costs,
    CostsUsed,
    build_decision_costs,
    build_placeholder_costs,
    override_costs,
)
from nextmarker.clinical.prognosis.notices import NO_SEPARATION, ONSET_NOTICES
from nextmarker.clinical.prognosis.result import Notice
from nextmarker.clinical.prognosis.result_scale import ResultScale
from nextmarker.errors import InputError
from nextmarker.stats.arrays import EMPTY_MARKER_TIMES, Floats, MarkerTimes
from nextmarker.stats.decision.costs import DecisionCosts
from nextmarker.stats.decision.lattice import Lattice
from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.onset import OnsetSource

TwoClassVariant = Literal["auto", "linear", "linear-constant", "quadratic"]
Variant = Literal[TwoClassVariant, "joint"]
Covariates = Mapping[str, float | str]
"""By name, with the baseline age under `age`. A missing covariate is absent."""

# Visits fall on whole days. Without this tolerance, one on the advised date could forfeit the next.
HALF_DAY_YEARS = 0.5 / DAYS_IN_YEAR
# JSON has no infinity. These log-odds give a probability of exactly 0.
SETTLED_LOG_ODDS = -750.0
MAX_EXPONENT = 700.0


class Schedule(FrozenModel):
    step: float
    """Years between the visits of the grid, counted from the origin of the work-up."""
    decide_by: float
    """No test is offered after this time."""
    max_wait: float = DEFAULT_MAX_WAIT
    """Under `lookahead`, the longest wait before an advised test."""

    def has_ended(self, now: float, origin: float = 0.0) -> bool:
        """To the nearest day, since the date of a test at `decide_by` may be rounded up."""
        return now > origin + self.decide_by + HALF_DAY_YEARS


@dataclass(slots=True)
class PatientData:
    """What a prediction is conditioned on. Times are years since baseline."""

    covariates: Covariates
    tests: MarkerTimes = EMPTY_MARKER_TIMES
    values: Floats = field(default_factory=partial(np.empty, 0))
    """On the modelled scale: see `PrognosisModel.transform_values`."""
    confirmed_at: float = 0.0
    """The last confirmation of no dementia."""
    now: float = 0.0
    prior: float | None = None
    """This patient's probability before any test. It takes precedence over `site_prior`."""
    site_prior: float | None = None
    """The site's average probability before any test."""
    origin: float = 0.0
    """The start of the work-up, from which the horizon counts. Always 0 without `has_risk_curve`."""
    posterior_cache: tuple[object, Any] | None = field(default=None, init=False, repr=False, compare=False)
    """The last posterior that a model computed from this object, after a key of its inputs."""


class Attribution(NamedTuple):
    """The prior log-odds, and the change that each input made to them in time order."""

    prior_log_odds: float
    results: Floats
    """In the order of the patient's `tests`. Results of one time are added in the model's marker order."""
    confirmations: Floats
    """Each is added after the results of its time."""
    interval: tuple[float, float]
    """The 95% interval of the probability."""
    covariates: Mapping[str, float] = frozendict()
    """Added first. Empty where `prior_log_odds` includes them."""
    survival: float = 0.0
    """Added last: of being alive at `now`."""


class RiskCurve(NamedTuple):
    """Cumulative incidence by each end time, with the 95% interval of `event`."""

    event: Floats
    competing: Floats
    lower: Floats
    upper: Floats


class Outliers(NamedTuple):
    indices: list[int]
    """Of the patient's `tests` that are implausible under the model."""
    is_patient_outlier: bool


class Trajectory(NamedTuple):
    """A marker's distribution before any result, on the modelled scale: (class, time), stable first."""

    means: Floats
    sds: Floats


class PrognosisModel(Model):
    kind: Literal["prognosis"] = "prognosis"
    variant: Variant
    markers: tuple[Marker, ...]
    unrepeated: tuple[str, ...] = ()
    """Markers that no subject had twice, so that the model cannot value a second result."""
    costs: Costs
    """Those that the study declared. The rest are placeholders."""
    horizon: float | None
    schedule: Schedule
    age_range: tuple[float, float] | None
    """None if the cohort had no ages."""
    follow_up: float
    """The time since baseline that the cohort's data cover."""
    covariates: tuple[Covariate, ...] = ()
    """Besides age."""
    result_scales: dict[str, ResultScale] = {}
    """By marker."""

    @abstractmethod
    def predict_candidates(self, patient: PatientData, candidates: MarkerTimes) -> Prediction:
        """The evidence, with the distribution of each candidate's result."""

    def predict_risk(self, patient: PatientData) -> float:
        """The log-odds of dementia by the horizon."""
        return self.predict_candidates(patient, EMPTY_MARKER_TIMES).log_odds

    @abstractmethod
    def predict_prior(self, patient: PatientData) -> float:
        """The log-odds before any result or confirmation."""

    @abstractmethod
    def explain_prediction(self, patient: PatientData, confirmations: list[float]) -> Attribution:
        """`confirmations` are ascending times that end with `patient.confirmed_at`."""

    @abstractmethod
    def find_outliers(self, patient: PatientData, prediction: Prediction) -> Outliers:
        """`prediction` is the patient's."""

    @abstractmethod
    def predict_trajectory(self, patient: PatientData, marker_index: int, times: Floats) -> Trajectory:
        """Ignores the patient's results."""

    @abstractmethod
    def standardize_results(self, patient: PatientData) -> Floats:
        """(class, result): each result's z-score given those before it in `patient.tests`."""

    @abstractmethod
    def apply_transform(self, marker_index: int, value: float) -> float:
        """The fitted transform, which follows any logarithm."""

    @abstractmethod
    def apply_inverse_transform(self, marker_index: int, value: float) -> float: ...

    @property
    @abstractmethod
    def onset_source(self) -> OnsetSource:
        """What the model knows about the time of onset."""

    @property
    @abstractmethod
    def has_separation(self) -> bool:
        """Whether the cohort showed a clear association between the markers and the outcome."""

    @property
    def has_risk_curve(self) -> bool:
        """Whether the model gives the risk at any time, and so from a later origin."""
        return False

    @property
    def has_competing_event(self) -> bool:
        return False

    def predict_risk_curve(
        self, patient: PatientData, end_times: Floats, *, intervals: bool = True
    ) -> RiskCurve | None:
        """`end_times` are years since baseline. Without `intervals`, both bounds equal the risk."""
        return None

    def find_origin(self, confirmation_times: list[float]) -> float:
        """The start of a record's current work-up: 0, or the first confirmation after the previous one.

        It does not depend on the current date, so a stored worklist entry cannot go stale.
        """
        return 0.0

    @property
    def has_age_dependent_shift(self) -> bool:
        """Whether a test's information depends on the patient's age."""
        return False

    @cached_property
    def lattice_cache(self) -> dict[bytes, Lattice]:
        """See `plan_cache`."""
        return {}

    def supports_time(self, time: float) -> bool:
        return time <= self.follow_up + 1e-9

    @cached_property
    def covariate_names(self) -> list[str]:
        """With `age` first, if the model uses it."""
        return ["age"] * (self.age_range is not None) + [covariate.name for covariate in self.covariates]

    def is_settled(self, patient: PatientData) -> bool:
        """Whether the patient's confirmation rules out dementia by the horizon."""
        return self.horizon is not None and patient.confirmed_at >= patient.origin + self.horizon

    def transform_value(self, marker_index: int, value: float) -> float:
        """From the laboratory's value to the modelled scale."""
        return self.apply_transform(
            marker_index, math.log(value) if self.markers[marker_index].log else value
        )

    def invert_transform(self, marker_index: int, value: float) -> float:
        value = self.apply_inverse_transform(marker_index, value)
        return math.exp(min(value, MAX_EXPONENT)) if self.markers[marker_index].log else value

    def transform_values(self, tests: MarkerTimes, values: Floats) -> Floats:
        return np.array(list(map(self.transform_value, tests.markers.tolist(), values.tolist(), strict=True)))

    @cached_property
    def max_time(self) -> float:
        """The limit on a request's times. Trajectories are unreliable far past the cohort's follow-up."""
        return max(self.follow_up + max(2.0, self.follow_up / 2), self.horizon or 0)

    @cached_property
    def marker_indices(self) -> dict[str, int]:
        return {marker.name: index for index, marker in enumerate(self.markers)}

    @cached_property
    def markers_by_name(self) -> dict[str, Marker]:
        return {marker.name: marker for marker in self.markers}

    def get_marker_titles(self, names: Collection[str]) -> list[str]:
        """In the model's marker order. Unknown names are skipped."""
        return [marker.title for marker in self.markers if marker.name in names]

    def get_marker_index(self, marker: str, field: str) -> int:
        if marker not in self.marker_indices:
            raise self.build_unknown_marker_error(field)
        return self.marker_indices[marker]

    def build_unknown_marker_error(self, field: str) -> InputError:
        return InputError(f"Unknown marker. This model has: {', '.join(self.marker_indices)}.", field)

    @cached_property
    def default_costs(self) -> CostsUsed:
        # The costs in a synthetic study are placeholders too.
        source: Literal["placeholder", "study"] = "placeholder" if self.card.synthetic else "study"
        return override_costs(build_placeholder_costs(self.marker_indices), self.costs, source)

    def get_decision_costs(self, overrides: Costs | None = None) -> DecisionCosts:
        return build_decision_costs(override_costs(self.default_costs, overrides, "request"))

    @cached_property
    def min_intervals(self) -> Floats:
        """For each marker, the years before the schedule may repeat it."""
        intervals = [marker.least_interval or self.schedule.step for marker in self.markers]
        is_once = [marker.once or marker.name in self.unrepeated for marker in self.markers]
        return np.where(is_once, math.inf, intervals) - HALF_DAY_YEARS

    def get_notices(self, is_planning: bool) -> list[Notice]:
        notices = [] if self.has_separation else [NO_SEPARATION]
        onset_notice = ONSET_NOTICES.get(self.onset_source)
        return [*notices, onset_notice] if is_planning and onset_notice else notices

    @property
    def notes(self) -> list[str]:
        """The fit's notes and the notices. Notices are derived, so every stored version has them."""
        return [*self.card.notes, *(notice["message"] for notice in self.get_notices(is_planning=True))]

    def describe_inputs(self) -> dict[str, Any]:
        fields = {"variant", "markers", "horizon", "schedule", "age_range", "follow_up", "covariates"}
        return self.model_dump(mode="json", include=fields) | {
            "costs": self.default_costs,
            "notes": self.notes,
        }
