"""A copy of one person's data, as a stream of JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched

from pydantic_core import to_json

from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories.assessments import AssessmentRow
from nextmarker.errors import ConflictError, NotFoundError
from nextmarker.service.assessments.history import Feedback, LogEntry, parse_log_entry, query_feedback
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.lookup import UNKNOWN_PATIENT_MESSAGE, find_answer_scope
from nextmarker.service.records.output_schemas import Patient, Revisions, Visit
from nextmarker.service.records.patient_record import PatientRecord

BATCH_SIZE = 20
CLINICIAN_PURPOSES = ("request", "record", "ehr", "what-if")
# In an assessment of a record, these lists grow with the record, whose revisions are exported once.
REPEATED_LISTS = (
    "request.measurements",
    "request.earlier_confirmations",
    "answer.explanation.contributions",
    "answer.left_out",
    "answer.flags",
)


@dataclass(frozen=True)
class ExportedEntry(LogEntry):
    omitted: list[str]
    """The dotted paths that only an export with `full` has."""


@dataclass(frozen=True)
class PatientExport:
    """`patient` is null for someone who has no record, only answers filed under their id."""

    patient: Patient | None
    visits: list[Visit]
    revisions: Revisions
    feedback: list[Feedback]
    earlier_assessment_ids: list[str]
    """Answers filed under the id before the registration. They may be of another person."""
    assessments: list[ExportedEntry]


def export_patient(
    context: AppContext, principal: Principal, patient_id: str, *, full: bool = False
) -> Iterator[bytes]:
    """The chunks of a `PatientExport`. Access is checked and audited before this function returns."""
    with open_unit_of_work(
        context, principal, "export-patient", CLINICAL_ROLES, writes=False
    ) as unit_of_work:
        connection = unit_of_work.connection
        scope = replace(find_answer_scope(unit_of_work, patient_id), period="since-registration")
        assessment_ids = assessment_repository.list_ids(connection, scope)
        earlier_ids = assessment_repository.list_ids(connection, replace(scope, period="before-registration"))
        export = PatientExport(
            None, [], Revisions([], []), query_feedback(unit_of_work, scope), earlier_ids, []
        )
        if unit_of_work.patient_number is not None:
            record = PatientRecord(unit_of_work, patient_id)
            export = replace(
                export, patient=record.patient, visits=record.visits, revisions=record.read_revisions()
            )
        elif assessment_ids:
            unit_of_work.assessment_number = assessment_repository.find_last_number(connection, scope)
        else:
            raise NotFoundError(UNKNOWN_PATIENT_MESSAGE)

    def generate_chunks() -> Iterator[bytes]:
        yield to_json(export).removesuffix(b"]}")  # `assessments` is the last field.
        separator = b""
        for batch in batched(assessment_ids, BATCH_SIZE, strict=False):
            entries = [
                to_json(_build_entry(row, full))
                for row in _load_rows(context, batch)
                if principal.role == "admin" or row.purpose in CLINICIAN_PURPOSES
            ]
            if entries:
                yield separator + b",".join(entries)
                separator = b","
        yield b"]}"

    return generate_chunks()


def _load_rows(context: AppContext, assessment_ids: tuple[str, ...]) -> list[AssessmentRow]:
    """In a transaction of its own, so that a slow client holds no connection. Logged rows never change."""
    with context.database.open_read_transaction() as connection:
        rows = assessment_repository.find_assessments(connection, assessment_ids)
    if len(rows) < len(assessment_ids):
        raise ConflictError("The patient was erased during the export.")
    return rows


def _build_entry(row: AssessmentRow, full: bool) -> ExportedEntry:
    fields, omitted = vars(parse_log_entry(row)), []
    for path in () if full or row.calendar is None else REPEATED_LISTS:
        # A what-if's supposed results are stored nowhere else.
        if (row.purpose, path) == ("what-if", "request.measurements"):
            continue
        *parent_names, name = path.split(".")
        parent = fields
        for parent_name in parent_names:
            parent = parent.get(parent_name, {})
        if parent.get(name):
            del parent[name]
            omitted.append(path)
    return ExportedEntry(**fields, omitted=omitted)
