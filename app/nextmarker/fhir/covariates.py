"""A Patient and their Observations to covariates, with a reason for each value that is left out."""

from collections.abc import Iterator
from datetime import date, tzinfo
from typing import Any, NamedTuple

from nextmarker.clinical.common import units
from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.common.numbers import parse_number
from nextmarker.clinical.common.values import MAX_MAGNITUDE
from nextmarker.errors import InputError
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.elements import Resource, build_code_keys, find_first_date, get_codings, get_reference
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import EFFECTIVE_TIME_PATHS, get_precedence, get_rejection_reason
from nextmarker.fhir.settings import CovariateMapping
from nextmarker.json_elements import get_element, get_list, get_text

BIRTH_SEX_EXTENSION = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-birthsex"
# Each value is followed by the other spellings that a model's `levels` may have.
SEX_SPELLINGS = frozendict({"female": ("female", "f"), "male": ("male", "m")})
UCUM_BY_WORD = frozendict(
    dict.fromkeys(("year", "years", "yr", "yrs", "y"), "a") | dict.fromkeys(("month", "months"), "mo")
)
MAX_TEXT_LENGTH = 200


class EhrCovariate(NamedTuple):
    value: float | str
    reference: str


class CovariateReading(NamedTuple):
    values: dict[str, EhrCovariate]
    omissions: list[str]
    """Plain-language lines."""


def read_covariates(
    resources: PatientResources, mapping: SiteMapping, baseline: date, zone: tzinfo | None
) -> CovariateReading:
    """Of several Observations, the one nearest to `baseline` counts, since covariates are baseline values."""
    reading = CovariateReading({}, [])
    for name, covariate_mapping in mapping.covariate_mappings.items():
        covariate = mapping.covariates.get(name)
        for resource, element in _list_value_elements(resources, covariate_mapping, baseline, zone):
            try:
                if resource is not resources.patient and (reason := get_rejection_reason(resource)):
                    raise InputError(reason)
                value = _read_value(element, covariate_mapping, covariate)
            except InputError as error:
                title = covariate.title if covariate else name
                reading.omissions.append(f"{title} ({get_reference(resource)}). {error}")
            else:
                reading.values[name] = EhrCovariate(value, get_reference(resource))
                break
    return reading


def _list_value_elements(
    resources: PatientResources, mapping: CovariateMapping, baseline: date, zone: tzinfo | None
) -> list[tuple[Resource, Resource]]:
    """Each resource with its element that has a `value[x]`, in order of preference."""
    patient = resources.patient or {}
    if mapping.extension:
        return [(patient, extension) for extension in _iter_extensions(patient, mapping.extension)]
    if not mapping.codes:
        spellings = _find_sex_spellings(patient)
        codings = [{"code": spelling} for spelling in spellings]
        return [(patient, {"valueCodeableConcept": {"coding": codings}})] if spellings else []

    def get_sort_key(item: tuple[Resource, Resource]) -> tuple[Any, ...]:
        day = find_first_date(item[0], EFFECTIVE_TIME_PATHS, zone)
        return (
            day is not None,
            -abs((day or baseline) - baseline),
            get_precedence(item[0]),
            get_reference(item[0]),
        )

    code_keys = build_code_keys(mapping.codes)
    items = [
        (observation, element)
        for observation in resources.observations
        for element in (observation, *get_list(observation, "component"))
        if code_keys.intersection(get_codings(element)) and resources.subject.is_subject_of(observation)
    ]
    return sorted(items, key=get_sort_key, reverse=True)


def _iter_extensions(patient: Resource, url: str) -> Iterator[Resource]:
    return (extension for extension in get_list(patient, "extension") if get_text(extension, "url") == url)


def _find_sex_spellings(patient: Resource) -> tuple[str, ...]:
    """US Core's birth sex precedes `gender`, which is administrative. Any other value counts as missing."""
    codes = [get_text(extension, "valueCode") for extension in _iter_extensions(patient, BIRTH_SEX_EXTENSION)]
    for code in (*codes, get_text(patient, "gender")):
        for spellings in SEX_SPELLINGS.values():
            if code.casefold() in spellings:
                return spellings
    return ()


def _read_value(element: Resource, mapping: CovariateMapping, covariate: Covariate | None) -> float | str:
    """`covariate` is None for a model without covariates: the value is then stored for a later refit."""
    number: Any = element.get("valueInteger", element.get("valueDecimal"))
    if "valueQuantity" in element:
        number = _read_quantity(element["valueQuantity"], covariate.unit if covariate else None)
    candidates: list[float | str] = list(_list_texts(element)) if number is None else [_check_number(number)]
    if mapping.values:
        keys = (f"{value:g}" if isinstance(value, float) else value.casefold() for value in candidates)
        translations = {key.casefold(): value for key, value in mapping.values.items()}
        candidates = [translations[key] for key in keys if key in translations]
    error = InputError("Its value is not in the config's `values`." if mapping.values else "It has no value.")
    for value in candidates:
        try:
            if covariate is None:
                return value
            is_numeric_text = covariate.levels is None and isinstance(value, str)
            return covariate.parse_value(parse_number(str(value)) if is_numeric_text else value)
        except InputError as candidate_error:
            error = candidate_error
    raise error


def _list_texts(element: Resource) -> Iterator[str]:
    """Codes come before display texts, which are less stable."""
    codings = get_list(element, "valueCodeableConcept", "coding") + get_list(element, "valueCoding")
    texts = [
        *(get_text(coding, name) for name in ("code", "display") for coding in codings),
        get_text(element, "valueCodeableConcept", "text"),
        get_text(element, "valueCode"),
        get_text(element, "valueString"),
        str(flag).lower() if isinstance(flag := element.get("valueBoolean"), bool) else "",
    ]
    return (text for text in texts if 0 < len(text) <= MAX_TEXT_LENGTH and text.isprintable())


def _check_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= MAX_MAGNITUDE:
        raise InputError("Its value is not a usable number.")
    return float(value)


def _read_quantity(quantity: Any, target_unit: str | None) -> float:
    if get_element(quantity, "comparator"):
        raise InputError("It is a bound, and an exact number is needed.")
    value = _check_number(get_element(quantity, "value"))
    unit = get_text(quantity, "code") or get_text(quantity, "unit")
    if not unit or target_unit is None or units.is_score(target_unit) or units.ANNOTATION.fullmatch(unit):
        return value
    factor = units.get_conversion_factor(
        UCUM_BY_WORD.get(unit.casefold(), unit), UCUM_BY_WORD.get(target_unit.casefold(), target_unit)
    )
    if factor is None:
        raise InputError(f"Its unit cannot be converted to {target_unit}.")
    return value * factor
