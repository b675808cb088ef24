"""What the pages show and store, checked against the API."""

import re

import pytest

from tests.support.browser import get_hidden_field
from tests.system.pages.records import (
    TODAY,
    UNCERTAIN,
    add_patient,
    extract_field_errors,
    extract_text,
    format_days_ago,
    list_stored_results,
)

CAUTIONS = "Synthetic model, not for care Not validated"


def get_latest_assessment(api, path):
    return api.get(f"/v1{path}/assessments").json()["items"][0]["answer"]


def list_due_markers(api):
    return [
        due["marker"]
        for due in api.get("/v1/worklist", params={"due_by": format_days_ago(-30)}).json()["items"]
    ]


def get_visit_page(session, path):
    return session.get(re.search(r'href="([^"]*/visits/[^"]*)"', session.get(path).text)[1])


def test_the_page_shows_the_apis_figures(api, session):
    path = add_patient(api, visits=UNCERTAIN, name="Jo Doe", birth_date="1951-03-01")
    text, answer = extract_text(session.get(path)), get_latest_assessment(api, path)
    interval = answer["explanation"]["interval"]
    for expected in [
        "Jo Doe Born 1 Mar 1951",
        "Not enough evidence yet. Next: MMSE",
        f"about {100 * answer['probability']:.0f} in 100 people like this",
        f"95% interval {100 * interval['lower']:.0f} to {100 * interval['upper']:.0f}",
        f"Stable zone up to {100 * min(answer['zone']['lower'], 0.25):.0f}",
        f"Converter zone from {100 * max(answer['zone']['upper'], 0.75):.0f}",
        *(f"{step['log_odds']:+.2f}".replace("-", "−") for step in answer["explanation"]["contributions"]),
    ]:
        assert expected in text


@pytest.mark.parametrize("page", ["/", "/patients/p", "/patients/p/what-if", "/patients/p/summary"])
def test_cautions_stand_beside_all_advice(api, session, page):
    add_patient(api, visits=UNCERTAIN)
    assert re.search(f"{CAUTIONS} on real patients Placeholder costs", extract_text(session.get(page)))


def test_doubtful_and_unused_results_are_named(api, session):
    path = add_patient(api, visits=[(900, {"ravlt": 30}), (725, {"mmse": 28}), (600, {"mmse": 2})])
    text = extract_text(session.get(path))
    assert "Check the unusual results first" in text
    assert "Worth a second look MMSE 2 points" in text
    assert "Left out RAVLT immediate recall" in text


def test_age_alone_gives_no_class(api, session):
    text = extract_text(session.get(add_patient(api, baseline_date=format_days_ago(800))))
    assert "No results yet" in text
    assert "Stable zone" not in text


def test_a_wait_is_explained_and_ends_when_delay_weighs_more(api, session):
    path = add_patient(
        api, visits=[(100, {"mmse": 28, "ravlt": 34})], model="demo-auto", baseline_date=format_days_ago(100)
    )
    assert re.search(r"Why wait\? [^.]*MMSE", extract_text(session.get(path)))
    hypothetical = extract_text(session.submit_form(f"{path}/what-if", {"delay_per_year": "10"})).partition(
        "Suppose"
    )[0]
    assert re.search("Next: [^.]*, now", hypothetical)
    assert "Why wait" not in hypothetical


@pytest.mark.parametrize(
    ("weight", "favoured"), [("0.5", "routine follow-up"), ("3", "planning for dementia")]
)
def test_what_is_still_uncertain_lies_in_the_neutral_zone(api, session, weight, favoured):
    path = add_patient(api, visits=UNCERTAIN)
    declined = {f"without.{name}": "yes" for name in ("mmse", "ravlt", "spare_ad", "abeta42")}
    text = extract_text(session.submit_form(f"{path}/what-if", declined | {"false_negative": weight}))
    assert re.search(
        f"Still uncertain .* the costs favour {favoured}.* Neutral zone 25 to 75 .* Suppose", text
    )


def test_a_result_that_comes_after_the_schedule_still_counts(api, session):
    path = add_patient(api, visits=UNCERTAIN, baseline_date=format_days_ago(740))
    assert "a later result still counts" in extract_text(session.get(path))
    assert "is likely" in extract_text(
        session.submit_form(f"{path}/visits", {"date": TODAY, "result.mmse": "21"})
    )


def test_an_ordered_test_is_waited_for(api, session):
    path = add_patient(api, visits=UNCERTAIN)
    states = {"test.mmse": "pending"} | {
        f"test.{name}": "excluded" for name in ("ravlt", "spare_ad", "abeta42")
    }
    assert "so far. Waiting for MMSE" in extract_text(session.submit_form(f"{path}/tests", states))
    assert list_due_markers(api) == []
    assert "Waiting" not in extract_text(
        session.submit_form(f"{path}/visits", {"date": TODAY, "result.mmse": "27"})
    )
    assert api.get(f"/v1{path}").json()["excluded"] == ["abeta42", "ravlt", "spare_ad"]


@pytest.mark.parametrize(
    ("form", "fields", "expected_errors"),
    [
        (
            "/patients/p/visits",
            {"date": TODAY, "result.mmse": "31", "result.ravlt": "x", "result.spare_ad": "0,5"},
            {"result.mmse": "from 0 to 30", "result.ravlt": "not one plain number"},
        ),
        ("/patients/p/visits", {"date": format_days_ago(-2), "result.mmse": "26"}, {"date": "future"}),
        (
            "/patients/p/visits",
            {"date": format_days_ago(725), "result.mmse": "26"},
            {"date": "already recorded"},
        ),
        ("/patients/p/visits", {"date": "0026-01-01", "result.mmse": "26"}, {"date": "whole date"}),
        (
            "/patients/p/what-if",
            {"date": TODAY, "result.abeta42": "1,200"},
            {"result.abeta42": "decimals or thousands"},
        ),
        (
            "/patients/p/details",
            {"birth_date": format_days_ago(3), "details_reason": "Typo"},
            {"birth_date": "visit before"},
        ),
        ("/patients/p/details", {"birth_date": "1950-01-01"}, {"details_reason": "Say why"}),
        ("/patients/p/outcome", {"kind": "death", "date": format_days_ago(-2)}, {"date": "future"}),
        (
            "/new-patient",
            {"id": "p", "name": "Other", "birth_date": format_days_ago(76 * 365), "model": "demo-auto"},
            {"id": "already"},
        ),
        (
            "/new-patient",
            {"id": "q", "birth_date": format_days_ago(-2), "model": "demo-auto"},
            {"birth_date": "future"},
        ),
        ("/differential", {"features.mmse": "31", "features.npi": "4"}, {"features.mmse": "from 0 to 30"}),
        ("/screening", {"features.age": "old"}, {"features.age": "not one plain number"}),
    ],
)
def test_an_error_stands_by_its_field_and_keeps_what_was_typed(api, session, form, fields, expected_errors):
    path = add_patient(api, visits=UNCERTAIN)
    before = api.get(f"/v1{path}/export").json()
    page = session.submit_form(form, fields)
    assert (page.status_code, extract_field_errors(page).keys()) == (422, expected_errors.keys())
    assert all(
        expected_text in extract_field_errors(page)[name] for name, expected_text in expected_errors.items()
    )
    assert all(f'value="{value}"' in page.text for value in fields.values())
    assert api.get(f"/v1{path}/export").json() == before


def test_a_form_sent_twice_records_one_visit(api, session):
    path = add_patient(api)
    fields = {"date": TODAY, "result.spare_ad": "0,5", "result.abeta42": ">1700", "undiagnosed": "yes"}
    fields["idempotency_key"] = get_hidden_field(session.get(path), "idempotency_key")
    assert [session.submit_form(f"{path}/visits", fields).status_code for _ in range(2)] == [200, 200]
    assert list_stored_results(api, path) == [("spare_ad", None, 0.5), ("abeta42", ">", 1700)]
    assert api.get(f"/v1{path}/visits").json()["items"][0]["undiagnosed_at"] == TODAY


def test_a_correction_keeps_the_unit_and_never_overwrites_a_later_one(api, session):
    path = add_patient(api)
    results = [{"marker": "abeta42", "value": 0.7, "unit": "ng/mL"}]
    api.post(f"/v1{path}/visits", json={"date": TODAY, "measurements": results}).raise_for_status()
    page = get_visit_page(session, path)
    fields = {"date": TODAY, "reason": "Typo", "revision": get_hidden_field(page, "revision")}
    assert session.submit_form(page.url, fields | {"result.abeta42": "0,9"}).status_code == 200
    stale = session.submit_form(page.url, fields | {"result.abeta42": "0,8"})
    assert "changed after you opened it" in stale.text
    assert get_latest_assessment(api, path)["explanation"]["contributions"][0]["value"] == 900
    session.submit_form(
        page.url, fields | {"withdraw": "yes", "revision": get_hidden_field(stale, "revision")}
    )
    assert list_stored_results(api, path) == []
    assert re.search("withdrawn.*corrected.*recorded", extract_text(session.get(f"{path}/record")))


@pytest.mark.parametrize(
    ("hypothetical", "expected"),
    [
        ({"result.mmse": "21"}, "is likely"),
        ({"result.mmse": "30", "date": format_days_ago(-100)}, "is unlikely"),
        ({"without.mmse": "yes"}, "Next: MRI"),
        ({"false_negative": "3"}, "A missed conversion costs 300"),
        ({"delay_per_year": "5"}, "a year's delay 10"),
    ],
)
def test_a_what_if_is_logged_and_changes_nothing(api, session, hypothetical, expected):
    path = add_patient(api, visits=UNCERTAIN)
    urls = [f"/v1{path}", f"/v1{path}/visits", f"/v1{path}/assessments", "/v1/worklist"]
    before = [api.get(url).raise_for_status().json() for url in urls]
    assert expected in extract_text(session.submit_form(f"{path}/what-if", hypothetical))
    assert [api.get(url).json() for url in urls] == before
    assert api.get(f"/v1{path}/export").json()["assessments"][-1]["purpose"] == "what-if"


def test_declining_needs_a_reason_and_clears_the_worklist(api, session):
    path = add_patient(api, visits=UNCERTAIN)
    fields = {"assessment": get_hidden_field(session.get(path), "assessment"), "response": "declined"}
    assert list(extract_field_errors(session.submit_form(f"{path}/response", fields))) == ["reason"]
    assert list_due_markers(api) == ["mmse"]
    text = extract_text(session.submit_form(f"{path}/response", fields | {"reason": "Too tired"}))
    assert re.search("Declined: MMSE .* Too tired", text)
    assert "mmse" not in list_due_markers(api)


@pytest.mark.parametrize(("kind", "expected_text"), [("death", "has died"), ("no-mci", "no longer stands")])
def test_an_outcome_ends_the_advice_until_it_is_withdrawn(api, session, kind, expected_text):
    path = add_patient(api, visits=UNCERTAIN)
    assert expected_text in session.submit_form(f"{path}/outcome", {"kind": kind, "date": TODAY}).text
    for page in ("/what-if", "/summary", "/handout"):
        assert "in 100" not in session.get(path + page).raise_for_status().text
    assert "Next: MMSE" in session.submit_form(f"{path}/outcome", {"outcome_reason": "Wrong patient"}).text


def test_a_corrected_baseline_moves_the_horizon(api, session):
    path = add_patient(api, visits=UNCERTAIN)
    fields = {
        "birth_date": "1950-01-01",
        "baseline_date": format_days_ago(1200),
        "details_reason": "From the letter",
    }
    assert "covers only" in session.submit_form(f"{path}/details", fields).text


def test_lists_go_on_to_another_page(api, session):
    for number in range(26):
        add_patient(api, f"p{number}", UNCERTAIN)
    for link, last in (("More patients", "/patients/p0"), ("More tests", "/patients/p25")):
        next_url = re.search(f'href="([^"]*)">{link}', session.get("/").text)[1].replace("&amp;", "&")
        assert session.get(next_url).text.count(f'href="{last}"') == 2


def test_the_differential_shows_the_apis_scores_and_tree(api, session):
    features = {"mmse": 24, "ravlt_recall": 3, "fazekas": 1}
    answer = api.post("/v1/differentials", json={"model": "demo-differential", "features": features}).json()
    text = extract_text(
        session.submit_form("/differential", {f"features.{name}": features[name] for name in features})
    )
    assert CAUTIONS in text
    assert f"{answer['diagnosis']} is right for about {100 * answer['pcc']:.0f} in 100" in text
    assert all(f"{name} {score:.2f}" in text for name, score in answer["scores"].items())
    group = answer["tree"][0]
    assert " ".join([group["label"], *(f"{score:.2f}" for score in group["scores"].values())]) in text


def test_the_screening_shows_the_apis_estimate(api, session):
    answer = api.post("/v1/screenings", json={"model": "demo-screening", "features": {"age": 76.5}}).json()
    fields = {"features.age": "76,5", "patient": "s", "unregistered_patient": "s"}
    text = extract_text(session.submit_form("/screening", fields))
    assert CAUTIONS in text
    assert f"positive result is {100 * answer['probability_positive']:.0f} in 100" in text
    assert f"95% interval {answer['lower']:.3g} to {answer['upper']:.3g}" in text
    assert get_latest_assessment(api, "/patients/s")["estimate"] == answer["estimate"]


def test_every_model_has_a_card(api, session):
    for card in api.get("/v1/models").json()["items"]:
        assert (
            card["version"]
            in session.get(f"/models/{card['name']}@{card['version']}").raise_for_status().text
        )
