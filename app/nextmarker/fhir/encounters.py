"""Encounters to confirmations of no dementia."""

from collections.abc import Iterable
from datetime import date, timedelta, tzinfo

from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.diagnoses import DiagnosisCodes, select_dementias
from nextmarker.fhir.elements import find_first_date, get_codings, get_reference
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.json_elements import get_list, get_text

# A Condition is often recorded some days after the encounter at which the diagnosis was made.
DIAGNOSIS_RECORDING_DELAY = timedelta(days=30)


def read_encounter_days(
    resources: PatientResources, mapping: SiteMapping, zone: tzinfo | None
) -> dict[date, str]:
    """The reference of a finished Encounter with one of the site's `confirmation_codes`, by its first day."""
    references: dict[date, str] = {}
    for encounter in sorted(resources.encounters, key=get_reference):
        codes = (key for concept in get_list(encounter, "type") for key in get_codings({"code": concept}))
        if (
            mapping.confirmation_codes.intersection(codes)
            and get_text(encounter, "status") == "finished"
            and resources.subject.is_subject_of(encounter)
            and not encounter.get("modifierExtension")
            and (day := find_first_date(encounter, ["period.start", "period.end"], zone))
        ):
            references.setdefault(day, get_reference(encounter))
    return references


def find_confirmation_cutoff(dementia_days: Iterable[date | None]) -> date:
    """The first day on which an encounter confirms nothing. An undated dementia may precede any."""
    return min(
        (
            max(day or date.min, date.min + DIAGNOSIS_RECORDING_DELAY) - DIAGNOSIS_RECORDING_DELAY
            for day in dementia_days
        ),
        default=date.max,
    )


def list_dementia_days(diagnoses: list[DiagnosisCodes]) -> list[date | None]:
    """Of every diagnosed or suspected dementia."""
    unlisted = [diagnosis for diagnosis in diagnoses if diagnosis.kind == "unlisted-dementia"]
    return [diagnosis.day for diagnosis in select_dementias(diagnoses) + unlisted]


def read_confirmations(
    resources: PatientResources,
    mapping: SiteMapping,
    diagnoses: list[DiagnosisCodes],
    baseline: date,
    today: date,
    zone: tzinfo | None,
) -> dict[date, str]:
    cutoff = find_confirmation_cutoff(list_dementia_days(diagnoses))
    last_day = min(today, find_first_date(resources.patient or {}, ["deceasedDateTime"], zone) or today)
    return {
        day: reference
        for day, reference in sorted(read_encounter_days(resources, mapping, zone).items())
        if baseline < day <= last_day and day < cutoff
    }
