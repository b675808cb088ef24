"""One patient over three years, in a browser, against a server whose clock the test moves."""

import datetime as dt
import re
import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from dateutil.parser import parse
from playwright.sync_api import expect

from nextmarker.db.migrate import migrate_database
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.settings import Settings
from nextmarker.web.app import create_app
from tests.support.browser import click_button, open_monitored_page, sign_in
from tests.system.pages.records import format_day

PATH = "/patients/p"
START_DATE = dt.date(2024, 3, 4)
REASSURING_RESULTS = {"spare_ad": -1.2, "abeta42": 1500, "ptau217": 0.1}


@pytest.fixture
def clocked_server(tmp_path):
    """The application in a thread. Its clock shows noon on `today`."""
    app = create_app(Settings(demo=True, database=f"sqlite:///{tmp_path}/nextmarker.db", store=tmp_path))
    context = app.state.context
    migrate_database(context.database)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        state = SimpleNamespace(
            url=f"http://127.0.0.1:{listener.getsockname()[1]}",
            key=create_key(context, CLI_PRINCIPAL, "Dr Test", "clinician"),
            today=START_DATE,
        )
        context.clock = lambda: dt.datetime.combine(state.today, dt.time(12), dt.UTC)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield state
        server.should_exit = True
        thread.join()


def read_texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def assert_views_agree(page, server):
    """Compare the patient's page with the summary and the worklist, and return the page's conclusion."""
    page.goto("/")  # First, because opening the patient's page would update the worklist.
    worklist_steps = read_texts(page, "[aria-labelledby=due] tbody td")
    shared_parts = ".headline, .frequency, .test-state, .risks, .plan li:first-child"
    page.goto(f"{PATH}/summary")
    summary_texts = read_texts(page, shared_parts)
    page.goto(PATH)
    assert sorted(read_texts(page, shared_parts)) == sorted(summary_texts)
    text = read_texts(page, ".main-card")[0]
    test = re.search(r"Next: (.*?), (now|\d+ \w+ \d{4})", text)
    review = re.search(r"[Rr]eview (?:on )?(now|\d+ \w+ \d{4})", text)
    expected = []
    if test or review:
        step, due_text = test.groups() if test else ("Review", review[1])
        due_date = server.today if due_text == "now" else parse(due_text).date()
        if due_date - server.today <= dt.timedelta(30):
            expected = [step, "Today" if due_date == server.today else format_day(str(due_date))]
    assert [step.partition(" Still waiting")[0] for step in worklist_steps] == expected, text
    return text


def parse_risk(text):
    return float(re.search(r"([\d.]+) in 100 people", text)[1])


def record_visit(page, **results):
    page.goto(PATH)
    for marker, value in results.items():
        page.fill(f"[name='result.{marker}']", str(value))
    page.get_by_label("free of dementia").check()
    click_button(page, "Record visit")
    expect(page.get_by_role("status")).to_have_text("The visit is recorded.")


def test_the_page_the_worklist_and_the_summary_agree_for_three_years(browser, clocked_server):
    server = clocked_server
    with open_monitored_page(browser, server) as (page, errors):
        sign_in(page, server.key)
        page.get_by_role("link", name="New patient").click()
        page.get_by_label("Patient id").fill("p")
        page.get_by_label("Date of birth").fill("1951-06-01")
        page.get_by_label("MCI first diagnosed").fill(str(START_DATE))
        page.select_option("[name='covariates.demo-joint.sex']", "female")
        click_button(page, "Add patient")
        assert "Rests on no result" in assert_views_agree(page, server)

        record_visit(page, mmse=27, ravlt=33)
        text = assert_views_agree(page, server)
        assert "Dementia by March 2027" in text
        advised_title = re.search("Next: (.*?), now", text)[1]
        click_button(page, "Accept")

        page.get_by_role("link", name="Mark as ordered").click()
        advised_test = page.get_by_label(advised_title, exact=True)
        marker = advised_test.get_attribute("name").removeprefix("test.")
        advised_test.select_option("pending")
        click_button(page, "Save tests")
        assert f"Waiting for {advised_title}" in assert_views_agree(page, server)

        server.today += dt.timedelta(weeks=3)
        record_visit(page, **{marker: REASSURING_RESULTS[marker]})
        text = assert_views_agree(page, server)
        assert "Waiting" not in text

        page.get_by_role("link", name="Start a differential").click()
        expect(page.locator("[name='features.mmse']")).to_have_value("27")
        click_button(page, "Assess")
        assert assert_views_agree(page, server) == text
        (entry,) = read_texts(page, "[aria-labelledby=other-answers] li")
        assert entry.startswith("25 Mar 2024 Differential")

        server.today = parse(re.search(r"Review on (\d+ \w+ \d{4})", text)[1]).date()
        assert "Review now" in assert_views_agree(page, server)
        record_visit(page, mmse=22, ravlt=34)
        mistyped_text = assert_views_agree(page, server)

        page.get_by_role("link", name="Correct the visit").first.click()
        page.get_by_label("MMSE").fill("27")
        page.get_by_label("Reason").fill("Misread")
        click_button(page, "Save correction")
        corrected_text = assert_views_agree(page, server)
        assert parse_risk(corrected_text) < parse_risk(mistyped_text)

        server.today = dt.date(2026, 6, 1)
        record_visit(page, mmse=25, ravlt=27)
        text = assert_views_agree(page, server)
        assert "A new work-up began on 1 Jun 2026" in text
        assert "Dementia by June 2029" in text

        server.today = dt.date(2027, 3, 8)
        page.goto(f"{PATH}/record")
        page.get_by_label("Outcome", exact=True).select_option("dementia")
        page.get_by_label("Date", exact=True).fill(str(server.today))
        click_button(page, "Save outcome")
        assert "This record is closed" in assert_views_agree(page, server)
        assert errors == []
