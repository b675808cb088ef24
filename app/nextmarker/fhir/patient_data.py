"""A patient's eligibility, baseline and results, derived from their FHIR resources."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, tzinfo
from typing import Literal

from nextmarker.clinical.prognosis.case import build_case
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.timeline import add_years, check_horizon, compute_years_between
from nextmarker.errors import InputError
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.diagnoses import (
    MCI_KINDS,
    DiagnosisCodes,
    find_earliest,
    read_diagnoses,
    select_dementias,
)
from nextmarker.fhir.elements import (
    FULL_DATE,
    Resource,
    find_first_date,
    get_display_name,
    get_reference,
    parse_date,
)
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import EhrResult, Omission, read_results
from nextmarker.fhir.orders import Order, read_open_orders
from nextmarker.json_elements import get_list, get_text

MIN_BIRTH_YEAR = 1850
REPLACED_REASON = "The EHR has replaced this Patient with another. Use the Patient that its link names."


@dataclass(frozen=True)
class Ineligible:
    """No prognosis applies. `outcome` is set where that closes a record, with the EHR's `day`, if any."""

    reason: str
    outcome: Literal["dementia", "no-mci", "death", "replaced"] | None = None
    day: date | None = None
    reference: str = ""
    """The resource that shows the outcome."""


@dataclass(frozen=True)
class EhrPatientData:
    name: str | None
    birth_date: date
    birth_date_is_exact: bool
    baseline: date
    diagnosis: str
    """A reference to the Condition that gives the baseline."""
    results: list[EhrResult]
    omissions: list[Omission]
    orders: list[Order]
    warnings: list[str]
    notes: list[str]
    """Shown like `warnings`, but too routine to raise the card's indicator."""
    covariate_omissions: list[str] = field(default_factory=list)

    @property
    def ordered(self) -> set[str]:
        """Markers with an open order that no result has answered."""
        return {order.marker for order in self.orders}


def read_patient_data(
    resources: PatientResources,
    mapping: SiteMapping,
    today: date,
    zone: tzinfo | None,
    diagnoses: list[DiagnosisCodes] | None = None,
) -> EhrPatientData | Ineligible:
    """`diagnoses` replaces those in `resources`, for a caller that knows of earlier ones too."""
    patient = resources.patient
    if patient is None:
        return Ineligible("The EHR has no such patient.")
    if diagnoses is None:
        diagnoses = read_diagnoses(resources, mapping, zone)
    if exclusion := _find_exclusion(patient, diagnoses, zone):
        return exclusion

    impairments = [diagnosis for diagnosis in diagnoses if diagnosis.kind in MCI_KINDS]
    current_impairments = [diagnosis for diagnosis in impairments if diagnosis.is_current]
    if not current_impairments:
        return Ineligible("The patient has no current diagnosis of mild cognitive impairment.", "no-mci")
    birth_date = parse_date(get_birth_date_text(patient), zone, allow_year_only=True)
    if birth_date is None or birth_date.year < MIN_BIRTH_YEAR:
        return Ineligible("The Patient has no usable birthDate, of the form YYYY-MM-DD.")
    earliest = find_earliest(impairments)
    if earliest.day is None or not birth_date <= earliest.day <= today:
        return Ineligible("The diagnosis of mild cognitive impairment has no date between birth and today.")

    results, omissions = read_results(
        resources.observations, resources.subject, mapping, birth_date, today, zone
    )
    is_exact, warnings = FULL_DATE.match(get_birth_date_text(patient)) is not None, list(resources.warnings)
    if not is_exact:
        warnings.append("The EHR gives only the year or month of birth, so the age is approximate.")
    if not any(diagnosis.is_certain for diagnosis in current_impairments):
        warnings.append("The diagnosis of mild cognitive impairment is not confirmed in the EHR.")
    if not resources.contains_reference(earliest.reference) and "/" in earliest.reference:
        warnings.append(
            f"The EHR no longer lists the diagnosis of mild cognitive impairment of {earliest.day} "
            f"({earliest.reference}). It has not been withdrawn, so it still counts."
        )
    if patient.get("active") is False:
        warnings.append("The EHR marks this patient's record as inactive.")
    warnings += [
        f"{mapping.markers[result.marker].title} of {result.day} is dated by when it was reported, since "
        "the EHR does not say when it was taken."
        for result in results
        if result.is_dated_by_issue
    ]
    return EhrPatientData(
        name=get_display_name(patient),
        birth_date=birth_date,
        birth_date_is_exact=is_exact,
        baseline=earliest.day,
        diagnosis=earliest.reference,
        results=results,
        omissions=omissions,
        orders=read_open_orders(resources, mapping, results, today, zone),
        warnings=warnings,
        notes=resources.notes,
    )


def find_results_after_death(
    resources: PatientResources, mapping: SiteMapping, today: date, zone: tzinfo | None
) -> list[Omission]:
    death_day = find_first_date(resources.patient or {}, ["deceasedDateTime"], zone)
    if death_day is None:
        return []
    results, _ = read_results(resources.observations, resources.subject, mapping, death_day, today, zone)
    return [
        Omission(result.marker, result.day, "It is dated after the patient's death.", result.reference)
        for result in results
        if result.day > death_day
    ]


def is_deceased(patient: Resource) -> bool:
    return patient.get("deceasedBoolean") not in (None, False) or bool(patient.get("deceasedDateTime"))


def get_birth_date_text(patient: Resource | None) -> str:
    """A year, month or day. Any time is dropped, or a time zone could move the birthday."""
    return get_text(patient, "birthDate")[:10]


def check_model_eligibility(
    patient_data: EhrPatientData, model: PrognosisModel, today: date, confirmation_days: Iterable[date] = ()
) -> Ineligible | None:
    """Whether the patient's age, or the time since the start of their work-up, rules the model out."""
    baseline = patient_data.baseline
    age, now = (
        compute_years_between(patient_data.birth_date, baseline),
        compute_years_between(baseline, today),
    )
    origin = model.find_origin([compute_years_between(baseline, day) for day in sorted(confirmation_days)])
    try:
        check_horizon(model, add_years(baseline, origin), today)
        now = min(now, model.max_time) if model.has_risk_curve else now
        request = AssessmentRequest(
            model="any", age=age, now=now, measurements=[], excluded=[], earlier_confirmations=[]
        )
        build_case(model, request, SitePolicy())
    except InputError as error:
        return Ineligible(str(error))
    return None


def _find_exclusion(
    patient: Resource, diagnoses: list[DiagnosisCodes], zone: tzinfo | None
) -> Ineligible | None:
    dementias = select_dementias(diagnoses)
    if certain_dementias := [dementia for dementia in dementias if dementia.is_certain]:
        earliest = find_earliest(certain_dementias)
        return Ineligible("Dementia has been diagnosed.", "dementia", earliest.day, earliest.reference)
    if is_deceased(patient):
        death_day = find_first_date(patient, ["deceasedDateTime"], zone)
        return Ineligible("The patient has died.", "death", death_day, get_reference(patient))
    if any(get_text(link, "type") == "replaced-by" for link in get_list(patient, "link")):
        return Ineligible(REPLACED_REASON, "replaced", None, get_reference(patient))
    if dementias:
        return Ineligible("A diagnosis of dementia is under consideration.")
    if any(diagnosis.kind == "unlisted-dementia" for diagnosis in diagnoses):
        return Ineligible(
            "A Condition looks like dementia, but its code or code system is unknown. Add it to the "
            "config's [ehr] `dementia_codes`, or declare its system in `code_systems`."
        )
    return None
