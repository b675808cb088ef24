"""The model card's page."""

import re

from nextmarker import artifacts
from nextmarker.clinical.common.card import Validation
from tests.support.models import load_bundled_model
from tests.support.records import parse_response
from tests.system.pages.records import extract_text


def list_demo_cards(service):
    cards = parse_response(service.api.get("/v1/models"))["items"]
    return [card for card in cards if card["name"].startswith("demo-")]


def test_every_demo_version_has_figures_labelled_synthetic_and_no_raw_keys(service):
    service.sign_in()
    for card in list_demo_cards(service):
        page = service.pages.get(f"/models/{card['name']}@{card['version']}")
        text = extract_text(page)
        assert all("synthetic" in entry["cohort"].lower() for entry in card["validations"])
        assert "These figures are synthetic" in text, card["name"]
        assert re.search(r"\d in 100", text.partition("How often it was right")[2].partition("When not")[0])
        labels = " ".join(re.findall(r"<(?:dt|th scope=.row.)>([^<]*)", page.text))
        assert not re.search(r"_|\w\.\w|brier|[Rr]mse|Auc|Ipa| lower| upper", labels), labels


def test_a_test_has_one_label_on_all_active_cards(service):
    labels = {}
    for card in filter(lambda card: card["active"], list_demo_cards(service)):
        for entry in (card.get("markers") or card["features"]) + card.get("covariates", []):
            labels.setdefault(entry.get("marker") or entry["name"], set()).add(entry["label"])
    assert {name: names for name, names in labels.items() if len(names) > 1} == {}


def test_the_card_leads_with_the_clinic_figures_and_marks_older_validations(service):
    version = artifacts.save_artifact(service.store, service.source, load_bundled_model())
    difference = {f"cost_against_no_testing{suffix}": 2.0 for suffix in ("", "_lower", "_upper")}
    current = {
        "lookahead.auc": 0.8,
        "lookahead.measurements_before_onset": 3.24,
        "lookahead.specificity_before_onset": 0.9,
        "prior.measurements_before_onset": 0.0,
        **difference,
    }
    for cohort, figures in {"old": {"lookahead.auc": 0.9}, "new": current}.items():
        validation = Validation(method="validation", cohort=cohort, subjects=99, figures=figures)
        artifacts.attach_validation(service.store, service.source, version, validation)
    service.sign_in()
    summary, _, details = extract_text(service.pages.get(f"/models/{service.source}")).partition(
        "Details for"
    )
    assert "the advice did worse than no testing." in summary
    assert "given a false alarm 10 in 100 – Tests per person 3.2 0.0" in summary
    assert summary.index("Tests per person") < summary.index("An earlier release measured these figures")
    assert "AUC" not in summary
    assert "Results in the whole cohort 12262" in details
