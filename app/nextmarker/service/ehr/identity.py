"""Finds the record of a FHIR Patient, by its id, its identifiers and its links."""

from nextmarker.db.erasures import has_tombstone
from nextmarker.db.repositories.identifiers import list_merges
from nextmarker.db.repositories.patients import load_merged_patient
from nextmarker.errors import ConflictError
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.identity import list_linked_ids, read_identifiers
from nextmarker.fhir.patient_data import REPLACED_REASON, Ineligible, get_birth_date_text
from nextmarker.service.assessments.merging import merge_records, unmerge_records
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.ehr.import_state import LinkKind, Replacement, get_fhir_id, load_state, store_state
from nextmarker.service.records.identifiers import add_identifier
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.lookup import find_patient
from nextmarker.service.records.patient_record import PatientRecord, create_patient_if_absent

FHIR_ID_SYSTEM = "urn:nextmarker:fhir-id"
MERGE_REASON = "The EHR shows that both records are the same person."
UNMERGE_REASON = "The EHR no longer replaces this Patient."
ERASED_REASON = "This patient was erased from nextmarker. To get advice again, register them there first."
SHARED_IDENTIFIER_WARNING = (
    "Another record in nextmarker has this patient's record number, and its results are not counted here. "
    "If it is the same person, merge the two."
)


class RecordMatcher:
    """Each link from the EHR is applied once, so a clinician's reversal of it stands."""

    def __init__(self, unit_of_work: UnitOfWork, resources: PatientResources) -> None:
        self.unit_of_work, self.resources, self.fhir_id = unit_of_work, resources, resources.subject.id
        ehr = unit_of_work.context.settings.ehr.get_source(unit_of_work.principal.source)
        self.identifiers = read_identifiers(resources.patient, ehr.identifier_systems)
        self.replacement_ids = list_linked_ids(resources.patient, "replaced-by", ehr.fhir_servers)
        self.replaced_ids = list_linked_ids(resources.patient, "replaces", ehr.fhir_servers)

    def find_record(self) -> PatientRecord | Ineligible | None:
        """Ineligible for an erased Patient, and for a replaced one, which must not change the survivor."""
        record = self._load_record(self.fhir_id) or self._adopt_by_identifier()
        if record:
            self._claim_record(record)
        elif self._is_erased():
            return Ineligible(ERASED_REASON)
        if self.replacement_ids:
            if record and self._merge_into(record, self.replacement_ids[0], "replaced-by"):
                return Ineligible(REPLACED_REASON)
            return self._load_record(self.fhir_id)
        if record and (duplicate := self._find_replaced_record(record)):
            if self.resources.patient is None or not self.resources.is_patient_complete:
                return Ineligible(REPLACED_REASON)  # A trimmed Patient may omit its link.
            store_state(duplicate, load_state(duplicate).model_copy(update={"replacement": None}))
            unmerge_records(record, duplicate.patient.id, UNMERGE_REASON)
            record = self._load_record(self.fhir_id)
        for replaced_id in self.replaced_ids:
            replaced = self._load_record(replaced_id)
            if replaced and get_fhir_id(replaced.patient.id, load_state(replaced)) == replaced_id:
                self._merge_into(replaced, self.fhir_id, "replaces")
                record = self._load_record(self.fhir_id)
        return record

    def link_identifiers(self, record: PatientRecord) -> tuple[PatientRecord, list[str]]:
        """Add the Patient's identifiers, or merge the record that has one. Also returns warnings."""
        warnings = []
        for value, system in self.identifiers.items():
            if (
                value in record.patient.list_ids()
                or value in (state := load_state(record)).linked_identifiers
            ):
                continue
            other = self._load_record(value)
            if other is None:
                add_identifier(record, value, system)
            elif self._is_unlinked_match(other):
                merge_records(record, other, MERGE_REASON, allow_contradictions=True)
                record = PatientRecord(self.unit_of_work, self.fhir_id)
            else:
                warnings = [SHARED_IDENTIFIER_WARNING]
                continue
            state.linked_identifiers.append(value)
            store_state(record, state)
        self.unit_of_work.patient_number = record.number
        return record, warnings

    def _load_record(self, patient_id: str) -> PatientRecord | None:
        row = find_patient(self.unit_of_work, patient_id)
        return PatientRecord(self.unit_of_work, patient_id, row) if row else None

    def _is_erased(self) -> bool:
        """An erased duplicate says nothing about the person while another of their records stands."""
        linked_ids = [self.fhir_id, *self.identifiers, *self.replaced_ids]
        return self._has_tombstone(linked_ids) and not any(map(self._load_record, self.replaced_ids))

    def _has_tombstone(self, patient_ids: list[str]) -> bool:
        return has_tombstone(self.unit_of_work.connection, self.unit_of_work.principal.source, patient_ids)

    def _has_same_birth_date(self, record: PatientRecord) -> bool:
        birth_date_text = get_birth_date_text(self.resources.patient)
        return len(birth_date_text) >= len("YYYY") and str(record.patient.birth_date).startswith(
            birth_date_text
        )

    def _is_unlinked_match(self, record: PatientRecord) -> bool:
        return (
            self._has_same_birth_date(record) and get_fhir_id(record.patient.id, load_state(record)) is None
        )

    def _adopt_by_identifier(self) -> PatientRecord | None:
        for value in self.identifiers:
            record = self._load_record(value)
            if record and self._is_unlinked_match(record):
                add_identifier(record, self.fhir_id, FHIR_ID_SYSTEM)
                return record
        return None

    def _claim_record(self, record: PatientRecord) -> None:
        """A source has one namespace, so a FHIR id may equal another person's record number."""
        state, patient = load_state(record), record.patient
        linked_id = get_fhir_id(patient.id, state)
        if linked_id == self.fhir_id or (linked_id and self._is_merged_id(record)):
            return
        if self._has_same_birth_date(record):
            if linked_id is None:
                state.fhir_id = self.fhir_id
                store_state(record, state)
        elif linked_id or patient.id != self.fhir_id or get_birth_date_text(self.resources.patient):
            self.unit_of_work.patient_number = record.number
            raise ConflictError(
                "nextmarker already has a patient with this id and another birth date, who may be "
                "someone else. Correct the birth date, or give the EHR a source of its own."
            )

    def _merge_into(self, duplicate: PatientRecord, survivor_id: str, kind: LinkKind) -> bool:
        """Return whether both are now one record. A new survivor gets a record, to allow an undo."""
        patient, duplicate_state = duplicate.patient, load_state(duplicate)
        replaced_id = self.fhir_id if kind == "replaced-by" else get_fhir_id(patient.id, duplicate_state)
        survivor = self._load_record(survivor_id) or self._register_survivor(duplicate, survivor_id)
        if survivor is None:
            return False
        state = load_state(survivor)
        linked_id = get_fhir_id(survivor.patient.id, state)
        if survivor.number != duplicate.number:
            was_reversed = (
                duplicate_state.replacement and duplicate_state.replacement.survivor_number == survivor.number
            )
            if was_reversed or not (
                linked_id == survivor_id or survivor.patient.birth_date == patient.birth_date
            ):
                return False
            if patient.outcome and patient.outcome.kind == "replaced":
                duplicate.update_patient(MERGE_REASON, outcome=None)
                duplicate_state.outcome = None
            duplicate_state.replacement = Replacement(link_kind=kind, survivor_number=survivor.number)
            store_state(duplicate, duplicate_state)
            merge_records(survivor, duplicate, MERGE_REASON, allow_contradictions=True)
        if linked_id in (None, replaced_id):
            state.fhir_id = survivor_id
            store_state(survivor, state)
        return True

    def _register_survivor(self, duplicate: PatientRecord, survivor_id: str) -> PatientRecord | None:
        """With the duplicate's details, until the surviving Patient is imported. It needs a served model."""
        patient = duplicate.patient
        if duplicate.find_model() is None or self._has_tombstone([survivor_id]):
            return None
        registration = Registration(
            birth_date=patient.birth_date,
            baseline_date=None if patient.baseline_is_inferred else patient.baseline_date,
            name=patient.name,
            model=patient.model,
        )
        create_patient_if_absent(self.unit_of_work, survivor_id, registration)
        return self._load_record(survivor_id)

    def _is_merged_id(self, record: PatientRecord) -> bool:
        return any(other.id == self.fhir_id and other.is_merged for other in record.patient.identifiers)

    def _find_replaced_record(self, survivor: PatientRecord) -> PatientRecord | None:
        """This Patient's own record, if a `replaced-by` link merged it into `survivor`."""
        connection = self.unit_of_work.connection
        for merge in list_merges(connection, survivor.number) if self._is_merged_id(survivor) else ():
            if merge.undone_at is None:
                row = load_merged_patient(connection, survivor.patient.source, merge.duplicate_id)
                duplicate = PatientRecord(self.unit_of_work, row.id, row)
                state = load_state(duplicate)
                if get_fhir_id(row.id, state) == self.fhir_id and state.replacement == Replacement(
                    link_kind="replaced-by", survivor_number=survivor.number
                ):
                    return duplicate
        return None
