"""Input schemas of the use cases on a patient's record."""

import datetime as dt
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool, StringConstraints

from nextmarker.clinical.common.covariates import MAX_COVARIATES
from nextmarker.clinical.common.values import FrozenModel, MarkerName, Number, Period, Probability, ShortText
from nextmarker.clinical.prognosis.costs import Costs
from nextmarker.clinical.prognosis.request import MAX_HORIZONS, Comparator, Result
from nextmarker.stats.decision.rules import Rule

MAX_RESULTS_IN_VISIT = 100
MAX_REASON_LENGTH = 2000


def _parse_iso_date(value: object) -> dt.date:
    """Pydantic alone would also read a number as seconds since 1970."""
    try:
        day = dt.date.fromisoformat(str(value))
    except ValueError:
        day = None
    if day is None or str(day) != str(value):
        raise ValueError("must be a valid date, written as YYYY-MM-DD")
    if not 1850 <= day.year <= 2999:
        raise ValueError("must have a year from 1850 to 2999")
    return day


IsoDate = Annotated[dt.date, BeforeValidator(_parse_iso_date)]
Reason = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=MAX_REASON_LENGTH, pattern=r"^[^\x00]*$"
    ),
]
MarkerNames = Annotated[list[MarkerName], Field(max_length=100)]
CovariateValues = Annotated[dict[MarkerName, Number | ShortText | None], Field(max_length=MAX_COVARIATES)]
VisitResults = Annotated[list[Result], Field(max_length=MAX_RESULTS_IN_VISIT)]


class Registration(FrozenModel):
    birth_date: IsoDate
    model: ShortText
    """`name` follows the active version; `name@version` stays on that one."""
    name: ShortText | None = None
    baseline_date: IsoDate | None = None
    """The day that MCI was first diagnosed. Without it, the date of the earliest visit is used."""
    covariates: CovariateValues | None = None
    """Such as `{"sex": "female", "education": 12}`."""


class Outcome(FrozenModel):
    """The final diagnosis, death, or MCI that was withdrawn or has resolved. It ends the advice.

    `replaced` is for a record that was merged into another.
    """

    kind: Literal["dementia", "no-dementia", "no-mci", "death", "replaced"]
    date: IsoDate
    diagnosis: ShortText | None = None


class Retraction(FrozenModel):
    reason: Reason


class PatientCorrection(Retraction):
    """Only the fields that are sent change. A null withdraws the value, except for `birth_date`."""

    name: ShortText | None = None
    birth_date: IsoDate | None = None
    baseline_date: IsoDate | None = None
    outcome: Outcome | None = None
    death_date: IsoDate | None = None
    covariates: CovariateValues | None = None
    """Only the names that are sent change. A null value removes that covariate."""


class Availability(FrozenModel):
    """Markers that are not to be offered. A list that is sent replaces the stored one."""

    excluded: MarkerNames | None = None
    """Ruled out for this patient, such as by a contraindication."""
    pending: MarkerNames | None = None
    """Ordered already. A marker leaves this list when its result arrives."""
    declined: MarkerNames | None = None
    """Declined. A marker leaves this list when it is ordered, or its result arrives."""
    reason: Reason | None = None


class TestStateEntry(FrozenModel):
    """An order, a decline, or the cancellation of either."""

    state: Literal["ordered", "declined", "cancelled"]
    date: IsoDate | None = None
    """Today by default."""
    reason: Reason | None = None


class VisitEntry(FrozenModel):
    date: IsoDate
    measurements: VisitResults = Field(default_factory=list)
    undiagnosed_at: IsoDate | None = None
    """When a clinician last confirmed that the patient was free of dementia: usually the visit's date."""


class VisitAmendment(Retraction):
    """Only the fields that are sent change. `measurements` replaces them all."""

    date: IsoDate | None = None
    measurements: VisitResults | None = None
    undiagnosed_at: IsoDate | None = None


class MeasurementAmendment(Retraction):
    """Only the fields that are sent change."""

    marker: MarkerName | None = None
    value: Number | None = None
    unit: ShortText | None = None
    assay: ShortText | None = None
    comparator: Comparator | None = None


class SupposedResult(Result):
    date: IsoDate | None = None
    """Today by default. It may be in the future. It replaces any result of the same marker and date."""


class WhatIf(FrozenModel):
    measurements: list[SupposedResult] = Field(default_factory=list, max_length=MAX_RESULTS_IN_VISIT)
    excluded: MarkerNames = Field(default_factory=list)
    costs: Costs | None = None
    rule: Rule | None = None
    prior: Probability | None = None
    covariates: CovariateValues | None = None
    """They replace the recorded values of the same names. A null value makes one missing."""
    horizons: Annotated[list[Period], Field(min_length=1, max_length=MAX_HORIZONS)] | None = None
    """Years from today at which a `joint` model gives the risk."""


class FeedbackEntry(FrozenModel):
    response: Literal["accepted", "declined"]
    reason: Reason | None = None


class IdentifierEntry(FrozenModel):
    system: ShortText | None = None
    """A label for the id's issuer. It takes no part in a lookup."""


class MergeEntry(Retraction):
    duplicate: ShortText
    """An id of the record that is merged into this one."""
    allow_conflicts: StrictBool = False
    """Merge even if the records disagree. The surviving record's values then stand."""
