"""One patient's record inside a transaction: its state, loaded lazily, and its persistence."""

import datetime as dt
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import bindparam, select

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.repositories import search as search_repository
from nextmarker.db.repositories import worklist as worklist_repository
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.db.tables.patients import patient_changes, test_events, visits
from nextmarker.errors import NextmarkerError, NotFoundError, StaleRevisionError
from nextmarker.service.core.ids import generate_id
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.records.contradictions import (
    find_contradictions,
    is_after_death,
)
from nextmarker.service.records.lookup import (
    UNKNOWN_PATIENT_MESSAGE,
    find_patient,
    load_answer_scope,
    resolve_prognosis_model,
)
from nextmarker.service.records.output_schemas import (
    Contradiction,
    FollowUp,
    Patient,
    PatientChange,
    Recommendation,
    Revisions,
    TestEvent,
    TestState,
    Visit,
    get_current_visits,
)
from nextmarker.service.records.result_units import UnitResolver
from nextmarker.service.records.test_states import compute_test_states

STALE_REVISION = (
    "The record has changed since it was read. Read it again, and repeat the change if it still applies."
)
INSERT_VISITS = visits.insert()
SELECT_REVISIONS = (
    select(visits).where(visits.c.patient_number == bindparam("patient_number")).order_by(visits.c.number)
)
SELECT_TEST_EVENTS = (
    select(*(test_events.c[field.name] for field in fields(TestEvent)))
    .where(test_events.c.patient_number == bindparam("patient_number"))
    .order_by(test_events.c.number)
)


class StoredRecord:
    def __init__(self, unit_of_work: UnitOfWork, patient_id: str, row: PatientRow | None = None) -> None:
        """`row` skips the lookup, which never returns a merged record."""
        row = row or find_patient(unit_of_work, patient_id)
        if row is None:
            raise NotFoundError(UNKNOWN_PATIENT_MESSAGE)
        self.unit_of_work, self.number, self.patient = unit_of_work, row.number, Patient.from_row(row)
        self.today, self._row = unit_of_work.context.get_today(), row
        # What this transaction has changed. `changed_fields` has only the fields that were set directly.
        self.changed_fields: set[str] = set()
        self.is_changed = self.visits_changed = self.results_changed = self.has_later_visit = False

    @property
    def answer_scope(self) -> AnswerScope:
        identifiers = list(map(vars, self.patient.identifiers))
        return load_answer_scope(self.unit_of_work, self._row._replace(identifiers=identifiers))

    @property
    def is_silent(self) -> bool:
        return self.unit_of_work.context.settings.silent.covers(self.patient.source, self.patient.model)

    @cached_property
    def artifact(self) -> Artifact[PrognosisModel]:
        return resolve_prognosis_model(self.unit_of_work, self.patient.model)

    def find_model(self) -> PrognosisModel | None:
        """None if the patient's model is missing from the store or damaged."""
        try:
            return self.artifact.model
        except NextmarkerError:
            return None

    @cached_property
    def revisions(self) -> list[Visit]:
        rows = self.unit_of_work.connection.execute(SELECT_REVISIONS, {"patient_number": self.number}).all()
        resolver = UnitResolver(self.unit_of_work.context.model_registry, self.unit_of_work.connection)
        return [resolver.resolve_visit(Visit.from_row(row)) for row in rows]

    @property
    def visits(self) -> list[Visit]:
        return get_current_visits(self.revisions)

    @cached_property
    def test_events(self) -> list[TestEvent]:
        rows = self.unit_of_work.connection.execute(SELECT_TEST_EVENTS, {"patient_number": self.number})
        return [TestEvent(*row) for row in rows]

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """As stored. After a change it is out of date until `assess_record` has run."""
        row = worklist_repository.find_recommendation(self.unit_of_work.connection, self.number)
        return None if row is None or self.is_silent else Recommendation(*row)

    @property
    def follow_up(self) -> FollowUp | None:
        return self.recommendation.get_follow_up(self.today) if self.recommendation else None

    @property
    def test_states(self) -> dict[str, TestState]:
        return compute_test_states(self.test_events, self.visits, self.recommendation, self.today)

    @property
    def contradictions(self) -> list[Contradiction]:
        return find_contradictions(self.patient, self.visits)

    def find_date_conflict(self, day: dt.date) -> str | None:
        """The reason why a result dated `day` cannot be added, or None."""
        return "It is dated after the patient's death." if is_after_death(self.patient, day) else None

    def read_revisions(self) -> Revisions:
        query = select(*patient_changes.c["at", "actor", "reason", "before", "after"])
        query = query.where(patient_changes.c.patient_number == self.number)
        rows = self.unit_of_work.connection.execute(query.order_by(patient_changes.c.number))
        return Revisions(
            [PatientChange(*row) for row in rows], self.revisions, self.test_events, self.patient.revision
        )

    def get_visit(self, visit_id: str) -> Visit:
        for visit in self.visits:
            if visit.id == visit_id:
                return visit
        raise NotFoundError("This patient has no visit with that id, or it was retracted.")

    def check_revision(self, expected_revision: str | None) -> None:
        if expected_revision not in (None, self.patient.revision):
            raise StaleRevisionError(STALE_REVISION)

    def renew_revision(self) -> None:
        """Assign a new revision, at most once in a transaction."""
        if not self.is_changed:
            self.is_changed, self.patient = True, replace(self.patient, revision=generate_id())
            self._update_row(revision=self.patient.revision)

    def update_search_index(self) -> None:
        patient = self.patient
        search_repository.index_patient(
            self.unit_of_work.connection,
            patient.source,
            self.number,
            patient.list_ids(),
            patient.name,
            patient.birth_date,
        )

    def _insert_revisions(self, added: list[Visit]) -> None:
        revisions = self.revisions  # Loaded before the insert, or it would have `added` twice.
        rows = [visit.to_row() | {"patient_number": self.number} for visit in added]
        self.unit_of_work.connection.execute(INSERT_VISITS, rows)
        revisions.extend(added)

    def _store_fields(self, reason: str | None, **values: Any) -> None:
        after = {name: value for name, value in values.items() if getattr(self.patient, name) != value}
        if not after:
            return
        self.renew_revision()
        before = {name: getattr(self.patient, name) for name in after}
        self.patient = patient = replace(self.patient, **after)
        derived = {
            "outcome": to_jsonable_python(patient.outcome),
            "identifiers": to_jsonable_python(patient.identifiers),
        }
        self._update_row(**after | derived)
        if after.keys() & {"name", "birth_date", "identifiers"}:
            self.update_search_index()
        if "identifiers" in after:
            # A merged record's ids are logged in `patient_merges` only, where its erasure reaches them.
            for fields_by_name in (before, after):
                fields_by_name["identifiers"] = [
                    other for other in fields_by_name["identifiers"] if not other.is_merged
                ]
        self.unit_of_work.connection.execute(
            patient_changes.insert(),
            {
                "patient_number": self.number,
                "at": self.unit_of_work.context.get_current_time(),
                "actor": self.unit_of_work.principal.name,
                "reason": reason,
                "before": to_jsonable_python(before),
                "after": to_jsonable_python(after),
            },
        )

    def _update_row(self, **values: Any) -> None:
        patient_repository.update_patient(self.unit_of_work.connection, self.number, **values)
