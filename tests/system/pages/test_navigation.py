"""Error pages, POST-only URLs and the return to a page after signing in."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.system.pages.records import add_patient

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


@pytest.mark.parametrize("path", ["/nowhere", "/patients/nobody", "/patients/p/what-if/unknown"])
def test_an_error_page_has_the_navigation(api, session, path):
    add_patient(api)
    response = session.get(path, headers=BROWSER)
    assert (response.status_code, 'aria-label="Main"' in response.text) == (404, True)


@pytest.mark.parametrize(("action", "suffix"), [("visits", ""), ("response", ""), ("details", "/record")])
def test_a_post_only_url_redirects_to_its_page(api, session, action, suffix):
    path = add_patient(api, "a/b")
    response = session.get(f"{path}/{action}", headers=BROWSER)
    assert (response.status_code, response.url.raw_path.decode()) == (200, path + suffix)


@pytest.mark.parametrize(
    ("method", "url", "referrer", "expected"),
    [
        ("GET", "/audit?patient=a%2Fb&actor=Dr+T", None, "/audit?patient=a%2Fb&actor=Dr+T"),
        ("GET", "/?search=O%27Brien", None, "/?search=O%27Brien"),
        ("GET", "/patients/p/summary", None, "/patients/p/summary"),
        ("POST", "/patients/p/details", None, "/patients/p/record"),
        ("POST", "/differential", "/differential?patient=p", "/differential?patient=p"),
    ],
)
def test_signing_in_returns_to_the_page_with_its_query(server, key, method, url, referrer, expected):
    client = server.create_client(None)
    response = client.request(method, url, headers={"Referer": server.url + referrer} if referrer else {})
    (next_url,) = parse_qs(urlsplit(response.headers["location"]).query)["next"]
    assert client.post("/sign-in", data={"key": key, "next": next_url}).headers["location"] == expected
