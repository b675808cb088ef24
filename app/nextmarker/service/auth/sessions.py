"""Browser sessions. They are stored in the database, so any replica can resume or end one."""

import hmac
import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from nextmarker.db.tables.patients import patients
from nextmarker.db.tables.sessions import sessions, sign_in_links
from nextmarker.errors import NotFoundError, UnauthenticatedError
from nextmarker.oauth.identity_provider import Grant
from nextmarker.service.auth.revalidation import MAX_UNVALIDATED_DURATION, build_validated_columns
from nextmarker.service.core.authenticator import hash_secret
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ADMIN_ROLES, ALL_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.patient_record import PatientRecord

MAX_SESSION_DURATION = timedelta(hours=12)
# nextmarker does not learn that the EHR has disabled an account.
MAX_LAUNCHED_SESSION_DURATION = timedelta(hours=1)
SESSION_ENDED_MESSAGE = "Your session has ended. Sign in again."


class Session(NamedTuple):
    principal: Principal
    needs_revalidation: bool
    """If so, call `revalidate_session` and resume the session again before trusting `principal`."""


def start_session(
    context: AppContext, principal: Principal, previous_secret: str | None = None, grant: Grant | None = None
) -> str:
    """Return the cookie's secret. A `principal` without `key_id` or `only_patient` is from single sign-on.

    The session of `previous_secret`, whose cookie the browser is about to overwrite, is deleted.
    """
    secret, now = secrets.token_urlsafe(32), datetime.now(UTC)
    duration = MAX_SESSION_DURATION if principal.only_patient is None else MAX_LAUNCHED_SESSION_DURATION
    with open_unit_of_work(context, principal, "sign-in", ALL_ROLES) as unit_of_work:
        if principal.only_patient is not None:
            owner = {
                "practitioner": principal.name,
                "patient_number": PatientRecord(unit_of_work, principal.only_patient).number,
            }
        elif principal.key_id is not None:
            owner = {"key_id": principal.key_id}
        else:
            owner = build_validated_columns(secret, principal, grant)
        unit_of_work.connection.execute(sessions.delete().where(sessions.c.expires_at < now))
        if previous_secret and _delete_session(unit_of_work, previous_secret):
            unit_of_work.details = {"replaced_session": True}
        unit_of_work.connection.execute(
            sessions.insert().values(
                **owner, secret_hash=hash_secret(secret), seen_at=now, expires_at=now + duration
            )
        )
    return secret


def resume_session(context: AppContext, secret: str) -> Session:
    is_session, now = sessions.c.secret_hash == hash_secret(secret), datetime.now(UTC)
    idle_timeout = timedelta(minutes=context.settings.session_idle_minutes)
    query = (
        select(sessions, patients.c.source.label("patient_source"), patients.c.id)
        .outerjoin_from(sessions, patients)
        .where(is_session, sessions.c.expires_at > now, sessions.c.seen_at > now - idle_timeout)
    )
    with context.database.open_read_transaction() as connection:
        session = connection.execute(query).first()
    if session is None or (session.role and context.settings.oidc is None):
        raise UnauthenticatedError(SESSION_ENDED_MESSAGE)
    needs_revalidation = session.revalidate_at is not None and session.revalidate_at <= now
    if session.role:
        if not needs_revalidation and now - session.validated_at > MAX_UNVALIDATED_DURATION:
            raise UnauthenticatedError(SESSION_ENDED_MESSAGE)
        principal = Principal(session.practitioner, session.role, session.source)
    elif session.key_id is None:
        principal = Principal(
            session.practitioner, "clinician", session.patient_source, only_patient=session.id
        )
    else:
        principal = context.authenticator.get_principal(session.key_id)
    # Most requests skip this write, so a session may time out early by up to 1/30 of `idle_timeout`.
    if now - session.seen_at > idle_timeout / 30:
        with context.database.open_write_transaction() as connection:
            connection.execute(sessions.update().where(is_session).values(seen_at=now))
    return Session(principal, needs_revalidation)


def end_session(context: AppContext, secret: str) -> None:
    """Idempotent: for a session that has already ended, nothing is written or audited."""
    try:
        principal = resume_session(context, secret).principal
    except UnauthenticatedError:
        return
    with open_unit_of_work(context, principal, "sign-out", ALL_ROLES) as unit_of_work:
        _delete_session(unit_of_work, secret)


def set_flash(context: AppContext, secret: str, patient_id: str, message_code: str) -> None:
    """Store the code of a message for the session's next view of this patient's page."""
    statement = sessions.update().where(sessions.c.secret_hash == hash_secret(secret))
    with context.database.open_write_transaction() as connection:
        connection.execute(statement.values(flash=_get_flash_prefix(secret, patient_id) + message_code))


def pop_flash(context: AppContext, secret: str, patient_id: str) -> str | None:
    """Return and delete the code that `set_flash` stored, if it is for this patient."""
    is_session, prefix = sessions.c.secret_hash == hash_secret(secret), _get_flash_prefix(secret, patient_id)
    with context.database.open_read_transaction() as connection:
        flash = connection.scalar(select(sessions.c.flash).where(is_session))
    if flash is None or not flash.startswith(prefix):
        return None
    statement = sessions.update().where(is_session, sessions.c.flash == flash).values(flash=None)
    with context.database.open_write_transaction() as connection:
        return flash.removeprefix(prefix) if connection.execute(statement).rowcount else None


def create_link(context: AppContext, principal: Principal, key_id: str, lifetime: timedelta) -> str:
    """Return a single-use URL that starts a session for the key `key_id`."""
    secret, now = secrets.token_urlsafe(32), datetime.now(UTC)
    with open_unit_of_work(context, principal, "create-sign-in-link", ADMIN_ROLES) as unit_of_work:
        try:
            owner = context.authenticator.get_principal(key_id)
        except UnauthenticatedError:
            raise NotFoundError("No valid key has this `key_id`. See: nextmarker keys list") from None
        unit_of_work.details = {"id": key_id, "name": owner.name}
        unit_of_work.connection.execute(sign_in_links.delete().where(sign_in_links.c.expires_at < now))
        unit_of_work.connection.execute(
            sign_in_links.insert().values(
                secret_hash=hash_secret(secret), key_id=key_id, expires_at=now + lifetime
            )
        )
    return f"{context.settings.base_url}/sign-in/{secret}"


def redeem_link(context: AppContext, secret: str) -> Principal:
    """The DELETE is also the check, so only one of two concurrent requests succeeds."""
    statement = sign_in_links.delete().where(
        sign_in_links.c.secret_hash == hash_secret(secret), sign_in_links.c.expires_at > datetime.now(UTC)
    )
    with context.database.open_write_transaction() as connection:
        key_id = connection.scalar(statement.returning(sign_in_links.c.key_id))
    if key_id is None:
        raise UnauthenticatedError("That link has been used or has expired. Ask for another, or use a key.")
    return context.authenticator.get_principal(key_id)


def _delete_session(unit_of_work: UnitOfWork, secret: str) -> bool:
    statement = sessions.delete().where(sessions.c.secret_hash == hash_secret(secret))
    return unit_of_work.connection.execute(statement).rowcount > 0


def _get_flash_prefix(secret: str, patient_id: str) -> str:
    """Keyed with the cookie's secret, so that the row holds no patient data for an erasure to find."""
    return hmac.new(secret.encode(), f"flash {patient_id}".encode(), "sha256").hexdigest()
