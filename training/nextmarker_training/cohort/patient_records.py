"""An export as dated patient records, in the form of `POST /v1/imports`. No date is estimated."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.common.values import DAYS_IN_YEAR
from nextmarker.errors import InputError
from nextmarker_training.cohort.covariates import read_covariates
from nextmarker_training.cohort.follow_up_dates import read_follow_up
from nextmarker_training.cohort.load import read_records
from nextmarker_training.cohort.records import CONFLICT_HINT, JoinedTables
from nextmarker_training.cohort.results import ExportResults, read_results
from nextmarker_training.io.problems import CellLocation, report_problem
from nextmarker_training.study.prognosis import Study


@dataclass
class PatientEntry:
    body: dict[str, Any]
    locations: dict[str, CellLocation] = field(default_factory=dict)
    """The source cell of each dotted field path. `id` is the patient's first row."""

    def find_location(self, field_path: str | None) -> CellLocation:
        while field_path and field_path not in self.locations:
            field_path = field_path.rpartition(".")[0]
        return self.locations[field_path or "id"]


def read_patient_entries(
    export_file: Path, study: Study, encoding: str | None
) -> tuple[list[PatientEntry], list[str]]:
    """Return the patients, and notes on what was left out."""
    _check_study(study)
    records, is_plain = read_records(export_file, study, encoding)
    if is_plain:
        raise InputError(f"{export_file} is a plain cohort, which has no dates. Import the clinic's export.")
    export = records.export
    assert export.birth_date is not None
    entries = [PatientEntry({"id": subject, "visits": []}) for subject in records.subjects]
    for source in records.sources:
        for index, location in records.iter_first_cells(source.layout.subject):
            entries[index].locations.setdefault("id", location)
    results, follow_up = read_results(records, study, is_plain=False), read_follow_up(records)
    notes = [*records.iter_notes(), *results.notes, *_add_covariates(records, study, entries)]

    birth_times = records.read_subject_values(export.birth_date, records.parse_years)
    records.reject_subjects(export.birth_date, np.isnan(birth_times), "gives no birth date. Fill it in.")
    for name, (header, times) in ({"birth_date": (export.birth_date, birth_times)} | follow_up.dates).items():
        for index, location in records.iter_first_cells(header):
            entries[index].locations[name] = location
        for index in np.flatnonzero(~np.isnan(times)).tolist():
            day = _format_date(times[index])
            entries[index].body[name] = {"kind": "dementia", "date": day} if name == "outcome" else day
    _add_names_and_identifiers(records, entries)
    _add_visits(entries, results, follow_up.confirmations)
    if excluded_count := int((~follow_up.is_at_risk).sum()):
        notes.append(f"Patients without an `at_risk` diagnosis were left out: {excluded_count:,}.")
    is_included = follow_up.is_at_risk & ~np.isnan(birth_times)
    return [entries[index] for index in np.flatnonzero(is_included)], notes


def _check_study(study: Study) -> None:
    if study.export is None or study.export.birth_date is None:
        raise InputError(
            'An import needs real dates. Set time_scale = "date" and birth_date under [export] in the study '
            "file."
        )
    for name, parts in study.export.dates.items():
        if parts.day is None:
            raise InputError(f"[export.dates.{name}] has no `day`, and an import does not estimate dates.")


def _format_date(years: float) -> str:
    return date.fromordinal(round(years * DAYS_IN_YEAR)).isoformat()


def _add_covariates(records: JoinedTables, study: Study, entries: list[PatientEntry]) -> list[str]:
    # Passed as a model's, so that a covariate with one value for all patients is kept.
    table = read_covariates(records, study, [Covariate(name=name) for name in study.covariates], [])
    for covariate, values in zip(table.covariates, table.values.T, strict=True):
        header = study.covariates[covariate.name].column or covariate.name
        for index, location in records.iter_first_cells(header) if records.has_column(header) else ():
            entries[index].locations[f"covariates.{covariate.name}"] = location
        for index in np.flatnonzero(~np.isnan(values)).tolist():
            value = covariate.levels[int(values[index])] if covariate.levels else float(values[index])
            entries[index].body.setdefault("covariates", {})[covariate.name] = value
    return table.notes


def _iterate_texts(records: JoinedTables, header: str) -> Iterator[tuple[int, str, CellLocation]]:
    for source, column in records.iter_columns(header):
        column.check_names()
        column.check_ids_not_rounded()
        for row in np.flatnonzero(~column.mask_missing() & (source.subject_indices >= 0)).tolist():
            yield int(source.subject_indices[row]), column.get_cell(row), column.get_location(row)


def _add_names_and_identifiers(records: JoinedTables, entries: list[PatientEntry]) -> None:
    for index, text, location in _iterate_texts(records, records.export.name) if records.export.name else ():
        name = " ".join(text.split())
        entries[index].locations.setdefault("name", location)
        if entries[index].body.setdefault("name", name) != name:
            report_problem(location, f"differs from this subject's earlier name. {CONFLICT_HINT}")
    index_by_id = {subject: index for index, subject in enumerate(records.subjects)}
    for header, system in records.export.identifiers.items():
        for index, patient_id, location in _iterate_texts(records, header):
            if patient_id not in index_by_id:
                index_by_id[patient_id] = index
                entries[index].body.setdefault("identifiers", []).append({"id": patient_id, "system": system})
            elif index_by_id[patient_id] != index:
                report_problem(location, "is also an id of another subject. Correct one of them.")


def _add_visits(
    entries: list[PatientEntry], results: ExportResults, confirmations: list[tuple[int, float, CellLocation]]
) -> None:
    """One visit for each patient and date."""
    visit_indices: dict[tuple[int, str], int] = {}

    def get_visit(index: int, time: float, location: CellLocation) -> tuple[dict[str, Any], str]:
        day, visits = _format_date(time), entries[index].body["visits"]
        visit_index = visit_indices.setdefault((index, day), len(visits))
        if visit_index == len(visits):
            visits.append({"date": day, "measurements": []})
            entries[index].locations[f"visits.{visit_index}"] = location
        return visits[visit_index], f"visits.{visit_index}"

    locations = [column.get_location(row) for column in results.cells for row in range(len(column.rows))]
    is_usable = ~np.isnan(results.times) & (results.subject_indices >= 0)
    for row in sorted(np.flatnonzero(is_usable).tolist(), key=results.times.__getitem__):
        index, marker = int(results.subject_indices[row]), results.markers[results.marker_indices[row]]
        visit, path = get_visit(index, results.times[row], locations[row])
        optional = {"unit": marker.unit, "assay": marker.assay, "comparator": str(results.comparators[row])}
        result = {"marker": marker.name, "value": float(results.values[row])}
        result |= {name: value for name, value in optional.items() if value}
        if all(other["marker"] != marker.name for other in visit["measurements"]):
            entries[index].locations[f"{path}.measurements.{len(visit['measurements'])}"] = locations[row]
            visit["measurements"].append(result)
        elif result not in visit["measurements"]:
            report_problem(locations[row], f"is a second result of {marker.title} on one date. Keep one.")
    for index, time, location in confirmations:
        visit, _ = get_visit(index, time, location)
        visit["undiagnosed_at"] = visit["date"]
