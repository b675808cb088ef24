"""Further ids and merges on the record page."""

from tests.system.pages.records import add_patient, extract_field_errors, extract_text, list_stored_results


def test_an_id_is_added_and_removed(api, session):
    path = add_patient(api, name="Jo Doe")
    add_patient(api, "taken")
    page, action = session.get(f"{path}/record"), f"{path}/identifiers"
    assert (
        "Another patient"
        in extract_field_errors(session.submit_from(page, action, {"other_id": "taken"}))["other_id"]
    )
    session.submit_from(page, action, {"other_id": "mrn-7"}).raise_for_status()
    assert "Jo Doe" in session.get("/patients/mrn-7").text
    assert "Other ids from none to mrn-7" in extract_text(session.get(f"{path}/record"))
    session.submit_from(page, action, {"remove": "mrn-7"}).raise_for_status()
    assert session.get("/patients/mrn-7").status_code == 404


def test_a_merge_names_the_duplicate_and_its_conflicts_and_can_be_undone(api, session):
    path = add_patient(api, visits=[(700, {"mmse": 27})])
    duplicate_path = add_patient(api, "q", [(600, {"ravlt": 30})], name="Jo Roe", birth_date="1951-03-01")
    action = f"{path}/merge"
    page = session.submit_from(
        session.get(f"{path}/record"), action, {"duplicate": "q", "merge_reason": "Registered twice"}
    )
    assert "Jo Roe Born 1 Mar 1951" in extract_text(page)
    page = session.submit_from(page, action, {"same_person.q": "yes"})
    assert extract_field_errors(page) == {"allow_conflicts": "The records disagree on: birth date."}
    assert len(list_stored_results(api, path)) == 1
    assert "The records are merged" in session.submit_from(page, action, {"allow_conflicts": "yes"}).text
    assert len(list_stored_results(api, path)) == 2

    page = session.get(f"{path}/record")
    assert "Record q merged into this one" in extract_text(page)
    for expected in ("The merge is undone", "no longer merged"):
        assert expected in session.submit_from(page, f"{path}/unmerge", {"unmerge_reason": "Twins"}).text
    assert list_stored_results(api, duplicate_path) == [("ravlt", None, 30)]
