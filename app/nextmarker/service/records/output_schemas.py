"""Output schemas of the use cases on a patient's record."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import ConfigDict, with_config

from nextmarker.clinical.prognosis.request import Result
from nextmarker.clinical.prognosis.result import Assessment
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.service.records.input_schemas import Outcome


@dataclass(frozen=True)
class Identifier:
    """A further id of a patient. `system` labels its issuer, and takes no part in a lookup."""

    id: str
    system: str | None = None
    is_merged: bool = False
    """Whether it belongs to a record that was merged into this one."""


@dataclass(frozen=True)
class Patient:
    id: str
    source: str
    name: str | None
    birth_date: dt.date
    baseline_date: dt.date | None
    model: str
    excluded: list[str]
    pending: list[str]
    outcome: Outcome | None
    created_at: dt.datetime
    declined: list[str]
    baseline_is_inferred: bool
    earlier_answer_count: int
    """Answers that were filed under this id before the registration. They may be another person's."""
    revision: str
    """Opaque. It changes whenever anything in the record does."""
    covariates: dict[str, float | str]
    death_date: dt.date | None
    """Set whenever the patient has died, also where `outcome` is an earlier diagnosis."""
    identifiers: list[Identifier]

    def list_ids(self) -> list[str]:
        """The primary id first."""
        return [self.id, *(identifier.id for identifier in self.identifiers)]

    @classmethod
    def from_row(cls, row: PatientRow) -> Self:
        return cls(
            row.id,
            row.source,
            row.name,
            row.birth_date,
            row.baseline_date,
            row.model,
            row.excluded,
            row.pending,
            Outcome(**row.outcome) if row.outcome else None,
            row.created_at,
            row.declined,
            row.baseline_is_inferred,
            row.earlier_answer_count,
            row.revision,
            row.covariates,
            row.death_date,
            [Identifier(**values) for values in row.identifiers],
        )


@dataclass(frozen=True)
class PatientChange:
    at: dt.datetime
    actor: str
    reason: str | None
    before: dict[str, Any]
    after: dict[str, Any]


class RecordedResult(Result):
    """As it was entered. An omitted unit or assay is that of the model at the time of entry."""

    id: str
    origin: Literal["entered", "ehr"] = "entered"
    external_id: str | None = None
    """Its id where it came from, such as a FHIR Observation's."""
    units_from: str | None = None
    """The model that defines the omitted unit and assay, for as long as it is missing from the store."""

    def matches_import(self, imported: RecordedResult | None) -> bool:
        """Whether this is `imported` as it was stored, with no correction since."""
        return imported is not None and (
            vars(imported) == vars(self)
            or all(
                value == getattr(self, name) or (value is None and name in ("unit", "assay", "units_from"))
                for name, value in imported
            )
        )


@dataclass(frozen=True)
class Visit:
    """One revision of a visit. `reason` says why it replaced the one before."""

    id: str
    date: dt.date
    measurements: list[RecordedResult]
    undiagnosed_at: dt.date | None
    retracted: bool
    recorded_at: dt.datetime
    recorded_by: str
    reason: str | None

    @classmethod
    def from_row(cls, row: Any) -> Self:
        results = [RecordedResult(**values) for values in row.measurements]
        return cls(
            row.id,
            row.date,
            results,
            row.undiagnosed_at,
            row.retracted,
            row.recorded_at,
            row.recorded_by,
            row.reason,
        )

    def to_row(self) -> dict[str, Any]:
        return vars(self) | {
            "measurements": [result.model_dump(exclude_defaults=True) for result in self.measurements],
            "lacks_units": any(result.units_from for result in self.measurements),
        }


@dataclass(frozen=True)
class TestEvent:
    """An order, a decline or a cancellation. The results in `earlier_result_ids` do not fulfil it."""

    marker: str
    state: Literal["ordered", "declined", "cancelled"]
    date: dt.date
    reason: str | None
    due_date: dt.date | None
    """If the test was advised at the time."""
    earlier_result_ids: list[str]
    recorded_at: dt.datetime
    recorded_by: str


@dataclass(frozen=True)
class TestState:
    """`date` is when the test entered `state`. Only an advised test has a `due_date`."""

    marker: str
    state: Literal["advised", "declined", "ordered", "done", "cancelled"]
    date: dt.date
    due_date: dt.date | None = None
    reason: str | None = None


@dataclass(frozen=True)
class FollowUp:
    """What the worklist has for a patient. A review has no `marker`."""

    kind: Literal["test", "review"]
    marker: str | None
    due_date: dt.date


@dataclass(frozen=True)
class Recommendation:
    """A row of the table `recommendations`."""

    marker: str | None
    advised_date: dt.date
    due_date: dt.date
    planned_date: dt.date
    lapses_after: dt.date
    assessment_id: str | None

    def get_follow_up(self, today: dt.date) -> FollowUp:
        if self.marker is None or today > self.lapses_after:
            return FollowUp("review", None, self.due_date)
        return FollowUp("test", self.marker, self.due_date)


@dataclass(frozen=True)
class Contradiction:
    """Two facts of a record that cannot both be true. `visit_id` is set if one of them is a visit."""

    kind: Literal[
        "visit-after-death", "confirmation-after-dementia", "outcome-before-baseline", "dementia-after-death"
    ]
    message: str
    visit_id: str | None = None


@with_config(ConfigDict(defer_build=True))  # Only the OpenAPI document needs the schema.
@dataclass(frozen=True)
class Assessed:
    """An assessment, or the reason why there is none."""

    assessment: Assessment | None
    reason: str | None


@dataclass(frozen=True)
class AssessedVisit(Assessed):
    visit: Visit


@dataclass(frozen=True)
class AssessedPatient(Assessed):
    patient: Patient


@dataclass(frozen=True)
class AssessedRecord(Assessed):
    tests: list[TestState]
    follow_up: FollowUp | None
    contradictions: list[Contradiction]


@dataclass(frozen=True)
class SavedVisit(AssessedVisit):
    """`changed` is false if the command stored nothing. `revision` is the record's afterwards."""

    changed: bool
    revision: str


@dataclass(frozen=True)
class SavedPatient(AssessedPatient):
    """`changed` is false if the command stored nothing. `revision` is the record's afterwards."""

    changed: bool
    revision: str


@dataclass(frozen=True)
class VisitList:
    """The current visits, oldest first, at the record's `revision`."""

    items: list[Visit]
    revision: str


@dataclass(frozen=True)
class Revisions:
    """Every change to the patient's details, every revision of a visit and every test event, oldest first."""

    changes: list[PatientChange]
    visits: list[Visit]
    tests: list[TestEvent] = field(default_factory=list)
    revision: str | None = None
    """The current one."""


def get_current_visits(revisions: list[Visit]) -> list[Visit]:
    """The latest revision of each visit that is not retracted, in ascending order of date."""
    latest = {visit.id: visit for visit in revisions}
    return sorted((visit for visit in latest.values() if not visit.retracted), key=lambda visit: visit.date)


def list_dated_results(visits: list[Visit]) -> list[tuple[dt.date, RecordedResult]]:
    return [(visit.date, result) for visit in visits for result in visit.measurements]


def get_last_confirmation_date(visits: list[Visit]) -> dt.date | None:
    return max((visit.undiagnosed_at for visit in visits if visit.undiagnosed_at), default=None)
