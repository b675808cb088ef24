"""How the facts of two records of one person combine."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from nextmarker.service.records.output_schemas import Patient, RecordedResult, Visit, list_dated_results

type Details = dict[str, Any]


@dataclass(frozen=True)
class MergeConflict:
    """`field` is a patient's field, `covariates.NAME`, `measurements.MARKER` or a kind of contradiction."""

    field: str
    date: str | None = None
    """Of a measurement."""


def combine_details(survivor: Patient, duplicate: Patient) -> tuple[Details, Details, list[MergeConflict]]:
    """The fields of `survivor` that `duplicate` completes, before and after, and those in conflict."""
    current, other = _get_details(survivor), _get_details(duplicate)
    conflicting_fields = [
        name
        for name in ("birth_date", "baseline_date", "outcome", "death_date")
        if current[name] and other[name] and current[name] != other[name]
    ]
    conflicting_fields += [
        f"covariates.{name}"
        for name, value in survivor.covariates.items()
        if duplicate.covariates.get(name, value) != value
    ]
    combined = {name: value or other[name] for name, value in current.items()}
    combined["covariates"] = duplicate.covariates | survivor.covariates
    combined["excluded"] = sorted({*survivor.excluded, *duplicate.excluded})
    after = {name: value for name, value in combined.items() if value != current[name]}
    before = {name: current[name] for name in after}
    return before, _pair_death_fields(after, combined), list(map(MergeConflict, conflicting_fields))


def revert_details(survivor: Patient, before: Details, after: Details) -> Details:
    """The changes that remove what a merge added and nobody has corrected since. The arguments are JSON."""
    current = _get_details(survivor)
    changes: Details = {}
    for name, previous in before.items():
        if name == "covariates":
            added = after[name].items() - previous.items()
            changes[name] = {
                key: value for key, value in survivor.covariates.items() if (key, value) not in added
            }
        elif name == "excluded":
            added_markers = set(after[name]) - set(previous)
            changes[name] = [marker for marker in survivor.excluded if marker not in added_markers]
        elif to_jsonable_python(current[name]) == after[name]:
            changes[name] = None  # A merge fills only fields that are empty.
    return _pair_death_fields(changes, current | changes)


def find_repeated_results(
    survivor_visits: list[Visit], duplicate_visits: list[Visit]
) -> tuple[dict[str, list[RecordedResult]], list[MergeConflict]]:
    """The duplicate's results of a marker and date that both have, by visit id, and those that differ."""
    stored = {(day, result.marker): result for day, result in list_dated_results(survivor_visits)}
    repeated: defaultdict[str, list[RecordedResult]] = defaultdict(list)
    conflicts = []
    for visit in duplicate_visits:
        for result in visit.measurements:
            if other := stored.get((visit.date, result.marker)):
                repeated[visit.id].append(result)
                if any(
                    getattr(result, name) != getattr(other, name)
                    for name in ("value", "unit", "assay", "comparator")
                ):
                    conflicts.append(MergeConflict(f"measurements.{result.marker}", str(visit.date)))
    return dict(repeated), conflicts


def _get_details(patient: Patient) -> Details:
    """The facts that were entered. A death is only in `death_date`."""
    outcome = patient.outcome
    return {
        "name": patient.name,
        "birth_date": patient.birth_date,
        "baseline_date": None if patient.baseline_is_inferred else patient.baseline_date,
        "outcome": outcome if outcome and outcome.kind not in ("death", "replaced") else None,
        "death_date": patient.death_date,
        "covariates": patient.covariates,
        "excluded": patient.excluded,
    }


def _pair_death_fields(changes: Details, details: Details) -> Details:
    """`update_patient` withdraws a death if `outcome` changes without `death_date`."""
    return changes | {"death_date": details["death_date"]} if "outcome" in changes else changes
