"""Recomputing a logged answer, and comparing the two."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from nextmarker.clinical.model_kinds import MODEL_KINDS
from nextmarker.clinical.prognosis.request import SitePolicy
from nextmarker.clinical.prognosis.timeline import Calendar
from nextmarker.errors import InputError
from nextmarker.service.assessments.from_request import RELEASE, compute_findings
from nextmarker.service.assessments.history import LogEntry, get_logged_row, parse_log_entry
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ALL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work

# Another processor or build of NumPy may differ in the last few digits.
REPLAY_TOLERANCE = 1e-7
# An item of these lists is identified by its kind and the input that it refers to. Its text may be reworded.
MESSAGE_LISTS = ("flags", "notices", "left_out")
TEXT_FIELDS = ("message", "reason")


@dataclass(frozen=True)
class Replay:
    """`release` gave the logged answer. `note` is set where that is another release and a field differs."""

    matches: bool
    differences: list[str]
    logged: LogEntry
    recomputed: dict[str, Any] | None
    release: str
    note: str | None


def replay_assessment(context: AppContext, principal: Principal, assessment_id: str) -> Replay:
    with open_unit_of_work(context, principal, "replay-assessment", ALL_ROLES, writes=False) as unit_of_work:
        row = get_logged_row(unit_of_work, assessment_id)
        model, logged = (
            context.model_registry.resolve_reference(unit_of_work.connection, row.model).model,
            parse_log_entry(row),
        )
    # Outside the transaction, so that queued replays cannot exhaust the connection pool.
    request = MODEL_KINDS[row.kind].request.model_validate_json(row.request)
    calendar = Calendar.model_validate_json(row.calendar) if row.calendar else None
    try:
        future = context.executor.submit(
            lambda: compute_findings(model, request, SitePolicy(**logged.policy), calendar)
        )
        recomputed = from_json(to_json(future.result(), inf_nan_mode="null"))
    except InputError as error:
        recomputed, differences = None, [f"This release rejects the inputs: {error}"]
        change = "rejects its inputs"
    else:
        findings = {name: value for name, value in logged.answer.items() if name not in ("id", "model")}
        differences = list(find_differences(findings, recomputed))
        fields = dict.fromkeys(path.partition(".")[0] for path in differences)
        change = f"computes these fields differently: {', '.join(fields)}"
    note = None
    if differences and row.release != RELEASE:
        note = f"Release {row.release} gave this answer. Release {RELEASE} {change}."
    return Replay(not differences, differences, logged, recomputed, row.release, note)


def find_differences(logged: Any, recomputed: Any, path: tuple[object, ...] = ()) -> Iterator[str]:
    """The dotted path of each value in `logged` that `recomputed` changes. Added fields are ignored."""
    if isinstance(logged, dict) and isinstance(recomputed, dict):
        ignored = TEXT_FIELDS if path and path[0] in MESSAGE_LISTS else ()
        for name, value in logged.items():
            if name not in ignored:
                yield from find_differences(value, recomputed.get(name), (*path, name))
    elif isinstance(logged, list) and isinstance(recomputed, list) and len(logged) == len(recomputed):
        for index, pair in enumerate(zip(logged, recomputed, strict=True)):
            yield from find_differences(*pair, (*path, index))
    elif logged != recomputed and not (
        isinstance(logged, float)
        and isinstance(recomputed, float)
        and math.isclose(logged, recomputed, rel_tol=REPLAY_TOLERANCE, abs_tol=REPLAY_TOLERANCE)
    ):
        yield ".".join(map(str, path))
