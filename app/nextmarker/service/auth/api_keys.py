"""Creating, listing, expiring and revoking API keys."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import func, literal, select

from nextmarker.db.tables.base import Moment
from nextmarker.db.tables.site import api_keys
from nextmarker.errors import NotFoundError
from nextmarker.service.core.authenticator import hash_secret
from nextmarker.service.core.cache import wait_for_replicas
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import ADMIN_ROLES, Principal, Role
from nextmarker.service.core.unit_of_work import open_unit_of_work

KEY_PREFIX = "nmk_"
PUBLIC_COLUMNS = [column for column in api_keys.c if column is not api_keys.c.secret_hash]


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    role: Role
    source: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


def create_key(
    context: AppContext,
    principal: Principal,
    name: str,
    role: Role,
    source: str = "local",
    expires_at: datetime | None = None,
) -> str:
    """Return the secret, of which only a hash is stored."""
    secret, key_id = KEY_PREFIX + secrets.token_urlsafe(32), secrets.token_hex(6)
    with open_unit_of_work(context, principal, "create-key", ADMIN_ROLES) as unit_of_work:
        unit_of_work.details = {"id": key_id, "name": name, "role": role, "source": source}
        unit_of_work.connection.execute(
            api_keys.insert().values(
                **unit_of_work.details,
                secret_hash=hash_secret(secret),
                created_at=datetime.now(UTC),
                expires_at=expires_at,
            )
        )
    return secret


def list_keys(context: AppContext, principal: Principal) -> list[Key]:
    with open_unit_of_work(context, principal, "list-keys", ADMIN_ROLES, writes=False) as unit_of_work:
        return [
            Key(*row)
            for row in unit_of_work.connection.execute(
                select(*PUBLIC_COLUMNS).order_by(api_keys.c.created_at)
            )
        ]


def expire_key(context: AppContext, principal: Principal, key_id: str, expires_at: datetime) -> Key:
    return _update_key(context, principal, "expire-key", key_id, expires_at=expires_at)


def revoke_key(context: AppContext, principal: Principal, key_id: str) -> Key:
    first_revoked_at = func.coalesce(api_keys.c.revoked_at, literal(datetime.now(UTC), Moment))
    return _update_key(context, principal, "revoke-key", key_id, revoked_at=first_revoked_at)


def _update_key(context: AppContext, principal: Principal, action: str, key_id: str, **values: object) -> Key:
    with open_unit_of_work(context, principal, action, ADMIN_ROLES) as unit_of_work:
        statement = api_keys.update().where(api_keys.c.id == key_id).values(values)
        row = unit_of_work.connection.execute(statement.returning(*PUBLIC_COLUMNS)).first()
        if row is None:
            raise NotFoundError("No key has this `key_id`. See: nextmarker keys list")
        unit_of_work.details = {"id": row.id, "name": row.name, "expires_at": row.expires_at}
    wait_for_replicas()
    return Key(*row)
