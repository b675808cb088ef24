"""ServiceRequests to open orders for markers."""

from dataclasses import dataclass
from datetime import date, timedelta, tzinfo

from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.elements import build_code_keys, find_first_date, get_codings, get_reference
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import EhrResult
from nextmarker.json_elements import get_text

# Orders are often left active indefinitely, so one expires this long after it was due.
ORDER_LIFETIME = timedelta(days=365)
OPEN_STATUSES = ("draft", "active", "on-hold")
DUE_TIME_PATHS = ("occurrenceDateTime", "occurrencePeriod.start", "authoredOn")


@dataclass(frozen=True)
class Order:
    marker: str
    reference: str
    authored_day: date | None
    due_day: date | None
    is_draft: bool = False


def is_order_closed(order: Order, resources: PatientResources, mapping: SiteMapping) -> bool:
    """Whether the EHR shows the end of an order that is no longer open, other than by its completion.

    The result of a completed order may not have arrived yet. An order without an id is matched by its code.
    """
    codes = (
        build_code_keys(mapping.marker_mappings[order.marker].order_codes)
        if order.marker in mapping.marker_mappings
        else set()
    )
    statuses = {
        get_text(request, "status")
        for request in resources.orders
        if get_reference(request) == order.reference and codes.intersection(get_codings(request))
    }
    return "completed" not in statuses and (bool(statuses) or resources.is_authoritative_for(order.reference))


def read_open_orders(
    resources: PatientResources,
    mapping: SiteMapping,
    results: list[EhrResult],
    today: date,
    zone: tzinfo | None,
) -> list[Order]:
    """Orders that have not expired, and that are due after their marker's latest result."""
    latest_result_days = {result.marker: result.day for result in results}
    order_codes = {
        marker: build_code_keys(marker_mapping.order_codes)
        for marker, marker_mapping in mapping.marker_mappings.items()
    }
    orders = []
    for request in resources.orders:
        status = get_text(request, "status")
        if (
            not resources.subject.is_subject_of(request)
            or status not in OPEN_STATUSES
            or request.get("doNotPerform")
        ):
            continue
        due_day, authored_day = (
            find_first_date(request, DUE_TIME_PATHS, zone),
            find_first_date(request, ["authoredOn"], zone),
        )
        orders += [
            Order(marker, get_reference(request), authored_day, due_day, status == "draft")
            for marker, codes in order_codes.items()
            if codes.intersection(get_codings(request))
            and (
                due_day is None
                or due_day > max(today - ORDER_LIFETIME, latest_result_days.get(marker, date.min))
            )
        ]
    return orders
