"""The chromium on PATH, driven by Playwright, and a plain HTTP client that is signed in to the pages."""

import os
import re
import shutil
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1440, "height": 900}


def require_dependency(is_present, hint):
    if not is_present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(hint)


@contextmanager
def launch_chromium():
    program = shutil.which("chromium")
    require_dependency(program, "Install chromium to test the pages in a browser.")
    with sync_playwright() as playwright:
        # Users have the back/forward cache, which restores a filled form together with its hidden fields.
        yield playwright.chromium.launch(
            executable_path=program, ignore_default_args=["--disable-back-forward-cache"]
        )


@contextmanager
def open_monitored_page(browser, server, **options):
    """A page, and a list that collects its console errors and its requests to any other host."""
    with browser.new_context(**{"base_url": server.url, "viewport": DESKTOP} | options) as context:
        page, errors = context.new_page(), []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request", lambda request: request.url.startswith(f"{server.url}/") or errors.append(request.url)
        )
        yield page, errors


def click_button(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def sign_in(page, key):
    page.goto("/")
    page.get_by_label("Your key").fill(key)
    click_button(page, "Sign in")


def find_display_errors(page):
    """At both widths: axe-core's violations of every severity, and any need to scroll sideways."""
    require_dependency(AXE.exists(), "Run `npm install` to check the pages with axe-core.")
    page.evaluate(AXE.read_text())  # Through the debugger, to which the page's CSP does not apply.
    errors = []
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        location = (page.url, size["width"])
        for rule in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]:
            errors += [(*location, rule["id"], node["html"][:200]) for node in rule["nodes"]]
        if page.evaluate("document.documentElement.scrollWidth") > size["width"]:
            errors.append((*location, "too wide"))
    return errors


class Session:
    """The pages without a browser. `submit_form` posts a form with the session's token."""

    def __init__(self, server, key):
        self.client = server.create_client(None)
        self.client.follow_redirects = True
        self.get = self.client.get
        response = self.client.post("/sign-in", data={"key": key}).raise_for_status()
        self.token = get_hidden_field(response, "token")

    def submit_form(self, path, fields=()):
        return self.client.post(path, data={"token": self.token, **dict(fields)})

    def submit_from(self, page, action, edits=()):
        """Post the form as the response `page` rendered it, hidden fields included, with `edits` applied."""
        return self.client.post(action, data=parse_form(page, action) | dict(edits))


def get_hidden_field(response, name):
    return re.search(f'name="{name}" value="([^"]*)"', response.text)[1]


class FormParser(HTMLParser):
    """Collects, by form action, the values that a browser would submit."""

    def __init__(self):
        super().__init__()
        self.forms, self._values, self._select_name = {}, {}, None

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if tag == "form":
            self._values = self.forms[attributes["action"]] = {}
        elif tag == "input" and (attributes.get("type") != "checkbox" or "checked" in attributes):
            self._values[attributes["name"]] = attributes.get("value") or ""
        elif tag == "select":
            self._select_name = attributes["name"]
        elif tag == "option" and ("selected" in attributes or self._select_name not in self._values):
            self._values[self._select_name] = attributes["value"] or ""


def parse_form(response, action):
    parser = FormParser()
    parser.feed(response.text)
    return parser.forms[action]
