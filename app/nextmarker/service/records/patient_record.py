"""The commands on one patient's record. Every change goes through here, and earlier values are kept."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import Result
from nextmarker.db.erasures import compute_bucket, lock_bucket
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.repositories import search as search_repository
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.db.tables.patients import test_events
from nextmarker.errors import InputError
from nextmarker.service.core.ids import generate_id
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.records import record_checks
from nextmarker.service.records.contradictions import (
    find_contradictions,
    reject_new_contradictions,
)
from nextmarker.service.records.covariates import apply_covariate_changes
from nextmarker.service.records.input_schemas import Outcome, Registration
from nextmarker.service.records.lookup import (
    find_patient,
    resolve_prognosis_model,
)
from nextmarker.service.records.output_schemas import (
    Patient,
    Recommendation,
    RecordedResult,
    TestEvent,
    Visit,
    get_current_visits,
    list_dated_results,
)
from nextmarker.service.records.result_units import fill_units, pin_reference
from nextmarker.service.records.stored_record import StoredRecord
from nextmarker.service.records.test_states import compute_test_states

INFERRED_BASELINE = "Inferred from the earliest visit."
MAX_REVISIONS = 5000


def create_patient_if_absent(unit_of_work: UnitOfWork, patient_id: str, entry: Registration) -> bool:
    """Return False if `patient_id` is already registered."""
    if find_patient(unit_of_work, patient_id) is not None:
        return False
    model = resolve_prognosis_model(unit_of_work, entry.model).model
    if (row := create_patient(unit_of_work, patient_id, entry, model)) is None:
        return False
    search_repository.index_patient(
        unit_of_work.connection, row.source, row.number, [row.id], row.name, row.birth_date, is_new=True
    )
    return True


def create_patient(
    unit_of_work: UnitOfWork, patient_id: str, entry: Registration, model: PrognosisModel
) -> PatientRow | None:
    """After `find_patient` found none. Return None if a concurrent transaction registered `patient_id`.

    The caller adds the patient to the search index.
    """
    today = unit_of_work.context.get_today()
    record_checks.check_dates(
        today, entry.birth_date, birth_date=entry.birth_date, baseline_date=entry.baseline_date
    )
    record_checks.check_birth_date(entry.birth_date, entry.baseline_date, today)
    if unit_of_work.connection.dialect.name == "postgresql":
        # No constraint spans primary ids and identifiers, so concurrent claims of one id take this lock.
        lock_bucket(unit_of_work.connection, compute_bucket(unit_of_work.principal.source, patient_id))
        if find_patient(unit_of_work, patient_id) is not None:
            return None
    scope = AnswerScope(unit_of_work.principal.source, {patient_id: 0})
    last_earlier_answer = assessment_repository.find_last_number(unit_of_work.connection, scope) or 0
    earlier_ids = (
        assessment_repository.list_ids(unit_of_work.connection, scope) if last_earlier_answer else []
    )
    row = patient_repository.insert_patient(
        unit_of_work.connection,
        **entry.model_dump(exclude={"covariates"}),
        covariates=apply_covariate_changes(model, {}, entry.covariates or {}),
        source=unit_of_work.principal.source,
        id=patient_id,
        excluded=[],
        pending=[],
        search_text="",
        created_at=unit_of_work.context.get_current_time(),
        revision=generate_id(),
        baseline_is_inferred=entry.baseline_date is None,
        earlier_answer_count=len(earlier_ids),
        last_earlier_answer=last_earlier_answer,
    )
    unit_of_work.patient_number = row.number
    return row


def create_recorded_result(result: Result) -> RecordedResult:
    return RecordedResult(**result.model_dump(), id=generate_id())


class PatientRecord(StoredRecord):
    """The commands on a record. Each validates its change, and appends to the revisions."""

    def update_patient(
        self, reason: str | None, *, allow_contradictions: bool = False, **values: Any
    ) -> bool:
        """Set fields of the patient, and return whether any differed. A null `baseline_date` is inferred."""
        named_fields = set(values)
        if "baseline_date" in values:
            values["baseline_is_inferred"] = values["baseline_date"] is None
            values["baseline_date"] = values["baseline_date"] or self._infer_baseline()
        if values.keys() & {"outcome", "death_date"}:
            values |= _reconcile_death(self.patient, values)
        patient = replace(self.patient, **values)
        changed = {name for name in values if getattr(patient, name) != getattr(self.patient, name)}
        if not changed:
            return False
        if "model" in changed:
            self.artifact = resolve_prognosis_model(self.unit_of_work, patient.model)
        record_checks.check_details(patient, self.visits, self.today)
        if not allow_contradictions:
            if "birth_date" in changed:
                record_checks.check_birth_date(patient.birth_date, patient.baseline_date, self.today)
            field = "outcome.date" if "outcome" in changed & named_fields else "baseline_date"
            field = "death_date" if "death_date" in changed & named_fields else field
            reject_new_contradictions(self.contradictions, find_contradictions(patient, self.visits), field)
        self.changed_fields |= changed & named_fields
        if "baseline_is_inferred" in changed:
            self.changed_fields.add("baseline_date")
        self._store_fields(reason, **values)
        return True

    def update_covariates(self, reason: str | None, changes: Mapping[str, float | str | None]) -> bool:
        """Return whether any value differed. Other names keep their values, and None removes one."""
        covariates = apply_covariate_changes(self.find_model(), self.patient.covariates, changes)
        return self.update_patient(reason, covariates=covariates)

    def set_test_state(
        self,
        marker: str,
        state: Literal["ordered", "declined", "cancelled"],
        date: dt.date | None = None,
        reason: str | None = None,
    ) -> bool:
        """Return whether the state changed. Only an ordered or a declined test can be cancelled."""
        record_checks.check_dates(self.today, self.patient.birth_date, date=date)
        current = self.test_states.get(marker)
        if current and current.state == state and date in (None, current.date):
            return False
        if state == "cancelled" and marker not in (*self.patient.pending, *self.patient.declined):
            return False
        day = date or self.today
        earlier_ids = [
            result.id
            for result_date, result in list_dated_results(self.visits)
            if result.marker == marker and result_date <= day
        ]
        due_date = current.due_date if current else None
        if current and current.state in ("ordered", "declined"):
            due_date = next(event.due_date for event in reversed(self.test_events) if event.marker == marker)
        if state == "cancelled" and due_date and self.find_model():
            # If the next assessment advises the test again, it is as overdue as it was before.
            self.recommendation = Recommendation(marker, day, due_date, due_date, day, None)
        event = TestEvent(
            marker,
            state,
            day,
            reason,
            due_date,
            earlier_ids,
            self.unit_of_work.context.get_current_time(),
            self.unit_of_work.principal.name,
        )
        self.test_events.append(event)
        self.unit_of_work.connection.execute(
            test_events.insert(), vars(event) | {"patient_number": self.number}
        )
        self.changed_fields.add("tests")
        self.renew_revision()
        self._store_test_lists(reason)
        return True

    def add_visit(
        self, day: dt.date, measurements: Sequence[RecordedResult], undiagnosed_at: dt.date | None = None
    ) -> Visit:
        return self.add_visits({day: measurements}, undiagnosed_at)[0]

    def add_visits(
        self,
        results_by_day: Mapping[dt.date, Sequence[RecordedResult]],
        undiagnosed_at: dt.date | None = None,
    ) -> list[Visit]:
        return self.append_visits(
            [self.build_visit(day, results, undiagnosed_at) for day, results in results_by_day.items()]
        )

    def build_visit(
        self, day: dt.date, results: Sequence[RecordedResult], undiagnosed_at: dt.date | None
    ) -> Visit:
        now, actor = self.unit_of_work.context.get_current_time(), self.unit_of_work.principal.name
        measurements = list(map(self._fill_units, results))
        return Visit(generate_id(), day, measurements, undiagnosed_at, False, now, actor, None)

    def append_visits(self, added: list[Visit]) -> list[Visit]:
        if added:
            self._append_revisions(added, accepted=[])
        return added

    def revise_visit(self, visit: Visit, reason: str, **changed: Any) -> Visit:
        """Append a revision with other `date`, `measurements`, `undiagnosed_at` or `retracted`."""
        revised = replace(visit, **changed)
        results = [
            result if result in visit.measurements else self._fill_units(result)
            for result in revised.measurements
        ]
        # The order of the results is not a change.
        if set(results) == set(visit.measurements) and len(results) == len(visit.measurements):
            results = visit.measurements
        revised = replace(revised, measurements=results)
        if revised == visit:
            return visit
        revised = replace(
            revised,
            retracted=revised.retracted or not (revised.measurements or revised.undiagnosed_at),
            recorded_at=self.unit_of_work.context.get_current_time(),
            recorded_by=self.unit_of_work.principal.name,
            reason=reason,
        )
        self._append_revisions([revised], accepted=visit.measurements)
        return revised

    def replace_results(self, visit: Visit, results: list[RecordedResult], reason: str) -> None:
        """For a merge: append a revision without validation. Call `reload_history` afterwards."""
        revision = replace(
            visit,
            measurements=results,
            retracted=not (results or visit.undiagnosed_at),
            recorded_at=self.unit_of_work.context.get_current_time(),
            recorded_by=self.unit_of_work.principal.name,
            reason=reason,
        )
        self._insert_revisions([revision])

    def reload_history(self, reason: str) -> None:
        """Read the visits and test events again after a merge has moved some."""
        before = self.visits
        for name in ("revisions", "test_events"):
            vars(self).pop(name, None)
        self.results_changed = True
        self._update_derived_fields(before)
        self._store_test_lists(reason)

    def _fill_units(self, result: RecordedResult) -> RecordedResult:
        if model := self.find_model():
            return fill_units(result, model)
        reference = result.units_from or pin_reference(self.unit_of_work.connection, self.patient.model)
        return result.model_copy(update={"units_from": reference})

    def _append_revisions(self, added: list[Visit], accepted: Sequence[Result]) -> None:
        before, model, added_ids = self.visits, self.find_model(), {visit.id for visit in added}
        other_results = list_dated_results([visit for visit in before if visit.id not in added_ids])
        stored = {(day, result.marker) for day, result in other_results}
        for visit in added:
            if not visit.retracted:
                record_checks.check_visit_dates(visit, self.patient.birth_date, self.today)
                if model:
                    record_checks.check_results(model, visit.measurements, accepted)
                record_checks.check_duplicates(visit, stored, model)
                stored.update((visit.date, result.marker) for result in visit.measurements)
        if len(self.revisions) + len(added) > MAX_REVISIONS:
            raise InputError(f"A record holds at most {MAX_REVISIONS} visits and corrections.")
        after = get_current_visits([*self.revisions, *added])
        reject_new_contradictions(self.contradictions, find_contradictions(self.patient, after))

        self._insert_revisions(added)
        self.results_changed |= any(visit.measurements or visit.reason for visit in added)
        self._update_derived_fields(before)
        # A new visit can end a test's order or refusal, but only a correction can restore one.
        if self.patient.pending or self.patient.declined or any(visit.id in added_ids for visit in before):
            self._store_test_lists("The results changed.")

    def _update_derived_fields(self, before: list[Visit]) -> None:
        self.visits_changed, after = True, self.visits
        self.has_later_visit |= bool(after) and (not before or after[-1].date > before[-1].date)
        self.renew_revision()
        if self.patient.baseline_is_inferred:
            self._store_fields(INFERRED_BASELINE, baseline_date=self._infer_baseline())

    def _infer_baseline(self) -> dt.date | None:
        return min((visit.date for visit in self.visits), default=None)

    def _store_test_lists(self, reason: str | None) -> None:
        states = compute_test_states(self.test_events, self.visits, None, self.today).values()
        self._store_fields(
            reason,
            pending=[test.marker for test in states if test.state == "ordered"],
            declined=[test.marker for test in states if test.state == "declined"],
        )


def _reconcile_death(patient: Patient, values: Mapping[str, Any]) -> dict[str, Any]:
    """`outcome` and `death_date` after `values`. A death is the outcome unless there is another one."""
    outcome: Outcome | None = values.get("outcome", patient.outcome)
    death_date = values.get("death_date", patient.death_date)
    if "outcome" in values and outcome and outcome.kind == "death":
        if values.get("death_date", outcome.date) != outcome.date:
            raise InputError("`death_date` must equal `outcome.date` if the outcome is death.", "death_date")
        death_date = outcome.date
    elif "death_date" not in values and patient.outcome and patient.outcome.kind == "death":
        death_date = None  # The outcome that recorded the death is corrected to another.
    elif outcome is None or outcome.kind == "death":
        diagnosis = outcome.diagnosis if outcome else None
        outcome = death_date and Outcome(kind="death", date=death_date, diagnosis=diagnosis)
    return {"outcome": outcome, "death_date": death_date}
