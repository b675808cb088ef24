"""Updates the states of a patient's tests from their orders in the EHR."""

from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.orders import ORDER_LIFETIME, Order, is_order_closed
from nextmarker.service.assessments.feedback import ORDERED_FROM_CARD
from nextmarker.service.records.output_schemas import list_dated_results
from nextmarker.service.records.patient_record import PatientRecord

ORDERED_REASON = "Ordered in the EHR."
CANCELLED_REASON = "The order was cancelled or has expired in the EHR."


def import_orders(
    record: PatientRecord,
    resources: PatientResources,
    mapping: SiteMapping,
    open_orders: list[Order],
    imported_orders: list[Order],
) -> list[Order]:
    """Applies only what changed since `imported_orders`, and returns the orders to store instead."""
    # An unsigned draft is often deleted without a status change, so it changes no state.
    signed_orders = [order for order in open_orders if not order.is_draft]
    imported_keys = {(order.marker, order.reference) for order in imported_orders}
    signed_keys = {(order.marker, order.reference) for order in signed_orders}
    for order in signed_orders:
        if (order.marker, order.reference) not in imported_keys:
            _record_order(record, order)

    current_orders, closed_markers = list(signed_orders), set()
    for order in imported_orders:
        if (order.marker, order.reference) in signed_keys:
            continue
        has_expired = order.due_day is not None and order.due_day <= record.today - ORDER_LIFETIME
        if has_expired or is_order_closed(order, resources, mapping):
            closed_markers.add(order.marker)
        else:
            current_orders.append(order)
    open_markers = {order.marker for order in current_orders}
    for marker in sorted(closed_markers.intersection(record.patient.pending) - open_markers):
        record.set_test_state(marker, "cancelled", reason=CANCELLED_REASON)
    return sorted(current_orders, key=lambda order: (order.marker, order.reference))


def find_unlisted_orders(record: PatientRecord, open_orders: list[Order]) -> list[str]:
    """Markers that are awaited because of the EHR, and for which it now lists no open order."""
    listed_markers = {order.marker for order in open_orders}
    return [
        marker
        for marker in record.patient.pending
        if marker not in listed_markers
        and record.test_states[marker].reason in (ORDERED_REASON, ORDERED_FROM_CARD)
    ]


def _record_order(record: PatientRecord, order: Order) -> None:
    if order.marker in record.patient.pending:
        return
    result_days = [day for day, result in list_dated_results(record.visits) if result.marker == order.marker]
    if order.due_day and order.due_day < max(result_days, default=order.due_day):
        return  # Fulfilled by a result that the EHR did not list.
    # Dated no earlier than the latest result, which would otherwise fulfil an order for a later test.
    day = max([order.authored_day or record.today, record.patient.birth_date, *result_days])
    record.set_test_state(order.marker, "ordered", min(day, record.today), ORDERED_REASON)
