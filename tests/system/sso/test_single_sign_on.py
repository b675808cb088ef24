"""Single sign-on against a real provider, with two replicas on one database."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import httpx
import jwt
import pytest

from nextmarker.db.database import Database
from nextmarker.db.tables.sessions import sessions
from nextmarker.oauth.metadata_cache import RETRY_SECONDS
from tests.support.browser import click_button, find_display_errors, launch_chromium
from tests.support.database import find_free_port
from tests.support.identity_provider import ACCOUNTS, CLIENT_SECRET, OidcProvider, sign_in_with_provider
from tests.support.server import Server


@pytest.fixture(scope="module")
def provider():
    with OidcProvider(f"http://127.0.0.1:{find_free_port()}") as running:
        yield running


@pytest.fixture(scope="module")
def replicas(provider, tmp_path_factory):
    """The provider redirects to the first. Cookies ignore the port, as if both were behind one proxy."""
    config = f'public_url = "{provider.public_url}"\n{provider.build_config()}'
    with (
        Server(
            tmp_path_factory.mktemp("sso"), config=config, port=httpx.URL(provider.public_url).port
        ) as first,
        Server(tmp_path_factory.mktemp("sso"), config=config, database=first.database) as second,
    ):
        yield first, second


@pytest.fixture
def client(replicas, provider):
    provider.configure_tokens()
    return replicas[1].create_client(None)


def get_callback_url(client, provider, account="clinician", path="/", **query_overrides):
    url = httpx.URL(client.get("/sso/start", params={"next": path}).headers["Location"])
    return provider.authorize_request(url.copy_merge_params(query_overrides), account)


def is_signed_in(client):
    return client.get("/models").status_code == 200


def read_audit(replicas, **filters):
    return replicas[0].create_client("auditor").get("/v1/audit", params=filters).json()["items"]


def age_sessions(replicas, minutes):
    """As if `minutes` had passed in which every session was in use but not revalidated."""
    with closing(Database(replicas[0].database)) as database, database.open_write_transaction() as connection:
        for row in connection.execute(sessions.select()).all():
            times = {
                name: value - timedelta(minutes=minutes)
                for name, value in row._asdict().items()
                if isinstance(value, datetime) and name != "seen_at"
            }
            connection.execute(sessions.update().where(sessions.c.secret_hash == row.secret_hash), times)


def sign_claims(provider, **overrides):
    """An access token with `overrides`, signed with the current key of `provider`."""
    claims = jwt.decode(provider.issue_access_token("clinician"), options={"verify_signature": False})
    key = provider.signing_keys[0]
    return jwt.encode(claims | overrides, jwt.PyJWK(key, "RS256"), "RS256", {"kid": key["kid"]})


def test_browser_signs_in_across_replicas_and_must_log_in_again_after_sign_out(replicas):
    first, second = replicas
    patient = {"birth_date": "1950-01-01", "model": "demo-linear", "name": "Erin Example"}
    first.create_client().put("/v1/patients/p1", json=patient).raise_for_status()
    with launch_chromium() as browser:
        page = browser.new_page()
        page.goto(f"{second.url}/sign-in")
        assert find_display_errors(page) == []
        sign_in_with_provider(page, "clinician", f"{second.url}/patients/p1")
        assert page.url == f"{first.url}/patients/p1"
        page.goto(f"{second.url}/patients/p1")
        assert "Erin Example" in page.content()
        assert page.goto(f"{second.url}/audit").status == 403
        click_button(page, "Sign out")
        assert "/sign-in" in page.goto(f"{first.url}/patients/p1").url
        page.get_by_role("link", name="Sign in with").click()
        page.get_by_label("Account").wait_for()
    entries = read_audit(replicas, actor="Dr Example (clinician)")
    assert {"sign-in", "sign-out"} <= {entry["action"] for entry in entries}
    assert "p1" in {entry["patient"] for entry in entries}


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"iss": "https://other.example"}, "issuer"),
        ({"aud": "another-client"}, "aud must be"),
        ({"aud": ["nextmarker", "another-client"], "azp": "another-client"}, "azp"),
        ({"exp": int(time.time()) - 1}, "expired"),
        ({"sub": "admin"}, "sub differs"),
    ],
)
def test_invalid_id_token_starts_no_session(client, provider, overrides, expected_text):
    provider.configure_tokens(id_token_overrides=overrides)
    response = client.get(get_callback_url(client, provider))
    assert (response.status_code, expected_text in response.text) == (401, True), response.text
    assert not is_signed_in(client)


def test_id_token_with_another_nonce_starts_no_session(client, provider):
    response = client.get(get_callback_url(client, provider, nonce="another"))
    assert (response.status_code, "nonce" in response.text, is_signed_in(client)) == (401, True, False)


def test_account_without_a_mapped_role_is_rejected_and_named_in_the_audit_log(client, provider, replicas):
    assert client.get(get_callback_url(client, provider, "visitor")).status_code == 403
    assert not is_signed_in(client)
    api_client = replicas[0].create_client(key=provider.issue_access_token("visitor"))
    assert api_client.get("/v1/models").status_code == 403
    entries = read_audit(replicas, actor="Visitor Example (visitor)")
    assert [(entry["action"], entry["outcome"]) for entry in entries] == [
        ("list-models", "forbidden"),
        ("sign-in", "forbidden"),
    ]


def test_callback_is_single_use_and_bound_to_its_browser(client, provider, replicas):
    url = httpx.URL(get_callback_url(client, provider, path="//other.example"))
    assert replicas[0].create_client(None).get(url).status_code == 401
    for name, value in [("state", url.params["state"] + "x"), ("iss", "https://other.example"), ("code", "")]:
        assert client.get(url.copy_set_param(name, value)).status_code == 401
    assert client.get(url).headers["Location"] == "/"
    assert client.get(url).status_code == 401
    assert is_signed_in(client)
    for secret in (url.params["code"], CLIENT_SECRET):
        assert secret not in replicas[0].log + replicas[1].log


@pytest.mark.parametrize("accounts", [{}, {"clinician": ACCOUNTS["visitor"]}], ids=["disabled", "unmapped"])
def test_session_ends_within_five_minutes_of_losing_its_account(client, provider, replicas, accounts):
    client.get(get_callback_url(client, provider))
    provider.set_state(accounts)
    assert is_signed_in(client)
    age_sessions(replicas, 5)
    assert client.get("/models").headers["Location"].startswith("/sign-in")
    provider.set_state()
    age_sessions(replicas, 5)
    assert not is_signed_in(client)


def test_session_follows_a_change_of_role(client, provider, replicas):
    client.get(get_callback_url(client, provider, "admin"))
    assert client.get("/audit").status_code == 200
    provider.set_state({"admin": ACCOUNTS["clinician"]})
    age_sessions(replicas, 5)
    assert (client.get("/audit").status_code, is_signed_in(client)) == (403, True)


def test_concurrent_requests_redeem_each_rotating_refresh_token_once(client, provider, replicas):
    client.get(get_callback_url(client, provider))
    urls = [f"{replica.url}/models" for replica in replicas] * 3
    with ThreadPoolExecutor(len(urls)) as threads:
        for _ in range(3):
            age_sessions(replicas, 20)
            assert {response.status_code for response in threads.map(client.get, urls)} == {200}


@pytest.mark.parametrize("has_refresh_token", [True, False])
def test_session_that_cannot_be_revalidated_lasts_30_minutes(client, provider, replicas, has_refresh_token):
    provider.set_state(issues_refresh_tokens=has_refresh_token)
    client.get(get_callback_url(client, provider))
    provider.set_state(is_available=not has_refresh_token)
    age_sessions(replicas, 29)
    assert is_signed_in(client)
    age_sessions(replicas, 2)
    assert not is_signed_in(client)


def test_api_accepts_access_tokens_with_their_role(client, provider, replicas):
    for replica in replicas:
        statuses = {
            account: replica.create_client(key=provider.issue_access_token(account))
            .get("/v1/keys")
            .status_code
            for account in ("admin", "clinician")
        }
        assert statuses == {"admin": 200, "clinician": 403}
    assert read_audit(replicas, actor="Admin Example (admin)", action="list-keys")


@pytest.mark.parametrize(
    ("overrides", "expected_status"),
    [
        ({}, 200),
        ({"iss": "https://other.example"}, 401),
        ({"aud": "https://other.example"}, 401),
        ({"aud": "nextmarker"}, 401),
        ({"exp": int(time.time()) - 1}, 401),
        ({"sub": ""}, 401),
        ({"roles": "admin"}, 403),
    ],
)
def test_api_checks_the_claims_of_an_access_token(provider, replicas, overrides, expected_status):
    api_client = replicas[0].create_client(key=sign_claims(provider, **overrides))
    assert api_client.get("/v1/patients").status_code == expected_status


def test_api_rejects_an_access_token_with_altered_claims(provider, replicas):
    header, _, signature = provider.issue_access_token("clinician").split(".")
    payload = provider.issue_access_token("admin").split(".")[1]
    assert replicas[0].create_client(key=f"{header}.{payload}.{signature}").get("/v1/keys").status_code == 401


def test_rotated_keys_keep_working(client, provider, replicas):
    old_client = replicas[0].create_client(key=provider.issue_access_token("clinician"))
    assert old_client.get("/v1/patients").status_code == 200
    provider.rotate_key()
    time.sleep(RETRY_SECONDS)
    assert client.get(get_callback_url(client, provider)).status_code == 303
    new_client = replicas[1].create_client(key=provider.issue_access_token("clinician"))
    assert [api.get("/v1/patients").status_code for api in (old_client, new_client)] == [200, 200]
