"""Keeps a record's confirmations of no dementia in step with the EHR's Encounters."""

import datetime as dt

from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.diagnoses import DiagnosisCodes
from nextmarker.fhir.encounters import find_confirmation_cutoff, read_confirmations, read_encounter_days
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.service.ehr.import_state import ImportedConfirmation
from nextmarker.service.records.patient_record import PatientRecord

WITHDRAWN_REASON = "The encounter was withdrawn in the EHR."
DIAGNOSED_REASON = "Dementia was diagnosed before this encounter, or within 30 days after it."
DECEASED_REASON = "The encounter is dated after the patient's death."


def import_confirmations(
    record: PatientRecord,
    resources: PatientResources,
    mapping: SiteMapping,
    diagnoses: list[DiagnosisCodes],
    imported: dict[dt.date, ImportedConfirmation],
) -> dict[dt.date, ImportedConfirmation]:
    """Return the confirmations to store instead of `imported`. The record's outcome must be up to date."""
    patient, zone = record.patient, record.unit_of_work.context.settings.time_zone
    if patient.baseline_date is None or not mapping.confirmation_codes:
        return imported
    outcome, last_day = patient.outcome, patient.death_date or record.today
    cutoff = find_confirmation_cutoff([outcome.date] if outcome and outcome.kind == "dementia" else [])
    encounter_days = read_encounter_days(resources, mapping, zone)
    visits_by_id = {visit.id: visit for visit in record.visits}
    current = dict(imported)
    for day, confirmation in imported.items():
        visit = visits_by_id.get(confirmation.visit_id)
        if visit is None or visit.undiagnosed_at != day:
            continue  # A clinician's correction stands, and its entry prevents a second import.
        if day >= cutoff:
            reason = DIAGNOSED_REASON
        elif day > last_day:
            reason = DECEASED_REASON
        elif day not in encounter_days and resources.is_authoritative_for(confirmation.reference):
            reason = WITHDRAWN_REASON
        else:
            continue
        record.revise_visit(visit, reason, undiagnosed_at=None)
        del current[day]

    confirmed_days = {visit.undiagnosed_at for visit in record.visits} | current.keys()
    listed = read_confirmations(resources, mapping, diagnoses, patient.baseline_date, last_day, zone)
    for day, reference in listed.items():
        if day < cutoff and day not in confirmed_days:
            current[day] = ImportedConfirmation(
                reference=reference, visit_id=record.add_visit(day, [], day).id
            )
    return current
