"""The report of `check-ehr`: how a site's mapping applies to one patient's resources."""

from collections import Counter
from datetime import date, tzinfo

from nextmarker.clinical.common.markers import Code
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import Result
from nextmarker.clinical.prognosis.timeline import build_timeline
from nextmarker.fhir.advice import format_covariate_value, format_omission, format_result, list_unused_results
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.covariates import CovariateReading, read_covariates
from nextmarker.fhir.diagnoses import classify_condition, read_diagnoses
from nextmarker.fhir.elements import Resource, build_code_keys, get_codings
from nextmarker.fhir.encounters import read_confirmations
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import read_results
from nextmarker.fhir.patient_data import (
    Ineligible,
    check_model_eligibility,
    find_results_after_death,
    read_patient_data,
)
from nextmarker.json_elements import get_list, get_text


def build_mapping_report(
    resources: PatientResources, mapping: SiteMapping, model: PrognosisModel, today: date, zone: tzinfo | None
) -> dict[str, list[str]]:
    """Results are read even for a patient who would get no card, since any real sample tests the codes."""
    diagnoses = read_diagnoses(resources, mapping, zone)
    patient_data = read_patient_data(resources, mapping, today, zone, diagnoses)
    baseline = date.min if isinstance(patient_data, Ineligible) else patient_data.baseline
    confirmations = read_confirmations(resources, mapping, diagnoses, baseline, today, zone)
    reading = read_covariates(resources, mapping, today if baseline == date.min else baseline, zone)
    covariate_keys = build_code_keys(
        code for item in mapping.covariate_mappings.values() for code in item.codes
    )
    if isinstance(patient_data, Ineligible):
        patient_lines = [f"No card. {patient_data.reason}"]
        results, omissions = read_results(
            resources.observations, resources.subject, mapping, date.min, today, zone
        )
        excluded = find_results_after_death(resources, mapping, today, zone)
    else:
        dated_results = [
            (result.day, Result(marker=result.marker, value=result.value)) for result in patient_data.results
        ]
        timeline = build_timeline(model, patient_data.birth_date, patient_data.baseline, dated_results)
        excluded = list_unused_results(timeline.calendar.left_out, patient_data.results)
        results, omissions = patient_data.results, patient_data.omissions
        patient_lines = [
            f"Mild cognitive impairment since {patient_data.baseline}, at age {timeline.age:.1f}.",
            *patient_data.warnings,
            *patient_data.notes,
        ]
        patient_lines += [
            f"Already ordered: {mapping.markers[name].title}." for name in sorted(patient_data.ordered)
        ]
        if ineligible := check_model_eligibility(patient_data, model, today, confirmations):
            patient_lines.append(f"No card. {ineligible.reason}")

    excluded_keys = {(omission.day, omission.marker) for omission in excluded}
    results = [result for result in results if (result.day, result.marker) not in excluded_keys]
    observations = [
        observation
        for observation in resources.observations
        if not any(
            key in mapping.marker_by_code or key in covariate_keys
            for part in (observation, *get_list(observation, "component"))
            for key in get_codings(part)
        )
    ]
    conditions = [
        condition for condition in resources.conditions if not classify_condition(condition, mapping)
    ]
    return {
        "Markers": [
            f"{name}: never read or recommended. {reason}"
            if (reason := mapping.get_unavailable_reason(marker))
            else f"{name}: {_format_codes(mapping.marker_mappings[name].codes)}"
            for name, marker in mapping.markers.items()
        ],
        "Patient": patient_lines,
        "Usable results": [
            f"{format_result(mapping.markers[result.marker], result.value, result.comparator)} "
            f"on {result.day} ({result.reference})"
            for result in results
        ],
        "Covariates": [
            _describe_covariate(name, mapping, reading)
            for name in mapping.covariates or mapping.covariate_mappings
        ],
        "Encounters that confirm no dementia": [
            f"{day} ({reference})" for day, reference in confirmations.items()
        ],
        "Left out": [format_omission(omission, mapping) for omission in omissions + excluded]
        + reading.omissions,
        "Observations with no mapped code": _count_by_code(observations),
        "Conditions that count as neither MCI nor dementia": _count_by_code(conditions),
        "Encounter types that are not in confirmation_codes": _count_by_code(
            [
                {"code": concept}
                for encounter in resources.encounters
                for concept in get_list(encounter, "type")
                if mapping.confirmation_codes.isdisjoint(get_codings({"code": concept}))
            ]
        ),
    }


def _describe_covariate(name: str, mapping: SiteMapping, reading: CovariateReading) -> str:
    if name not in mapping.covariate_mappings:
        return f"{name}: always missing. The config has no [ehr.covariates.{name}]."
    if name not in reading.values:
        return f"{name}: missing for this patient."
    value, reference = reading.values[name]
    suffix = "" if mapping.covariates else ", stored but not used by this model"
    return f"{name}: {format_covariate_value(value)} ({reference}){suffix}"


def _format_codes(codes: tuple[Code, ...]) -> str:
    return ", ".join(f"{code.system}|{code.code}" for code in codes)


def _count_by_code(resources: list[Resource]) -> list[str]:
    def format_label(resource: Resource) -> str:
        codes = ", ".join(map("|".join, get_codings(resource))) or "no code"
        displays = (get_text(coding, "display") for coding in get_list(resource, "code", "coding"))
        label = f"{codes}  {get_text(resource, 'code', 'text') or next(displays, '')}"
        return "".join(filter(str.isprintable, label)).strip()

    return [f"{count} × {label}" for label, count in Counter(map(format_label, resources)).most_common()]
