"""Use cases that import a patient's FHIR resources and return advice."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pydantic_core import from_json
from sqlalchemy import select

from nextmarker.artifacts import build_model_card
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.database import insert_if_absent
from nextmarker.db.repositories.assessments import list_answers_with_feedback
from nextmarker.db.tables.ehr import spent_tokens
from nextmarker.errors import NotFoundError, UnauthenticatedError, UnavailableError
from nextmarker.fhir.advice import EhrAdvice, TestStatus
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.mapping import check_names
from nextmarker.fhir.observations import EhrResult
from nextmarker.fhir.patient_data import (
    Ineligible,
)
from nextmarker.fhir.tokens import SignedCall
from nextmarker.service.assessments.comparison import get_evidence_key
from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.core.authenticator import hash_secret
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.model_registry import require_model_kind
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.ehr.identity import RecordMatcher
from nextmarker.service.ehr.order_import import find_unlisted_orders
from nextmarker.service.ehr.synchronization import (
    register_eligible_patient,
    require_served_model,
    synchronize_record,
)
from nextmarker.service.records.lookup import find_answer_scope

logger = logging.getLogger(__name__)

# Replicas' clocks differ, so a token id is kept for this long after its token expires.
CLOCK_MARGIN = timedelta(minutes=10)


def check_mapping(context: AppContext) -> None:
    """Validate the marker names in `[ehr]`. Runs once, before the workers start."""
    ehr = context.settings.ehr
    if ehr.model is not None:
        try:
            check_names(
                ehr,
                require_model_kind(context.model_registry.find_artifact(ehr.model), PrognosisModel).model,
            )
        except NotFoundError, UnavailableError:
            logger.warning("The config's [ehr] names the model %s, which is not in service.", ehr.model)


def consume_token(context: AppContext, call: SignedCall) -> None:
    expired_ids = select(spent_tokens.c.id_hash).where(
        spent_tokens.c.expires_at < datetime.now(UTC) - CLOCK_MARGIN
    )
    with context.database.open_write_transaction() as connection:
        connection.execute(
            spent_tokens.delete().where(
                spent_tokens.c.id_hash.in_(expired_ids.with_for_update(skip_locked=True))
            )
        )
        is_new = insert_if_absent(
            connection,
            spent_tokens,
            id_hash=hash_secret(ascii((call.source, call.token_id))),
            expires_at=datetime.fromtimestamp(call.expires_at, UTC),
        )
    if not is_new:
        raise UnauthenticatedError("The token has been used before. Sign a new one, with its own jti.")


def assess_ehr_patient(
    context: AppContext, principal: Principal, resources: PatientResources
) -> EhrAdvice | Ineligible:
    with open_unit_of_work(context, principal, "fhir-prognosis", CLINICAL_ROLES) as unit_of_work:
        return _import_and_assess(unit_of_work, resources)


def assess_patient_view(
    context: AppContext, principal: Principal, resources: PatientResources
) -> EhrAdvice | None:
    """A card is unsolicited, so this returns None unless the advice is new and actionable."""
    with open_unit_of_work(context, principal, "patient-view", CLINICAL_ROLES) as unit_of_work:
        advice = _import_and_assess(unit_of_work, resources)
        if isinstance(advice, Ineligible) or advice.already_ordered:
            return None
        if advice.assessment["basis"] == "confirmed":
            return None
        if advice.pending and not advice.unlisted_orders:
            return None
        return None if _has_recent_feedback(unit_of_work, advice) else advice


def _import_and_assess(unit_of_work: UnitOfWork, resources: PatientResources) -> EhrAdvice | Ineligible:
    context, today = unit_of_work.context, unit_of_work.context.get_today()
    if context.settings.ehr.model is None:
        raise NotFoundError("No service is offered to EHRs until the config's [ehr] names a model.")
    matcher = RecordMatcher(unit_of_work, resources)
    record = matcher.find_record() or register_eligible_patient(unit_of_work, resources)
    if isinstance(record, Ineligible):
        return record
    record, identity_warnings = matcher.link_identifiers(record)
    mapping, patient_data = synchronize_record(record, resources)
    if isinstance(patient_data, Ineligible):
        if record.is_changed:
            assess_record(record)  # Updates the worklist.
        return patient_data
    if record.find_model() is None:
        require_served_model(unit_of_work, record.patient.model)

    artifact = record.artifact
    assessed = assess_record(record, mapping.available_markers)
    if assessed.assessment is None:
        return Ineligible(str(assessed.reason))
    return EhrAdvice(
        resources.subject,
        replace(patient_data, warnings=patient_data.warnings + identity_warnings),
        mapping,
        assessed.assessment,
        artifact.model,
        build_model_card(context.model_registry.get_store(artifact.name), artifact),
        record.patient.baseline_date or today,
        today,
        [
            EhrResult(result.marker, visit.date, result.value, result.comparator, result.external_id or "")
            for visit in record.visits
            for result in visit.measurements
        ],
        [
            TestStatus(test.marker, test.state, test.date, test.due_date)
            for test in record.test_states.values()
        ],
        find_unlisted_orders(record, patient_data.orders),
        record.follow_up.due_date if record.follow_up and record.follow_up.kind == "review" else None,
    )


def _has_recent_feedback(unit_of_work: UnitOfWork, advice: EhrAdvice) -> bool:
    """Whether a clinician recently answered a card on the same evidence, whichever test it advised."""
    context = unit_of_work.context
    since = context.get_current_time() - timedelta(days=context.settings.ehr.quiet_days)
    scope = find_answer_scope(unit_of_work, advice.subject.id)
    evidence_key = get_evidence_key(advice.assessment)
    return any(
        get_evidence_key(from_json(answer)) == evidence_key
        for answer in list_answers_with_feedback(unit_of_work.connection, scope, since)
    )
