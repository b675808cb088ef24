import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from nextmarker.db.tables.sessions import sessions
from nextmarker.service.auth.api_keys import expire_key, revoke_key
from nextmarker.service.auth.sessions import create_link, start_session
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL, Principal
from nextmarker.settings import Settings
from tests.support.browser import Session, click_button, launch_chromium
from tests.support.server import Server
from tests.system.pages.records import add_patient, extract_text, format_days_ago, list_stored_results

PATIENT_PAGES = ["", "/what-if", "/record", "/summary", "/handout"]
VISIT = {"date": format_days_ago(0), "result.mmse": "26"}


@pytest.fixture
def context(server):
    with closing(AppContext(Settings(database=server.database, port=server.port))) as context:
        yield context


def is_signed_in(session):
    return session.get("/").url.path != "/sign-in"


def test_every_page_needs_a_sign_in(server):
    anonymous_client = server.create_client(None)
    pages = ["/", "/new-patient", "/differential", "/screening", "/models", "/models/demo-auto", "/audit"]
    for path in [*pages, *(f"/patients/demo-1{page}" for page in [*PATIENT_PAGES, "/visits/1"])]:
        assert anonymous_client.get(path).headers["location"].startswith("/sign-in"), path
    for form in ("visits", "visits/1", "response", "what-if", "tests", "details", "outcome"):
        assert anonymous_client.post(f"/patients/demo-1/{form}").headers["location"].startswith("/sign-in"), (
            form
        )


@pytest.mark.parametrize(
    ("next_path", "expected_path"),
    [
        ("/patients/a%2Fb", "/patients/a%2Fb"),
        ("//a.invalid", "/"),
        ("/\\a.invalid", "/"),
        ("http://a.invalid", "/"),
    ],
)
def test_a_sign_in_leads_only_to_our_own_pages(server, next_path, expected_path):
    answer = server.create_client(None).post("/sign-in", data={"key": server.demo_key, "next": next_path})
    assert answer.headers["location"] == expected_path
    assert "HttpOnly" in answer.headers["set-cookie"]


def test_a_wrong_key_is_rejected_and_not_shown_again(server):
    answer = server.create_client(None).post("/sign-in", data={"key": "nmk_mistyped"})
    assert answer.status_code == 401
    assert "nmk_mistyped" not in answer.text
    assert not answer.cookies


def test_an_operators_link_works_once_even_when_followed_twice_at_once(server, context, key):
    command = [
        sys.executable,
        "-m",
        "nextmarker",
        "keys",
        "link",
        context.authenticator.authenticate_key(key).key_id,
    ]
    env = server.env | {"NEXTMARKER_DATABASE": server.database, "NEXTMARKER_PORT": str(server.port)}
    link = subprocess.check_output(command, env=env, text=True).strip()
    with ThreadPoolExecutor() as pool:
        statuses = pool.map(
            lambda client: client.get(link).status_code, [server.create_client(None) for _ in range(4)]
        )
    assert sorted(statuses) == [303, 401, 401, 401]
    assert link.rpartition("/")[2] not in server.log


def test_a_link_expires(server, context, key):
    link = create_link(
        context, CLI_PRINCIPAL, context.authenticator.authenticate_key(key).key_id, timedelta(seconds=-1)
    )
    assert server.create_client(None).get(link).status_code == 401


@pytest.mark.parametrize("end", [revoke_key, lambda *key: expire_key(*key, datetime.now(UTC))])
def test_a_session_ends_with_its_key(context, key, session, end):
    assert is_signed_in(session)
    end(context, CLI_PRINCIPAL, context.authenticator.authenticate_key(key).key_id)
    assert not is_signed_in(session)


@pytest.mark.parametrize(
    ("column", "minutes_ago", "is_valid"),
    [("seen_at", 14, True), ("seen_at", 16, False), ("expires_at", 0, False)],
)
def test_a_session_ends_when_idle_or_old(context, key, session, column, minutes_ago, is_valid):
    own = sessions.update().where(sessions.c.key_id == context.authenticator.authenticate_key(key).key_id)
    with context.database.open_write_transaction() as connection:
        connection.execute(own.values({column: datetime.now(UTC) - timedelta(minutes=minutes_ago)}))
    assert is_signed_in(session) == is_valid


def test_a_request_puts_off_the_idle_timeout(context, key, session):
    own, start = sessions.c.key_id == context.authenticator.authenticate_key(key).key_id, datetime.now(UTC)
    with context.database.open_write_transaction() as connection:
        connection.execute(sessions.update().where(own).values(seen_at=start - timedelta(minutes=10)))
    session.get("/")
    with context.database.open_read_transaction() as connection:
        assert connection.execute(sessions.select().where(own)).one().seen_at >= start


def test_a_form_needs_this_sessions_token_and_our_origin(server, key, api, session):
    path = add_patient(api)
    for token, headers in [
        ("", {}),
        ("é", {}),
        (Session(server, key).token, {}),
        (session.token, {"Origin": "http://a.invalid"}),
        (session.token, {"Origin": "null"}),
    ]:
        assert (
            session.client.post(f"{path}/visits", data=VISIT | {"token": token}, headers=headers).status_code
            == 403
        )
    assert session.client.post("/sign-in", data={"key": key}, headers={"Origin": "null"}).status_code == 403
    assert list_stored_results(api, path) == []
    assert session.get(f"/v1{path}").status_code == 401


@pytest.mark.parametrize(
    ("role", "start_path", "rejected"),
    [
        ("clinician", "/", ["/audit"]),
        ("auditor", "/audit", ["/patients/demo-1", "/new-patient", "/differential"]),
    ],
)
def test_roles_are_the_apis(server, source, role, start_path, rejected):
    session = Session(server, server.create_key(role, name=source))
    assert session.get("/").url.path == start_path
    assert [session.get(path).status_code for path in rejected] == [403] * len(rejected)
    audit = server.create_client("auditor").get("/v1/audit", params={"actor": source, "outcome": "forbidden"})
    assert len(audit.json()["items"]) == len(rejected)


def test_a_practitioner_sees_one_patient_under_their_own_name(server, context, source, api, session):
    own, other = add_patient(api, "own"), add_patient(api, "other", name="Someone Else")
    secret = start_session(context, Principal("Dr Launch", "clinician", source, only_patient="own"))
    practitioner = server.create_client(None)
    practitioner.cookies.set("nextmarker", secret)
    assert practitioner.get("/?search=else").headers["location"] == own
    assert {practitioner.get(own + page).status_code for page in PATIENT_PAGES} == {200}
    for path in ["/new-patient", "/audit", *(other + page for page in PATIENT_PAGES)]:
        assert practitioner.get(path).status_code == 403
    assert "Dr Launch" in extract_text(session.get("/audit?patient=own"))
    api.delete(f"/v1{own}").raise_for_status()
    assert practitioner.get("/models").headers["location"].startswith("/sign-in")


def test_replicas_share_sessions_and_the_demos_patients(tmp_path, new_database):
    database = new_database()
    with Server(tmp_path, database=database) as first:
        first.create_client("admin").delete("/v1/patients/demo-2").raise_for_status()
        with Server(tmp_path, database=database) as second:
            session = Session(first, first.demo_key)
            start = extract_text(session.get(f"{second.url}/"))
            assert "Ada Example" in start
            assert "Ben Sample" not in start
            fields = VISIT | {"token": session.token}
            session.client.post("/patients/demo-1/visits", data=fields, follow_redirects=False)
            pages = [session.get(f"{replica.url}/patients/demo-1") for replica in (second, first)]
            assert ["The visit is recorded" in page.text for page in pages] == [True, False]
            previous_secret = session.client.cookies["nextmarker"]
            session.client.post(f"{second.url}/sign-in", data={"key": first.demo_key})
            assert not is_live(first, previous_secret)
            cookies = dict(session.client.cookies)
            session.submit_form(f"{second.url}/sign-out")
            session.client.cookies.update(cookies)
            assert not is_signed_in(session)


def test_the_cookie_is_secure_behind_https(tmp_path):
    with Server(tmp_path, demo=False, config='public_url = "https://nextmarker.invalid"') as server:
        cookie = (
            server.create_client(None)
            .post("/sign-in", data={"key": server.create_key()})
            .headers["set-cookie"]
        )
        assert cookie.startswith("__Host-")
        assert "Secure" in cookie
        for path in ("/", "/new-patient", "/models", "/differential", "/screening"):  # With no model at all.
            page = server.create_client(None).get(path, headers={"Cookie": cookie.partition(";")[0]})
            assert 'class="empty"' in page.text


def test_an_unattended_page_leaves_the_screen(tmp_path):
    with Server(tmp_path, config="session_idle_minutes = 0.05") as server, launch_chromium() as browser:
        page = browser.new_page(base_url=server.url)
        page.request.post("/sign-in", form={"key": server.demo_key}, max_redirects=0)
        assert "Ada Example" in page.goto("/patients/demo-1").text()
        return_link = page.get_by_role("link", name="Return to it")
        assert return_link.get_attribute("href") == "/patients/demo-1"
        assert "Ada Example" not in page.content()
        return_link.click()
        page.get_by_text("Your session has ended").wait_for()


def test_fetching_a_link_neither_signs_in_nor_uses_it_up(tmp_path):
    with Server(tmp_path, demo=False) as server, launch_chromium() as browser:
        settings = Settings(database=server.database, public_url=server.url)
        with closing(AppContext(settings)) as context:
            key_id = context.authenticator.authenticate_key(server.create_key()).key_id
            link = create_link(context, CLI_PRINCIPAL, key_id, timedelta(minutes=1))
        mail_scanner = server.create_client(None)
        assert "set-cookie" not in mail_scanner.get(link).headers
        page = browser.new_page()
        page.goto(link)
        click_button(page, "Sign in")
        assert page.get_by_role("button", name="Sign out").is_visible()
        assert mail_scanner.post(link).status_code == 401


def is_live(server, secret):
    client = server.create_client(None)
    client.cookies.set("nextmarker", secret)
    return client.get("/models").status_code == 200


@pytest.mark.parametrize("method", ["key", "link"])
def test_signing_in_ends_the_browsers_previous_session(server, context, key, session, method):
    previous_secret, other_browser = session.client.cookies["nextmarker"], Session(server, key)
    if method == "key":
        session.client.post("/sign-in", data={"key": key})
    else:
        session.get(
            create_link(
                context,
                CLI_PRINCIPAL,
                context.authenticator.authenticate_key(key).key_id,
                timedelta(minutes=1),
            )
        )
    assert not is_live(server, previous_secret)
    assert is_signed_in(session)
    assert is_signed_in(other_browser)


def test_a_rejected_sign_in_keeps_the_session(session):
    assert session.client.post("/sign-in", data={"key": "nmk_mistyped"}).status_code == 401
    assert is_signed_in(session)


def test_sign_out_in_an_older_tab_ends_the_current_session(server, key, session):
    session.client.post("/sign-in", data={"key": key})
    current_secret = session.client.cookies["nextmarker"]
    assert "You have signed out" in extract_text(
        session.submit_form("/sign-out")
    )  # With the earlier session's token.
    assert not is_live(server, current_secret)
    assert "You have signed out" in extract_text(session.submit_form("/sign-out"))


def test_sign_out_from_another_origin_is_rejected(session):
    assert session.client.post("/sign-out", headers={"Origin": "http://a.invalid"}).status_code == 403
    assert is_signed_in(session)
