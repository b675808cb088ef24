"""Synchronizes a patient's record with an EHR.

It is a three-way merge of the EHR's resources, the last imported state and the record. Only what the EHR has
changed is applied, so a repeated call adds nothing and a clinician's correction stands. A resource that is
merely absent has not changed: searches omit whatever the current user may not see.
"""

import datetime as dt
from collections import defaultdict
from typing import Any

from nextmarker.clinical.common import units
from nextmarker.clinical.prognosis.timeline import convert_to_model_unit
from nextmarker.errors import InputError
from nextmarker.fhir.advice import format_result
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.diagnoses import MCI_KINDS, DiagnosisCodes, find_unlisted_diagnoses
from nextmarker.fhir.elements import find_first_date
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import EhrResult, Omission, build_conflict_omission
from nextmarker.fhir.patient_data import EhrPatientData, Ineligible, is_deceased
from nextmarker.service.core.ids import generate_id
from nextmarker.service.ehr.import_state import ResultSource, get_fhir_id, load_state, store_state
from nextmarker.service.records.input_schemas import Outcome
from nextmarker.service.records.output_schemas import RecordedResult
from nextmarker.service.records.patient_record import PatientRecord
from nextmarker.service.records.result_units import fill_units

CHANGED_REASON = "Changed in the EHR."
AMENDED_REASON = "Amended in the EHR."
WITHDRAWN_REASON = "Withdrawn in the EHR."

type ResultKey = tuple[dt.date, str]


class EhrImporter:
    def __init__(self, record: PatientRecord, resources: PatientResources, mapping: SiteMapping) -> None:
        self.record, self.resources, self.mapping = record, resources, mapping
        self.state = load_state(record)
        self._stored_state = self.state.model_dump()
        linked_id = get_fhir_id(record.patient.id, self.state)
        self.is_primary = linked_id in (None, resources.subject.id)
        """False for a second Patient whose record a clinician has merged into this one."""
        self.omissions: list[Omission] = []
        """The EHR's results that the record contradicts."""
        self.warnings: list[str] = []

    def save_state(self) -> None:
        if self.state.model_dump() != self._stored_state:
            store_state(self.record, self.state)

    def merge_diagnoses(self, diagnoses: list[DiagnosisCodes]) -> list[DiagnosisCodes]:
        """Returns `diagnoses` plus the imported ones that the EHR has neither listed nor withdrawn."""
        merged = diagnoses + find_unlisted_diagnoses(self.state.diagnoses or (), self.resources, self.mapping)
        # A suspected dementia is not stored: it would still suppress advice after the EHR had removed it.
        self.state.diagnoses = sorted(
            (
                diagnosis
                for diagnosis in merged
                if diagnosis.kind in MCI_KINDS
                or (diagnosis.is_certain and diagnosis.kind != "unlisted-dementia")
            ),
            key=lambda diagnosis: (diagnosis.kind, diagnosis.day or dt.date.max, diagnosis.reference),
        )
        return merged

    def import_outcome(self, patient_data: EhrPatientData | Ineligible) -> None:
        """Records or withdraws the event that ends the advice."""
        patient, previous, today = self.record.patient, self.state.outcome, self.record.today
        outcome, reference, undated_day = None, "", self._get_death_date() or patient.death_date or today
        if isinstance(patient_data, Ineligible):
            if patient_data.outcome is None:
                return
            # The EHR cannot withdraw an MCI diagnosis that only a clinician recorded.
            if patient_data.outcome != "no-mci" or self.state.baseline_date:
                day = patient_data.day or (
                    previous.date if previous and previous.kind == patient_data.outcome else undated_day
                )
                outcome = Outcome(kind=patient_data.outcome, date=min(max(day, patient.birth_date), today))
                reference = patient_data.reference
        is_terminal = outcome is not None and outcome.kind in ("dementia", "death")
        depends_on_patient = previous is not None and previous.kind in ("death", "replaced")
        if depends_on_patient and not (self._has_complete_patient or is_terminal):
            return
        self.state.outcome, self.state.outcome_reference = outcome, reference
        if outcome == previous:
            return
        if patient.outcome and patient.outcome != previous:
            if not (outcome and _should_supersede(outcome, patient.outcome)):
                return
            self.state.superseded_outcome = patient.outcome
        elif patient.outcome is None:
            self.state.superseded_outcome = None
        elif not is_terminal:
            outcome, self.state.superseded_outcome = self.state.superseded_outcome or outcome, None
        # Unless `death_date` is named, replacing the outcome `death` would withdraw the death.
        death = {"death_date": patient.death_date} if outcome and outcome.kind == "dementia" else {}
        self.record.update_patient(CHANGED_REASON, allow_contradictions=True, outcome=outcome, **death)

    def import_death(self) -> None:
        """Call it after `import_outcome`. It covers a death that follows another outcome."""
        death_date, previous = self._get_death_date(), self.state.death_date
        if death_date == previous or (death_date is None and not self._has_complete_patient):
            return
        self.state.death_date = death_date
        if self.record.patient.death_date in (None, previous):
            self.record.update_patient(CHANGED_REASON, allow_contradictions=True, death_date=death_date)

    @property
    def _has_complete_patient(self) -> bool:
        return self.is_primary and self.resources.is_patient_complete and self.resources.patient is not None

    def _get_death_date(self) -> dt.date | None:
        """An undated death keeps the day on which it was first recorded."""
        patient, today = self.record.patient, self.record.today
        if not is_deceased(self.resources.patient or {}):
            return None
        zone = self.record.unit_of_work.context.settings.time_zone
        day = find_first_date(self.resources.patient or {}, ["deceasedDateTime"], zone)
        return min(
            max(day or self.state.death_date or patient.death_date or today, patient.birth_date), today
        )

    def import_details(self, patient_data: EhrPatientData) -> None:
        if not self.is_primary:
            return
        details: dict[str, Any] = {"name": patient_data.name, "baseline_date": patient_data.baseline}
        if patient_data.birth_date_is_exact:
            details["birth_date"] = patient_data.birth_date
        changes = {
            name: value for name, value in details.items() if value not in (None, getattr(self.state, name))
        }
        self.record.update_patient(CHANGED_REASON, allow_contradictions=True, **changes)
        self.state = self.state.model_copy(update=changes | {"baseline_reference": patient_data.diagnosis})

    def import_results(self, results: list[EhrResult], omissions: list[Omission]) -> None:
        imported = {(day, result.marker): result for day, result in self.state.results}
        stored = {
            (visit.date, result.marker): result
            for visit in self.record.visits
            for result in visit.measurements
        }
        stored_by_id = {result.id: result for result in stored.values()}
        listed = {(result.day, result.marker): result for result in results}
        revisions: dict[str, RecordedResult | None] = {}
        additions: defaultdict[dt.date, list[RecordedResult]] = defaultdict(list)

        # A result that a clinician has corrected stays in the state, in case the EHR lists it again.
        unedited = {
            key: result
            for key, result in imported.items()
            if result.id in stored_by_id and stored_by_id[result.id].matches_import(result)
        }
        for key in self._find_withdrawn(unedited, listed, omissions):
            revisions[imported.pop(key).id] = None

        for key, result in listed.items():
            previous = imported.get(key)
            current = stored.get(key) or (stored_by_id.get(previous.id) if previous else None)
            if current and current.id not in revisions:
                if self._has_same_value(current, result):
                    if current.origin == "ehr" and key in stored:
                        self._track_result(imported, current, result)
                elif key not in unedited:
                    self._omit_conflict(result, current, "a clinician's entry")
                elif self._is_outranked(result, current):
                    self._omit_conflict(result, current, "another Observation")
                else:
                    revisions[current.id] = self._track_result(
                        imported, self._convert_result(result, current.id), result
                    )
            elif previous and self._has_same_value(previous, result):
                reason = "A clinician has retracted it in nextmarker."
                self.omissions.append(Omission(result.marker, result.day, reason, result.reference))
            elif date_conflict := self.record.find_date_conflict(result.day):
                self.omissions.append(Omission(result.marker, result.day, date_conflict, result.reference))
            else:
                additions[result.day].append(
                    self._track_result(imported, self._convert_result(result, generate_id()), result)
                )

        self._revise_visits(revisions)
        self.record.add_visits(additions)
        self.state.results = [(day, result) for (day, _), result in sorted(imported.items())]
        self.state.result_sources = {result.id: self.state.get_source(result) for result in imported.values()}
        self._warn_of_unlisted({key: imported[key] for key in unedited if key in imported}, listed)

    def _find_withdrawn(
        self,
        imported: dict[ResultKey, RecordedResult],
        listed: dict[ResultKey, EhrResult],
        omissions: list[Omission],
    ) -> list[ResultKey]:
        """Results whose own Observation the EHR has deleted, or now shows as unusable or on another day."""
        # An Observation without an id can be matched by its day and marker only.
        omitted = {(omission.day, omission.marker, omission.reference) for omission in omissions}
        available = self.mapping.available_markers
        references = {key: self.state.get_source(result).reference for key, result in imported.items()}
        return [
            key
            for key, reference in references.items()
            if key not in listed
            and key[1] in available
            and (self.resources.is_authoritative_for(reference) or (*key, reference) in omitted)
        ]

    def _warn_of_unlisted(
        self, imported: dict[ResultKey, RecordedResult], listed: dict[ResultKey, EhrResult]
    ) -> None:
        available, descriptions = self.mapping.available_markers, []
        for (day, marker), result in sorted(imported.items()):
            reference = self.state.get_source(result).reference
            is_listed = (
                self.resources.contains_reference(reference) if "/" in reference else (day, marker) in listed
            )
            if marker in available and not is_listed:
                value = self._get_model_value(result)
                descriptions.append(
                    f"{format_result(self.mapping.markers[marker], value, result.comparator)} of {day}"
                )
        if descriptions:
            self.warnings.append(
                f"The EHR no longer lists {', '.join(descriptions)}. What it has not withdrawn still counts."
            )

    def _is_outranked(self, result: EhrResult, imported: RecordedResult) -> bool:
        """Whether `imported` came from an unlisted Observation that would count if both were listed."""
        source = self.state.get_source(imported)
        return (
            source.reference != result.reference
            and not self.resources.is_authoritative_for(source.reference)
            and (source.precedence, source.reference) > (result.precedence, result.reference)
        )

    def _track_result(
        self, imported: dict[ResultKey, RecordedResult], recorded: RecordedResult, result: EhrResult
    ) -> RecordedResult:
        imported[result.day, result.marker] = recorded
        source = ResultSource(reference=result.reference, precedence=result.precedence)
        self.state.result_sources[recorded.id] = source
        return recorded

    def _omit_conflict(self, result: EhrResult, stored: RecordedResult, origin: str) -> None:
        self.omissions.append(
            build_conflict_omission(result, origin, self._get_model_value(stored), stored.comparator)
        )

    def _revise_visits(self, revisions: dict[str, RecordedResult | None]) -> None:
        for visit in self.record.visits if revisions else ():
            if revisions.keys().isdisjoint(result.id for result in visit.measurements):
                continue
            results = [revisions.get(result.id, result) for result in visit.measurements]
            reason = WITHDRAWN_REASON if None in results else AMENDED_REASON
            self.record.revise_visit(visit, reason, measurements=list(filter(None, results)))

    def _has_same_value(self, stored: RecordedResult, result: EhrResult) -> bool:
        return (self._get_model_value(stored), stored.comparator) == (result.value, result.comparator)

    def _get_model_value(self, result: RecordedResult) -> float:
        try:
            return convert_to_model_unit(self.record.artifact.model, result)
        except InputError:  # The patient's model has changed since it was recorded.
            return result.value

    def _convert_result(self, result: EhrResult, result_id: str) -> RecordedResult:
        unit = self.mapping.markers[result.marker].unit
        recorded = RecordedResult(
            id=result_id,
            marker=result.marker,
            value=result.value,
            unit=None if units.is_score(unit) else unit,
            assay=self.mapping.marker_mappings[result.marker].assay,
            comparator=result.comparator,
            origin="ehr",
            external_id=result.reference,
        )
        # As the record stores it, or the next call would find a difference.
        return fill_units(recorded, self.record.artifact.model)


def _should_supersede(ehr_outcome: Outcome, clinician_outcome: Outcome) -> bool:
    """Dementia is the outcome even after a later death, which is then stored as `death_date`."""
    if clinician_outcome.kind == "death":
        return ehr_outcome.kind == "dementia" and ehr_outcome.date <= clinician_outcome.date
    return clinician_outcome.kind != "dementia" and ehr_outcome.kind in ("dementia", "death")
