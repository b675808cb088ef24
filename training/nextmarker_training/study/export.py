"""The study file's [export] section: how a raw export becomes a cohort. The defaults describe a plain one."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nextmarker.clinical.common.values import DAYS_IN_YEAR, FrozenModel, ShortText, Years
from nextmarker_training.io import parsing
from nextmarker_training.io.parsing import DateOrder
from nextmarker_training.io.toml_file import Codes

UNITS_PER_YEAR = {"years": 1.0, "months": 12.0, "weeks": DAYS_IN_YEAR / 7, "days": DAYS_IN_YEAR}
# By the year that each program's manual names. A spreadsheet's day 1 is nominally 1900-01-01.
DAY_ORIGINS = frozendict(
    dict.fromkeys(("1900", "1900-01-01"), parsing.SPREADSHEET_DAY_ZERO)
    | {str(year): date(year, 1, 1) for year in (1904, 1960, 1970)}
)


def _parse_duration(duration: Any) -> Any:
    if not isinstance(duration, str):
        return duration
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(year|month|week|day)?s?", parsing.normalize_name(duration))
    if match is None:
        raise ValueError('give a number of years, or text such as "910 days"')
    return float(match[1]) / UNITS_PER_YEAR[f"{match[2] or 'year'}s"]


def check_distinct_codes(*code_lists: tuple[str, ...]) -> None:
    codes = [code for texts in code_lists for code in set(map(parsing.normalize_code, texts))]
    if len(codes) != len(set(codes)):
        raise ValueError("a value is in two of the lists; keep it in one")


def _parse_origin(origin: Any) -> Any:
    try:
        return DAY_ORIGINS.get(str(origin)) or date.fromisoformat(str(origin))
    except ValueError:
        raise ValueError("give 1900, 1904, 1960 or 1970, or a date such as 1960-01-01") from None


Duration = Annotated[Years, BeforeValidator(_parse_duration)]


class EventSpec(FrozenModel):
    """The outcome is given by an event time and a status."""

    time: ShortText
    """Of the event, or else of the last contact."""
    status: ShortText
    events: Codes = ("1",)
    competing: Codes = ()
    censored: Codes = ("0",)
    last_confirmed: ShortText | None = None
    """The column of the last assessment without the event, where the onset is interval-censored."""
    landmark: Duration | None = None
    """Only subjects still at risk then are kept, with their measurements up to then."""

    @model_validator(mode="after")
    def _validate_distinct_codes(self) -> Self:
        check_distinct_codes(self.events, self.competing, self.censored)
        if self.last_confirmed and self.landmark is not None:
            raise ValueError("last_confirmed cannot be combined with landmark")
        return self


class DiagnosisSpec(FrozenModel):
    """The outcome follows from the diagnoses at visits. Each selection rule is off unless set."""

    column: ShortText
    at_risk: Codes = Field(min_length=1)
    converted: Codes = Field(min_length=1)
    other: Codes = ()
    start_when_at_risk: bool = False
    """Move the baseline to the first visit at risk, and drop what came before."""
    no_reversion: bool = False
    stable_for: Duration | None = None
    convert_within: Duration | None = None

    @model_validator(mode="after")
    def _validate_distinct_codes(self) -> Self:
        check_distinct_codes(self.at_risk, self.converted, self.other)
        return self


class DeathSpec(FrozenModel):
    """Death as the competing event, in columns of its own."""

    time: ShortText
    """Of death. For the living: empty, or with `status` the last contact."""
    status: ShortText | None = None
    dead: Codes = ("1",)
    alive: Codes = ("0",)
    window: Duration | None = None
    """Without times of last contact: how long after the last assessment a death would be recorded."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        check_distinct_codes(self.dead, self.alive)
        if self.status is None and self.model_fields_set & {"dead", "alive"}:
            raise ValueError("dead and alive need status")
        return self


class DateParts(FrozenModel):
    """The columns that one date is split over."""

    year: ShortText
    month: ShortText | None = None
    day: ShortText | None = None
    missing: Codes = ()
    """Codes for a missing part, such as 8888, that would be valid in other columns."""

    @model_validator(mode="after")
    def _check_month(self) -> Self:
        if self.day and not self.month:
            raise ValueError("day needs month")
        return self


class TableLayout(FrozenModel):
    """The key columns of a table. It is long if it has both `marker` and `value`."""

    sheet: ShortText | None = None
    subject: ShortText = "subject"
    time: ShortText = "time"
    marker: ShortText = "marker"
    value: ShortText = "value"


class JoinSpec(TableLayout):
    """Another table of the same subjects. Column names that it does not set are the main table's."""

    file: ShortText | None = None
    """Relative to the main file. By default the main file itself."""
    markers: tuple[ShortText, ...] = ()
    """In a join of the main table to itself: the markers whose results take this join's `time`."""

    @model_validator(mode="after")
    def _validate_table_named(self) -> Self:
        if self.file is None and self.sheet is None and "time" not in self.model_fields_set:
            raise ValueError("name a file or a sheet, or another time column of the main table")
        return self


class ExportSpec(TableLayout):
    time_scale: Literal["years", "months", "weeks", "days", "date", "age"] = "years"
    """Of every column that holds a time."""
    date_order: DateOrder | None = None
    date_origin: Annotated[date, BeforeValidator(_parse_origin)] | None = None
    """Day zero of dates that are stored as numbers."""
    dates: dict[ShortText, DateParts] = Field(default_factory=dict, max_length=20)
    """Dates that are split over columns, by a name that the other keys use as a column's."""
    entry: ShortText | None = None
    """The time of entry to the study. By default zero, or for dates and ages the first visit."""
    age: ShortText = "age"
    """At entry, or at each visit."""
    birth_date: ShortText | None = None
    name: ShortText | None = None
    """The column of the patient's name. Only an import reads it."""
    identifiers: dict[ShortText, ShortText] = Field(default_factory=dict, max_length=20)
    """Columns of further ids, each with a label for its issuer. Only an import reads them."""

    outcome: ShortText = "outcome"
    onset: ShortText = "onset"
    last_seen: ShortText = "last_seen"
    event: EventSpec | None = None
    diagnosis: DiagnosisSpec | None = None
    death: DeathSpec | None = None

    work_up: Duration = 0.0
    """Results up to this long before the baseline count at time 0."""
    min_measurements: Annotated[int, Field(strict=True, ge=1, le=10_000)] = 1
    join: tuple[JoinSpec, ...] = Field((), max_length=20)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        explicit_keys = self.model_fields_set
        if (
            sum(map(bool, (self.event, self.diagnosis, explicit_keys & {"outcome", "onset", "last_seen"})))
            > 1
        ):
            raise ValueError(
                "take the outcome from only one of outcome, [export.event] and [export.diagnosis]"
            )
        if self.birth_date and (self.time_scale != "date" or "age" in explicit_keys):
            raise ValueError('birth_date needs time_scale = "date", and replaces age')
        if self.dates and self.time_scale != "date":
            raise ValueError('[export.dates] needs time_scale = "date"')
        if self.time_scale == "age" and "age" in explicit_keys:
            raise ValueError('with time_scale = "age", name the column of age at entry as entry, not as age')
        return self
