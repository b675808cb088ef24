"""Computes an answer and its log row. The row is durable before the answer is returned."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Protocol, cast

from pydantic import BaseModel
from pydantic_core import to_json

from nextmarker.artifacts import Artifact
from nextmarker.clinical.common.card import Model
from nextmarker.clinical.model_kinds import MODEL_KINDS
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.result import Findings
from nextmarker.clinical.prognosis.timeline import Calendar
from nextmarker.db.repositories.assessments import Purpose
from nextmarker.errors import ConflictError, ForbiddenError, SilentModeError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.ids import generate_id
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.request_context import get_request_context
from nextmarker.service.core.unit_of_work import audit_rejection, build_audit_row
from nextmarker.service.records.record_checks import check_results

RELEASE = version("nextmarker")
SILENT_REASON = "The model is being checked in silent mode. The assessment is logged, and no advice is shown."


@dataclass(frozen=True, slots=True)
class LoggedAnswer:
    """An answer, and the `assessments` row that holds its serialization."""

    answer: Mapping[str, Any]
    row: dict[str, Any]

    @property
    def json(self) -> str:
        return self.row["answer"]


class ModelRequest(Protocol):
    """The fields that the requests of all model kinds share."""

    @property
    def model(self) -> str: ...

    @property
    def patient(self) -> str | None: ...


def compute_findings(
    model: Model, request: BaseModel, policy: SitePolicy, calendar: Calendar | None
) -> Mapping[str, Any]:
    findings = MODEL_KINDS[model.kind].compute(model, request, policy)
    if calendar is None:
        return findings
    prognosis = cast(Findings, findings)
    if calendar.risk_date and (now := calendar.work_up.compute_time(calendar.risk_date)) > prognosis["now"]:
        # The plan is made from an earlier date, but the risks count from `risk_date`.
        prognosis["risks"] = []
        if now <= cast(PrognosisModel, model).max_time:
            current_request = request.model_copy(update={"now": now, "candidates": [], "rule": "forced"})
            prognosis["risks"] = MODEL_KINDS[model.kind].compute(model, current_request, policy)["risks"]
    return calendar.add_dates(prognosis)


def serialize_inputs(
    artifact: Artifact[Model], request: BaseModel, policy: SitePolicy, calendar: Calendar | None
) -> dict[str, str | None]:
    """The columns of `assessments` that determine an answer."""
    return {
        "release": RELEASE,
        "model": artifact.reference,
        "request": request.model_dump_json(exclude_unset=True),
        "policy": policy.model_dump_json(exclude_unset=True),
        "calendar": calendar.model_dump_json() if calendar else None,
    }


def compute_answer(
    principal: Principal,
    patient_id: str | None,
    purpose: Purpose,
    artifact: Artifact[Model],
    request: BaseModel,
    policy: SitePolicy,
    calendar: Calendar | None = None,
) -> LoggedAnswer:
    answer = {
        "id": generate_id(),
        "model": {
            "name": artifact.name,
            "version": artifact.version,
            "synthetic": artifact.model.card.synthetic,
        },
        **compute_findings(artifact.model, request, policy, calendar),
    }
    row = {
        "id": answer["id"],
        "at": datetime.now(UTC),
        "actor": principal.name,
        "source": principal.source,
        "patient_id": patient_id,
        "purpose": purpose,
        "kind": artifact.model.kind,
        **serialize_inputs(artifact, request, policy, calendar),
        "answer": to_json(answer, inf_nan_mode="null").decode(),
    }
    return LoggedAnswer(answer, row)


async def answer_request(
    context: AppContext, principal: Principal, kind: str, request: ModelRequest
) -> LoggedAnswer:
    """Answer from `request` alone, without a patient record."""
    request_context = get_request_context()
    try:
        principal.require_role(CLINICAL_ROLES)
        if request.patient is not None:
            principal.require_patient(request.patient)
    except ForbiddenError:
        await asyncio.to_thread(audit_rejection, context, principal, "assess", "forbidden")
        raise
    model_kind = MODEL_KINDS[kind]
    artifact = require_model_kind(await context.model_registry.cache.get(request.model), model_kind.model)
    # Not in `assess_patient`, which also serves stored results and replays.
    if isinstance(request, AssessmentRequest) and any(result.comparator for result in request.measurements):
        check_results(cast(PrognosisModel, artifact.model), request.measurements)
    policy = context.model_registry.get_policy(artifact.name)
    is_silent = context.settings.silent.covers(principal.source, artifact.name)
    purpose: Purpose = "silent" if is_silent else "request"
    logged: LoggedAnswer | None = None

    def compute_row() -> dict[str, Any]:
        nonlocal logged
        logged = logged or compute_answer(
            principal, request.patient, purpose, artifact, cast(BaseModel, request), policy
        )
        return logged.row

    if not model_kind.is_quick(artifact.model, request):
        await asyncio.wrap_future(context.executor.submit(compute_row))
    try:
        await context.commit_writer.commit_rows(
            build_audit_row(principal, "assess", "allowed"), compute_row, request_context.received_at
        )
    except ConflictError:
        # The commit writer has audited it, with no link to the erased patient.
        request_context.is_rejection_audited = True
        raise
    if is_silent:
        request_context.is_rejection_audited = True
        raise SilentModeError(SILENT_REASON)
    return cast(LoggedAnswer, logged)
