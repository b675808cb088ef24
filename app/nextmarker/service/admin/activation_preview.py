"""How the advice would change if another version were activated. No assessment is logged."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import batched

import numpy as np

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.repositories.reassessments import list_assessable_ids
from nextmarker.errors import InputError, NotFoundError
from nextmarker.service.assessments.comparison import get_advice_key
from nextmarker.service.assessments.record_request import build_record_request
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.principal import ADMIN_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.lookup import resolve_prognosis_model
from nextmarker.service.records.patient_record import PatientRecord

DEFAULT_SAMPLE_SIZE = 1000
MAX_SAMPLE_SIZE = 100_000
MIN_RISK_CHANGE = 0.05
# Short read transactions do not delay SQLite's checkpoints or an erasure's scrub.
BATCH_SIZE = 50


@dataclass(frozen=True)
class DecisionChange:
    before: str
    after: str
    patients: int


@dataclass(frozen=True)
class ActivationPreview:
    """The counts after `patients` are among those `compared`: all, or a random sample of them."""

    active_version: str
    version: str
    patients: int
    """Those of the caller's source who follow the active version and have no outcome."""
    compared: int
    risks_changed: int
    """By at least 0.05."""
    decisions_changed: int
    next_tests_changed: int
    advice_lost: int
    """Patients whom only the active version can assess."""
    advice_gained: int
    mean_risk_change: float | None
    largest_risk_change: float | None
    decision_changes: list[DecisionChange] = field(default_factory=list)


def preview_activation(
    context: AppContext, principal: Principal, name: str, version: str, sample_size: int = DEFAULT_SAMPLE_SIZE
) -> ActivationPreview:
    registry, action = context.model_registry, "preview-activation"
    with open_unit_of_work(context, principal, action, ADMIN_ROLES, writes=False) as unit_of_work:
        candidate = require_model_kind(registry.load_version(name, version), PrognosisModel)
        registry.check_policy(candidate)
        active = resolve_prognosis_model(unit_of_work, name)
        patient_ids = list_assessable_ids(unit_of_work.connection, principal.source, name)
        unit_of_work.details = {"model": name, "from": active.version, "to": version}
    indices = np.random.default_rng(0).permutation(len(patient_ids))[:sample_size]
    pairs = []
    for batch in batched(sorted(indices), BATCH_SIZE, strict=False):
        with context.database.open_read_transaction() as connection:
            unit_of_work = UnitOfWork(context, principal, connection, False, action)
            for index in batch:
                try:
                    record = PatientRecord(unit_of_work, patient_ids[index])
                except NotFoundError:  # Erased since the ids were listed.
                    continue
                pairs.append((_compute_summary(record, active), _compute_summary(record, candidate)))
    assessed_pairs = [(before, after) for before, after in pairs if before and after]
    risk_changes = [after.risk - before.risk for before, after in assessed_pairs]
    decision_counts = Counter(
        (before.decision, after.decision)
        for before, after in assessed_pairs
        if before.decision != after.decision
    )
    return ActivationPreview(
        active.version,
        version,
        patients=len(patient_ids),
        compared=len(pairs),
        risks_changed=sum(abs(change) >= MIN_RISK_CHANGE for change in risk_changes),
        decisions_changed=decision_counts.total(),
        next_tests_changed=sum(before.marker != after.marker for before, after in assessed_pairs),
        advice_lost=sum(bool(before and not after) for before, after in pairs),
        advice_gained=sum(bool(after and not before) for before, after in pairs),
        mean_risk_change=float(np.mean(risk_changes)) if risk_changes else None,
        largest_risk_change=max(risk_changes, key=abs, default=None),
        decision_changes=[DecisionChange(*change, count) for change, count in decision_counts.most_common()],
    )


@dataclass(frozen=True)
class AdviceSummary:
    risk: float
    decision: str
    marker: str | None


def _compute_summary(record: PatientRecord, artifact: Artifact[PrognosisModel]) -> AdviceSummary | None:
    """None if `artifact` cannot assess the record."""
    record.artifact = artifact
    policy = record.unit_of_work.context.model_registry.get_policy(artifact.name)
    try:
        request, _ = build_record_request(record)
        findings = assess_patient(artifact.model, request.model_copy(update={"explain": False}), policy)
    except InputError:
        return None
    return AdviceSummary(findings["probability"], *get_advice_key(findings))
