"""Errors that a user can act on. A message that reaches the API never contains patient data."""


class NextmarkerError(Exception):
    """Base class. The message names the cause and, if there is one, the fix."""


class InputError(NextmarkerError):
    """A request or file that cannot be used. `field` is a dotted path such as `measurements.0.value`."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(NextmarkerError):
    """The requested resource does not exist."""


class ConflictError(NextmarkerError):
    """The request contradicts what is already stored."""


class StaleRevisionError(ConflictError):
    """The record has changed since the revision that the write was based on."""


class ContradictionError(ConflictError):
    """The write would make two facts of a record incompatible. `field` is the date to check."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class SilentModeError(ConflictError):
    """The answer was logged, and is withheld because its model or source is in silent mode."""


class UnauthenticatedError(NextmarkerError):
    """The request has no valid credential."""


class ForbiddenError(NextmarkerError):
    """The principal is authenticated, but not authorized."""


class UnavailableError(NextmarkerError):
    """A dependency is unavailable. A retry may succeed."""
