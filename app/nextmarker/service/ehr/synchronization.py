"""Applies one patient's FHIR resources to their record, inside the caller's transaction."""

from dataclasses import replace
from typing import NamedTuple

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import NotFoundError, UnavailableError
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.covariates import read_covariates
from nextmarker.fhir.diagnoses import read_diagnoses
from nextmarker.fhir.encounters import read_confirmations
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import read_results
from nextmarker.fhir.patient_data import (
    EhrPatientData,
    Ineligible,
    check_model_eligibility,
    find_results_after_death,
    read_patient_data,
)
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.ehr.confirmation_import import import_confirmations
from nextmarker.service.ehr.covariate_import import import_covariates
from nextmarker.service.ehr.order_import import import_orders
from nextmarker.service.ehr.record_import import EhrImporter
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.lookup import resolve_prognosis_model
from nextmarker.service.records.patient_record import PatientRecord, create_patient_if_absent


class Synchronization(NamedTuple):
    mapping: SiteMapping
    patient_data: EhrPatientData | Ineligible


def register_eligible_patient(
    unit_of_work: UnitOfWork, resources: PatientResources
) -> PatientRecord | Ineligible:
    """Nothing is stored about a new patient to whom no prognosis applies."""
    settings, today = unit_of_work.context.settings, unit_of_work.context.get_today()
    reference, zone = str(settings.ehr.model), settings.time_zone
    model = require_served_model(unit_of_work, reference)
    mapping = SiteMapping(settings.ehr, unit_of_work.principal.source, model.markers, model.covariates)
    diagnoses = read_diagnoses(resources, mapping, zone)
    # Eligibility does not depend on the results, which `synchronize_record` reads.
    patient_data = read_patient_data(replace(resources, observations=[]), mapping, today, zone, diagnoses)
    if isinstance(patient_data, Ineligible):
        return patient_data
    confirmations = read_confirmations(resources, mapping, diagnoses, patient_data.baseline, today, zone)
    if ineligible := check_model_eligibility(patient_data, model, today, confirmations):
        return ineligible
    registration = Registration(
        birth_date=patient_data.birth_date,
        baseline_date=patient_data.baseline,
        name=patient_data.name,
        model=reference,
    )
    create_patient_if_absent(unit_of_work, resources.subject.id, registration)
    return PatientRecord(unit_of_work, resources.subject.id)


def require_served_model(unit_of_work: UnitOfWork, reference: str) -> PrognosisModel:
    try:
        return resolve_prognosis_model(unit_of_work, reference).model
    except NotFoundError:
        raise UnavailableError("The model is not in service. See `model` in the config's [ehr].") from None


def synchronize_record(record: PatientRecord, resources: PatientResources) -> Synchronization:
    """Outcomes and confirmations are imported even while the patient's model is missing or damaged."""
    settings, model = record.unit_of_work.context.settings, record.find_model()
    mapping = SiteMapping(
        settings.ehr,
        record.patient.source,
        model.markers if model else (),
        model.covariates if model else None,
    )
    importer, zone = EhrImporter(record, resources, mapping), settings.time_zone
    diagnoses = importer.merge_diagnoses(read_diagnoses(resources, mapping, zone))
    patient_data = read_patient_data(resources, mapping, record.today, zone, diagnoses)
    importer.import_outcome(patient_data)
    importer.import_death()
    if isinstance(patient_data, Ineligible):
        _import_results_without_advice(importer)
    else:
        importer.import_details(patient_data)
        importer.import_results(patient_data.results, patient_data.omissions)
        if model:
            importer.state.orders = import_orders(
                record, resources, mapping, patient_data.orders, importer.state.orders
            )
    state = importer.state
    state.confirmations = import_confirmations(record, resources, mapping, diagnoses, state.confirmations)
    reading = read_covariates(resources, mapping, record.patient.baseline_date or record.today, zone)
    state.covariates = import_covariates(record, resources, mapping, reading, state.covariates)
    importer.save_state()

    if isinstance(patient_data, Ineligible):
        reasons = [patient_data.reason, *dict.fromkeys(item.message for item in record.contradictions)]
        if omissions := find_results_after_death(resources, mapping, record.today, zone):
            references = ", ".join(dict.fromkeys(omission.reference for omission in omissions))
            reasons.append(f"Left out, as dated after the death: {references}.")
        return Synchronization(mapping, replace(patient_data, reason=" ".join(reasons)))
    patient_data = replace(
        patient_data,
        omissions=patient_data.omissions + importer.omissions,
        warnings=patient_data.warnings + importer.warnings,
        covariate_omissions=reading.omissions,
    )
    return Synchronization(mapping, patient_data)


def _import_results_without_advice(importer: EhrImporter) -> None:
    """A refit needs the last results before a death or a diagnosis, which often arrive together with it."""
    record, resources = importer.record, importer.resources
    patient, zone = record.patient, record.unit_of_work.context.settings.time_zone
    if resources.patient is None or patient.baseline_date is None:
        return
    # An earlier result would move an inferred baseline, and the EHR has given no diagnosis to replace it.
    first_day = patient.baseline_date if patient.baseline_is_inferred else patient.birth_date
    importer.import_results(
        *read_results(
            resources.observations, resources.subject, importer.mapping, first_day, record.today, zone
        )
    )
