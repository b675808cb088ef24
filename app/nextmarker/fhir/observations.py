"""Observations to results: at most one for each marker and day, and a reason for each that is left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Any, NamedTuple, get_args

from nextmarker.clinical.common import units
from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.common.numbers import parse_result
from nextmarker.clinical.common.values import MAX_MAGNITUDE
from nextmarker.clinical.prognosis.request import Comparator
from nextmarker.errors import InputError
from nextmarker.fhir.elements import Resource, Subject, find_first_date, get_codings, get_reference
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.json_elements import get_element, get_list, get_text

REVISED_STATUSES = ("amended", "corrected")
REASON_BY_STATUS = {
    "entered-in-error": "It was entered in error.",
    "cancelled": "It was cancelled.",
    "preliminary": "It is preliminary.",
}
EFFECTIVE_TIME_PATHS = (
    "effectiveDateTime",
    "effectiveInstant",
    "effectivePeriod.start",
    "effectivePeriod.end",
)


class EhrResult(NamedTuple):
    """In the marker's own unit."""

    marker: str
    day: date
    value: float
    comparator: Comparator | None
    reference: str
    precedence: tuple[bool, float] = (False, 0.0)
    """Whether it was revised, and its timestamp. Of two results on one day, the greater counts."""
    is_dated_by_issue: bool = False


@dataclass(frozen=True)
class Omission:
    marker: str
    day: date | None
    reason: str
    reference: str


def read_results(
    observations: Iterable[Resource],
    subject: Subject,
    mapping: SiteMapping,
    birth_date: date,
    today: date,
    zone: tzinfo | None,
) -> tuple[list[EhrResult], list[Omission]]:
    """Observations with no mapped code are not results, and are skipped without an omission."""
    usable_results, omissions = [], []
    for observation in observations:
        for name, value_element in _iter_value_elements(observation, mapping):
            reference, marker = get_reference(observation), mapping.markers_in_site_units[name]
            if not subject.is_subject_of(observation):
                omissions.append(Omission(name, None, "It does not name this patient.", reference))
                continue
            day = find_first_date(observation, EFFECTIVE_TIME_PATHS, zone)
            # An `effective[x]` that is present but unusable may be years before `issued`.
            is_dated_by_issue = day is None and not any(
                value for element, value in observation.items() if element.startswith("effective")
            )
            if is_dated_by_issue:
                day = find_first_date(observation, ["issued"], zone)
            try:
                if reason := get_rejection_reason(observation) or mapping.get_unavailable_reason(marker):
                    raise InputError(reason)
                if day is None:
                    raise InputError("It has no date that gives at least the month.")
                if not birth_date <= day <= today:
                    raise InputError("Its date is before birth or in the future.")
                value, comparator = _read_value(value_element, marker, mapping.marker_mappings[name].unit)
            except InputError as error:
                omissions.append(Omission(name, day, str(error), reference))
            else:
                precedence = get_precedence(observation)
                usable_results.append(
                    EhrResult(name, day, value, comparator, reference, precedence, is_dated_by_issue)
                )

    result_by_key: dict[tuple[date, str], EhrResult] = {}
    # The last keys only make the choice independent of the order of the Bundle.
    usable_results.sort(
        key=lambda result: (result.precedence, result.reference, result.value, result.comparator or "")
    )
    for result in reversed(usable_results):
        selected = result_by_key.setdefault((result.day, result.marker), result)
        if (selected.value, selected.comparator) != (result.value, result.comparator):
            omissions.append(
                build_conflict_omission(result, "another Observation", selected.value, selected.comparator)
            )
    omissions.sort(
        key=lambda omission: (omission.day or date.min, omission.marker, omission.reference, omission.reason)
    )
    return [result_by_key[key] for key in sorted(result_by_key)], omissions


def build_conflict_omission(result: EhrResult, origin: str, value: float, comparator: str | None) -> Omission:
    reason = (
        f"Conflict: it gives {result.comparator or ''}{result.value:.15g}, and {origin} of that day gives "
        f"{comparator or ''}{value:.15g}, which counts instead."
    )
    return Omission(result.marker, result.day, reason, result.reference)


def _iter_value_elements(observation: Resource, mapping: SiteMapping) -> Iterator[tuple[str, Any]]:
    """Each mapped marker, with the element that should hold its value: the Observation or a component."""
    value_elements: dict[str, Any] = {}
    for element in (observation, *get_list(observation, "component")):
        for name in {
            mapping.marker_by_code[key] for key in get_codings(element) if key in mapping.marker_by_code
        }:
            # A panel may have the code of its total, and keep the value in a component with the same code.
            if value_elements.get(name) is observation and not _has_value(observation):
                del value_elements[name]
            if value_elements.setdefault(name, element) is not element:
                yield name, element
    yield from value_elements.items()


def _has_value(element: Resource) -> bool:
    return any(name.startswith("value") for name in element)


def get_rejection_reason(observation: Resource) -> str | None:
    status = get_text(observation, "status")
    if status != "final" and status not in REVISED_STATUSES:
        return REASON_BY_STATUS.get(status, "Its status is not final, amended or corrected.")
    if observation.get("modifierExtension") or observation.get("focus"):
        return "A modifier extension or a focus may change what it means."
    return None


def get_precedence(observation: Resource) -> tuple[bool, float]:
    is_revised = get_text(observation, "status") in REVISED_STATUSES
    for name in ("issued", "effectiveInstant", "effectiveDateTime"):
        try:
            return is_revised, datetime.fromisoformat(get_text(observation, name)).timestamp()
        except ValueError, OverflowError:
            continue
    return is_revised, 0.0


def _read_value(
    value_element: Resource, marker: Marker, site_unit: str | None
) -> tuple[float, Comparator | None]:
    comparator: Any = None
    unit_names: list[str] = []
    if value_element.get("modifierExtension"):
        raise InputError("A modifier extension may change what it means.")
    if "valueQuantity" in value_element:
        quantity = value_element["valueQuantity"]
        value, comparator = get_element(quantity, "value"), get_element(quantity, "comparator")
        unit_names = [get_text(quantity, "code"), get_text(quantity, "unit")]
    elif "valueInteger" in value_element:
        value = value_element["valueInteger"]
    elif "valueString" in value_element:
        value, comparator, unit = parse_result(
            get_text(value_element, "valueString"), marker.maximum, allow_unit=True
        )
        unit_names = [unit or ""]
    elif value_element.get("dataAbsentReason"):
        raise InputError("The EHR gives a reason for its absence in place of a value.")
    else:
        raise InputError("It has no numeric value.")
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= MAX_MAGNITUDE:
        raise InputError("Its value is not a usable number.")
    if comparator is not None and comparator not in get_args(Comparator):
        raise InputError("Its comparator is not one of FHIR's.")
    marker.check_bound(value, comparator)
    return _convert_value(float(value), list(filter(None, unit_names)), marker, site_unit), comparator


def _convert_value(value: float, unit_names: list[str], marker: Marker, site_unit: str | None) -> float:
    if units.is_score(marker.unit):
        if any(map(units.is_concentration, unit_names)):
            raise InputError("It is a concentration, and neither the model nor the config gives it a unit.")
        return marker.validate_value(value)
    unit_names = unit_names or ([site_unit] if site_unit else [])
    if not unit_names:
        raise InputError(f"It has no unit, and the model needs {marker.unit}.")
    # Text that is no known unit is ignored, but moles beside grams are a contradiction.
    factors = {
        factor: unit
        for unit in unit_names
        if (factor := units.get_conversion_factor(unit, marker.unit)) or units.is_concentration(unit)
    }
    if len(factors) > 1:
        raise InputError("Its coded unit and its written unit disagree.")
    return marker.validate_value(value, next(iter(factors.values()), unit_names[0]))
