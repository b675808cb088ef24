"""Conditions to diagnoses: mild cognitive impairment (MCI), dementia, and diseases that may cause either."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, tzinfo
from functools import lru_cache
from typing import Literal

from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.elements import Resource, find_first_date, get_codings, get_reference, parse_date
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.snomed_concepts import DEMENTIA_CONCEPTS, DISEASE_CONCEPTS, MCI_CONCEPTS
from nextmarker.json_elements import get_list, get_text

type DiagnosisKind = Literal["mci", "mci-due-to-disease", "disease", "dementia", "unlisted-dementia"]

SNOMED = "http://snomed.info/sct"
ASSERTED_DATE = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
# `recordedDate` has priority: onset is often backdated by years, and a cohort's baseline is the diagnosis.
DIAGNOSIS_TIME_PATHS = ("recordedDate", "onsetDateTime", "onsetPeriod.start", "onsetPeriod.end")
ABATEMENT_TIME_PATHS = ("abatementDateTime", "abatementPeriod.start")
VOID_STATUSES = {"refuted", "entered-in-error"}
SUSPECTED_STATUSES = {"unconfirmed", "provisional", "differential"}
ENDED_STATUSES = {"inactive", "remission", "resolved"}
MCI_KINDS = ("mci", "mci-due-to-disease")

KIND_BY_CONCEPT: dict[str, DiagnosisKind] = {
    **dict.fromkeys(MCI_CONCEPTS.split(), "mci"),
    **dict.fromkeys(DISEASE_CONCEPTS.split(), "disease"),
    **dict.fromkeys(DEMENTIA_CONCEPTS.split(), "dementia"),
}
# Prefixes without the dot. National editions agree on these. F05.1 is delirium superimposed on dementia,
# and F10 to F19 are the substance-induced dementias.
ICD_PREFIXES: dict[str, dict[DiagnosisKind, re.Pattern[str]]] = {
    "icd-10": {
        "mci": re.compile("G3184"),
        "mci-due-to-disease": re.compile("F067"),
        "disease": re.compile("G30|G310|G3183"),
        "dementia": re.compile("F0[0-3]|F051|F1[0389][29]7|F1[89]17"),
    },
    "icd-9": {
        "mci": re.compile("33183"),
        "disease": re.compile("331[01]|33182"),
        "dementia": re.compile("290(?:[0-4]|$)|2912|29282|294[12]"),
    },
}
ICD_SYSTEM = re.compile(r"icd[-_ ]?(9|10)(?![0-9])", re.IGNORECASE)
# A subcode makes a chance match with a local code unlikely.
ICD_10_DEMENTIA_SUBCODE = re.compile(r"(?:F0[0-3]|G30)\.?[0-9A-C][0-9]{0,2}")
# No list has every concept of SNOMED CT's national editions, but a concept's term names its kind.
DEMENTIA_TERM = re.compile(r"\bdementia\b", re.IGNORECASE)
NOT_A_DIAGNOSIS = re.compile(
    r"\b(?:famil(?:y|ies)|fh|mother|father|relative|spouse|carer|caregiver)\b"
    r"|\b(?:risk|screen\w*|fear|excluded|ruled out)\b|\b(?:no|not|without)(?: \w+){0,2} dementia",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class DiagnosisCodes:
    kind: DiagnosisKind
    reference: str
    day: date | None
    is_certain: bool = True
    is_current: bool = True
    abatement_day: date | None = None


def classify_condition(condition: Resource, mapping: SiteMapping) -> set[DiagnosisKind]:
    kinds: set[DiagnosisKind] = set()
    terminologies: set[str] = set()
    has_dementia_subcode = False
    for system, code in get_codings(condition):
        if (system, code) in mapping.mci_codes:
            kinds.add("mci")
        if (system, code) in mapping.dementia_codes:
            kinds.add("dementia")
        terminology = mapping.code_systems.get(system) or _detect_terminology(system)
        if terminology == "snomed-ct" and code in KIND_BY_CONCEPT:
            kinds.add(KIND_BY_CONCEPT[code])
        for kind, prefixes in ICD_PREFIXES.get(terminology or "", {}).items():
            if prefixes.match(code.upper().replace(".", "")):
                kinds.add(kind)
        if terminology:
            terminologies.add(terminology)
        has_dementia_subcode |= ICD_10_DEMENTIA_SUBCODE.fullmatch(code) is not None
    if kinds or terminologies - {"snomed-ct"}:
        return kinds
    is_possible_dementia = (has_dementia_subcode and not terminologies) or _has_dementia_term(condition)
    return {"unlisted-dementia"} if is_possible_dementia else kinds


def read_diagnoses(
    resources: PatientResources, mapping: SiteMapping, zone: tzinfo | None
) -> list[DiagnosisCodes]:
    diagnoses = []
    for condition in resources.conditions:
        kinds = classify_condition(condition, mapping)
        verification = _get_statuses(condition, "verificationStatus") if kinds else set()
        if not kinds or verification & VOID_STATUSES:
            continue
        is_subject = resources.subject.is_subject_of(condition)
        is_doubtful = verification & SUSPECTED_STATUSES or condition.get("modifierExtension")
        diagnoses += [
            DiagnosisCodes(
                kind,
                get_reference(condition),
                _get_diagnosis_day(condition, zone),
                is_certain=bool(is_subject) and not is_doubtful,
                is_current=not _get_statuses(condition, "clinicalStatus") & ENDED_STATUSES,
                abatement_day=find_first_date(condition, ABATEMENT_TIME_PATHS, zone),
            )
            for kind in sorted(kinds)
            # A dementia with no subject still suppresses the advice: a missing card is the safer error.
            if is_subject or (is_subject is None and kind not in MCI_KINDS)
        ]
    return diagnoses


def find_unlisted_diagnoses(
    imported: Iterable[DiagnosisCodes], resources: PatientResources, mapping: SiteMapping
) -> list[DiagnosisCodes]:
    """Imported diagnoses whose Condition is absent from `resources`, and which therefore still hold."""
    # A Condition without an id can be matched by its kind only.
    kinds_without_id = {
        kind
        for condition in resources.conditions
        if "/" not in get_reference(condition)
        for kind in classify_condition(condition, mapping)
    }
    return [
        diagnosis
        for diagnosis in imported
        if not resources.is_authoritative_for(diagnosis.reference)
        and ("/" in diagnosis.reference or diagnosis.kind not in kinds_without_id)
    ]


def select_dementias(diagnoses: list[DiagnosisCodes]) -> list[DiagnosisCodes]:
    """ICD-10-CM codes MCI due to a disease as F06.7- plus the disease's code, and that excludes dementia."""
    dementias = [diagnosis for diagnosis in diagnoses if diagnosis.kind == "dementia"]
    diseases = [diagnosis for diagnosis in diagnoses if diagnosis.kind == "disease"]
    impairments = [diagnosis for diagnosis in diagnoses if diagnosis.kind == "mci-due-to-disease"]
    if not impairments:
        return dementias + diseases
    if any(dementia.is_certain for dementia in dementias) or any(mci.is_current for mci in impairments):
        return dementias
    # The disease was diagnosed at the stage of MCI, so its own date is not the onset of dementia.
    end_day = max((mci.abatement_day for mci in impairments if mci.abatement_day), default=None)
    return dementias + [
        replace(disease, day=end_day and max(end_day, disease.day or end_day)) for disease in diseases
    ]


def find_earliest(diagnoses: list[DiagnosisCodes]) -> DiagnosisCodes:
    """A suspected diagnosis is chosen only if no certain one has a date."""
    return min(
        diagnoses,
        key=lambda diagnosis: (
            diagnosis.day is None,
            not diagnosis.is_certain,
            diagnosis.day or date.max,
            diagnosis.reference,
        ),
    )


def _has_dementia_term(condition: Resource) -> bool:
    terms = [get_text(coding, "display") for coding in get_list(condition, "code", "coding")]
    text = "; ".join([*terms, get_text(condition, "code", "text")])
    return bool(DEMENTIA_TERM.search(text)) and not NOT_A_DIAGNOSIS.search(text)


@lru_cache(maxsize=256)
def _detect_terminology(system: str) -> str | None:
    if system.startswith(SNOMED):
        return "snomed-ct"
    match = ICD_SYSTEM.search(system)
    return f"icd-{match[1]}" if match else None


def _get_statuses(condition: Resource, name: str) -> set[str]:
    """Servers that were upgraded from STU3 may still send the bare code."""
    return {get_text(condition, name), *(code for _, code in get_codings(condition, name))}


def _get_diagnosis_day(condition: Resource, zone: tzinfo | None) -> date | None:
    """US Core's date of diagnosis comes first: `recordedDate` is reset when a problem list is migrated."""
    for extension in get_list(condition, "extension"):
        if get_text(extension, "url") == ASSERTED_DATE and (
            day := parse_date(get_text(extension, "valueDateTime"), zone)
        ):
            return day
    return find_first_date(condition, DIAGNOSIS_TIME_PATHS, zone)
