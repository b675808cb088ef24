"""A site without the demo: empty at first, then with a bare model, a damaged one and a fault."""

import sqlite3
from contextlib import closing

import pytest

from nextmarker import artifacts
from nextmarker.clinical.common.card import Validation
from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis.costs import Costs
from nextmarker_store.store import Store
from tests.support.browser import Session, find_display_errors, open_monitored_page, parse_form, sign_in
from tests.support.models import load_bundled_model, replace_model_fields
from tests.support.server import Server
from tests.system.pages.records import add_patient, extract_text

# Only a model that is not marked as synthetic is served without the demo.
MODEL = replace_model_fields(
    load_bundled_model(), card=load_bundled_model().card.model_copy(update={"synthetic": False})
)
NAMES = [f"{marker.name}_as_the_laboratory_exports_it_batch_corrected" for marker in MODEL.markers]
METRICS = {"converters": 80, "lookahead.auc": 0.791, "prior.auc": 0.566, "lookahead:scheduled.auc": 0.75}
BROWSER = {"Accept": "text/html,*/*;q=0.8"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("site"), demo=False) as running:
        yield running


@pytest.fixture(scope="module")
def minimal_model_name(server):
    """As if fitted without a study file: no horizon, labels, units or ranges."""
    markers = tuple(Marker(name=name) for name in NAMES)
    model = replace_model_fields(MODEL, markers=markers, horizon=None, costs=Costs(), unrepeated=())
    store = Store(server.store)
    validation = Validation(method="cross-validation", cohort="cohort.csv", subjects=160, figures=METRICS)
    artifacts.attach_validation(store, "bare", artifacts.save_artifact(store, "bare", model), validation)
    return "bare"


def test_an_empty_site_says_what_is_missing(tmp_path):
    with Server(tmp_path, demo=False) as empty:
        session = Session(empty, empty.create_key())
        for path, expected_text in {
            "/": "No patients yet",
            "/new-patient": "No prognosis model is in service",
            "/differential": "No differential model is in service",
            "/screening": "No screening model is in service",
            "/models": "No model is in service",
        }.items():
            assert expected_text in session.get(path).raise_for_status().text


def test_long_names_fit_both_widths(browser, server, key, api, minimal_model_name):
    path = add_patient(api, visits=[(725, {NAMES[0]: 27, NAMES[1]: 34})], model=minimal_model_name)
    with open_monitored_page(browser, server) as (page, errors):
        sign_in(page, key)
        for url in ("/", path, f"{path}/what-if", f"{path}/record", f"{path}/summary", "/models/bare"):
            page.goto(url)
            assert NAMES[0] in page.inner_text("main"), url
            assert find_display_errors(page) == []
    assert errors == []


@pytest.mark.parametrize("page", ["", "/summary"])
def test_a_model_that_cannot_anticipate_onset_says_so(api, session, minimal_model_name, page):
    path = add_patient(api, visits=[(725, {NAMES[0]: 27})], model=minimal_model_name)
    assert "cannot anticipate onset" in extract_text(session.get(path + page))


def test_a_card_compares_the_strategies(session, minimal_model_name):
    text = extract_text(session.get(f"/models/{minimal_model_name}"))
    assert "on schedule Advice, at any visit No test Area under the ROC curve (AUC) 0.75 0.79" in text
    assert "Converters 80" in text


def test_a_damaged_model_gives_no_advice_and_leaves_the_record_readable(tmp_path):
    context = Server(tmp_path, demo=False)
    artifacts.save_artifact(Store(context.store), "clinic", MODEL)
    with context:
        key = context.create_key()
        path = add_patient(context.create_client(key=key), visits=[(725, {"mmse": 27})], model="clinic")
        visit_form = parse_form(Session(context, key).get(path), f"{path}/visits")
    next(context.store.glob("clinic/*.json")).write_text("{}")
    with context:
        session = Session(context, key)
        text = extract_text(session.get(path).raise_for_status())
        assert all(
            expected_text in text
            for expected_text in ("out of service", "Tell your administrator", "mmse 27")
        )
        assert "in 100" not in text
        assert "Out of service clinic" in extract_text(session.get("/models"))
        saved = session.submit_form(
            f"{path}/visits", visit_form | {"token": session.token, "result.mmse": "26"}
        )
        assert "The visit is recorded" in saved.text
        assert "mmse 26 points" in extract_text(saved)


@pytest.mark.parametrize(
    ("path", "headers", "media_type"),
    [
        ("/nowhere", BROWSER, "text/html"),
        ("/nowhere", {}, "application/problem+json"),
        ("/v1/nowhere", BROWSER, "application/problem+json"),
        ("/fhir/nowhere", BROWSER, "application/fhir+json"),
    ],
)
def test_only_a_browser_gets_a_page_for_an_unknown_address(session, path, headers, media_type):
    response = session.get(path, headers=headers)
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (404, media_type)


def test_a_failure_is_a_page_and_is_logged_without_the_data(server, source, api, session, minimal_model_name):
    path = add_patient(api, model=minimal_model_name)
    with closing(sqlite3.connect(server.directory / "nextmarker.db")) as database, database:
        database.execute("UPDATE patients SET birth_date = 'private' WHERE source = ?", [source])
    response = session.get(path)
    assert response.status_code == 500
    assert "Something went wrong" in extract_text(response)
    assert "A page failed." in server.log
    assert "'private'" not in server.log + response.text
