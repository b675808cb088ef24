"""The state of each test of a patient. The pages, the worklist and the cards infer none of their own."""

import datetime as dt
from collections import defaultdict

from dateutil.relativedelta import relativedelta

from nextmarker.service.records.output_schemas import (
    Recommendation,
    TestEvent,
    TestState,
    Visit,
    list_dated_results,
)

# An order is often noted after the sample was taken, so its result may be dated somewhat earlier.
MAX_BACKDATING = relativedelta(months=3)


def compute_test_states(
    events: list[TestEvent], visits: list[Visit], recommendation: Recommendation | None, today: dt.date
) -> dict[str, TestState]:
    """By marker. `events` is oldest first, and `visits` holds the current revisions."""
    result_dates: defaultdict[str, dict[str, dt.date]] = defaultdict(dict)
    for day, result in list_dated_results(visits):
        result_dates[result.marker][result.id] = day
    states = {
        marker: TestState(marker, "done", max(dates.values())) for marker, dates in result_dates.items()
    }
    for marker, event in {event.marker: event for event in events}.items():
        if not _is_fulfilled(event, result_dates[marker]):
            states[marker] = TestState(marker, event.state, event.date, reason=event.reason)
    if recommendation and (advised := recommendation.get_follow_up(today).marker):
        states[advised] = TestState(advised, "advised", recommendation.advised_date, recommendation.due_date)
    return dict(sorted(states.items()))


def _is_fulfilled(event: TestEvent, result_dates: dict[str, dt.date]) -> bool:
    """Whether a result came after `event` that is recent, and no older than those known before it."""
    earlier_dates = [day for result_id, day in result_dates.items() if result_id in event.earlier_result_ids]
    minimum_date = max([event.date - MAX_BACKDATING, *earlier_dates])
    return any(
        day >= minimum_date
        for result_id, day in result_dates.items()
        if result_id not in event.earlier_result_ids
    )
