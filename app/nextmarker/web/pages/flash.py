"""Flash messages: the result of a write, shown once by the page that the write redirects to."""

from contextlib import suppress
from enum import Enum

from fastapi import Response

from nextmarker.errors import UnavailableError
from nextmarker.service.auth import sessions
from nextmarker.web.pages import cookies
from nextmarker.web.pages.routing import PageRequest, build_redirect


class Flash(Enum):
    PATIENT_REGISTERED = "The patient is registered."
    PATIENT_DUPLICATE = "This patient was already registered, with the same details."
    VISIT_RECORDED = "The visit is recorded."
    VISIT_DUPLICATE = "That form had already been sent. The visit is in the record once."
    VISIT_WITHDRAWN = "The visit is withdrawn. It stays in the list of changes."
    VISIT_ALREADY_WITHDRAWN = "That visit had already been withdrawn."
    CORRECTION_SAVED = "The correction is saved. The earlier entry stays in the list of changes."
    TESTS_SAVED = "The tests are saved."
    OUTCOME_SAVED = "The outcome is saved."
    OUTCOME_WITHDRAWN = "The outcome is withdrawn. It stays in the list of changes."
    IDENTIFIER_ADDED = "That id now finds this patient."
    IDENTIFIER_REMOVED = "That id no longer finds this patient."
    RECORDS_MERGED = "The records are merged."
    MERGE_UNDONE = "The merge is undone."
    NOT_MERGED = "That record is no longer merged into this one."
    RESPONSE_RECORDED = "Your response is recorded."
    RESPONSE_DUPLICATE = "That response had already been recorded."


def redirect_with_flash(request: PageRequest, patient_id: str, flash: Flash) -> Response:
    """Redirect to the patient's page."""
    with suppress(UnavailableError):  # The write has committed, so it must not be reported as failed.
        sessions.set_flash(request.context, cookies.get_session_secret(request) or "", patient_id, flash.name)
    return build_redirect(cookies.get_patient_path(patient_id))


def pop_flash(request: PageRequest, patient_id: str) -> Flash | None:
    name = sessions.pop_flash(request.context, cookies.get_session_secret(request) or "", patient_id)
    return Flash.__members__.get(name or "")
