"""The schema of the study file for prognosis models."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from nextmarker.clinical.common.covariates import MAX_COVARIATES, MAX_LEVELS
from nextmarker.clinical.common.markers import MarkerDescription
from nextmarker.clinical.common.values import (
    DEFAULT_MAX_WAIT,
    FrozenModel,
    MarkerName,
    Number,
    Period,
    ShortText,
    Years,
)
from nextmarker.clinical.prognosis.costs import Cost, Costs
from nextmarker_training.io.parsing import normalize_name
from nextmarker_training.io.toml_file import Codes, SettingsFile
from nextmarker_training.study.evaluation_plan import EvaluationPlan
from nextmarker_training.study.export import ExportSpec, check_distinct_codes

MAX_MARKERS = 100


class StudyMarker(MarkerDescription):
    cost: Cost | None = None
    column: ShortText | None = None
    """The marker's header in a wide export or its name in a long one. The marker's name by default."""
    missing: Codes = ()
    """Codes for a missing value that would be valid results of another marker."""


class StudyCovariate(FrozenModel):
    label: ShortText | None = None
    unit: ShortText | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    column: ShortText | None = None
    """The covariate's header. Its name by default."""
    missing: Codes = ()
    categorical: bool = False
    """Treat numbers as category codes."""
    levels: dict[ShortText, Codes] = Field(default_factory=dict, max_length=MAX_LEVELS)
    """Each level's name in requests, and its further codes in the table. A list gives only names."""

    @field_validator("levels", mode="before")
    @classmethod
    def _convert_level_list(cls, levels: Any) -> Any:
        return dict.fromkeys(map(str, levels), ()) if isinstance(levels, list | tuple) else levels

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise ValueError("minimum must be below maximum")
        if (self.levels or self.categorical) and (self.minimum, self.maximum) != (None, None):
            raise ValueError("a categorical covariate takes no minimum or maximum")
        check_distinct_codes(*((level, *codes) for level, codes in self.levels.items()))
        return self


class StudySchedule(FrozenModel):
    step: Period = 0.5
    decide_by: Years | None = None
    max_wait: Period = DEFAULT_MAX_WAIT


class Study(SettingsFile):
    title: ShortText | None = None
    synthetic: bool = False
    horizon: Period | None = None
    costs: Costs = Costs()
    schedule: StudySchedule = StudySchedule()
    markers: dict[MarkerName, StudyMarker] = Field(default_factory=dict, max_length=MAX_MARKERS)
    covariates: dict[MarkerName, StudyCovariate] = Field(default_factory=dict, max_length=MAX_COVARIATES)
    groups: tuple[ShortText, ...] = ()
    """Columns that name subgroups, such as sex."""
    missing: Codes = ()
    """The study's own codes for a missing value."""
    export: ExportSpec | None = None
    evaluation: EvaluationPlan = EvaluationPlan()

    @field_validator("markers", "covariates", mode="before")
    @classmethod
    def _validate_distinct_names(cls, entries: Any) -> Any:
        if isinstance(entries, dict) and len({normalize_name(name) for name in entries}) < len(entries):
            raise ValueError("two entries have the same name but for letter case or spaces; merge them")
        return entries

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if len({normalize_name(marker.column or name) for name, marker in self.markers.items()}) < len(
            self.markers
        ):
            raise ValueError("two markers have the same column; keep one")
        event = self.export.event if self.export else None
        if event and (self.horizon is None or self.horizon <= (event.landmark or 0)):
            raise ValueError("[export.event] needs a horizon, in years, that is later than any landmark")
        if self.export and self.export.death and not self.has_survival_export:
            raise ValueError(
                "[export.death] needs a horizon and [export.event] or [export.diagnosis], "
                "with no landmark, stable_for or convert_within"
            )
        return self

    @property
    def has_survival_export(self) -> bool:
        """Whether [export] gives a time-to-event cohort, rather than two classes by selection rules."""
        if self.export is None or self.horizon is None:
            return False
        if diagnosis := self.export.diagnosis:
            return diagnosis.stable_for is None and diagnosis.convert_within is None
        return self.export.event is not None and self.export.event.landmark is None

    @property
    def declared_costs(self) -> Costs:
        prices = {name: marker.cost for name, marker in self.markers.items() if marker.cost is not None}
        return self.costs.model_copy(update={"markers": self.costs.markers | prices})
