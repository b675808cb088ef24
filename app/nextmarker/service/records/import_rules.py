"""Which facts of an imported patient enter the record: only those that it has never held."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker.service.records import record_checks
from nextmarker.service.records.contradictions import AFTER_DEATH, AFTER_DEMENTIA
from nextmarker.service.records.covariates import apply_covariate_changes
from nextmarker.service.records.identifiers import add_identifier
from nextmarker.service.records.import_schemas import ImportedPatient, ImportProblem
from nextmarker.service.records.patient_record import PatientRecord, create_recorded_result

REASON = "Imported."
DIFFERENT_VALUE = "The record has or had another value, so this one was not imported."


def apply_import(record: PatientRecord, entry: ImportedPatient, *, is_new: bool) -> list[ImportProblem]:
    """Add the missing facts to `record`. Return the values of `entry` that differ from all that it held."""
    held_values = _list_held_values(record, is_new)
    if str(entry.birth_date) not in held_values["birth_date"]:
        raise InputError("The record with this id has another birth date.", "birth_date")
    covariates = apply_covariate_changes(record.find_model(), {}, entry.covariates)
    details = {name: getattr(entry, name) for name in ("name", "baseline_date", "outcome", "death_date")}
    if entry.outcome and entry.outcome.kind == "death":
        details |= {"outcome": None, "death_date": entry.outcome.date}
    details |= {f"covariates.{name}": value for name, value in covariates.items()}
    details = {field: value for field, value in details.items() if value is not None}
    problems = [
        ImportProblem(field, DIFFERENT_VALUE)
        for field, value in details.items()
        if held_values[field] and to_jsonable_python(value) not in held_values[field]
    ]
    changes = {field: value for field, value in details.items() if not held_values[field]}
    added_covariates = {
        name: changes.pop(f"covariates.{name}") for name in covariates if f"covariates.{name}" in changes
    }
    if "outcome" in changes and record.patient.death_date:
        changes["death_date"] = record.patient.death_date  # Otherwise the new outcome would withdraw it.
    record.update_patient(REASON, covariates=record.patient.covariates | added_covariates, **changes)
    for identifier in entry.identifiers:
        if identifier.id not in held_values["ids"]:
            add_identifier(record, identifier.id, identifier.system)
    return problems + _add_missing_visits(record, entry)


def _list_held_values(record: PatientRecord, is_new: bool) -> defaultdict[str, list[Any]]:
    """The current and the earlier JSON values of each field, of `covariates.NAME` and of `ids`."""
    state = to_jsonable_python(record.patient)
    states = [state]
    for change in () if is_new else reversed(record.read_revisions().changes):
        state = state | change.before
        states.append(state)
    held_values: defaultdict[str, list[Any]] = defaultdict(list, ids=[record.patient.id])
    for state in states:
        values = {name: state[name] for name in ("name", "birth_date", "death_date")}
        if not state["baseline_is_inferred"]:
            values["baseline_date"] = state["baseline_date"]
        if state["outcome"] and state["outcome"]["kind"] != "death":
            values["outcome"] = state["outcome"]
        values |= {f"covariates.{name}": value for name, value in state["covariates"].items()}
        for field, value in values.items():
            if value is not None:
                held_values[field].append(value)
        held_values["ids"] += [identifier["id"] for identifier in state["identifiers"]]
    return held_values


def _add_missing_visits(record: PatientRecord, entry: ImportedPatient) -> list[ImportProblem]:
    held_values: defaultdict[tuple[dt.date, str], list[float]] = defaultdict(list)
    for revision in record.revisions:
        for stored in revision.measurements:
            held_values[revision.date, stored.marker].append(stored.value)
    held_confirmations = {revision.undiagnosed_at for revision in record.revisions}
    problems, added = [], []
    for visit_index, visit in enumerate(entry.visits):
        results = []
        for index, result in enumerate(visit.measurements):
            if not (values := held_values[visit.date, result.marker]):
                results.append(create_recorded_result(result))
            elif result.value not in values:
                problems.append(ImportProblem(f"visits.{visit_index}.measurements.{index}", DIFFERENT_VALUE))
        undiagnosed_at = None if visit.undiagnosed_at in held_confirmations else visit.undiagnosed_at
        if results or undiagnosed_at:
            added.append(record.build_visit(visit.date, results, undiagnosed_at))
    record.append_visits(added)
    return problems


def iterate_problems(
    entry: ImportedPatient, model: PrognosisModel, today: dt.date
) -> Iterator[ImportProblem]:
    """Every invalid field of `entry`, whereas a write raises only for the first."""
    check_dates = partial(record_checks.check_dates, today, entry.birth_date)
    outcome_date = entry.outcome.date if entry.outcome else None
    checks: dict[str, partial[Any]] = {
        "birth_date": partial(record_checks.check_birth_date, entry.birth_date, entry.baseline_date, today),
        "baseline_date": partial(check_dates, date=entry.baseline_date),
        "outcome": partial(check_dates, date=outcome_date),
        "death_date": partial(check_dates, date=entry.death_date),
    }
    for name, value in entry.covariates.items():
        checks[f"covariates.{name}"] = partial(apply_covariate_changes, model, {}, {name: value})
    onset_date = outcome_date if entry.outcome and entry.outcome.kind == "dementia" else None
    for visit_index, visit in enumerate(entry.visits):
        field = f"visits.{visit_index}"
        checks[field] = partial(check_dates, date=visit.date)
        for index, result in enumerate(visit.measurements):
            checks[f"{field}.measurements.{index}"] = partial(record_checks.check_result, model, result)
        if entry.death_date and visit.date > entry.death_date:
            yield ImportProblem(field, AFTER_DEATH)
        elif onset_date and visit.undiagnosed_at and visit.undiagnosed_at > onset_date:
            yield ImportProblem(field, AFTER_DEMENTIA)
    for field, run_check in checks.items():
        try:
            run_check()
        except InputError as error:
            yield ImportProblem(field, str(error))
