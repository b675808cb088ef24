import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import click_button, find_display_errors, open_monitored_page, sign_in
from tests.system.pages.records import add_patient, format_days_ago, list_stored_results

MARKUP = "\"'><img src=x onerror=alert(1)></title>{{7*7}}/?#%41"


def test_from_sign_in_to_sign_out(browser, server, key, api):
    with open_monitored_page(browser, server) as (page, errors):
        headline = page.locator(".headline")
        sign_in(page, key)
        page.get_by_role("link", name="New patient").click()
        page.get_by_label("Patient id").fill("p")
        page.get_by_label("Date of birth").fill(format_days_ago(76 * 365))
        page.get_by_label("Model").select_option("demo-linear")
        click_button(page, "Add patient")

        page.get_by_label("Date", exact=True).fill(format_days_ago(725))
        page.get_by_label("RAVLT immediate recall", exact=True).fill("33,5")
        with page.expect_navigation():  # Or the next lines may act on the old page, whose headline is alike.
            page.get_by_role("button", name="Record visit").dblclick()
        expect(headline).to_contain_text("Not enough evidence yet. Next: MMSE")
        click_button(page, "Accept")
        expect(page.locator(".response")).to_contain_text("Accepted by Dr Test")

        with page.expect_navigation():
            page.keyboard.type("/21\n")
        expect(headline).to_contain_text("is likely")

        page.get_by_role("link", name="Correct the visit").first.click()
        page.get_by_label("MMSE").fill("29")
        page.get_by_label("Reason").fill("Misread")
        click_button(page, "Save correction")
        expect(headline).to_contain_text("is unlikely")
        assert list_stored_results(api, "/patients/p") == [("ravlt", None, 33.5), ("mmse", None, 29)]

        click_button(page, "Sign out")
        page.go_back()
        expect(page.get_by_role("heading")).to_have_text("Sign in")
        assert errors == []


def test_half_a_date_is_not_taken_for_none(browser, server, key, api):
    """A browser sends it as empty, and the prognosis would then count from the wrong day."""
    with open_monitored_page(browser, server) as (page, _):
        sign_in(page, key)
        page.goto("/new-patient")
        page.get_by_label("Patient id").fill("p")
        page.get_by_label("Date of birth").fill("1950-01-01")
        diagnosed = page.get_by_label("MCI first diagnosed")
        diagnosed.press_sequentially("03")
        page.get_by_role("button", name="Add patient").click()
        expect(diagnosed).to_be_focused()
    assert api.get("/v1/patients/p").status_code == 404


def test_the_shortcut_goes_to_the_result_that_is_awaited(browser, server, key, api):
    path = add_patient(api, visits=[(725, {"mmse": 30, "ravlt": 55})])
    api.put(f"/v1{path}/tests", json={"pending": ["spare_ad"]}).raise_for_status()
    with open_monitored_page(browser, server) as (page, _):
        sign_in(page, key)
        page.goto(path)
        page.keyboard.press("/")
        expect(page.locator("[name='result.spare_ad']")).to_be_focused()


def test_by_keyboard_alone_and_without_scripts(browser, server, key, api):
    path = add_patient(api, name="Jo Doe")
    with open_monitored_page(browser, server, java_script_enabled=False) as (page, _):

        def use_control(selector, keys=""):
            for _ in range(40):
                if page.locator(f"{selector}:focus").count():
                    with page.expect_navigation():
                        page.keyboard.type(f"{keys}\n")
                    return
                page.keyboard.press("Tab")
            pytest.fail(f"Tab never reaches {selector}.")

        page.goto("/")
        use_control("[name=key]", key)
        use_control("[name=search]", "doe")
        use_control(".patient-link")
        use_control("[name='result.mmse']", "26")
        use_control("[value=accepted]")
        use_control(".account button")
    assert list_stored_results(api, path) == [("mmse", None, 26)]
    assert api.get(f"/v1{path}/feedback").json()["items"][0]["response"] == "accepted"


def test_every_page_is_accessible_and_fits_both_widths(browser, server):
    """Each step is a page to open, what to type in it, and the button to press."""
    steps = [
        ("/", {}, None),
        ("/?search=nobody", {}, None),
        ("/new-patient", {}, "Add patient"),
        ("/patients/demo-1", {"result.mmse": "99"}, "Record visit"),
        ("/patients/demo-7", {}, None),
        ("/patients/demo-1/what-if", {"result.mmse": "3", "date": format_days_ago(100)}, "Try it"),
        ("/patients/demo-1/record", {}, "Save outcome"),
        ("/new-patient", {"id": "DEMO-1", "birth_date": "1950-01-01"}, "Add patient"),
        ("/patients/demo-3/summary", {}, None),
        ("/patients/demo-3/handout", {}, None),
        ("/patients/demo-7/handout", {}, None),
        ("/patients/nobody", {}, None),
        ("/nowhere", {}, None),
        ("/differential", {"features.mmse": "24", "features.fazekas": "1"}, "Assess"),
        ("/screening", {"features.age": "76"}, "Assess"),
        ("/models", {}, None),
        ("/models/demo-auto", {}, None),
        ("/audit?action=sign-in", {}, None),
    ]
    violations = []
    with open_monitored_page(browser, server) as (page, errors):

        def check_page():
            violations.extend(find_display_errors(page))

        page.goto("/")
        check_page()
        page.goto(server.sign_in_url)
        page.get_by_role("link", name="Ada Example").first.click()
        page.get_by_role("link", name="Correct the visit").first.click()
        check_page()
        click_button(page, "Sign out")
        sign_in(page, server.create_key("admin"))
        for path, fields, button in steps:
            page.goto(path)
            for name, value in fields.items():
                page.fill(f"[name='{name}']", value)
            if button:
                click_button(page, button)
            check_page()
    assert violations == []
    assert [error for error in errors if not re.search("status of (404|422)", error)] == []


def test_markup_stays_text(browser, server, source):
    key = server.create_key("admin", source, MARKUP)
    path = add_patient(server.create_client(key=key), MARKUP, [(725, {"mmse": 27})], name=MARKUP)
    with open_monitored_page(browser, server) as (page, _):
        sign_in(page, key)
        page.get_by_role("link", name=MARKUP).first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        for url, button in [
            ("/", "Search"),
            ("/new-patient", "Add patient"),
            (path, "Decline"),
            (path, "Record visit"),
            (f"{path}/what-if", "Try it"),
            (f"{path}/record", "Save details"),
            (f"{path}/record", "Save tests"),
            (f"{path}/record", None),
            (f"{path}/summary", None),
            (f"{path}/handout", None),
            ("/differential", "Assess"),
            ("/audit", None),
            ("/audit", "Filter"),
        ]:
            page.goto(url)
            if button:
                form = page.locator("form", has=page.get_by_role("button", name=button, exact=True))
                for field in form.locator("[type=text], [type=search]").all():
                    field.fill(MARKUP)
                click_button(page, button)
            values = page.locator("main input").evaluate_all("fields => fields.map(field => field.value)")
            assert MARKUP in page.inner_text("main") or MARKUP in values, url
            assert page.locator("img[src=x]").count() == 0, url


@pytest.mark.parametrize("model", ["demo-linear", "demo-joint"])
def test_a_crowded_summary_and_handout_each_print_on_one_page(browser, server, key, api, model):
    values = {"mmse": 27, "ravlt": 34, "spare_ad": 0.1, "abeta42": 850}
    visits = [(900, values), *((725 - 10 * index, values) for index in range(10))]
    visits += [(600 - index, {"ravlt": value}) for index, value in enumerate([0, 75, 0, 75])]
    path = add_patient(api, visits=visits, model=model, name="Long Name " * 6)
    for kind, features in {"differential": {"mmse": 24}, "screening": {"age": 76}}.items():
        api.post(
            f"/v1/{kind}s", json={"model": f"demo-{kind}", "features": features, "patient": "p"}
        ).raise_for_status()
    with open_monitored_page(browser, server) as (page, _):
        sign_in(page, key)
        page.goto(path)
        page.get_by_label("Reason").fill("A long reason. " * 130)
        click_button(page, "Decline")
        for sheet in ("summary", "handout"):
            page.goto(f"{path}/{sheet}")
            expect(page.locator(".notice.warning").first).to_be_visible()
            for paper in ("A4", "Letter"):
                assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1, (sheet, paper)


def test_back_to_a_filled_form_reports_no_false_success(browser, server, key, api):
    path = add_patient(api)
    with open_monitored_page(browser, server) as (page, _):
        sign_in(page, key)
        page.goto(f"{path}?from=card")  # Chromium does not cache a page whose form redirects to its own URL.
        page.get_by_label("MMSE", exact=True).fill("26")
        click_button(page, "Record visit")
        expect(page.get_by_role("status")).to_have_text("The visit is recorded.")
        page.get_by_role("link", name="Correct the visit").click()
        page.get_by_label("Reason").fill("Wrong patient")
        click_button(page, "Withdraw the whole visit")
        for _ in range(2):
            page.go_back(wait_until="commit")
        expect(page.get_by_role("heading", name="Visits", exact=True)).to_be_visible()
        expect(page.get_by_role("status")).to_have_count(0)
        page.go_back(wait_until="commit")
        expect(page.get_by_label("MMSE", exact=True)).to_have_value("26")  # From the back/forward cache.
        page.get_by_role("button", name="Record visit").click()
        expect(page.get_by_role("alert")).to_contain_text("this visit has been withdrawn")
        assert list_stored_results(api, path) == []
        click_button(page, "Record visit")
        expect(page.get_by_role("status")).to_have_text("The visit is recorded.")
        page.reload()
        expect(page.get_by_role("status")).to_have_count(0)
    assert list_stored_results(api, path) == [("mmse", None, 26)]
