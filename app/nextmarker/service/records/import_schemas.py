"""Input and output schemas of the import of existing patients."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, StrictBool

from nextmarker.clinical.common.values import FrozenModel, ShortText
from nextmarker.service.records.identifiers import MAX_IDENTIFIER_COUNT
from nextmarker.service.records.input_schemas import (
    CovariateValues,
    IdentifierEntry,
    IsoDate,
    Outcome,
    VisitEntry,
)
from nextmarker.service.records.patient_record import MAX_REVISIONS

MAX_BATCH_SIZE = 100


class ImportedIdentifier(IdentifierEntry):
    id: ShortText


class ImportedPatient(FrozenModel):
    id: ShortText
    birth_date: IsoDate
    name: ShortText | None = None
    baseline_date: IsoDate | None = None
    covariates: CovariateValues = Field(default_factory=dict)
    identifiers: list[ImportedIdentifier] = Field(default_factory=list, max_length=MAX_IDENTIFIER_COUNT)
    visits: list[VisitEntry] = Field(default_factory=list, max_length=MAX_REVISIONS)
    outcome: Outcome | None = None
    death_date: IsoDate | None = None


class ImportBatch(FrozenModel):
    model: ShortText
    """For new patients. A registered patient keeps theirs."""
    patients: list[ImportedPatient] = Field(min_length=1, max_length=MAX_BATCH_SIZE)
    dry_run: StrictBool = False


@dataclass(frozen=True)
class ImportProblem:
    field: str | None
    """A dotted path within the patient, such as `visits.0.measurements.1.value`."""
    message: str


@dataclass(frozen=True)
class ImportResult:
    """Unless `status` is `rejected`, `problems` lists values that differ from the record's, which stand."""

    status: Literal["created", "updated", "unchanged", "erased", "rejected"]
    problems: list[ImportProblem]


@dataclass(frozen=True)
class ImportResults:
    items: list[ImportResult]
    """In the order of `patients`."""
