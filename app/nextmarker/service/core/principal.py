"""The authenticated caller, and role-based authorization."""

from dataclasses import dataclass
from typing import Literal

from nextmarker.errors import ForbiddenError

Role = Literal["clinician", "auditor", "admin"]
Roles = tuple[Role, ...]

CLINICAL_ROLES: Roles = ("clinician", "admin")
AUDIT_ROLES: Roles = ("auditor", "admin")
ADMIN_ROLES: Roles = ("admin",)
ALL_ROLES: Roles = ("clinician", "auditor", "admin")


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role
    source: str = "local"
    key_id: str | None = None
    only_patient: str | None = None
    """The only accessible patient id, for a session launched from an EHR."""

    def require_role(self, roles: Roles) -> None:
        if self.role not in roles:
            raise ForbiddenError(f"This needs the role {' or '.join(roles)}.")

    def require_patient(self, patient_id: str | None) -> None:
        """`patient_id` is None for a resource that spans patients, such as a list."""
        if self.only_patient is not None and patient_id != self.only_patient:
            raise ForbiddenError("This sign-in covers one patient only.")


CLI_PRINCIPAL = Principal("command line", "admin")
