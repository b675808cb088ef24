"""Optimistic concurrency for forms that edit stored values.

A form's hidden `revision` field holds the values that it was rendered with. That is the base of a three-way
merge with the submitted and the stored values. It is per form, so a write to another part of the record
causes no conflict.
"""

import base64
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from nextmarker.web.pages.forms import NON_FIELD_ERROR, FieldChange, Form

REVISION = "revision"
VALUES = TypeAdapter(dict[str, str])
CONFLICT_MESSAGE = (
    "Nothing was saved, because this changed after you opened it. The changes are marked below, and what you "
    "typed is kept. Check both, then save again."
)
UNCHANGED_MESSAGE = "Nothing was saved, because the record already says this."


def create_edit_form(stored_values: Mapping[str, Any]) -> Form:
    form = Form(dict.fromkeys(stored_values, "") | Form(stored_values).values)
    form.values[REVISION] = base64.urlsafe_b64encode(VALUES.dump_json(form.values)).decode()
    return form


def find_changes(form: Form, stored: Form) -> dict[str, FieldChange]:
    """The values of `stored`, a form from `create_edit_form`, that changed after `form` was rendered."""
    base = _decode_revision(form, stored)
    return {
        name: change
        for name in (base.keys() | stored.values.keys()) - {REVISION}
        if (change := FieldChange(base.get(name, ""), stored.values.get(name, ""))).before != change.after
    }


def merge_submission(form: Form, stored: Form) -> set[str]:
    """Rebase `form` on `stored`, and return the names of the fields that the user edited.

    A field that the user left alone takes the stored value. If a stored value changed to anything but the
    submitted one, `form` gets an error and its `conflicts`.
    """
    changes, base = find_changes(form, stored), _decode_revision(form, stored)
    submitted = {name: form.values.get(name, "").strip() for name in base | stored.values if name != REVISION}
    edited_names = {name for name, value in submitted.items() if value != base.get(name, "").strip()}
    for name in submitted.keys() - edited_names | {REVISION}:
        form.values[name] = stored.values.get(name, "")
    if any(submitted[name] != change.after.strip() for name, change in changes.items()):
        form.conflicts = changes
        form.add_error(NON_FIELD_ERROR, CONFLICT_MESSAGE)
    return edited_names


def _decode_revision(form: Form, stored: Form) -> dict[str, str]:
    """Like If-Match, `revision` is optional. If it is malformed, every stored value counts as changed."""
    try:
        return VALUES.validate_json(
            base64.urlsafe_b64decode(form.values.get(REVISION, stored.values[REVISION]))
        )
    except ValueError:
        return {}
