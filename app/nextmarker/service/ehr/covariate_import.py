"""Keeps a record's covariates in step with the EHR. A clinician's value stands."""

from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.covariates import CovariateReading, EhrCovariate
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.service.ehr.record_import import CHANGED_REASON
from nextmarker.service.records.patient_record import PatientRecord


def import_covariates(
    record: PatientRecord,
    resources: PatientResources,
    mapping: SiteMapping,
    reading: CovariateReading,
    imported: dict[str, EhrCovariate],
) -> dict[str, EhrCovariate]:
    """Return the covariates to store instead of `imported`. Conflicts are added to `reading.omissions`."""
    current = dict(imported)
    changes: dict[str, float | str | None] = {}
    for name in mapping.covariate_mappings:
        previous, listed = imported.get(name), reading.values.get(name)
        if previous and not _is_superseded(previous, listed, resources):
            continue
        stored_value, listed_value = record.patient.covariates.get(name), listed.value if listed else None
        if stored_value in (listed_value, previous.value if previous else None):
            changes[name] = listed_value
            current.pop(name, None)
            current |= {name: listed} if listed else {}
        elif listed:
            title = mapping.covariates[name].title if name in mapping.covariates else name
            reading.omissions.append(
                f"{title} ({listed.reference}). A clinician's change in nextmarker counts instead."
            )
    record.update_covariates(CHANGED_REASON, changes)
    return current


def _is_superseded(previous: EhrCovariate, listed: EhrCovariate | None, resources: PatientResources) -> bool:
    """Whether the EHR shows the current state of the resource that supplied `previous`."""
    if previous.reference.startswith("Patient"):
        return listed is not None or resources.is_patient_complete
    return resources.is_authoritative_for(previous.reference) or (
        listed is not None and "/" not in previous.reference
    )
