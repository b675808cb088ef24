"""Differentials and screenings on the pages: their URLs, prefilled values, continuation and input checks."""

import re

import pytest

from tests.support.browser import parse_form
from tests.support.records import parse_response
from tests.system.pages.records import extract_field_errors, extract_text

UNCLEAR_FINDINGS = {"mmse": "24", "ravlt_recall": "3", "fazekas": "1", "medial_temporal_atrophy": "2"}


@pytest.fixture
def pages(service):
    service.sign_in()
    return service.pages


def get_action(page):
    return re.search(r'action="(/(?:differential|screening)[^"]*)"', page.text)[1]


def read_fields(page):
    fields = parse_form(page, get_action(page))
    return {name.removeprefix("features."): text for name, text in fields.items() if "." in name and text}


def submit_features(pages, page, **texts):
    edits = {f"features.{name}": text for name, text in texts.items()}
    return pages.post(get_action(page), data=parse_form(page, get_action(page)) | edits)


def list_entries(patient):
    return [entry for entry in patient.read_resource("/assessments")["items"] if entry["kind"] != "prognosis"]


@pytest.mark.parametrize(
    ("kind", "texts"), [("differential", {"mmse": "24"}), ("screening", {"memory": "-1"})]
)
def test_an_answer_has_a_url_and_is_logged_once(service, pages, kind, texts):
    patient = service.register_patient()
    form_page = pages.get(f"/{kind}?patient=p")
    first, repeated = (submit_features(pages, form_page, **texts) for _ in range(2))
    reloaded, unchanged = pages.get(first.url), submit_features(pages, first)
    (entry,) = list_entries(patient)
    assert {page.url.path for page in (first, repeated, reloaded, unchanged)} == {f"/{kind}s/{entry['id']}"}
    assert entry["answer"]["id"] == entry["id"]
    assert parse_response(service.api.get(f"/v1/assessments/{entry['id']}/replay"))["matches"]
    assert "Filed under p" in extract_text(reloaded)


def test_the_form_is_prefilled_from_the_latest_results_in_its_own_units(service, pages):
    patient = service.register_patient()
    service.set_day(500)
    patient.add_visit(0, mmse=28, ravlt=31)
    bound = {"marker": "abeta42", "value": 1.7, "unit": "ng/mL", "comparator": ">"}
    measurements = [{"marker": "mmse", "value": 25}, bound]
    parse_response(patient.send_request("POST", "/visits", date="2022-07-01", measurements=measurements), 201)
    page = pages.get("/differential?patient=p")
    assert read_fields(page) == {"mmse": "25", "ravlt_learning": "31", "abeta42": ">1700"}
    assert "From the visit of 1 Mar 2021, over a year old" in extract_text(page)
    answer_text = extract_text(submit_features(pages, page))
    assert "CSF Aβ42 is a bound" in answer_text
    assert "CSF Aβ42 >1700 pg/mL" in answer_text
    assert pages.get("/differential?patient=nobody").status_code == 404


def test_the_screening_is_prefilled_with_the_age_and_covariates(service, pages):
    service.register_patient(covariates={"sex": "Female", "apoe4": 1})
    assert read_fields(pages.get("/screening?patient=p")) == {"age": "74", "apoe4": "1", "sex": "female"}


def test_adding_the_advised_test_continues_the_differential(service, pages):
    patient = service.register_patient()
    first = submit_features(pages, pages.get("/differential?patient=p"), **UNCLEAR_FINDINGS)
    assert "Advised: Lumbar puncture" in extract_text(first)
    rejected = submit_features(pages, first, abeta42="low", ptau="40")
    assert list(extract_field_errors(rejected)) == ["features.abeta42"]
    second = submit_features(pages, rejected, abeta42="550", total_tau="400")
    assert "Lumbar puncture Done" in extract_text(second)
    later, earlier = list_entries(patient)
    assert later["request"]["continues"] == earlier["id"]
    assert earlier["request"]["features"].items() < later["request"]["features"].items()
    assert f'href="{first.url.path}">an earlier answer' in second.text
    assert f'href="{second.url.path}">See the later one' in pages.get(first.url).text


def test_a_result_recorded_after_the_answer_is_offered_but_not_used(service, pages):
    patient = service.register_patient()
    page = submit_features(pages, pages.get("/differential?patient=p"), **UNCLEAR_FINDINGS)
    service.set_day(30)
    service.sign_in()
    patient.add_visit(-30, ravlt=30)
    patient.add_visit(20, abeta42=550)
    page = pages.get(page.url)
    assert read_fields(page) == UNCLEAR_FINDINGS | {"abeta42": "550"}
    assert "marked New" in extract_text(page)
    assert len(list_entries(patient)) == 1


def test_an_answer_is_not_continued_for_another_patient_or_kind(service, pages):
    def post_request(path, model, patient_id, **fields):
        body = {"model": model, "features": {}, "patient": patient_id, **fields}
        return service.api.post(f"/v1/{path}", json=body)

    answer_id = parse_response(post_request("differentials", "demo-differential", "a"))["id"]
    assert post_request("differentials", "demo-differential", "a", continues=answer_id).status_code == 200
    for arguments in (("differentials", "demo-differential", "b"), ("screenings", "demo-screening", "a")):
        problem = parse_response(post_request(*arguments, continues=answer_id), 422)
        assert problem["errors"][0]["field"] == "continues"
    assert pages.get(f"/screenings/{answer_id}").status_code == 404


def test_an_answer_filed_before_the_registration_is_not_shown_as_the_patients(service, pages):
    body = {"model": "demo-screening@1-9293233d", "features": {"AGE": 70, "sex": "Male"}, "patient": "p"}
    answer_id = parse_response(service.api.post("/v1/screenings", json=body))["id"]
    service.register_patient(name="Jo Doe")
    page = pages.get(f"/screenings/{answer_id}")
    assert "Jo Doe" not in page.text
    assert read_fields(page) == {"age": "70", "sex": "male"}
    assert "The model has changed since this answer" in extract_text(page)


def test_an_erased_answer_has_no_page(service, pages):
    patient = service.register_patient()
    page = submit_features(pages, pages.get("/screening?patient=p"))
    assert service.api.delete(patient.path).is_success
    assert pages.get(page.url).status_code == 404


@pytest.mark.parametrize(
    ("kind", "name", "text", "expected_error"),
    [
        ("screening", "apoe4", "0.5", "must be a whole number"),
        ("differential", "mmse", ">30", "must be from 0 to 30"),
        ("differential", "abeta42", ">1,700", "comma"),
    ],
)
def test_the_page_and_the_api_reject_the_same_values(service, pages, kind, name, text, expected_error):
    page = submit_features(pages, pages.get(f"/{kind}"), **{name: text})
    assert expected_error in extract_field_errors(page)[f"features.{name}"]
    assert read_fields(page) == {name: text}
    features = {name: text if text.startswith(">") else float(text)}
    response = service.api.post(f"/v1/{kind}s", json={"model": f"demo-{kind}", "features": features})
    (error,) = parse_response(response, 422)["errors"]
    assert (error["field"], expected_error in response.text) == (f"features.{name}", True)


def test_a_bound_is_used_at_its_value_and_flagged(service):
    bound, exact = (
        parse_response(
            service.api.post(
                "/v1/differentials", json={"model": "demo-differential", "features": {"abeta42": value}}
            )
        )
        for value in (">1700", 1700)
    )
    assert bound["scores"] == exact["scores"]
    assert ([flag["kind"] for flag in bound["flags"]], exact["flags"]) == (["bound"], [])


def test_an_implausible_value_leads_the_answer(pages):
    form_page = pages.get("/screening")
    doubtful, usual = (
        extract_text(submit_features(pages, form_page, memory=text)) for text in ("–10", "-2.5")
    )
    assert "Check the unusual values first. As entered, the chance" in doubtful
    assert "−10 to 10 Unusual" in doubtful
    assert "nusual" not in usual


def test_a_form_of_another_version_is_not_assessed(pages):
    page = pages.get("/differential")
    fields = parse_form(page, "/differential") | {"version": "1-acbf7c14", "features.mmse": "24"}
    rejected = pages.post("/differential", data=fields)
    assert "The model changed" in extract_text(rejected)
    assert submit_features(pages, rejected).url.path.startswith("/differentials/")
