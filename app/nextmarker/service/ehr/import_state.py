"""What was last imported from the EHR for one patient, stored as JSON in `ehr_imports`."""

import datetime as dt
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import Connection, select

from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.tables.ehr import ehr_imports
from nextmarker.db.tables.patients import patients
from nextmarker.fhir.covariates import EhrCovariate
from nextmarker.fhir.diagnoses import DiagnosisCodes
from nextmarker.fhir.orders import Order
from nextmarker.service.core.context import AppContext
from nextmarker.service.records.input_schemas import Outcome
from nextmarker.service.records.output_schemas import RecordedResult
from nextmarker.service.records.patient_record import PatientRecord

type LinkKind = Literal["replaced-by", "replaces"]


class ResultSource(BaseModel):
    """The Observation that last supplied a result, and its `EhrResult.precedence`."""

    reference: str
    precedence: tuple[bool, float] = (False, 0.0)


class Replacement(BaseModel):
    link_kind: LinkKind
    survivor_number: int


class ImportedConfirmation(BaseModel):
    reference: str
    visit_id: str


class ImportState(BaseModel):
    fhir_id: str | None = None
    """The Patient that supplies the record's details."""
    linked_identifiers: list[str] = Field(default_factory=list)
    """The values of `Patient.identifier` that have been added or merged."""
    replacement: Replacement | None = None
    """Stored with the replaced record and by number, so that no record keeps the id of an erased one."""
    name: str | None = None
    birth_date: dt.date | None = None
    baseline_date: dt.date | None = None
    baseline_reference: str = ""
    outcome: Outcome | None = None
    outcome_reference: str = ""
    superseded_outcome: Outcome | None = None
    """A clinician's outcome that `outcome` replaced. It is restored if the EHR withdraws its own."""
    diagnoses: list[DiagnosisCodes] | None = None
    results: list[tuple[dt.date, RecordedResult]] = Field(default_factory=list)
    result_sources: dict[str, ResultSource] = Field(default_factory=dict)
    """By result id."""
    orders: list[Order] = Field(default_factory=list)
    death_date: dt.date | None = None
    confirmations: dict[dt.date, ImportedConfirmation] = Field(default_factory=dict)
    covariates: dict[str, EhrCovariate] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _derive_diagnoses(self) -> Self:
        """Release 0.1.0 stored only the Conditions behind the baseline and the outcome."""
        if self.diagnoses is None:
            self.diagnoses = []
            outcome_kind = self.outcome.kind if self.outcome else None
            if self.outcome and outcome_kind == "dementia":
                self.diagnoses.append(DiagnosisCodes("dementia", self.outcome_reference, self.outcome.date))
            if self.baseline_date and outcome_kind != "no-mci":
                self.diagnoses.append(DiagnosisCodes("mci", self.baseline_reference, self.baseline_date))
        return self

    def get_source(self, result: RecordedResult) -> ResultSource:
        return self.result_sources.get(result.id) or ResultSource(reference=result.external_id or "")

    def list_references(self) -> list[str]:
        """The resources that the patient's record depends on, as `Type/id`."""
        references = [
            *(diagnosis.reference for diagnosis in self.diagnoses or ()),
            *(self.get_source(result).reference for _, result in reversed(self.results)),
            *(order.reference for order in self.orders),
            *(self.confirmations[day].reference for day in sorted(self.confirmations, reverse=True)),
            *(
                value.reference
                for value in self.covariates.values()
                if not value.reference.startswith("Patient")
            ),
        ]
        return [reference for reference in dict.fromkeys(references) if "/" in reference]


class RecordLink(NamedTuple):
    """A record's ids, revision and import state at one time."""

    patient_ids: list[str]
    fhir_id: str | None
    revision: str
    state: ImportState


def get_fhir_id(primary_id: str, state: ImportState) -> str | None:
    """Release 0.1.0 imported under the primary id only, and did not store `fhir_id`."""
    return state.fhir_id or (primary_id if state.baseline_date else None)


def load_state(record: PatientRecord) -> ImportState:
    return _query_state(record.unit_of_work.connection, record.number)


def store_state(record: PatientRecord, state: ImportState) -> None:
    connection, imported = (
        record.unit_of_work.connection,
        state.model_dump(mode="json", exclude_defaults=True),
    )
    update = ehr_imports.update().where(ehr_imports.c.patient_number == record.number)
    if not connection.execute(update.values(imported=imported)).rowcount:
        connection.execute(ehr_imports.insert(), {"patient_number": record.number, "imported": imported})


def find_record_link(connection: Connection, source: str, patient_id: str) -> RecordLink | None:
    row = patient_repository.find_patient(connection, source, patient_id)
    if row is None:
        return None
    state, patient_ids = (
        _query_state(connection, row.number),
        [row.id, *(other["id"] for other in row.identifiers)],
    )
    return RecordLink(patient_ids, get_fhir_id(row.id, state), row.revision, state)


def list_patient_ids(connection: Connection, source: str) -> list[str]:
    query = select(patients.c.id).where(patients.c.source == source, patients.c.merged_into.is_(None))
    return list(connection.scalars(query.order_by(patients.c.number)))


def list_imported_references(context: AppContext, source: str, patient_id: str) -> list[str]:
    with context.database.open_read_transaction() as connection:
        link = find_record_link(connection, source, patient_id)
    return link.state.list_references() if link else []


def _query_state(connection: Connection, patient_number: int) -> ImportState:
    query = select(ehr_imports.c.imported).where(ehr_imports.c.patient_number == patient_number)
    return ImportState(**connection.scalar(query) or {})
