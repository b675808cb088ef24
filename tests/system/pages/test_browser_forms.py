"""Every form across a reload, Back, a double click and a second tab, in a browser."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from nextmarker.db.tables.sessions import sessions
from nextmarker.service.core.context import AppContext
from nextmarker.settings import Settings
from tests.support.browser import click_button, open_monitored_page, sign_in
from tests.system.pages.records import TODAY, UNCERTAIN, add_patient, get_visit_path, list_stored_results

PATH = "/patients/p"
FORMS = {
    "Add patient": ("/new-patient", {"id": "q", "birth_date": "1950-01-01"}),
    "Record visit": (PATH, {"result.mmse": "26"}),
    "Accept": (PATH, {"reason": "Booked"}),
    "Decline": (PATH, {"reason": "Too tired"}),
    "Save correction": (None, {"result.mmse": "26", "reason": "Typo"}),
    "Save tests": (f"{PATH}/record", {"test.ravlt": "pending"}),
    "Save details": (f"{PATH}/record", {"name": "Jo Roe", "details_reason": "Married"}),
    "Save outcome": (f"{PATH}/record", {"kind": "no-mci", "date": TODAY}),
    "Try it": (f"{PATH}/what-if", {"result.mmse": "21", "false_negative": "3"}),
    "Assess differential": ("/differential?patient=p", {"features.mmse": "24"}),
    "Assess screening": ("/screening?patient=p", {"features.age": "76"}),
}


@pytest.fixture
def page(browser, server, key, api):
    add_patient(api, visits=UNCERTAIN)
    with open_monitored_page(browser, server) as (page, errors):
        sign_in(page, key)
        yield page
    assert [error for error in errors if "status of 4" not in error] == []


def fill_fields(page, values):
    for name, value in values.items():
        field = page.locator(f"[name='{name}']")
        is_select = field.evaluate("field => field.matches('select')")
        (field.select_option if is_select else field.fill)(value)


def expect_values(page, values):
    for name, value in values.items():
        expect(page.locator(f"[name='{name}']")).to_have_value(value)


def count_stored_entries(api):
    """Every entry that a form can store, except the record's own assessments."""
    revisions = api.get(f"/v1{PATH}/revisions").json()
    lists = [
        api.get("/v1/patients").json()["items"],
        api.get(f"/v1{PATH}/feedback").json()["items"],
        revisions["visits"],
        revisions["changes"],
        [
            entry
            for entry in api.get(f"/v1{PATH}/export").json()["assessments"]
            if entry["purpose"] != "record"
        ],
    ]
    return sum(map(len, lists))


@pytest.mark.parametrize("name", FORMS)
def test_a_form_loses_nothing_and_stores_once(page, api, name):
    url, values = FORMS[name]
    url, button = url or get_visit_path(api, PATH), "Assess" if name.startswith("Assess") else name
    second_tab = page.context.new_page()
    for tab in (second_tab, page):
        tab.goto(url)
        fill_fields(tab, values)
    page.reload()
    expect_values(page, values)
    page.goto("/models")
    page.go_back(wait_until="commit")
    expect_values(page, values)

    initial_count = count_stored_entries(api)
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).dblclick()
    stored_count, result_url = count_stored_entries(api), page.url
    assert stored_count - initial_count == (
        2 if name == "Decline" else 1
    )  # A decline also sets a test state.
    assert page.reload().status == 200
    expect(page.get_by_text("is not saved yet").filter(visible=True)).to_have_count(0)
    page.goto("/models")
    page.go_back(wait_until="commit")
    expect(page).to_have_url(result_url)
    if button not in ("Assess", "Record visit"):  # For these, a second form is a second entry.
        click_button(second_tab, button)
    assert second_tab.goto(result_url).status == 200
    assert count_stored_entries(api) == stored_count


def test_a_visit_typed_in_two_tabs_is_stored_once(page, api):
    tabs = page, page.context.new_page()
    for tab in tabs:
        tab.goto(PATH)
        fill_fields(tab, {"result.spare_ad": "0.5"})
    for tab in tabs:
        click_button(tab, "Record visit")
    expect(tabs[1].get_by_text("already recorded")).to_be_visible()
    assert len(list_stored_results(api, PATH)) == 3


def test_a_rejected_form_keeps_its_url_its_input_and_its_neighbours_input(page):
    page.goto(PATH)
    values = {"result.mmse": "99", "reason": "Ask the family"}
    fill_fields(page, values)
    click_button(page, "Record visit")
    expect(page).to_have_url(PATH)
    expect_values(page, values)
    assert page.reload().request.method == "GET"
    expect_values(page, values)
    fill_fields(page, {"result.mmse": "26"})
    click_button(page, "Record visit")
    expect_values(page, values | {"result.mmse": ""})
    with page.expect_navigation():
        page.get_by_role("link", name="Discard it").click()
    expect_values(page, {"reason": ""})


def test_a_restored_draft_does_not_overwrite_a_newer_value(page, api):
    page.goto(f"{PATH}/record")
    fill_fields(page, {"name": "Jo Roe", "details_reason": "Married"})
    api.patch(f"/v1{PATH}", json={"name": "Jo Poe", "reason": "Typo"}).raise_for_status()
    page.reload()
    click_button(page, "Save details")
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened it")
    assert api.get(f"/v1{PATH}").json()["name"] == "Jo Poe"


@pytest.mark.parametrize(("is_same_user", "expected"), [(True, "26"), (False, "")])
def test_a_draft_outlasts_its_session_only_for_its_user(page, server, source, key, is_same_user, expected):
    page.goto(PATH)
    fill_fields(page, {"result.mmse": "26"})
    with closing(AppContext(Settings(database=server.database))) as context:
        is_own = sessions.c.key_id == context.authenticator.authenticate_key(key).key_id
        with context.database.open_write_transaction() as connection:
            connection.execute(sessions.update().where(is_own).values(expires_at=datetime.now(UTC)))
    click_button(page, "Record visit")
    page.get_by_label("Your key").fill(key if is_same_user else server.create_key("admin", source))
    click_button(page, "Sign in")
    expect(page).to_have_url(PATH)
    expect_values(page, {"result.mmse": expected})


def test_signing_out_deletes_the_drafts(page):
    page.goto(PATH)
    fill_fields(page, {"reason": "Private"})
    assert "Private" in page.evaluate("JSON.stringify(sessionStorage)")
    click_button(page, "Sign out")
    assert "Private" not in page.evaluate("JSON.stringify(sessionStorage)")
