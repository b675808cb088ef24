"""State of the current HTTP request that the web layer and the use cases share."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from nextmarker.service.core.principal import Principal


@dataclass(slots=True)
class RequestContext:
    received_at: float = field(default_factory=time.monotonic)
    action: str = ""
    principal: Principal | None = None
    patient_id: str | None = None
    assessment_id: str | None = None
    is_rejection_audited: bool = False
    deferred_reads: list[dict[str, Any]] | None = None
    """Audit rows of reads that are not written yet. None if each is written immediately."""
    audited_patient_numbers: set[int | None] = field(default_factory=set)
    """The `patient_number` of each audit row that this request has committed."""


_current: ContextVar[RequestContext] = ContextVar("request_context")


def start_request_context() -> None:
    _current.set(RequestContext())


def get_request_context() -> RequestContext:
    """Outside a request, as on the command line, each call returns a new context."""
    return _current.get(None) or RequestContext()
