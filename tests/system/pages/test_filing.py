"""A differential or a screening is filed only under a patient whom the page has named."""

import pytest

from tests.support.browser import parse_form
from tests.system.pages.records import add_patient, extract_field_errors, extract_text

pytestmark = pytest.mark.parametrize(
    ("action", "findings"),
    [("/differential", {"features.mmse": "24"}), ("/screening", {"features.age": "76"})],
)


def count_filed_answers(api, patient_id):
    entries = api.get(f"/v1/patients/{patient_id}/assessments").json().get("items", [])
    return sum(entry["kind"] != "prognosis" for entry in entries)


def test_the_patient_is_named_before_filing(api, session, action, findings):
    add_patient(api, "17", name="Jo Doe", birth_date="1951-03-01")
    add_patient(api, "71", name="Al Roe")
    page = session.submit_from(session.get(action), action, findings | {"patient": "71"})
    assert "will be filed under Al Roe" in extract_text(page)
    page = session.submit_from(page, action, {"patient": "17"})
    assert "will be filed under Jo Doe , born 1 Mar 1951" in extract_text(page)
    assert (count_filed_answers(api, "17"), count_filed_answers(api, "71")) == (0, 0)
    assert "Filed under Jo Doe" in extract_text(session.submit_from(page, action))
    assert (count_filed_answers(api, "17"), count_filed_answers(api, "71")) == (1, 0)


def test_an_unknown_id_is_queried(api, session, action, findings):
    page = session.submit_from(session.get(action), action, findings | {"patient": "s"})
    assert "No patient has this id" in extract_field_errors(page)["patient"]
    assert findings.items() <= parse_form(page, action).items()
    for edits in ({}, {"patient": "t", "unregistered_patient": "s"}):
        assert list(extract_field_errors(session.submit_from(page, action, edits))) == ["patient"]
    assert (count_filed_answers(api, "s"), count_filed_answers(api, "t")) == (0, 0)
    assert "Filed under the id s" in extract_text(
        session.submit_from(page, action, {"unregistered_patient": "s"})
    )
    assert count_filed_answers(api, "s") == 1
