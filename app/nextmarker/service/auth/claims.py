"""Maps the identity provider's verified claims to a principal."""

from typing import Any

from nextmarker.errors import ForbiddenError, UnauthenticatedError
from nextmarker.json_elements import get_text
from nextmarker.oauth.identity_provider import get_claim_values
from nextmarker.oauth.settings import OidcSettings
from nextmarker.service.core.principal import Principal, Roles

ROLE_PRECEDENCE: Roles = ("admin", "clinician", "auditor")
DEFAULT_NAME_CLAIMS = ("name", "preferred_username", "email")
MAX_NAME_LENGTH = 100
MAX_SUBJECT_LENGTH = 255  # OpenID Connect Core, section 2.


class UnmappedUserError(ForbiddenError):
    """The provider authenticated `actor`, but the config maps their claims to no role or source."""

    def __init__(self, message: str, actor: str) -> None:
        super().__init__(message)
        self.actor = actor


def build_principal(claims: dict[str, Any], settings: OidcSettings) -> Principal:
    actor = _format_actor(claims, settings)
    roles = {settings.roles.get(value) for value in get_claim_values(claims, settings.role_claim)}
    role = next((role for role in ROLE_PRECEDENCE if role in roles), None)
    if role is None:
        raise UnmappedUserError(
            "Your account has no role in nextmarker. Ask your administrator: no value of its claim "
            f"`{settings.role_claim}` is in the config's [oidc.roles].",
            actor,
        )
    if settings.source_claim is None:
        return Principal(actor, role, settings.source)
    values = get_claim_values(claims, settings.source_claim)
    sources = {settings.sources[value] for value in values if value in settings.sources}
    if len(sources) != 1:
        raise UnmappedUserError(
            f"Your account must belong to one clinic. Ask your administrator: its claim "
            f"`{settings.source_claim}` maps to {len(sources)} sources in the config's [oidc.sources].",
            actor,
        )
    return Principal(actor, role, sources.pop())


def _format_actor(claims: dict[str, Any], settings: OidcSettings) -> str:
    """`name (sub)`: users can often edit their own name, and only `sub` is unique and stable."""
    subject = get_text(claims, "sub")
    if not (0 < len(subject) <= MAX_SUBJECT_LENGTH and subject.isprintable()):
        raise UnauthenticatedError(f"The token's sub must be 1 to {MAX_SUBJECT_LENGTH} printable characters.")
    claim_names = (settings.name_claim,) if settings.name_claim else DEFAULT_NAME_CLAIMS
    name = next((value for claim in claim_names for value in get_claim_values(claims, claim) if value), "")
    name = "".join(filter(str.isprintable, " ".join(name.split())))[:MAX_NAME_LENGTH]
    return f"{name} ({subject})" if name else subject
